"""New clips from old ones, for what the recordings lack. All work on poses (frames, 202)."""

import math
import random

import roma
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import REST_HINGE_AXES, WRISTS
from mdm_diffusers.motion.rotations import yaw
from mdm_diffusers.motion.signals import blur, ramp
from mdm_diffusers.training.corpus import poses as ps

_UPPER = [joint for joint in range(sk.NUM_JOINTS) if joint not in sk.LOWER_BODY]
# How far each joint goes with the chest, when the chest is turned against the pelvis.
_WITH_CHEST = torch.ones(sk.NUM_JOINTS)
_WITH_CHEST[list(sk.LOWER_BODY)], _WITH_CHEST[[sk.SPINE1, sk.SPINE2]] = 0, torch.tensor([0.35, 0.7])
# The spread, in radians, of the constant offsets that tell one performer from another.
_CARRIAGE = {sk.SPINE1: 0.035, sk.SPINE2: 0.03, sk.NECK: 0.04, sk.HEAD: 0.05}
_ARM_CARRIAGE = {sk.L_SHOULDER: 0.08, sk.R_SHOULDER: 0.08, sk.L_WRIST: 0.06, sk.R_WRIST: 0.06}


def varied(poses: Tensor, is_cycle: bool, rng: random.Random) -> Tensor:
    """Another take of a clip: a little faster or slower, with the trunk and arms carried a little differently.

    Arms that are near each other, or both raised, may be holding one thing, so they are left as they are.
    """
    poses = ps.retimed(poses, max(4, round(len(poses) * rng.uniform(0.88, 1.12))), is_cycle)
    rotations = ps.rotations_of(poses)
    joints = ps.joints_of(poses, rotations)
    left, right = joints[:, WRISTS].unbind(dim=1)
    is_held = ((left - right).norm(dim=1) < 0.4) | (joints[:, WRISTS, 1].amin(dim=1) > joints[:, sk.SPINE3, 1])
    generator, offsets = torch.Generator().manual_seed(rng.getrandbits(63)), torch.zeros(sk.NUM_JOINTS, 3)
    for joint, spread in (_CARRIAGE | ({} if is_held.float().mean() > 0.4 else _ARM_CARRIAGE)).items():
        offsets[joint] = spread * torch.randn(3, generator=generator)
    if offsets[sk.L_SHOULDER].any():
        offsets[[sk.L_ELBOW, sk.R_ELBOW]] = REST_HINGE_AXES[2:] * torch.rand(2, 1, generator=generator) * 0.15
    off_the_floor = blur(ramp(joints[:, _UPPER, 1].amin(dim=1), 0.1, 0.5), 3)[:, None, None]
    return ps.with_rotations(
        poses, ps.chained(ps.unchained(rotations) @ roma.rotvec_to_rotmat(offsets * off_the_floor))
    )


def veered(gait: Tensor, degrees: float) -> Tensor:
    """A gait whose legs go that far to the left of where they went, under a chest that still faces ahead."""
    angles = math.radians(degrees) * (1 - 0.85 * _WITH_CHEST)
    angles[[sk.NECK, sk.HEAD]] *= torch.tensor([0.5, 0])
    result = ps.with_rotations(gait, yaw(angles) @ ps.rotations_of(gait))
    result[:, ft.STEP] = gait[:, ft.STEP] @ yaw(angles[sk.PELVIS])[::2, ::2].T
    return result


def overlaid(gait: Tensor, action: Tensor, is_one_shot: bool, rng: random.Random) -> Tensor:
    """The gait with the upper body of an action, which keeps its aim.

    A one-shot is played once or several times. Between times the arms return to the gait, unless it begins with them
    raised, as a shot does.
    """
    frames, share = torch.arange(len(gait)), torch.ones(len(gait))
    if is_one_shot:
        frames = frames - rng.randint(0, max(0, min(15, len(gait) - len(action))))
        if rng.random() < 0.5:
            frames = frames.clamp(min=0) % (len(action) + rng.randint(2, 20)) + frames.clamp(max=0)
        first = ps.joints_of(action[:1])[0, :, 1]
        if first[WRISTS].max() < first[sk.SPINE2]:
            share = blur(((frames >= 1) & (frames < len(action) - 2)).float(), 3)
        frames = frames.clamp(0, len(action) - 1)
    own, theirs = ps.rotations_of(gait), ps.rotations_of(action[frames % len(action)])
    lean = roma.rotmat_to_rotvec(own[:, sk.PELVIS] @ theirs[:, sk.PELVIS].mT)
    theirs = roma.rotvec_to_rotmat(lean[:, None] * (1 - 0.85 * _WITH_CHEST[:, None])) @ theirs
    own[:, _UPPER] = torch.lerp(own, theirs, share[:, None, None, None])[:, _UPPER]
    return ps.with_rotations(gait, own)


def between_idles(action: Tensor, idle: Tensor, rng: random.Random) -> Tensor:
    """A one-shot that comes out of an `idle` pose (202,) and goes back into it, at whichever ends it stands."""
    before, after = (
        [ps.at_rest(idle, rng.randint(2, 4)), ps.eased(idle, pose, rng.randint(4, 8))] if stands(pose) else []
        for pose in (action[0], action[-1])
    )
    return torch.cat([*before, action, *(part.flip(0) for part in reversed(after))])


def stands(pose: Tensor) -> bool:
    height = ps.joints_of(pose[None])[0, :, 1]
    return bool(height[sk.PELVIS] > 0.6 and height.min() < 0.08)
