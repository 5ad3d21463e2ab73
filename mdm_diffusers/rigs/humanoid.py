"""`recognise`: all that import and export need to know about a rig."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdm_diffusers.motion.rotations import arc
from mdm_diffusers.rigs.anatomy import find_humanoid
from mdm_diffusers.rigs.axes import DIRECTIONS, find_up, rest_axes
from mdm_diffusers.rigs.body import Humanoid, Limb, handedness, limb_length
from mdm_diffusers.rigs.mapping import AXES, RigMapping
from mdm_diffusers.rigs.rig import MAX_DEPTH, MAX_JOINTS, Rig, RigFrames, spread
from mdm_diffusers.rigs.t_pose import t_pose_from_motion, t_pose_from_rest

__all__ = ["Humanoid", "Limb", "Recognition", "check_size", "recognise"]


@dataclass(frozen=True, eq=False)
class Recognition:
    """What import and export know about a rig.

    A joint whose rotation from the T-pose is `rotation`, in canonical axes, has the world rotation
    `axes @ rotation @ axes.T @ t_pose[joint]` in the rig's world.

    Attributes:
        body: Where the parts are. A part that the rig lacks repeats a neighbour: with no neck, `neck` is `head`; with
            no collar, an arm's `base` is the chest; with nothing below a wrist or ankle, `tip` is `lower`.
        axes: (3, 3). Its columns are left, up and forward in the rig's world, so it takes canonical vectors there.
            Its determinant is -1 for a rig that is a mirror image.
        t_pose: (joints, 3, 3) world rotations that stand the rig in a T-pose along `axes`: soles flat, and upper and
            lower arms and legs pointing as in `skeleton.T_POSE_BONES`.
        leg_length: From hip to ankle, in the rig's units.
        stands_at_rest: Whether `t_pose` comes from the rest pose. If not, it is measured on the motion.
    """

    body: Humanoid
    axes: Tensor
    t_pose: Tensor
    leg_length: float
    stands_at_rest: bool


def check_size(rig: Rig) -> None:
    """Raise `ValueError` if a rig is too large to search for a person."""
    if len(rig.names) > MAX_JOINTS or max(len(rig.lineage(joint)) for joint in range(len(rig.names))) > MAX_DEPTH:
        raise ValueError(f"it has over {MAX_JOINTS} joints, or over {MAX_DEPTH} in a row. Export only the body")


def recognise(animation: RigFrames, mapping: RigMapping | None = None) -> Recognition:
    """Find the person in an animation, or in `rig.at_rest()`. Raises `ValueError` with the cause if there is none."""
    rig, mapping = animation.rig, mapping or RigMapping()
    first = min(mapping.skip_frames or 0, animation.num_frames - 1)
    rotations, positions = animation.select(spread(range(first, animation.num_frames), 300)).world()
    rest_rotations, rest = (values[0] for values in rig.at_rest().world())
    body = find_humanoid(rig, positions[spread(range(len(positions)), 32)], rest, mapping)

    at_rest = rest_axes(rest, positions, body)
    resting = torch.allclose(rotations, rest_rotations)
    if at_rest is None and rig.rotations is None and resting:
        raise ValueError("its rest pose is not a standing person, and it has no other. Use a file with motion in it")
    if mapping.up:
        up = DIRECTIONS[AXES.index(mapping.up)]
    elif at_rest is not None and resting:
        up = at_rest[:, 1]
    else:
        up = find_up(positions, body, at_rest, declares_y=rig.rotations is not None)
    mirrored = handedness(positions, body.legs) < -0.05 if mapping.mirrored is None else mapping.mirrored
    if at_rest is None:
        axes = arc(DIRECTIONS[1], up) * torch.tensor([-1 if mirrored else 1, 1, 1])
        t_pose = t_pose_from_motion(rig, body, axes.T @ rotations @ axes, positions @ axes)
    else:
        at_rest = at_rest * torch.tensor([1, 1, -1 if mirrored else 1])
        axes = arc(at_rest[:, 1], up) @ at_rest
        t_pose = t_pose_from_rest(rig, body, at_rest.T @ rest_rotations @ axes, rest @ at_rest)
    return Recognition(body, axes, axes @ t_pose @ axes.T, limb_length(positions, body.legs), at_rest is not None)
