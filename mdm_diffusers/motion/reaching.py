"""Bringing hands and feet to given places at given frames, with the whole body. Motions are at 20 fps.

At each such frame the pelvis shifts and tilts, the spine bends and the shoulder lifts, each as little as it must, while
the feet that stand stay where they are. The limb does the rest. The changes fade in and out around the frame.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import roma
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import (
    ANKLES,
    LIMB_ENDS,
    LIMB_ROOTS,
    LIMBS,
    TOES,
    WRISTS,
    fit_skeleton,
    hinge_axes,
    posed,
    reach,
)
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.rotations import arc, rotate
from mdm_diffusers.motion.signals import ramp

TIPS = TOES + WRISTS  # the joint of each limb that meets a goal

_LENGTHS = sk.BONE_LENGTHS[LIMBS[:, 1:]].sum(dim=1)
_UP = torch.tensor([0.0, 1.0, 0.0])
_FADE = 14  # frames
_SHARE = 0.3  # of a limb's move that its shoulder or hip would like to make
_OVERHEAD, _MAX_JUMP = 1.8, 0.7  # metres
_GRAVITY = 9.8 / FPS**2
# A posture is the pelvis's shift, and rotation vectors of the pelvis, of each joint of the spine and of each collar.
_COSTS = torch.tensor([1.5, 1.2, 1.5, *[0.5, 0.8, 0.7], *[1.2] * 3, *[0.5] * 6])
_LIMITS = torch.tensor([0.5, 0.55, 0.5, *[1.0] * 3, *[0.4] * 3, *[0.45] * 6])


class Goal(NamedTuple):
    """A place (3,) for one of `TIPS`, by its index there, at a frame."""

    frame: int
    limb: int
    place: Tensor


def with_limbs_at(joints: Tensor, ends: Tensor, feet: Tensor | None = None) -> Tensor:
    """Joints whose limbs bend to bring ankles and wrists to `ends` (frames, 4, 3), and whose `feet` point this way."""
    trunk, directions = fit_skeleton(joints)
    if feet is not None:
        directions[:, TOES] = normalize(feet, dim=-1)
    return reach(joints[:, sk.PELVIS], directions, ends, hinge_axes(directions, trunk))


def reached(motion: Motion, goals: Sequence[Goal]) -> Motion:
    """The motion with its goals met, as far as a body can. For one that is too high, it jumps."""
    joints, frames = posed(motion.joints[:, sk.PELVIS], fit_skeleton(motion.joints)[1]), len(motion.joints)
    feet = joints[:, TOES] - joints[:, ANKLES]
    places = torch.full((frames, 4, 3), torch.nan)
    for frame, limb, place in goals:
        places[frame, limb] = place - (feet[frame, limb] if limb < 2 else 0)
    is_goal = places[..., 0].isfinite()
    keys = is_goal.any(dim=1).nonzero()[:, 0]

    def ends(joints: Tensor) -> Tensor:
        """The ankles and wrists, each on its way to its goals: feet in a line, and hands round the shoulders."""
        roots, own = joints[:, LIMB_ROOTS], joints[:, LIMB_ENDS]
        goal = places.where(is_goal[..., None], own)
        swings = roma.rotmat_to_rotvec(arc(own - roots, goal - roots))
        stretch = (goal - roots).norm(dim=-1, keepdim=True) / (own - roots).norm(dim=-1, keepdim=True) - 1
        changes = torch.cat([goal - own, swings, stretch], dim=-1)
        moves, swings, stretch = torch.stack([_spread(changes[:, i], is_goal[:, i]) for i in range(4)], 1).split(3, -1)
        swung = roots + rotate(roma.rotvec_to_rotmat(swings), own - roots) * (1 + stretch)
        return torch.cat([(own + moves)[:, :2], swung[:, 2:]], dim=1)

    postures = torch.zeros(frames, len(_COSTS))
    for may_jump in (True, False):
        postures[keys] = _postures(joints[keys], ends(joints)[keys], is_goal[keys])
        bent, rotations = _in_posture(joints, _spread(postures, is_goal.any(dim=1)))
        legs, arms = _overreach(bent[keys], places.where(is_goal[..., None], ends(joints))[keys]).chunk(2, dim=1)
        heights = legs.amax(dim=1) + (arms * is_goal[keys, 2:]).amax(dim=1)
        heights *= (places[keys, :, 1] > _OVERHEAD).any(dim=1)
        if not may_jump or heights.max() < 0.01:
            break
        falls = _GRAVITY / 2 * (torch.arange(frames)[:, None] - keys) ** 2
        lift = ((heights + 0.06).clamp(max=_MAX_JUMP) * (heights >= 0.01) - falls).amax(dim=1).clamp(min=0)
        joints = joints + lift[:, None, None] * _UP
    lacking = _overreach(bent, ends(joints))[:, :2] * ~is_goal[:, :2]  # of the legs, on the way to a posture
    bent = bent - lacking.amax(dim=1).clamp(max=0.03)[:, None, None] * _UP
    result = with_limbs_at(bent, torch.cat([ends(joints)[:, :2], ends(bent)[:, 2:]], dim=1), feet)
    if motion.rotations is None:
        return replace(motion, joints=result)
    world = aligned_rotations(result, rotations @ motion.rotations)
    forearms = LIMBS[2:, 1]
    world[:, WRISTS] = world[:, forearms] @ motion.rotations[:, forearms].mT @ motion.rotations[:, WRISTS]
    return replace(motion, joints=result, rotations=world)


def _spread(values: Tensor, is_key: Tensor) -> Tensor:
    """Values (frames, n) that pass smoothly from one key frame's to the next's, and fade where there is none near."""
    keys, frames = is_key.nonzero()[:, 0], torch.arange(len(values))
    if not len(keys):
        return torch.zeros_like(values)
    following = torch.searchsorted(keys, frames)
    before, after = keys[(following - 1).clamp(min=0)], keys[following.clamp(max=len(keys) - 1)]
    span = torch.where(before == after, _FADE, (after - before).clamp(max=_FADE))
    early, late = (ramp((frames - key).abs() / span, 1, 0) for key in (before, after))
    return values[before] * (early * (before != after))[:, None] + values[after] * late[:, None]


def _in_posture(joints: Tensor, postures: Tensor) -> tuple[Tensor, Tensor]:
    """Joints (..., 22, 3) in `postures` (..., 15), and the rotation (..., 22, 3, 3) that this gives each joint."""
    shift, vectors = postures[..., :3], postures[..., 3:].unflatten(-1, (4, 3))
    pelvis, spine, left, right = roma.rotvec_to_rotmat(vectors).unbind(dim=-3)
    own = {sk.SPINE1: spine, sk.SPINE2: spine, sk.SPINE3: spine, sk.L_COLLAR: left, sk.R_COLLAR: right}
    chain = [pelvis]
    for joint in range(1, sk.NUM_JOINTS):
        parent = chain[sk.PARENTS[joint]]
        rotation = parent @ own[joint] if joint in own else parent
        chain.append(torch.eye(3).expand_as(parent) if joint in LIMB_ROOTS else rotation)  # limbs hang as they did
    rotations = torch.stack(chain, dim=-3)
    bones = rotate(rotations[..., [0, *sk.PARENTS[1:]], :, :], sk.joints_to_bones(joints))
    return sk.bones_to_joints(joints[..., sk.PELVIS, :] + shift, bones), rotations


def _overreach(joints: Tensor, ends: Tensor, lengths: Tensor = _LENGTHS) -> Tensor:
    """By how much (..., 4) each limb is too short for its place in `ends`."""
    return ((joints[..., LIMB_ROOTS, :] - ends).norm(dim=-1) - lengths).clamp(min=0)


def _postures(joints: Tensor, ends: Tensor, is_goal: Tensor) -> Tensor:
    """The postures (n, 15) in which poses (n, 22, 3) reach `ends` (n, 4, 3), by damped Gauss-Newton steps."""
    joints, ends, is_goal = joints[:, None], ends[:, None], is_goal[:, None]
    moves = (ends - joints[..., LIMB_ENDS, :]) * is_goal[..., None]
    spans = (joints[..., LIMB_ROOTS, :] - joints[..., LIMB_ENDS, :]).norm(dim=-1)
    lengths = torch.where(is_goal, 0.96 * _LENGTHS, spans.maximum(0.98 * _LENGTHS))
    counts = is_goal | (torch.arange(4) < 2)

    def residuals(postures: Tensor) -> Tensor:
        bent = _in_posture(joints, postures)[0]
        following = ((bent - joints)[..., LIMB_ROOTS, :] - _SHARE * moves) * is_goal[..., None]
        balance = (bent - joints)[..., [sk.PELVIS, sk.SPINE3], ::2].mean(dim=-2)
        limits = (postures.abs() - _LIMITS).clamp(min=0)
        parts = [30 * _overreach(bent, ends, lengths) * counts, following.flatten(-2), balance, 30 * limits]
        return torch.cat([*parts, _COSTS * postures], dim=-1)

    size, nudge = len(_COSTS), 1e-3
    postures, nudges = torch.zeros(len(joints), 1, size), torch.cat([torch.zeros(1, size), nudge * torch.eye(size)])
    shares = 0.5 ** torch.arange(8.0)[:, None]
    for _ in range(12):
        found = residuals(postures + nudges)
        slopes = (found[:, 1:] - found[:, :1]) / nudge
        step = torch.linalg.solve(slopes @ slopes.mT + torch.eye(size), slopes @ found[:, :1].mT).mT
        trials = postures - shares * step
        postures = trials.take_along_dim(residuals(trials).square().sum(dim=-1).argmin(dim=1)[:, None, None], dim=1)
    return postures[:, 0]
