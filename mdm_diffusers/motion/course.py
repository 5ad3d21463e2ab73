"""Where a whole motion goes, how far it turns on the way, and how lively it is."""

import math

import numpy as np

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import LIMB_ENDS
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import blur

_UPRIGHT = 0.1  # metres by which the neck is above the pelvis


def travel(motion: Motion) -> tuple[float, float]:
    """The metres from the first frame to the last, or of a loop's cycle, and their direction in degrees left of +Z."""
    x, z = motion.cycle or (motion.joints[-1] - motion.joints[0])[sk.PELVIS, ::2].tolist()
    return math.hypot(x, z), math.degrees(math.atan2(x, z))


def movement(motion: Motion) -> float:
    """The furthest that any joint gets from where it began, in metres."""
    return float((motion.joints - motion.joints[0]).norm(dim=-1).max())


def peak_speed(motion: Motion) -> float:
    """The metres a second of the fastest hand or foot about the pelvis, leaving out the first and last eighth."""
    margin = len(motion.joints) // 8
    limbs = (motion.joints[:, LIMB_ENDS] - motion.joints[:, :1])[margin : len(motion.joints) - margin]
    return float(limbs.diff(dim=0, prepend=limbs[:1]).norm(dim=-1).max()) * motion.fps


def net_turn(motion: Motion) -> float:
    """The degrees that the hips and shoulders have turned to the left by the end, whole spins included.

    Only upright frames count, since a body that rolls or lies on its side faces no way.
    """
    joints = motion.joints if motion.cycle is None else motion.repeated(2).joints[: len(motion.joints) + 1]
    leftward = (joints[:, [sk.L_HIP, sk.L_SHOULDER]] - joints[:, [sk.R_HIP, sk.R_SHOULDER]]).sum(dim=1)
    is_upright = (joints[:, sk.NECK] - joints[:, sk.PELVIS])[:, 1] > _UPRIGHT
    is_upright &= leftward[:, 1].abs() < 0.8 * leftward.norm(dim=1)
    if not is_upright.any():
        return 0
    x, _, z = blur(leftward, 1)[is_upright].numpy().T
    angles = np.unwrap(np.arctan2(-z, x))
    return math.degrees(angles[-1] - angles[0])
