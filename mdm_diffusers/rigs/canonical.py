"""The canonical skeleton as a rig, and a `Motion` as an animation of it."""

from dataclasses import replace

import torch
from torch.nn.functional import pad

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import local_rotations, rotations_of
from mdm_diffusers.motion.kinematics import HAND_LENGTH, TOE_LENGTH
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.resampling import at_frame_rate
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


def ready_to_play(motion: Motion, fps: float | None = None, closed: bool = False) -> tuple[Motion, slice]:
    """The motion with rotations, at its own frame rate or at `fps`, and with a loop repeated on both sides.

    Also returns the frames that stand for the motion itself. `closed` is as in `Motion.resampled`.
    """
    fps = fps or motion.fps
    motion, frames = replace(motion, joints=motion.joints.detach().cpu().float()).unrolled(fps)
    motion = at_frame_rate(motion, fps, closed)
    return replace(motion, rotations=rotations_of(motion)), frames


def as_animation(motion: Motion) -> Animation:
    """A motion that is `ready_to_play`, as an animation of `RIG`."""
    assert motion.rotations is not None
    translations = RIG.offsets.repeat(len(motion.joints), 1, 1)
    translations[:, sk.PELVIS] = motion.joints[:, sk.PELVIS]
    tips = torch.eye(3).expand(len(translations), len(_TIPS), 3, 3)
    return Animation(RIG, torch.cat([local_rotations(motion.rotations), tips], dim=1), translations, motion.fps)


def unrolled_animation(motion: Motion, fps: float | None = None) -> tuple[Animation, slice]:
    """What `ready_to_play` gives, as an animation of `RIG`."""
    motion, frames = ready_to_play(motion, fps)
    return as_animation(motion), frames


def under_root(animation: Animation) -> Animation:
    """An animation of `RIG`, with a joint named Root before the others that rests at the origin."""
    rig = Rig(("Root", *RIG.names), (-1, *(parent + 1 for parent in RIG.parents)), pad(RIG.offsets, (0, 0, 1, 0)))
    rotations = torch.cat([torch.eye(3).expand(len(animation.rotations), 1, 3, 3), animation.rotations], dim=1)
    return Animation(rig, rotations, pad(animation.translations, (0, 0, 1, 0)), animation.fps)
