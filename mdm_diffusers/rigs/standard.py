"""The canonical skeleton with fingers, under VRM's names: the body for formats that bring none of their own."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.fingers import FLAT_FINGERS
from mdm_diffusers.motion.rotations import MIRROR
from mdm_diffusers.rigs.body import Humanoid, Limb
from mdm_diffusers.rigs.mapping import SIDES
from mdm_diffusers.rigs.rig import Rig

# Where the parts are among the 22 canonical joints.
BODY = Humanoid(
    pelvis=sk.PELVIS,
    spine=(sk.PELVIS, sk.SPINE1, sk.SPINE2, sk.SPINE3),
    neck=sk.NECK,
    head=sk.HEAD,
    arms=(
        Limb(sk.L_COLLAR, sk.L_SHOULDER, sk.L_ELBOW, sk.L_WRIST, sk.L_WRIST),
        Limb(sk.R_COLLAR, sk.R_SHOULDER, sk.R_ELBOW, sk.R_WRIST, sk.R_WRIST),
    ),
    legs=(
        Limb(sk.PELVIS, sk.L_HIP, sk.L_KNEE, sk.L_ANKLE, sk.L_FOOT),
        Limb(sk.PELVIS, sk.R_HIP, sk.R_KNEE, sk.R_ANKLE, sk.R_FOOT),
    ),
)
_NAMES = (
    "hips", "leftUpperLeg", "rightUpperLeg", "spine", "leftLowerLeg", "rightLowerLeg", "chest", "leftFoot", "rightFoot",
    "upperChest", "leftToes", "rightToes", "neck", "leftShoulder", "rightShoulder", "head", "leftUpperArm",
    "rightUpperArm", "leftLowerArm", "rightLowerArm", "leftHand", "rightHand",
)  # fmt: skip
# From the left wrist to where each finger starts, in metres.
_KNUCKLES = {
    "Thumb": (0.025, -0.01, 0.02), "Index": (0.09, 0, 0.025), "Middle": (0.095, 0, 0), "Ring": (0.09, 0, -0.02),
    "Little": (0.08, 0, -0.04),
}  # fmt: skip
_FINGER_BONE = 0.03
_SEGMENTS = ("Metacarpal", "Proximal", "Intermediate", "Distal")


def _standard_rig() -> Rig:
    names, parents, offsets = list(_NAMES), list(sk.PARENTS), [sk.T_POSE[0], *sk.T_POSE_BONES[1:]]
    for side, arm, directions in zip(SIDES, BODY.arms, FLAT_FINGERS, strict=True):
        for (finger, knuckle), bone in zip(
            _KNUCKLES.items(), normalize(directions, dim=-1) * _FINGER_BONE, strict=True
        ):
            parents += [arm.lower, len(names), len(names) + 1]
            lacks = "Intermediate" if finger == "Thumb" else "Metacarpal"
            names += [side + finger + segment for segment in _SEGMENTS if segment != lacks]
            offsets += [torch.tensor(knuckle) * (MIRROR if side == "right" else 1), bone, bone]
    return Rig(tuple(names), tuple(parents), torch.stack(offsets))


def with_straight_limbs(rig: Rig) -> Rig:
    """A rig of the canonical joints in a strict T-pose: arms along X, legs along Y, and feet that point ahead."""
    offsets = rig.offsets.clone()
    for joint in (joint for limb in BODY.arms + BODY.legs for joint in (limb.middle, limb.lower)):
        offsets[joint] = offsets[joint].norm() * normalize(offsets[joint], dim=0).round()
    offsets[[sk.L_FOOT, sk.R_FOOT], 0] = 0
    return replace(rig, offsets=offsets)


# The 22 joints keep their indices. Each hand's 15 follow, left first, from the thumb to the little finger.
STANDARD_RIG = _standard_rig()
