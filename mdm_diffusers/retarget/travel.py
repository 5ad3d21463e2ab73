"""A body's travel over the floor: removing it, or giving it to a root bone."""

import torch
from scipy.signal import savgol_filter
from torch import Tensor

from mdm_diffusers.motion.kinematics import at_frame_rate
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import rotate, yaw
from mdm_diffusers.motion.signals import blur
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import from_world, moving_joints

_SWAY_SECONDS = 2  # the hips' movement over a longer time than this is travel


def step_of(motion: Motion, frames: slice) -> Tensor | None:
    """A loop's travel (3,) in each frame, if its cycle takes these `frames`."""
    if motion.cycle is None:
        return None
    return torch.tensor([motion.cycle[0], 0, motion.cycle[1]], dtype=torch.float64) / (frames.stop - frames.start)


def travel_of(hips: Tensor, fps: float, step: Tensor | None = None) -> Tensor:
    """The track (frames, 3) of the hips, on the floor and without their sway. A loop's is even, by its `step`."""
    ground = hips.double().numpy() * (1, 0, 1)
    if step is not None:
        line = torch.arange(len(ground))[:, None] * step
        return (line + (torch.from_numpy(ground) - line).mean(dim=0)).float()
    window = min(2 * round(_SWAY_SECONDS * fps / 2) + 1, len(ground) - 1 + len(ground) % 2)
    return torch.from_numpy(savgol_filter(ground, window, polyorder=min(2, window - 1), axis=0)).float()


def speed_of(travel: Tensor, fps: float) -> float:
    """The mean speed along a track, in its units a second."""
    return float(travel.diff(dim=0).norm(dim=-1).sum()) * fps / max(1, len(travel) - 1)


def without_travel(motion: Motion, fps: float | None = None) -> tuple[Motion, float]:
    """The motion as on a treadmill, and the speed that is removed from it when it is played at `fps`."""
    if motion.cycle is not None:  # its length, and so its speed, depends a little on the frame rate
        motion = at_frame_rate(motion, fps or motion.fps)
    travel = travel_of(motion.joints[:, PELVIS], motion.fps, step_of(motion, slice(0, len(motion.joints))))
    return Motion(motion.joints - travel[:, None], motion.fps, motion.cycle and (0, 0)), speed_of(travel, motion.fps)


def heading_of(pelvis: Tensor, fps: float) -> Tensor:
    """The turns (frames, 3, 3) about +Y that follow a pelvis's rotations (frames, 3, 3), without their sway."""
    # Both terms vanish when the body is upside down, so the frames around decide.
    facing = torch.stack([pelvis[:, 0, 2] - pelvis[:, 2, 0], pelvis[:, 0, 0] + pelvis[:, 2, 2]], dim=-1)
    return yaw(torch.atan2(*blur(facing, round(_SWAY_SECONDS * fps / 4)).T))


def with_root_motion(animation: Animation, root: int, hips: int, travel: Tensor, heading: Tensor) -> Animation:
    """The same animation with `root` moved by `travel` and turned by `heading`, both in the rig's world.

    The body stays where it is, and so do IK targets that follow it. Other joints below the root go with the root.
    """
    rig, (rotations, positions) = animation.rig, animation.world()
    held = {hips, *moving_joints(animation)}
    carried = [joint for joint in rig.subtree(root) if held.isdisjoint(rig.lineage(joint))]
    pivot = positions[:, root, None]
    rotations[:, carried] = heading[:, None] @ rotations[:, carried]
    positions[:, carried] = pivot + travel[:, None] + rotate(heading[:, None], positions[:, carried] - pivot)
    return from_world(rig, rotations, positions, [root, *held], animation.fps)
