"""The canonical skeleton as a rig, and a `Motion` as an animation of it."""

import torch
from torch.nn.functional import pad

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import HAND_LENGTH, TOE_LENGTH, at_frame_rate, local_rotations
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.rigs.rig import Animation, Rig

# Mixamo's names, which retargeting tools map by themselves.
_NAMES = (
    "Hips", "LeftUpLeg", "RightUpLeg", "Spine", "LeftLeg", "RightLeg", "Spine1", "LeftFoot", "RightFoot", "Spine2",
    "LeftToeBase", "RightToeBase", "Neck", "LeftShoulder", "RightShoulder", "Head", "LeftArm", "RightArm",
    "LeftForeArm", "RightForeArm", "LeftHand", "RightHand",
)  # fmt: skip
_TIPS = {
    sk.L_FOOT: (0.28 * TOE_LENGTH, 0, 0.96 * TOE_LENGTH),
    sk.R_FOOT: (-0.28 * TOE_LENGTH, 0, 0.96 * TOE_LENGTH),
    sk.HEAD: (0, 0.16, 0),
    sk.L_WRIST: (HAND_LENGTH, 0, 0),
    sk.R_WRIST: (-HAND_LENGTH, 0, 0),
}
# In metres, standing on the floor in a T-pose. The 22 joints keep their indices; the tips come after them.
RIG = Rig(
    names=_NAMES + ("",) * len(_TIPS),
    parents=sk.PARENTS + tuple(_TIPS),
    offsets=torch.cat([sk.T_POSE[:1], sk.T_POSE_BONES[1:], torch.tensor(list(_TIPS.values()))]),
)


def unrolled_animation(motion: Motion, fps: float | None = None) -> tuple[Animation, slice]:
    """The motion as rotations of `RIG`, at its own frame rate or at `fps`, with a loop repeated on both sides.

    Also returns the frames that stand for the motion itself.
    """
    fps = fps or motion.fps
    motion, frames = motion.unrolled(fps)
    motion = at_frame_rate(Motion(motion.joints.detach().cpu().float(), motion.fps), fps)
    translations = RIG.offsets.repeat(len(motion.joints), 1, 1)
    translations[:, sk.PELVIS] = motion.joints[:, sk.PELVIS]
    tips = torch.eye(3).expand(len(translations), len(_TIPS), 3, 3)
    rotations = torch.cat([local_rotations(motion.joints, motion.fps), tips], dim=1)
    return Animation(RIG, rotations, translations, fps), frames


def under_root(animation: Animation) -> Animation:
    """An animation of `RIG`, with a joint named Root before the others that rests at the origin."""
    rig = Rig(("Root", *RIG.names), (-1, *(parent + 1 for parent in RIG.parents)), pad(RIG.offsets, (0, 0, 1, 0)))
    rotations = torch.cat([torch.eye(3).expand(len(animation.rotations), 1, 3, 3), animation.rotations], dim=1)
    return Animation(rig, rotations, pad(animation.translations, (0, 0, 1, 0)), animation.fps)
