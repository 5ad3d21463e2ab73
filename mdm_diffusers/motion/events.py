"""The moments in a motion to which a game ties sounds and damage: footsteps and strikes."""

from dataclasses import dataclass

import torch
from scipy.signal import find_peaks
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_ROOTS, TOES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import blur, peak

_FPS = 60  # events are found at this rate, whatever the motion's
_PARTS = ("left_foot", "right_foot", "left_hand", "right_hand")
_HEEL_HEIGHT = -sk.T_POSE_BONES[TOES, 1]
_STEPPING, _LANDED = 0.9, 0.45  # metres a second: a foot that has been faster than one lands once slower than the other
_STRIKE_SPEED = 3.0  # metres a second past the pelvis
_STRIKE_REACHES = (0.55, 0.55, 0.48, 0.48)  # metres from the pelvis, over the floor, for each of `_PARTS`
_RUNNING = 2.2  # metres a second: the limbs of a body that keeps up this speed only swing
_KICK_HEIGHT = 0.35  # metres above the other foot


@dataclass(frozen=True, order=True)
class Event:
    """A moment in a motion.

    Attributes:
        time: Seconds from the start.
        name: `footstep` or `strike`.
        part: `left_foot`, `right_foot`, `left_hand` or `right_hand`.
    """

    time: float
    name: str
    part: str


def find_events(motion: Motion) -> list[Event]:
    """A motion's footsteps and strikes, in order of time. A loop has those of one cycle.

    A footstep is where a foot comes to rest under the body. A strike is where a fast hand, or a fast and raised foot,
    reaches furthest from the body.
    """
    if len(motion.joints) < 3:
        return []
    whole, frames = Motion(motion.joints.detach().cpu().float(), motion.fps, motion.cycle).unrolled(_FPS)
    joints = whole.resampled(_FPS).joints
    found = [(frame, "footstep", limb) for limb in range(2) for frame in _footsteps(joints, limb)]
    found += [(frame, "strike", limb) for frame, limb in _strikes(joints)]
    kept = range(len(joints))[frames]
    pace = motion.seconds / len(kept) if motion.cycle else 1 / _FPS
    return sorted(
        Event(round((at - kept.start) * pace, 3), name, _PARTS[limb]) for at, name, limb in found if at in kept
    )


def _velocities(positions: Tensor) -> Tensor:
    return blur(torch.gradient(positions, dim=0)[0], 2) * _FPS


def _footsteps(joints: Tensor, side: int) -> list[int]:
    ends = joints[:, [ANKLES[side], TOES[side]]]
    velocities, sole = _velocities(ends), torch.minimum(ends[:, 0, 1] - _HEEL_HEIGHT[side], ends[:, 1, 1])
    # A runner's foot, or one on a treadmill, is never still. It has landed once it is down and no longer overtakes.
    body = _velocities(joints[:, sk.PELVIS])
    is_down = (sole < 0.025) & (velocities[:, 0].norm(dim=-1) < 0.6 * body.norm(dim=-1))
    speeds = velocities.norm(dim=-1).amin(dim=1)
    landed = ((speeds < _LANDED) | is_down) & (joints[:, LIMB_ROOTS[side], 1] - sole > 0.2)
    landed &= sole < joints[:, TOES, 1].amin(dim=1) + 0.25
    steps, is_stepping = [], False
    for frame, (speed, has_landed) in enumerate(zip(speeds.tolist(), landed.tolist(), strict=True)):
        if is_stepping and has_landed:
            steps.append(frame)
        is_stepping = not has_landed and (is_stepping or speed > _STEPPING)
    return steps


def _strikes(joints: Tensor) -> list[tuple[int, int]]:
    """The frame and the limb of each strike."""
    ends = joints[:, LIMB_ENDS] - joints[:, sk.PELVIS, None]
    speeds, reach = _velocities(ends).norm(dim=-1), ends[..., ::2].norm(dim=-1)
    is_out = reach > torch.tensor(_STRIKE_REACHES)
    is_out[:, :2] &= joints[:, ANKLES, 1] - joints[:, TOES, 1].amin(dim=1, keepdim=True) > _KICK_HEIGHT
    is_out &= joints[:, sk.NECK, None, 1] - joints[:, TOES, 1].amin(dim=1, keepdim=True) > 0.7  # not so in a fall
    is_out[:, :2] &= (joints[:, ANKLES] - joints[:, LIMB_ROOTS[:2]]).norm(dim=-1) > 0.5  # a runner's heel is drawn in
    is_out &= -peak(-_velocities(joints[:, :1]).norm(dim=-1), _FPS // 3) < _RUNNING
    candidates = []
    for limb in range(4):
        for fastest in find_peaks(speeds[:, limb].numpy(), height=_STRIKE_SPEED)[0].tolist():
            start = max(0, fastest - _FPS // 10)
            frame = start + int(reach[start : fastest + _FPS // 6, limb].argmax())
            if is_out[frame, limb]:
                candidates.append((float(speeds[fastest, limb]) * (2 if limb < 2 else 1), frame, limb))
    # The wind-up, the recoil and the arms that balance a kick are fast too, but less so than the strike beside them.
    strikes: list[tuple[float, int, int]] = []
    for force, frame, limb in sorted(candidates, reverse=True):
        gaps = [(abs(frame - other) / _FPS, force / its, limb == same) for its, other, same in strikes]
        if not any(gap < (0.4 if again else 0.2) or (gap < 0.8 and share < 0.65) for gap, share, again in gaps):
            strikes.append((force, frame, limb))
    return [(frame, limb) for _, frame, limb in strikes]
