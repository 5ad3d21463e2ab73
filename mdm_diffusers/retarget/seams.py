"""Keeping joins exact on a character, whose feet are planted a little differently in each clip."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import compress

import roma
import torch

from mdm_diffusers.motion.joins import gap
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import ramp
from mdm_diffusers.retarget.recording import Recording
from mdm_diffusers.rigs.rig import Animation

_SAME_POSE = 0.005  # metres
# Larger differences are travel, a turn or another pose of the fingers: radians, and shares of the longest bone.
_MAX_ANGLE, _MAX_SHIFT = 0.35, 0.15


def with_seams_closed(
    animation: Animation, motion: Motion, others: Collection[Motion], animate: Callable[[Motion], Animation]
) -> Animation:
    """The animation of `motion`, beginning and ending exactly as that of any of `others` whose first pose it shares.

    Of clips that share a pose, a recording is left as it is, or else a loop, or else the first.
    """
    if motion.cycle is not None or isinstance(motion, Recording) or animation.num_frames < 2 or not others:
        return animation
    ranked = sorted(others, key=lambda other: (not isinstance(other, Recording), other.cycle is None))
    poses = torch.stack([each.joints[0].cpu().float() for each in ranked])
    for edge in (0, -1):
        anchor = next(compress(ranked, gap(motion.joints[edge].cpu(), poses) < _SAME_POSE), motion)
        if anchor is not motion:
            animation = _led_to(animation, edge, animate(anchor))
    return animation


def _led_to(animation: Animation, edge: int, other: Animation) -> Animation:
    """The animation with the gap from its first or last frame to the first of `other` faded out over half of it."""
    vectors = roma.rotmat_to_rotvec(other.rotations[0] @ animation.rotations[edge].mT)
    vectors *= vectors.norm(dim=-1, keepdim=True) < _MAX_ANGLE
    shifts = other.translations[0] - animation.translations[edge]
    shifts *= shifts.norm(dim=-1, keepdim=True) < _MAX_SHIFT * other.translations[0].norm(dim=-1).max()
    fade = ramp(torch.linspace(0, 1, animation.num_frames), 0.5, -edge)[:, None, None]
    rotations = roma.rotvec_to_rotmat(fade * vectors) @ animation.rotations
    return replace(animation, rotations=rotations, translations=animation.translations + fade * shifts)
