"""Poses: the form in which clips are retimed, blended and stored.

Poses are (frames, 202): the first four features (turn, step and height), then each joint's rotation matrix as seen
from the frame's heading. They interpolate linearly, and all other features follow from them.
"""

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.rotations import basis, rotate, yaw

ROOT = slice(0, ft.HEIGHT.stop)
_UP = torch.tensor([0.0, 1.0, 0.0])


def rotations_of(poses: Tensor) -> Tensor:
    """(frames, 22, 3, 3), made orthonormal again after any blending."""
    matrices = poses[:, ROOT.stop :].unflatten(1, (sk.NUM_JOINTS, 3, 3))
    return basis(matrices[..., 0], matrices[..., 1])


def with_rotations(poses: Tensor, rotations: Tensor) -> Tensor:
    return torch.cat([poses[:, ROOT], rotations.flatten(1)], dim=1)


def chained(local: Tensor) -> Tensor:
    """Rotations (frames, 22, 3, 3) that are relative to each joint's parent, as seen from the heading."""
    world = [local[:, 0]]
    for joint in range(1, sk.NUM_JOINTS):
        world.append(world[sk.PARENTS[joint]] @ local[:, joint])
    return torch.stack(world, dim=1)


def unchained(rotations: Tensor) -> Tensor:
    """The inverse of `chained`."""
    return torch.cat([rotations[:, :1], rotations[:, sk.PARENTS[1:]].mT @ rotations[:, 1:]], dim=1)


def joints_of(poses: Tensor, rotations: Tensor | None = None) -> Tensor:
    """(frames, 22, 3), over the origin and facing +Z."""
    rotations = rotations_of(poses) if rotations is None else rotations
    bones = rotate(rotations[:, [sk.PELVIS, *sk.PARENTS[1:]]], sk.T_POSE_BONES)
    return sk.bones_to_joints(poses[:, ft.HEIGHT] * _UP, bones)


def to_poses(features: Tensor) -> Tensor:
    """From features of the "rotations" representation."""
    pelvis = _pelvis_axes(ft.local_joints(features)) @ _pelvis_axes(sk.T_POSE).T
    local = basis(*features[:, ft.ROTATIONS].unflatten(1, (-1, 2, 3)).unbind(dim=2))
    return with_rotations(features, chained(torch.cat([pelvis[:, None], local], dim=1)))


def _pelvis_axes(joints: Tensor) -> Tensor:
    left, right, spine = (sk.joints_to_bones(joints)[..., joint, :] for joint in (sk.L_HIP, sk.R_HIP, sk.SPINE1))
    left, right = (torch.nn.functional.normalize(hip, dim=-1) for hip in (left, right))
    return basis(left - right, spine)


def to_features(poses: Tensor, following: Tensor | None = None) -> Tensor:
    """The inverse of `to_poses`. `following` (frames,) is the frame that comes after each; by default the next."""
    following = torch.arange(1, len(poses) + 1).clamp(max=len(poses) - 1) if following is None else following
    rotations = rotations_of(poses)
    joints, step = joints_of(poses, rotations), poses.new_zeros(len(poses), 1, 3)
    step[:, 0, ::2] = poses[:, ft.STEP]
    velocities = (joints[following] + step) @ yaw(-2 * poses[:, ft.TURN.start]).mT - joints
    columns = [
        poses[:, ROOT],
        joints[:, 1:].flatten(1),
        unchained(rotations)[:, 1:, :, :2].mT.flatten(1),
        velocities.flatten(1),
        ft.contacts_of(velocities),
    ]
    return torch.cat(columns, dim=1)


def retimed(poses: Tensor, frames: int, is_cycle: bool = False) -> Tensor:
    """The same motion in another number of frames."""
    count = len(poses)
    if is_cycle:
        spline = CubicSpline(range(count + 1), torch.cat([poses, poses[:1]]).numpy(), bc_type="periodic")
        times, stretch = np.arange(frames) * count / frames, count / frames
    else:
        spline = CubicSpline(range(count), poses.numpy())
        times, stretch = np.linspace(0, count - 1, frames), (count - 1) / (frames - 1)
    result = torch.from_numpy(spline(times)).float()
    result[:, ft.TRACK] *= stretch
    return result


def at_rest(pose: Tensor, frames: int) -> Tensor:
    """One pose (202,), held in place."""
    held = pose.repeat(frames, 1)
    held[:, ft.TRACK] = 0
    return held


def eased(start: Tensor, end: Tensor, frames: int) -> Tensor:
    """`frames` poses that lead in place from one pose (202,) to another, both left out."""
    share = torch.sin(torch.linspace(0, torch.pi / 2, frames + 2)[1:-1, None]) ** 2
    return torch.lerp(at_rest(start, frames), at_rest(end, frames), share)
