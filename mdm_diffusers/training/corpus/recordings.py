"""Reading the corpus's clips: alike whatever their rig, with cycles closed and given their travel."""

import math
from dataclasses import replace
from pathlib import Path

import roma
import torch
from torch import Tensor

from mdm_diffusers.formats.load import load_motion
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import with_standard_arms
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_HINGES, TOES, WRISTS, bone_directions
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.representations import TrueRotations, facing
from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.motion.signals import ramp
from mdm_diffusers.training.corpus import poses as ps
from mdm_diffusers.training.corpus.catalogue import CatalogueRow

_COLLARS, _SHOULDERS = [sk.L_COLLAR, sk.R_COLLAR], [sk.L_SHOULDER, sk.R_SHOULDER]
_HANGING_COLLAR, _COLLAR_LIFT = math.radians(11), math.radians(18)  # as in mocap whose collars move


def read_recording(path: Path, clip: str | None = None, fps: float | None = FPS) -> Motion:
    return with_free_shoulders(with_standard_arms(load_motion(path, clip=clip, fps=fps)))


def with_free_shoulders(motion: Motion) -> Motion:
    """Shoulders drop when the arms hang. Where the rig's collars never move, they also rise with the arms."""
    assert motion.rotations is not None
    rotations, chest = motion.rotations.clone(), motion.rotations[:, sk.SPINE3]
    slopes = (bone_directions(motion.joints) @ chest)[..., 1].clamp(-1, 1).asin()
    collars, arms = slopes[:, _SHOULDERS], slopes[:, LIMB_HINGES[2:]].rad2deg()
    hanging = ramp(arms, -5, -75)
    drop = ((collars - _HANGING_COLLAR) * hanging).sum(dim=0) / (hanging.sum(dim=0) + 1e-6)
    is_rigid = collars.amax(dim=0) - collars.amin(dim=0) < 0.02
    lift = _COLLAR_LIFT * ramp(arms, -5, 80) * is_rigid - drop.clamp(0, 0.2) * hanging
    about_forward = lift[..., None] * torch.tensor([[0, 0, 1], [0, 0, -1]])
    rotations[:, _COLLARS] = roma.rotvec_to_rotmat(about_forward @ chest.mT) @ rotations[:, _COLLARS]
    bones = rotate(rotations[:, [sk.PELVIS, *sk.PARENTS[1:]]], sk.T_POSE_BONES)
    return replace(motion, joints=sk.bones_to_joints(motion.joints[:, sk.PELVIS], bones), rotations=rotations)


class RowReader:
    """Reads rows of the catalogue from a data folder. It keeps the last file, as rows of one file come together."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._last: tuple[object, Motion] | None = None

    def poses(self, row: CatalogueRow, aimed: bool = False) -> Tensor:
        """The row's poses at 20 fps; one period of a cycle. If it is `aimed`, its strike goes straight ahead."""
        names = row.clip.split("+") if row.clip else [None]
        poses = torch.cat([self._poses(row, self._cut(row, name), aimed) for name in names])
        return (
            torch.cat([poses, ps.eased(poses[-1], poses[0], 7), ps.at_rest(poses[0], 2)])
            if row.play == "return"
            else poses
        )

    def motion(self, row: CatalogueRow) -> Motion:
        """The row as a base sees it, with a cycle repeated for about four seconds."""
        poses = self.poses(row)
        if row.play == "cycle":
            poses = poses.repeat(math.ceil(4 * FPS / len(poses)), 1)
        return TrueRotations().decode(ps.to_features(poses))

    def _cut(self, row: CatalogueRow, clip: str | None) -> Motion:
        key = (self._data / row.file, clip, None if row.play == "cycle" else FPS)  # a cycle closes on its own frames
        if self._last is None or self._last[0] != key:
            self._last = key, read_recording(*key)
        motion = self._last[1]
        return motion.cropped(round((row.start or 0) * motion.fps), row.end and round(row.end * motion.fps) + 1)  # type: ignore[arg-type]

    def _poses(self, row: CatalogueRow, motion: Motion, aimed: bool) -> Tensor:
        assert motion.rotations is not None
        heading = facing(motion.rotations)
        if row.facing is not None:
            heading[:] = math.radians(row.facing)
        elif aimed and row.hand and row.play == "once":
            heading[:] = _aim(motion, row.hand)
        elif row.play == "cycle":
            heading[:] = heading.mean()
        poses = ps.to_poses(TrueRotations().encode(motion, heading))
        if row.play != "cycle":
            return poses
        poses = _closed(poses)
        if row.travel is not None:
            angle = math.radians(row.travel)
            direction = torch.tensor([math.sin(angle), math.cos(angle)])
            poses[:, ft.STEP] += direction * (row.speed / motion.fps if row.speed else _stride(poses, direction))
        frames = max(4, round(len(poses) * FPS / motion.fps))
        return ps.retimed(poses, frames, is_cycle=True)


def _aim(motion: Motion, side: str) -> float:
    """The direction of the furthest reach of that side's hand or foot, in radians to the left of +Z."""
    ends = [WRISTS[side == "right"], ANKLES[side == "right"]]
    reach = (motion.joints[:, ends] - motion.joints[:, :1])[..., ::2].flatten(0, 1)
    is_raised = (motion.joints[:, ends, 1] > 0.3).flatten()
    return float(torch.atan2(*reach[(reach.norm(dim=1) * is_raised).argmax()]))


def _closed(poses: Tensor) -> Tensor:
    """One period. Most cycles end on a copy of their first pose; others stop a frame short of it."""
    if len(poses) < 4:
        return ps.at_rest(poses[0], 4)
    joints = ps.joints_of(poses)
    if (joints[-1] - joints[0]).norm() > (2 * joints[-1] - joints[-2] - joints[0]).norm():
        poses = torch.cat([poses, 2 * poses[-1:] - poses[-2:-1]])
    gap = poses[-1] - poses[0]
    gap[ft.TRACK] = 0
    return (poses - gap * torch.linspace(0, 1, len(poses))[:, None])[:-1]


def _stride(poses: Tensor, direction: Tensor) -> float:
    """How far an in-place cycle must travel in each frame, along `direction` (x, z), for its planted feet to stay."""
    feet = ps.joints_of(poses)[:, ANKLES + TOES]
    slip = (feet - feet.roll(-1, dims=0))[..., ::2] @ direction - (poses[:, ft.STEP] @ direction)[:, None]
    height = feet[..., 1] - feet[..., 1].amin(dim=0)
    planted = slip[(torch.maximum(height, height.roll(-1, dims=0)) < 0.03) & (slip > 0)]
    return float(planted.median() if len(planted) else slip.max())
