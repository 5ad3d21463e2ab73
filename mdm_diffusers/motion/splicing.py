"""Giving an edited motion the rotations and fingers of the clip that it was made from."""

from dataclasses import replace

import torch
from torch import Tensor

from mdm_diffusers.motion.fingers import fingers_of
from mdm_diffusers.motion.joint_rotations import aligned_rotations, rotations_of
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import slerp, yaw


def with_kept_rotations(edited: Motion, source: Motion, kept: Tensor) -> Motion:
    """`edited`, with the rotations and fingers of `source` at the joints that it kept. Its positions do not change.

    Args:
        source: As many frames at the same rate. It may stand elsewhere and face another way.
        kept: (frames, 22), from 0 to 1: how far each joint is the source's.
    """
    source, kept = replace(source, joints=source.joints.to(edited.joints)), kept.to(edited.joints)
    if source.rotations is not None and kept.any():
        ours, theirs = (torch.complex(each.joints[..., 2], each.joints[..., 0]) for each in (edited, source))
        headings = ((ours - ours[:, :1]) * (theirs - theirs[:, :1]).conj() * kept).sum(dim=1, keepdim=True).angle()
        rotations = slerp(rotations_of(edited), yaw(headings) @ source.rotations, kept)
        edited = replace(edited, rotations=aligned_rotations(edited.joints, rotations))
    if source.fingers is not None and kept[:, WRISTS].any():
        edited = replace(edited, fingers=slerp(fingers_of(edited), source.fingers, kept[:, WRISTS, None, None]))
    return edited
