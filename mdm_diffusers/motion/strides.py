"""The rhythm of a motion that repeats: how long a stride is, and where in it each frame lies."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_HINGES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.reaching import with_limbs_at

_LEAST_SWING = 0.04  # metres, as the limbs' root mean square about their mean place
_REPEATS = 0.4  # a mismatch below this is a repeat; that of unrelated frames is 1
_LEG_WIDTH = 0.08  # metres
_LANE_SHIFTS = sorted((step / 50 for step in range(-5, 6)), key=abs)  # metres, for each foot
_ALONG_SHIN = torch.linspace(0, 1, 6)[:, None]


def stride_frames(motion: Motion, shortest: int) -> int | None:
    """After how many frames the limbs repeat their movement; None if they hardly move, or do not repeat."""
    limbs = (motion.joints[:, LIMB_HINGES + LIMB_ENDS] - motion.joints[:, :1]).numpy()
    lags, variance = np.arange(1, 2 * len(limbs) // 3), limbs.var(axis=0).sum(axis=-1).mean()
    if variance < _LEAST_SWING**2:
        return None
    mismatch = np.array([np.square(limbs[lag:] - limbs[:-lag]).sum(axis=-1).mean() for lag in lags]) / (2 * variance)
    is_dip = np.r_[False, (mismatch[1:-1] <= mismatch[:-2]) & (mismatch[1:-1] < mismatch[2:]), False]
    dips = np.flatnonzero(is_dip & (lags >= shortest) & (mismatch < _REPEATS))
    return next((int(lags[dip]) for dip in dips if mismatch[dip] < mismatch[dips].min() + 0.15), None)


def left_lead(joints: Tensor, travel: tuple[float, float]) -> Tensor:
    """How far (frames,) the left ankle is beyond the right one, along a `travel` in x and z.

    It rises while the left foot swings and peaks as that foot lands, whichever way the body goes.
    """
    left, right = joints[:, ANKLES, ::2].unbind(dim=1)
    return (left - right) @ torch.nn.functional.normalize(joints.new_tensor(travel), dim=0)


def from_left_footfall(loop: Motion) -> Motion:
    """A loop that travels, begun as its left foot lands, at the origin. Any other motion is left as it is."""
    if not (loop.cycle and any(loop.cycle)):
        return loop
    # The peak of its main wave, which weighs both feet alike, should the two steps of a stride be uneven.
    waves = torch.fft.rfft(left_lead(loop.joints, loop.cycle))
    waves[0] = 0
    first = int(torch.fft.irfft(waves * (waves.abs() == waves.abs().max()), len(loop.joints)).argmax())
    rolled = loop.repeated(2).cropped(first, first + len(loop.joints))
    return replace(at_origin(rolled), cycle=loop.cycle)


def with_legs_apart(motion: Motion, travel: tuple[float, float]) -> Motion:
    """A gait whose feet keep to two lanes that are just far enough apart for one leg to pass the other."""
    joints, across = (
        motion.joints,
        torch.nn.functional.normalize(torch.tensor([travel[1], 0, -travel[0]]).float(), dim=0),
    )

    def clearance(joints: Tensor) -> Tensor:
        shins = torch.lerp(joints[..., LIMB_HINGES[:2], None, :], joints[..., ANKLES, None, :], _ALONG_SHIN)
        left, right = shins.unbind(dim=-3)
        return torch.cdist(left, right).flatten(-3).amin(dim=-1)

    # A knee goes half as far as its ankle.
    shares = torch.zeros(sk.NUM_JOINTS, 1)
    shares[ANKLES + LIMB_HINGES[:2], 0] = torch.tensor([1, -1, 0.5, -0.5])
    found = torch.stack([clearance(joints + shift * shares * across) for shift in _LANE_SHIFTS])
    if (shift := _LANE_SHIFTS[int(found.clamp(max=_LEG_WIDTH).argmax())]) == 0:
        return motion
    joints = with_limbs_at(joints, (joints + shift * shares * across)[:, LIMB_ENDS])
    rotations = None if motion.rotations is None else aligned_rotations(joints, motion.rotations)
    return replace(motion, joints=joints, rotations=rotations)


def at_origin(motion: Motion) -> Motion:
    """The motion, shifted so that its pelvis starts over the origin."""
    return motion.moved(0, motion.joints[0, sk.PELVIS] * motion.joints.new_tensor([-1, 0, -1]))
