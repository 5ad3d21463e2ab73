"""A body's travel: telling it from sway, removing it, or giving it to a root bone."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.signal import savgol_filter
from torch import Tensor

from mdm_diffusers.motion.joint_rotations import rotations_of
from mdm_diffusers.motion.kinematics import ANKLES, TOES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.rotations import rotate, yaw
from mdm_diffusers.motion.signals import blur, envelope, fit_tracks, lasting, ramp
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import from_world, moving_joints

_SWAY_SECONDS = 2  # the hips' movement over a shorter time than this is sway
_STEP_SECONDS, _SHUFFLE, _STEP = (
    3,
    0.25,
    0.4,
)  # metres that each foot moves in this time, if the body travels
_STANDING_SECONDS, _STILL = 0.6, 0.15  # feet slower than so many metres a second, for this long, are standing
_SAME_POSE = 0.025  # metres
_NO_TURN, _ASKEW = math.radians(30), math.radians(70)
_UP = torch.tensor([0.0, 1.0, 0.0])


def step_of(motion: Motion, frames: slice) -> Tensor | None:
    """A loop's travel (3,) in each frame, if its cycle takes these `frames`."""
    if motion.cycle is None:
        return None
    return torch.tensor([motion.cycle[0], 0, motion.cycle[1]], dtype=torch.float64) / (frames.stop - frames.start)


def travel_of(hips: Tensor, motion: Motion, step: Tensor | None = None, vertical: bool = False) -> Tensor:
    """The track (frames, 3) on the floor along which `hips` (frames, 3) really travel, as they perform `motion`.

    It starts under them, and leaves out their sway and their shifts over planted feet. If the motion ends in its first
    pose, the track ends under them too, so that clips which join still do.

    Args:
        step: The travel (3,) in each frame of a motion that repeats a loop. Its track is even.
        vertical: Let the track also rise and fall with the body.
    """
    hips = (hips - hips[0] * _UP).double() * (1 - _UP * (not vertical))
    if step is not None or len(hips) == 1:
        return (hips[0] + torch.arange(len(hips))[:, None] * (0 if step is None else step)).float()
    window = min(2 * round(_SWAY_SECONDS * motion.fps / 2) + 1, len(hips) - 1 + len(hips) % 2)
    smooth = torch.from_numpy(savgol_filter(hips.numpy(), window, polyorder=min(2, window - 1), axis=0))
    moving = _travelling(motion, vertical).double()[:, None]
    # Over planted feet the track stays put. What the hips gain there, it makes up for once the body is under way.
    targets, weights = torch.cat([hips[:1], smooth[1:]]), torch.cat([torch.tensor([[1e12]]), 1e-6 + moving[1:]])
    stiffness = (0.3 * motion.fps) ** 2 * 1e6 ** (1 - moving[1:])
    track = fit_tracks(targets[:, None], weights, stiffness, (smooth.diff(dim=0) * moving[1:])[:, None])[:, 0]
    if _ends_as_it_began(motion):
        stepping = motion.joints[:, TOES].diff(dim=0).norm(dim=-1).sum(dim=1, keepdim=True).cumsum(dim=0)
        track[1:] += (hips[-1] - track[-1]) * stepping / stepping[-1].clamp(min=1e-3)
    return track.float()


def _ends_as_it_began(motion: Motion) -> bool:
    """Whether the last pose is the first, wherever it stands and faces."""
    ends = motion.joints[[0, -1]]
    first, last = torch.cdist(ends, ends)
    return bool((first - last).abs().max() < _SAME_POSE)


def _travelling(motion: Motion, vertical: bool = False) -> Tensor:
    """How surely (frames,) the body is on its way, from 0 to 1. It is not while either foot stays about where it is."""
    frames, fps = len(motion.joints), motion.fps
    feet = motion.joints[:, TOES] * (1 - _UP * (not vertical))
    span = min(round(_STEP_SECONDS * fps), frames - 1)
    starts = (torch.arange(frames) - span // 2).clamp(0, frames - 1 - span)
    strides = (feet[starts + span] - feet[starts]).norm(dim=-1).amin(dim=1)
    speeds = blur(feet.diff(dim=0, prepend=feet[:1]), round(0.1 * fps)).norm(dim=-1).amax(dim=1, keepdim=True) * fps
    standing = lasting(speeds < _STILL, max(2, round(_STANDING_SECONDS * fps)))[:, 0]
    return ramp(strides, _SHUFFLE, _STEP) * (1 - envelope(standing.float(), round(0.1 * fps)))


def climb_of(loop: Motion) -> float:
    """The metres a second that a loop climbs. It repeats at one height, so the foot that bears it sinks that fast."""
    feet = loop.repeated(2).joints[: len(loop.joints) + 1, ANKLES]
    steps = feet.diff(dim=0)
    # A foot swings out on its way to the next rung, and goes straight up or down past the body while it holds.
    upwards = (steps[..., 1] * steps[..., ::2].norm(dim=-1)).sum().sign()
    return float(upwards * (-upwards * steps[..., 1]).amax(dim=1).clamp(min=0).mean()) * loop.fps


def speed_of(travel: Tensor, fps: float) -> float:
    """The mean speed along a track, in its units a second."""
    return round(float(travel.diff(dim=0).norm(dim=-1).sum()) * fps / max(1, len(travel) - 1), 5)


def without_travel(motion: Motion, fps: float | None = None) -> tuple[Motion, float]:
    """The motion as on a treadmill, and the speed that is removed from it when it is played at `fps`."""
    if motion.cycle is not None:  # its length, and so its speed, depends a little on the frame rate
        motion = at_frame_rate(motion, fps or motion.fps)
    travel = travel_of(motion.joints[:, PELVIS], motion, step_of(motion, slice(0, len(motion.joints))))
    still = replace(motion, joints=motion.joints - travel[:, None], cycle=motion.cycle and (0, 0))
    return still, speed_of(travel, motion.fps)


def heading_of(motion: Motion) -> Tensor:
    """The rotations (frames, 3, 3) about +Y with which a root bone follows the pelvis, without its sway.

    A fighter's hips stand askew and swing as he strikes. So under a body that starts standing, the root starts
    straight ahead, and turns only if the body sets off or ends up facing another way.
    """
    pelvis, moving = rotations_of(motion)[:, PELVIS], _travelling(motion)
    # Both terms vanish when the body is upside down, so the frames around decide.
    facing = torch.complex(pelvis[:, 0, 0] + pelvis[:, 2, 2], pelvis[:, 0, 2] - pelvis[:, 2, 0])
    angles = torch.from_numpy(np.unwrap(blur(facing, round(_SWAY_SECONDS * motion.fps / 4)).angle().numpy()))
    if moving[0] > 0.5 and not (_ends_as_it_began(motion) and len(angles) < _STEP_SECONDS * motion.fps):
        return yaw(angles)
    start, turn, angles = facing[0].angle(), facing[-1] * facing[0].conj(), angles - angles[0]
    angles += torch.linspace(0, 1, len(angles)) * (turn * (-1j * angles[-1]).exp()).angle()
    keeps_facing = turn.angle().abs() < _NO_TURN and (_ends_as_it_began(motion) or moving.max() < 0.5)
    return yaw(start * (start.abs() > _ASKEW) + angles * (not keeps_facing))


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


def shifted(animation: Animation, hips: int, shifts: Tensor) -> Animation:
    """The animation with the body, and the IK targets that follow it, moved by `shifts` (frames, 3) in the world."""
    (rotations, positions), free = animation.world(), [hips, *moving_joints(animation)]
    positions[:, sorted({below for joint in free for below in animation.rig.subtree(joint)})] += shifts[:, None]
    return from_world(animation.rig, rotations, positions, free, animation.fps)
