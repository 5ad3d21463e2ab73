"""Making a clip begin or end exactly in another clip's first pose.

The gap to that pose is added to the clip and faded out, so the action itself keeps its speed. A foot makes up its
gap while it is in the air, and takes a step for it if it has none of its own. Motions are at 20 fps.
"""

from dataclasses import replace

import roma
import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cycles import as_loop
from mdm_diffusers.motion.fingers import fingers_of
from mdm_diffusers.motion.joint_rotations import aligned_rotations, local_rotations, rotations_of
from mdm_diffusers.motion.kinematics import ANKLES, TOES, WRISTS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.reaching import with_limbs_at
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.rotations import rotate, slerp
from mdm_diffusers.motion.signals import fit_tracks, ramp

_EASE = 4  # frames after which the other clip's own movement has given way; for the first it is followed exactly
_FADE_SPEED = 0.03  # metres a frame at which a gap is closed, on average
_MAX_SLIDE = 0.03  # metres that a planted foot may be moved before it takes a step
_MAX_STANCE = 0.1  # metres that it may stand from its own place throughout
_HOME = 0.1  # a clip that ends this near to where it began ends exactly there
_UNDER_WAY = 0.08  # metres that some joint has moved once an action has begun
_AT_REST = 0.004  # metres a frame
_STEP_FRAMES, _STEP_LIFT = 6, 0.08
_LEVEL = torch.tensor([1.0, 0.0, 1.0])


def with_rotations(motion: Motion) -> Motion:
    """The motion with its rotations settled, so that a pose that is taken from it is exported as it is there."""
    whole, frames = motion.unrolled(motion.fps)
    return replace(motion, rotations=rotations_of(whole)[frames])


def lead_out(other: Motion, frames: int) -> Motion:
    """The first `frames` of a clip; of one that is too short, the last frame is held."""
    whole = other.repeated(frames // len(other.joints) + 1) if other.cycle else other
    return whole.picked(torch.arange(frames).clamp(max=len(whole.joints) - 1))


def lead_in(other: Motion, frames: int) -> Motion:
    """So many `frames` that end in a clip's first pose: those of a loop's last cycle, or else that pose held."""
    if other.cycle is None:
        return other.picked(torch.zeros(frames, dtype=torch.long))
    laps = frames // len(other.joints) + 1
    stop = laps * len(other.joints) + 1
    return other.repeated(laps + 1, -laps).cropped(stop - frames, stop)


def gap(first: Tensor, second: Tensor) -> Tensor:
    """The largest distance (...) between the joints of two poses (..., 22, 3), once they stand on one spot."""
    return (first - second - (first - second)[..., :1, :] * _LEVEL).norm(dim=-1).amax(dim=-1)


def with_room_to_join(motion: Motion, start: Motion | None, end: Motion | None) -> Motion:
    """A clip with its first and last poses held for as long as it takes to get to them from `start` and to `end`."""
    frames = len(motion.joints)
    before, after = (
        0 if other is None else min(int(gap(motion.joints[frame], other.joints[0]) / (2 * _FADE_SPEED)), FPS // 2)
        for other, frame in ((start, 0), (end, -1))
    )
    return motion.picked(torch.arange(-before, frames + after).clamp(0, frames - 1))


def without_waiting(motion: Motion, start: Motion | None, end: Motion | None) -> Motion:
    """A clip without the frames in which it only stands after `start` or before `end`, but for a few to join them."""

    def waits(joints: Tensor) -> int:
        moved = (joints - joints[0]).norm(dim=-1).amax(dim=1)
        return max(0, int((moved > min(_UNDER_WAY, 0.1 * float(moved.max()))).int().argmax()) - _EASE)

    before, after = waits(motion.joints) * bool(start), waits(motion.joints.flip(0)) * bool(end)
    return motion.cropped(before, len(motion.joints) - after)


def closed(motion: Motion) -> Motion:
    """Any clip as a loop. If it does not run on into its first pose, its last frames are led there."""
    if (motion := as_loop(motion)).cycle is not None or len(motion.joints) < 3:
        return replace(motion, cycle=motion.cycle or (0, 0))
    motion = at_frame_rate(motion, FPS)
    motion = joined(motion, None, motion, keeps_travel=True)
    x, _, z = (motion.joints[-1] - motion.joints[0])[sk.PELVIS].tolist()
    return replace(motion.cropped(0, -1), cycle=(x, z))


def joined(motion: Motion, start: Motion | None, end: Motion | None, keeps_travel: bool = False) -> Motion:
    """A motion that begins in the first pose of `start`, and ends in that of `end`, facing as they do.

    Args:
        end: Is not read for a loop, which comes back to its start.
        keeps_travel: The pelvis ends exactly where it did. Otherwise the last pose stands where the feet are.
    """
    if motion.cycle is not None:
        if start is None:
            return motion
        whole = with_rotations(motion).repeated(2).cropped(0, len(motion.joints) + 1)
        return replace(joined(whole, start, start, True).cropped(0, -1), cycle=motion.cycle)
    motion, frames = with_rotations(motion), len(motion.joints)
    count = min(_EASE + 1, (frames + 1) // 2)
    ends: list[tuple[Motion, Tensor]] = []  # the other clip's frames, and which of this one's they stand for
    drift = torch.zeros(2, 3)
    if start is not None:
        opening = lead_out(with_rotations(start), count)
        motion = motion.moved(0, (opening.joints[0] - motion.joints[0])[sk.PELVIS] * _LEVEL)
        ends.append((opening, torch.arange(count)))
        drift = (opening.joints[0] - motion.joints[0])[TOES]
    if end is not None:
        closing = lead_in(with_rotations(end), count)
        last, feet = closing.joints[-1], motion.joints[-1, TOES] + drift
        shift = (motion.joints[-1] - last)[sk.PELVIS] if keeps_travel else (feet - last[TOES]).mean(dim=0)
        home = (motion.joints[0] - last)[sk.PELVIS]
        if ((shift - home) * _LEVEL).norm() < _HOME:
            shift = home
        ends.append((closing.moved(0, shift * _LEVEL), torch.arange(frames - count, frames)))
    return _fitted(motion, ends, [0] * (start is not None) + [-1] * (end is not None)) if ends else motion


def _fitted(motion: Motion, ends: list[tuple[Motion, Tensor]], edges: list[int]) -> Motion:
    """`edges` says for each of `ends` whether it is met at the first frame (0) or at the last (-1)."""
    frames, local, pelvis = len(motion.joints), _local(motion), motion.joints[:, sk.PELVIS].clone()
    feet, fingers = motion.joints[:, ANKLES + TOES].clone(), fingers_of(motion).clone()
    pins, offsets = torch.zeros(frames, 2), torch.zeros(frames, 2, 3)
    for (other, _), edge in zip(ends, edges, strict=True):
        away = torch.arange(frames).float() if edge == 0 else torch.arange(frames).flip(0).float()
        length = max(_EASE + 2, float(gap(motion.joints[edge], other.joints[edge])) / _FADE_SPEED)
        fade = ramp(away, max(1, min(length, (frames - 1) * (0.5 if len(ends) > 1 else 1))), 0)
        change = roma.rotmat_to_rotvec(_local(other)[edge] @ local[edge].mT)
        local = roma.rotvec_to_rotmat(fade[:, None, None] * change) @ local
        pelvis += fade[:, None] * (other.joints[edge, sk.PELVIS] - pelvis[edge])
        missed = other.joints[edge, ANKLES + TOES] - feet[edge]
        pins[edge], offsets[edge] = 1e9, missed[2:] * _LEVEL
        feet += fade[:, None, None] * (missed - offsets[edge].repeat(2, 1))
    feet += _foot_offsets(motion.joints, pins, offsets).repeat(1, 2, 1)
    for (other, indices), edge in zip(ends, edges, strict=True):
        share = ramp((indices - indices[edge]).abs().float(), _EASE, 1)
        local[indices] = slerp(local[indices], _local(other), share[:, None])
        pelvis[indices] = pelvis[indices].lerp(other.joints[:, sk.PELVIS], share[:, None])
        feet[indices] = feet[indices].lerp(other.joints[:, ANKLES + TOES], share[:, None, None])
        fingers[indices] = slerp(fingers[indices], fingers_of(other), share[:, None, None, None])
    has_fingers = any(each.fingers is not None for each in (motion, *(other for other, _ in ends)))
    joints, rotations = _on_feet(pelvis, local, feet)
    # A last frame goes on moving for as long as it lasts, which would carry it past a pose that is not at rest.
    tail = 0 if -1 in edges and joints[-2:].diff(dim=0).abs().sum(dim=0).max() > _AT_REST else motion.tail
    return replace(motion, joints=joints, rotations=rotations, fingers=fingers if has_fingers else None, tail=tail)


def _local(motion: Motion) -> Tensor:
    assert motion.rotations is not None
    return local_rotations(motion.rotations)


def _foot_offsets(joints: Tensor, pins: Tensor, offsets: Tensor) -> Tensor:
    """Moves (frames, 2, 3) of the feet that equal `offsets` where `pins` (frames, 2) are set."""
    toes, ankles = joints[:, TOES], joints[:, ANKLES]
    speed = torch.minimum(*((each.diff(dim=0) * _LEVEL).norm(dim=-1) for each in (toes, ankles)))
    free = torch.maximum(ramp(speed, 0.004, 0.03), ramp(toes[1:, :, 1].minimum(toes[:-1, :, 1]), 0.02, 0.06))

    def fitted(free: Tensor) -> Tensor:
        return fit_tracks(offsets, pins + 0.2, 1 / (free + 1e-5))

    slide = fitted(free).diff(dim=0).norm(dim=-1) * (1 - free)
    stuck = torch.where(free.sum(dim=0) < 1, _MAX_STANCE, torch.inf)  # a foot that is never lifted keeps its offset
    steps, middles = torch.zeros_like(free), torch.arange(len(free)) + 0.5
    for edge in (0, -1):
        sizes = offsets[edge].norm(dim=-1)
        away, first = middles if edge == 0 else middles.flip(0), 1.0
        for foot in sizes.argsort(descending=True).tolist():
            if sizes[foot] > (_MAX_SLIDE / 2 if slide[:, foot].sum() > _MAX_SLIDE else stuck[foot]):
                steps[:, foot] += (((away - first) / _STEP_FRAMES).clamp(0, 1) * torch.pi).sin().clamp(min=0).square()
                first += _STEP_FRAMES - 2
    moves = fitted(free + 4 * steps.square())
    lift = pad(steps * (1 - free), (0, 0, 1, 1))
    moves[..., 1] = _STEP_LIFT * (lift[1:] * lift[:-1]).clamp(max=1) ** 0.3
    return moves


def _on_feet(pelvis: Tensor, local: Tensor, feet: Tensor) -> tuple[Tensor, Tensor]:
    """Joints and world rotations of these `local` rotations, with legs bent to `feet`: two ankles, then two toes."""
    chain = [local[:, sk.PELVIS]]
    for joint in range(1, sk.NUM_JOINTS):
        chain.append(chain[sk.PARENTS[joint]] @ local[:, joint])
    world = torch.stack(chain, dim=1)
    joints = sk.bones_to_joints(pelvis, rotate(world[:, [0, *sk.PARENTS[1:]]], sk.T_POSE_BONES))
    joints = with_limbs_at(joints, torch.cat([feet[:, :2], joints[:, WRISTS]], dim=1), feet[:, 2:] - feet[:, :2])
    return joints, aligned_rotations(joints, world)
