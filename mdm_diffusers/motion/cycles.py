"""Recognising what a game's clip does not say: that it is a loop, and that it walks on the spot."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.limits import MIN_LOOP_SECONDS
from mdm_diffusers.motion.kinematics import TOES
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.skeleton import PELVIS

_LEVEL = torch.tensor([1.0, 0, 1])
_SEAM = 0.002  # metres by which the joints may miss the first pose, on average, beyond what the frame rate explains
_WIDEST_SEAM = 0.05
_IDLE = 0.06  # metres a second: the joints' mean speed in an idle
_STEP = 0.1  # metres by which each foot leads the other at some point of a gait
_EVEN, _UNEVEN = 1.75, 4  # the joints' peak speed over their mean: in any loop, and in an idle or a gait
_ON_THE_SPOT, _SLIDING = 0.1, 0.25  # metres a second, of the pelvis and of the planted feet
_ONE_WAY = 0.6  # the share of those feet's sliding that adds up in one direction


def as_loop(motion: Motion) -> Motion:
    """The motion as a loop of a whole number of frames, if it seems to be one. Otherwise, as it is.

    A loop ends in its first pose. So does many an attack, but that comes in a burst, where a loop keeps its pace.
    """
    period = motion.seconds * motion.fps
    if motion.cycle is not None or motion.seconds < MIN_LOOP_SECONDS or len(motion.joints) < 4:
        return motion
    joints = motion.joints.cpu().float()
    joints = torch.cat([joints, torch.lerp(joints[-2], joints[-1], 1 + motion.tail)[None]])
    poses = joints - joints[:, :1] * _LEVEL
    slack = _SEAM + motion.tail * poses[:-1].diff(n=2, dim=0).norm(dim=-1).mean(dim=1).max()
    seam = (poses[-2:] - poses[0]).norm(dim=-1).mean(dim=1).min()  # the guess at the very end may overshoot
    if seam > slack.clamp(max=_WIDEST_SEAM) or not _keeps_its_pace(motion):
        return motion
    frames, travel = round(period), (joints[-1, PELVIS] - joints[0, PELVIS])[::2]
    loop = motion.at(torch.arange(frames, dtype=torch.float64) * period / frames)
    return replace(loop, cycle=(0, 0) if travel.norm() < 0.02 else tuple(travel.tolist()))


def _keeps_its_pace(motion: Motion) -> bool:
    joints = motion.resampled(FPS).joints.cpu().float()  # a higher rate would show higher peaks
    poses = joints - joints[:, :1] * _LEVEL
    speeds = poses.diff(dim=0).norm(dim=-1).mean(dim=1) * FPS
    velocity = treadmill_velocity(motion) + (joints[-1] - joints[0])[PELVIS] * _LEVEL / motion.seconds
    leads = joints[:, TOES].diff(dim=1)[:, 0] @ normalize(velocity, dim=0)
    is_gait = velocity.norm() > _SLIDING and leads.min() < -_STEP and leads.max() > _STEP
    return bool(speeds.max() <= (_UNEVEN if is_gait or speeds.mean() < _IDLE else _EVEN) * speeds.mean() + 1e-3)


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
    slides = -toes.diff(dim=0)[is_planted] * _LEVEL * motion.fps
    velocity = slides.median(dim=0).values
    # In a lunge, too, the feet may slide, but there and back again.
    is_one_way = slides.mean(dim=0).norm() > _ONE_WAY * slides.norm(dim=-1).mean()
    return velocity if velocity.norm() > _SLIDING and is_one_way else still


def drifting(motion: Motion, velocity: Tensor) -> Motion:
    """The motion with a steady `velocity` (3,) added to it."""
    shifts = torch.arange(len(motion.joints))[:, None, None] / motion.fps * velocity
    travel = (velocity[::2] * len(motion.joints) / motion.fps).tolist()
    cycle = motion.cycle and (motion.cycle[0] + travel[0], motion.cycle[1] + travel[1])
    return replace(motion, joints=motion.joints + shifts.to(motion.joints), cycle=cycle)
