"""Recognising what a game's clip does not say: that it is a loop, and that it walks on the spot."""

from dataclasses import replace

import torch
from torch import Tensor

from mdm_diffusers.limits import MIN_LOOP_SECONDS
from mdm_diffusers.motion.kinematics import TOES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.skeleton import PELVIS

_LEVEL = torch.tensor([1.0, 0, 1])
_SEAM = 0.002  # metres by which the joints may miss the first pose, on average, beyond what the frame rate explains
_WIDEST_SEAM = 0.05
_IDLE = 0.06  # metres a second: the joints' mean speed in a loop that may well pause at its seam
_ON_THE_SPOT, _SLIDING = 0.1, 0.25  # metres a second, of the pelvis and of the planted feet


def as_loop(motion: Motion) -> Motion:
    """The motion as a loop of a whole number of frames, if it runs on into its first pose. Otherwise, as it is.

    An action that sets out from a pose and comes to rest in it again is no loop.
    """
    period = motion.seconds * motion.fps
    if motion.cycle is not None or motion.seconds < MIN_LOOP_SECONDS or len(motion.joints) < 4:
        return motion
    joints = motion.joints.cpu().float()
    joints = torch.cat([joints, torch.lerp(joints[-2], joints[-1], 1 + motion.tail)[None]])
    poses = joints - joints[:, :1] * _LEVEL
    steps = poses[:-1].diff(dim=0)
    slack = _SEAM + motion.tail * steps.diff(dim=0).norm(dim=-1).mean(dim=1).max()
    speeds, jolts = steps.norm(dim=-1).mean(dim=1), torch.cat([steps, steps[:1]]).diff(dim=0).norm(dim=-1).mean(dim=1)
    runs_on = speeds[[0, -1]].min() > 0.4 * speeds.mean() and jolts[-1] < 2 * jolts[:-1].max()
    is_under_way = runs_on or speeds.mean() * motion.fps < _IDLE
    if (poses[-1] - poses[0]).norm(dim=-1).mean() > slack.clamp(max=_WIDEST_SEAM) or not is_under_way:
        return motion
    frames, travel = round(period), (joints[-1, PELVIS] - joints[0, PELVIS])[::2]
    loop = motion.at(torch.arange(frames, dtype=torch.float64) * period / frames)
    return replace(loop, cycle=(0, 0) if travel.norm() < 0.02 else tuple(travel.tolist()))


def treadmill_velocity(motion: Motion) -> Tensor:
    """The velocity (3,) that a motion on the spot needs for its planted feet to stay. It is 0 for any other."""
    joints, still = motion.joints.cpu().float(), torch.zeros(3)
    if motion.cycle is not None:
        joints = motion.repeated(2).joints[: len(joints) + 1].cpu().float()
    seconds = (len(joints) - 1) / motion.fps
    if len(joints) < 4 or ((joints[-1, PELVIS] - joints[0, PELVIS]) * _LEVEL).norm() > _ON_THE_SPOT * seconds:
        return still
    toes = joints[:, TOES]
    heights = torch.maximum(toes[:-1, :, 1], toes[1:, :, 1])
    # Of the two feet, the lower bears the body, and only while it is near the floor.
    is_planted = (heights == heights.amin(dim=1, keepdim=True)) & (heights < heights.min() + 0.03)
    velocity = -(toes.diff(dim=0)[is_planted] * _LEVEL).median(dim=0).values * motion.fps
    return velocity if velocity.norm() > _SLIDING else still


def drifting(motion: Motion, velocity: Tensor) -> Motion:
    """The motion with a steady `velocity` (3,) added to it."""
    shifts = torch.arange(len(motion.joints))[:, None, None] / motion.fps * velocity
    travel = (velocity[::2] * len(motion.joints) / motion.fps).tolist()
    cycle = motion.cycle and (motion.cycle[0] + travel[0], motion.cycle[1] + travel[1])
    return replace(motion, joints=motion.joints + shifts.to(motion.joints), cycle=cycle)
