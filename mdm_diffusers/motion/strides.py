"""The rhythm of a motion that repeats: how long a stride is, and where in it each frame lies."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_HINGES
from mdm_diffusers.motion.motion import Motion

_LEAST_SWING = 0.04  # metres, as the limbs' root mean square about their mean place
_REPEATS = 0.4  # a mismatch below this is a repeat; that of unrelated frames is 1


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
    first = int(left_lead(loop.joints, loop.cycle).argmax())
    rolled = loop.repeated(2).cropped(first, first + len(loop.joints))
    return replace(at_origin(rolled), cycle=loop.cycle)


def at_origin(motion: Motion) -> Motion:
    """The motion, shifted so that its pelvis starts over the origin."""
    return motion.moved(0, motion.joints[0, sk.PELVIS] * motion.joints.new_tensor([-1, 0, -1]))
