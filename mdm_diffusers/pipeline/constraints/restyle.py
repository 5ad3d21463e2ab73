"""Giving a clip a style, along its own path and timing."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_ROOTS, LIMBS, TOES, WRISTS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.signals import blur, envelope, ramp
from mdm_diffusers.pipeline.constraints.edit import EditSteering
from mdm_diffusers.pipeline.constraints.steering import SETTLED, Peek

_STRIKE = (3, 6)  # metres a second, of a hand or foot about its shoulder or hip
_POSTURE, _DETAIL = 12, 2  # frames on each side over which the change is smoothed: before the timing is settled; after
_ENDS, _TRUNK = [*WRISTS, sk.HEAD], [sk.PELVIS, sk.SPINE3, sk.HEAD]
_SLIGHT = 0.05  # square metres: a change of the trunk that is smaller always has room
_LEAST = 0.3  # of a change that is made even so


class RestyleSteering(EditSteering):
    """Adds to the source only what the styles, or else the prompt, change in the model's view of it.

    So what the base could not make itself is not lost. The path and the footfalls stay, and so does a limb's strike.
    """

    def start(self, peek: Peek) -> None:
        super().start(peek)
        self.anchor, joints = self._source, ft.features_to_joints(self._source)
        reach = joints[:, LIMB_ENDS] - joints[:, LIMB_ROOTS]
        speeds = reach.diff(dim=0, append=reach[-1:]).norm(dim=-1) * FPS
        self._striking = self._filtered(envelope, ramp(speeds, *_STRIKE), 4)[..., None, None]
        self._lifted = self._filtered(blur, ramp(joints[:, TOES, 1], 0.03, 0.1), 1).repeat(1, 2)

    def _kept(self, frames: int) -> Tensor:
        is_contact = torch.arange(ft.NUM_FEATURES) >= ft.CONTACTS.start
        return ((ft.FEATURE_PARTS == ft.TRAJECTORY) | is_contact).expand(frames, -1)

    def _filtered(self, function: Callable[[Tensor, int], Tensor], values: Tensor, radius: int) -> Tensor:
        """A filter of `motion.signals`, which in a loop wraps around."""
        margin = 2 * radius * self.plan.loop
        return function(values[torch.arange(-margin, len(values) + margin) % len(values)], radius)[margin:][
            : len(values)
        ]

    def apply(self, prediction: Tensor, snr: float) -> None:
        change = self._filtered(blur, prediction - self._source, _POSTURE if snr < SETTLED else _DETAIL)
        if snr == math.inf:
            change *= self._filtered(blur, self._room_for(change), _DETAIL)[:, None]
        positions = change[:, ft.POSITIONS].unflatten(1, (-1, 3))  # like the rotations, without the pelvis
        limbs = positions[:, LIMBS - 1]  # one that strikes is only carried along by its shoulder or hip
        positions[:, LIMBS - 1] = torch.lerp(limbs, limbs[:, :, :1], self._striking)
        change[:, ft.ROTATIONS].unflatten(1, (-1, 6))[:, LIMBS - 1] *= 1 - self._striking
        positions[:, torch.tensor(ANKLES + TOES) - 1, 1] *= self._lifted
        prediction.copy_(self._source + change)
        super().apply(prediction, snr)

    def _room_for(self, change: Tensor) -> Tensor:
        """The share (frames,) of a change that the source's trunk has yet to make. A stoop on a lunge is a fall."""
        usual = ft.local_joints(self.plan.model.feature_mean.cpu())
        own, added = ((ft.local_joints(self._source) - usual)[:, _TRUNK], ft.local_joints(change)[:, _TRUNK])
        made = (own * added).sum(dim=(1, 2)) / (added.square().sum(dim=(1, 2)) + _SLIGHT)
        return (1 - made).clamp(_LEAST, 1)

    def finish(self, motion: Motion) -> Motion:
        motion = super().finish(motion)
        if self._clip is None:
            return motion
        source = self._clip.cropped(0, self.plan.frames)
        if motion.rotations is None and source.rotations is not None:  # the model has none of its own
            own, parents = source.rotations.to(motion.joints), [sk.PARENTS[joint] for joint in _ENDS]
            rotations = aligned_rotations(motion.joints, own)
            rotations[:, _ENDS] = rotations[:, parents] @ own[:, parents].mT @ own[:, _ENDS]
            motion = replace(motion, rotations=rotations)
        return replace(motion, fingers=source.fingers)
