"""Animations from poses in world space."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm_diffusers.formats.rig import Animation, Rig
from mdm_diffusers.motion.rotations import rotate


def from_world(rig: Rig, rotations: Tensor, positions: Tensor, free: list[int], fps: float) -> Animation:
    """The inverse of `Animation.world`. Only the `free` joints leave their offsets."""
    parents = torch.tensor(rig.parents) + 1
    above = torch.cat([torch.eye(3).expand(len(rotations), 1, 3, 3), rotations], dim=1)[:, parents].mT
    starts = torch.cat([torch.zeros(len(positions), 1, 3), positions], dim=1)[:, parents[free]]
    translations = rig.offsets.repeat(len(rotations), 1, 1)
    translations[:, free] = rotate(above[:, free], positions[:, free] - starts)
    return Animation(rig, above @ rotations, translations, fps)


def moving_joints(animation: Animation) -> list[int]:
    """The joints that leave their offsets."""
    offsets = animation.rig.offsets
    moves = (animation.translations - offsets).abs() > 1e-6 * offsets.abs().max()
    return moves.any(dim=2).any(dim=0).nonzero()[:, 0].tolist()


def without_rest_rotations(animation: Animation) -> Animation:
    """The same movement on a rig as BVH needs it: the world's axes at every joint, and a tip below every leaf."""
    rig, (rotations, positions) = animation.rig, animation.world()
    rest, points = (values[0] for values in rig.at_rest().world())
    offsets = points - pad(points, (0, 0, 1, 0))[torch.tensor(rig.parents) + 1]
    leaves = [joint for joint in range(len(rest)) if joint not in rig.parents]
    joints = [*range(len(rest)), *leaves]
    plain = Rig(rig.names + ("",) * len(leaves), (*rig.parents, *leaves), torch.cat([offsets, offsets[leaves] / 2]))
    turns = (rotations @ rest.mT)[:, joints]
    return from_world(plain, turns, positions[:, joints], moving_joints(animation), animation.fps)
