"""Giving a style to motions that its clips do not show, by kinematics. An adapter learns from the results.

The trunk takes the style's carriage and keeps its own movement. An arm that has nothing to do moves as the style's
arms do when its legs are in the same phase. The feet keep their steps, and the legs follow the style's hips.
"""

from collections.abc import Sequence

import roma
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_HINGES, LIMB_ROOTS, LIMBS, TOES, WRISTS, bent
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.representations import Representation
from mdm_diffusers.motion.rotations import arc, basis, rotate, yaw
from mdm_diffusers.motion.signals import blur, peak, ramp

_ARM_BONES = [*LIMB_HINGES[2:], *WRISTS]
_MAX_POSES, _NEIGHBOURS = 3000, 6
_MAX_STOOP = 0.25  # metres by which the neck moves while the arms are at work: a person straightens up to reach


class Composer:
    """Performs any motion in the manner of a style. All features are (frames, 263) in the given `representation`.

    Args:
        style: The features of the style's clips.
        plain: Those of some unstyled motions, which show how a person stands in no style.
    """

    def __init__(self, style: Sequence[Tensor], plain: Sequence[Tensor], representation: Representation) -> None:
        everything = ft.local_joints(torch.cat([features[::4] for features in plain]))
        self._representation, self._neutral = representation, _usual(everything, everything, everything.mean(dim=0))
        frames = _typical_frames(torch.cat(list(style)), self._neutral)
        self._poses, self._phases = self._on_the_spot(frames), _phase(frames)

    def __call__(self, features: Tensor, arms_free: bool) -> Tensor:
        """The motion in the style. Unless it has its `arms_free`, only an arm that hangs is given to the style."""
        own, poses = self._on_the_spot(features), self._poses.joints
        nearest = torch.cdist(_phase(features), self._phases).topk(min(_NEIGHBOURS, len(poses)), largest=False).indices
        theirs = blur(poses[nearest].mean(dim=1), 3)
        theirs = theirs - theirs.mean(dim=0) + poses.mean(dim=0)
        idle, aside = _idle_arms(own.joints, arms_free), _turned_aside(own.joints)
        local = _compose(own.joints @ aside, theirs, self._neutral, idle, arms_free) @ aside.mT
        joints = ft.features_to_joints(torch.cat([features[:, ft.TRACK], local[:, 0, 1:2], local[:, 1:].flatten(1)], 1))
        if own.rotations is None or self._poses.rotations is None:
            return self._representation.encode(Motion(joints))
        wanted = blur(self._poses.rotations[nearest].mean(dim=1), 3)
        mean = self._poses.rotations.mean(dim=0)
        rotations = _composed_rotations(own.joints, aside.mT[:, None] @ own.rotations, wanted, mean, idle)
        to_world = (yaw(ft.headings(features)) @ aside)[:, None]
        return self._representation.encode(Motion(joints, rotations=aligned_rotations(joints, to_world @ rotations)))

    def _on_the_spot(self, features: Tensor) -> Motion:
        """Over the origin and facing +Z."""
        return self._representation.decode(features * (ft.FEATURE_PARTS != ft.TRAJECTORY))


def _typical_frames(frames: Tensor, neutral: Tensor) -> Tensor:
    """Without those in which the performer is least in character, or bends to pick something up."""
    poses = ft.local_joints(frames)
    far = blur((poses - neutral)[:, sk.SPINE3 :].norm(dim=-1).mean(dim=1), 10)
    is_up = poses[:, sk.HEAD, 1] > poses[:, sk.HEAD, 1].median() - 0.2
    frames = frames[is_up & (far >= far[is_up].quantile(0.3))]
    return frames[:: len(frames) // _MAX_POSES + 1]


def _phase(features: Tensor) -> Tensor:
    """Where the legs are in their cycle, and how fast the body travels."""
    left, right = ft.local_joints(features)[:, ANKLES].unbind(dim=1)
    speeds = features[:, ft.VELOCITIES].unflatten(1, (-1, 3))[:, ANKLES]
    return torch.cat([(left - right)[:, 1:], 4 * (speeds[:, 0] - speeds[:, 1]), 5 * features[:, ft.STEP]], dim=1)


def _upright(joints: Tensor) -> Tensor:
    """(frames,) 1 where the body stands tall, and 0 where it bends, sits or lies."""
    return ramp(joints[:, sk.HEAD, 1], 1.15, 1.4) * ramp(joints[:, sk.NECK, 1] - joints[:, sk.PELVIS, 1], 0.3, 0.45)


def _usual(values: Tensor, joints: Tensor, otherwise: Tensor) -> Tensor:
    """The mean of `values` (frames, n, m) while the body stands tall; `otherwise`, if it never does."""
    weights = _upright(joints)[:, None, None]
    return ((values * weights).sum(dim=0) + otherwise) / (weights.sum() + 1)


def _body_frame(joints: Tensor) -> Tensor:
    return basis(joints[..., sk.L_HIP, :] - joints[..., sk.R_HIP, :], joints[..., sk.NECK, :] - joints[..., 0, :])


def _turned_aside(joints: Tensor) -> Tensor:
    """(frames, 3, 3) how a body is turned from its track's heading, as in a quick turn or a fighter's stance."""
    leftward = blur((joints[:, LIMB_ROOTS[::2]] - joints[:, LIMB_ROOTS[1::2]]).sum(dim=1), FPS // 2)
    return yaw(torch.atan2(-leftward[:, 2], leftward[:, 0]) * blur(_upright(joints), 3))


def _idle_arms(joints: Tensor, arms_free: bool) -> Tensor:
    """(frames, 2) 1 where an arm has nothing to do."""
    if arms_free:
        return blur(ramp(joints[:, [sk.HEAD, sk.HEAD], 1], 0.7, 1), 3)  # any lower, they bear weight
    hands = joints[:, WRISTS] - joints[:, LIMB_ROOTS[2:]]
    speeds = FPS * hands.diff(dim=0, prepend=hands[:1]).norm(dim=-1)
    hanging = ramp(hands[..., 1], -0.25, -0.38) * ramp(speeds, 2, 1) * _upright(joints)[:, None]
    return blur(-peak(-hanging, 4), 4)


def _compose(own: Tensor, theirs: Tensor, neutral: Tensor, idle: Tensor, arms_free: bool) -> Tensor:
    """Local joints (frames, 22, 3) from the motion's `own` and the style's pose for each frame."""
    usual, upright = _usual(own, own, neutral), blur(_upright(own), 3)[:, None, None]
    bones, wanted, plain = (normalize(sk.joints_to_bones(each), dim=-1) for each in (own, theirs, usual))
    # The change from the usual pose to the style's turns with the body, and shrinks when it is not upright.
    lean = (_body_frame(own) @ _body_frame(usual).T)[:, None]
    change = rotate(lean, roma.rotmat_to_rotvec(arc(plain + 1e-6, wanted + 1e-6)))
    stoop = (theirs.mean(dim=0) - usual)[sk.NECK].norm()
    amount = 1 if arms_free else (_MAX_STOOP / stoop).clamp(max=1)
    styled = rotate(roma.rotvec_to_rotmat(amount * change * (0.5 + 0.5 * upright)), bones)
    if arms_free:  # or a walk would have two sways; but a strike needs all of its twist
        styled = torch.lerp(styled, wanted, 0.5 * upright)
    styled[:, _ARM_BONES] = torch.lerp(bones[:, _ARM_BONES], wanted[:, _ARM_BONES], idle.repeat(1, 2)[..., None])

    pelvis = own[:, sk.PELVIS] + amount * (theirs - usual)[:, sk.PELVIS] * upright[:, 0]
    stance = (theirs - usual)[:, ANKLES].mean(dim=0) * torch.tensor([1, 0, 1]) * upright.mean()
    styled[:, LIMBS[:2, 1:]] = bones[:, LIMBS[:2, 1:]]
    legs = sk.bones_to_joints(pelvis, sk.with_canonical_lengths(styled))[:, LIMBS[:2]]
    lengths, hinges = sk.BONE_LENGTHS[LIMBS[:2, 1:]], lean[..., 0].expand(-1, 2, -1)
    styled[:, LIMB_HINGES[:2]], styled[:, ANKLES] = bent(legs, lengths, own[:, ANKLES] + stance, hinges)
    styled[:, TOES, 1] = bones[:, TOES, 1]
    return sk.bones_to_joints(pelvis, sk.with_canonical_lengths(styled))


def _composed_rotations(joints: Tensor, own: Tensor, theirs: Tensor, their_mean: Tensor, idle: Tensor) -> Tensor:
    """What positions do not show: the head takes the style's carriage, and an idle arm its twist and its hand.

    Args:
        joints: The motion's own, (frames, 22, 3).
        own: Its rotations, (frames, 22, 3, 3).
        theirs: Like `own`: a mean of the style's rotations for each frame.
        their_mean: (22, 3, 3), the mean over all of the style's frames.
        idle: (frames, 2), for each arm.
    """
    usual, wanted = roma.special_procrustes(
        torch.stack([_usual(own[:, sk.HEAD], joints, torch.eye(3)), their_mean[sk.HEAD]])
    )
    change = roma.rotmat_to_rotvec(usual.T @ wanted) * (0.5 + 0.5 * blur(_upright(joints), 3))[:, None]
    rotations, arms = own.clone(), LIMBS[2:]
    rotations[:, sk.HEAD] @= roma.rotvec_to_rotmat(change)
    rotations[:, arms] = roma.special_procrustes(own[:, arms].lerp(theirs[:, arms], idle[..., None, None, None]))
    return rotations
