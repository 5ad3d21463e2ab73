"""Animations from poses in world space."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.rigs.rig import Animation, Rig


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


def without_rest_rotations(animation: Animation, top: int) -> Animation:
    """The joints from `top` down, on a rig as BVH needs it: the world's axes at every joint, and a tip on each leaf."""
    rig, (rotations, positions) = animation.rig, animation.world()
    rest, points = (values[0] for values in rig.at_rest().world())
    offsets = points - pad(points, (0, 0, 1, 0))[torch.tensor(rig.parents) + 1]
    kept = rig.subtree(top)
    leaves = [joint for joint in kept if joint not in rig.parents]
    plain = Rig(
        names=tuple(rig.names[joint] for joint in kept) + ("",) * len(leaves),
        parents=(-1, *(kept.index(rig.parents[joint]) for joint in kept[1:]), *map(kept.index, leaves)),
        offsets=torch.cat([offsets[kept], offsets[leaves] / 2]),
    )
    free = [kept.index(joint) for joint in {top, *moving_joints(animation)}.intersection(kept)]
    return from_world(plain, (rotations @ rest.mT)[:, kept + leaves], positions[:, kept + leaves], free, animation.fps)
