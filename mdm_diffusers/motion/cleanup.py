"""Making generated motion usable: constant bone lengths, planted feet, nothing below the floor.

Each foot gets a corrected track, the body moves as little as it must, and the legs follow by inverse kinematics.
Lengths are in metres and speeds in metres a frame, at 20 fps.
"""

from dataclasses import replace

import torch
from scipy.ndimage import binary_closing
from torch import Tensor
from torch.nn.functional import normalize, pad

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations, grounded_rotations
from mdm_diffusers.motion.kinematics import (
    ANKLES,
    LIMB_ENDS,
    LIMB_HINGES,
    LIMB_ROOTS,
    TOES,
    WRISTS,
    bone_directions,
    fit_skeleton,
    hinge_axes,
    posed,
    reach,
)
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import slerp
from mdm_diffusers.motion.signals import blur, envelope, fit_tracks, lasting, peak, ramp

_UP = torch.tensor([0.0, 1.0, 0.0])
_LEVEL = 1 - _UP
_HEEL_HEIGHT = -sk.T_POSE_BONES[TOES, 1]  # of the ankles, when the soles are flat on the floor
_STEP_HEIGHT = 0.11  # feet that rest higher than this are on a stair or a box; lower ones are hovering
_SCUFF_HEIGHT = 0.02  # a stepping foot any lower seems to slide
_SWING_HEIGHT = 0.06  # in mocap, three quarters of fast swings clear this; generated ones pass 1 to 2 cm lower
_MAX_SLIP = 0.25  # a foot gives way rather than stay further than this from where the motion had it
# How far above the floor each joint is when the flesh around it touches.
_CLEARANCE = torch.full((sk.NUM_JOINTS,), 0.06)
_CLEARANCE[LIMB_HINGES + LIMB_ROOTS[2:]] = 0.04
_CLEARANCE[LIMB_ENDS + TOES] = torch.tensor([*_HEEL_HEIGHT, 0.025, 0.025, 0, 0])
_BODY = [joint for joint in range(sk.NUM_JOINTS) if joint not in LIMB_ENDS + TOES]


def clean_up(joints: Tensor, contacts: Tensor | None = None, held: Tensor | None = None) -> Tensor:
    """Give a 20 fps motion the canonical bone lengths, plant its feet and keep it above the floor.

    Args:
        joints: (frames, 22, 3). The result has the same shape, type and device.
        contacts: (frames, 4), the model's contact features, in the order of `features.CONTACT_JOINTS`. They let a
            foot be planted that slides too fast to be recognised from its track.
        held: (frames, 22) from 0 to 1: how far the pelvis's height and each bone's direction are left alone. If it
            is given at all, the pelvis also keeps its track over the floor.
    """
    original, joints = joints, joints.detach().cpu().float()
    trunk, directions = fit_skeleton(joints)
    joints = posed(joints[:, sk.PELVIS], directions)
    planted = _planted(joints, contacts)
    touching = pad(planted, (0, 0, 1, 0)) | pad(planted, (0, 0, 0, 1))  # per frame; `planted` is per step
    soles = _soles(joints[:, ANKLES], joints[:, TOES])
    landing = soles > 0.015 - peak(torch.where(touching, -soles, -torch.inf), 1)  # or lifting off
    grounded = touching & ~landing & (soles < _STEP_HEIGHT)

    free = torch.ones(len(joints), 1, 1) if held is None else (1 - held[:, :1, None]) * _UP
    joints = joints + _body_shift(joints, planted, grounded)[:, None] * free
    targets = joints[:, LIMB_ENDS]
    targets[:, :2], directions[:, TOES] = _plant_feet(joints[:, ANKLES], directions[:, TOES], planted, grounded)
    targets[:, :2, 1] += _unscuff(targets[:, :2], directions[:, TOES], soles, touching)
    joints = joints - _crouch(joints, targets[:, :2], touching)[:, None, None] * _UP * free
    targets[:, 2:] = joints[:, WRISTS]
    targets[..., 1] = targets[..., 1].maximum(_CLEARANCE[LIMB_ENDS])

    joints = reach(joints[:, sk.PELVIS], directions, targets, hinge_axes(directions, trunk))
    sunk = envelope((-joints[..., 1].amin(dim=1)).clamp(min=0), 2)
    joints = joints + sunk[:, None, None] * _UP * free
    if held is not None:
        own = bone_directions(original.detach().cpu().float())
        joints = posed(joints[:, sk.PELVIS], torch.lerp(bone_directions(joints), own, held[..., None]))
    return joints.to(original)


def cleaned(motion: Motion, contacts: Tensor | None = None, held: Tensor | None = None) -> Motion:
    """`clean_up` for a whole 20 fps `Motion`. Its rotations follow the bones, and keep soles and hands on the floor."""
    joints = clean_up(motion.joints, contacts, held)
    if motion.rotations is None:
        return replace(motion, joints=joints)
    positions, own = joints.cpu().float(), motion.rotations.detach().cpu().float()
    rotations = grounded_rotations(positions, own)
    if held is not None and held.any():
        rotations = aligned_rotations(positions, slerp(rotations, own, held))
    return replace(motion, joints=joints, rotations=rotations)


def _soles(ankles: Tensor, toes: Tensor) -> Tensor:
    """The height of the lower end of each sole, (frames, 2)."""
    return torch.minimum(ankles[..., 1] - _HEEL_HEIGHT, toes[..., 1])


def _midway(values: Tensor) -> Tensor:
    return (values[:-1] + values[1:]) / 2


def _pivot_steps(ankles: Tensor, toes: Tensor) -> Tensor:
    """How the point that bears each foot moves, (frames - 1, 2, 3). It is the ball, unless the toes are raised."""
    on_heel = ramp(_midway(toes[..., 1] - ankles[..., 1] + _HEEL_HEIGHT), 0.02, 0.05)
    return torch.lerp(toes.diff(dim=0), ankles.diff(dim=0), on_heel[..., None])


def _planted(joints: Tensor, contacts: Tensor | None) -> Tensor:
    """Whether each foot should stay where it is from one frame to the next, (frames - 1, 2)."""
    steps = _pivot_steps(joints[:, ANKLES], joints[:, TOES])
    speed = (steps * _LEVEL).norm(dim=-1)
    soles = _soles(joints[:, ANKLES], joints[:, TOES])
    support = -peak(-soles.amin(dim=1, keepdim=True), 4).clamp(max=0)
    low = torch.maximum((soles - support)[:-1], (soles - support)[1:]) < 0.04
    low &= _midway(soles) < _STEP_HEIGHT

    body_speed = (joints[:, :1].diff(dim=0) * _LEVEL).norm(dim=-1)
    slow = speed < (0.6 * body_speed).clamp(min=0.045)
    if contacts is not None:
        slow |= (contacts[:-1].cpu().unflatten(1, (2, 2)).amax(dim=-1) > 0.5) & (speed < 0.08)
    # In a shuffle both feet are low and slow. The one that overtakes the other is taking a step.
    other_speed = torch.where(low, speed, torch.inf).flip(1)
    bearing = low & slow & (speed < other_speed + (0.5 * body_speed).clamp(min=0.012))
    # Higher up, only a foot that is still and under the body can be standing on something.
    under_body = _midway(joints[:, LIMB_ROOTS[:2], 1] - soles) > 0.45
    resting = lasting((blur(steps, 1).norm(dim=-1) < 0.012) & under_body & (_midway(soles) >= _STEP_HEIGHT), 4)
    planted = bearing | resting
    return planted | (torch.from_numpy(binary_closing(planted.numpy(), [[True]] * 4)) & low & slow)  # no twitches


def _body_shift(joints: Tensor, planted: Tensor, grounded: Tensor) -> Tensor:
    """The move (frames, 3) that stops a standing body from drifting, hovering or sinking."""
    standing = lasting(planted, 20)[..., None]
    slip = (_pivot_steps(joints[:, ANKLES], joints[:, TOES]) * standing).sum(dim=1) / standing.sum(dim=1).clamp(min=1)
    drift = blur(pad(slip * _LEVEL, (0, 0, 1, 0)), 2).cumsum(dim=0)

    soles = _soles(joints[:, ANKLES], joints[:, TOES])
    hover = fit_tracks(soles[..., None] * grounded[..., None], 1e-3 + grounded)
    share = blur(grounded + 1e-3, 2)
    hover = (hover[..., 0] * share).sum(dim=1) / share.sum(dim=1)
    room = -envelope((_CLEARANCE - joints[..., 1])[:, _BODY].amax(dim=1), 2)
    return -drift - torch.minimum(hover, room)[:, None] * _UP


def _plant_feet(ankles: Tensor, directions: Tensor, planted: Tensor, grounded: Tensor) -> tuple[Tensor, Tensor]:
    """New ankle positions and foot directions, each (frames, 2, 3)."""
    lengths = sk.BONE_LENGTHS[TOES, None]
    feet = directions * lengths
    toes, anywhere = ankles + feet, torch.ones(grounded.shape)

    # A sole that is nearly flat becomes flat, and one that barely turns stops turning. Real pivots stay.
    tilt = feet[..., 1] + _HEEL_HEIGHT
    feet = feet - (tilt * ramp(tilt.abs(), 0.05, 0.015) * blur(grounded.float(), 1))[..., None] * _UP
    wobble = feet.diff(dim=0)
    still = planted * ramp(blur(wobble, 1).norm(dim=-1), 0.006, 0.002)
    feet = feet + fit_tracks(torch.zeros_like(feet), anywhere, 1 + 100 * still, -wobble * still[..., None])
    directions = normalize(feet, dim=-1)
    ankles = toes - directions * lengths

    # Slip is cancelled while the foot is planted, and made up for where it moves fastest.
    steps = _pivot_steps(ankles, toes)
    stiffness = torch.where(planted, 1e6, 1 / (0.02 + 2 * steps.norm(dim=-1)))
    offsets = fit_tracks(torch.zeros_like(feet), anywhere, stiffness, -steps * planted[..., None] * _LEVEL)
    size = offsets.norm(dim=-1, keepdim=True).clamp(min=_MAX_SLIP / 2) / (_MAX_SLIP / 2)
    offsets = offsets * (1 + (size - 1).tanh()) / size

    soles = _soles(ankles, toes)
    drop = fit_tracks((soles * grounded)[..., None], 0.4 + 1e4 * grounded)
    return ankles + offsets - torch.minimum(drop, soles[..., None]) * _UP, directions


def _unscuff(ankles: Tensor, directions: Tensor, old_soles: Tensor, touching: Tensor) -> Tensor:
    """How far (frames, 2) to raise stepping feet so that they do not scrape. A slow shuffle stays low."""
    soles = _soles(ankles, ankles + directions * sk.BONE_LENGTHS[TOES, None])
    speed = _midway(pad((ankles.diff(dim=0) * _LEVEL).norm(dim=-1), (0, 0, 1, 1)))
    clearance = _SCUFF_HEIGHT + (_SWING_HEIGHT - _SCUFF_HEIGHT) * ramp(speed, 0.03, 0.08)
    wanted = old_soles.minimum(soles + _SCUFF_HEIGHT).maximum(clearance)
    return (wanted - soles).clamp(min=0) * ramp(speed, 0, 0.04) * ramp(blur(touching.float(), 1), 0.5, 0)


def _crouch(joints: Tensor, ankles: Tensor, touching: Tensor) -> Tensor:
    """How far (frames,) the body must come down for its legs to reach the planted `ankles`."""
    hips = joints[:, LIMB_ROOTS[:2]]
    straight = sk.BONE_LENGTHS[LIMB_HINGES[:2]] + sk.BONE_LENGTHS[ANKLES]
    # A knee snaps as the leg nears its full length, so each leg may take up only part of its slack.
    span = torch.lerp((hips - joints[:, ANKLES]).norm(dim=-1), straight, 0.35)
    legs = hips - ankles
    height = (span**2 - (legs * _LEVEL).square().sum(dim=-1)).clamp(min=0).sqrt()
    needed = ((legs[..., 1] - height) * touching * ramp(legs[..., 1], 0.3, 0.5)).amax(dim=1)
    return envelope(needed.clamp(0, 0.15), 3)
