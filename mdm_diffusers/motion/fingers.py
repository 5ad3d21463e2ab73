"""Fingers in a form that suits any rig: each bone's rotation from a flat hand, in the frame of its own hand.

A pair of hands has the shape (2, 5, 3, 3, 3): left and right, thumb to little finger, and three bones from the palm on.
"""

from dataclasses import replace

import roma
import torch
from torch import Tensor

from mdm_diffusers.motion.hand_poses import HAND_POSES, read_hands
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import MIRROR, arc, mirrored, yaw

_FLAT_LEFT = torch.tensor([[0.75, -0.25, 0.6], *[[1, 0, 0]] * 4])
FLAT_FINGERS = torch.stack([_FLAT_LEFT, _FLAT_LEFT * MIRROR])  # (2, 5, 3): their directions in the flat hand


def posed_hand(name: str, side: int) -> Tensor:
    """The fingers (5, 3, 3, 3) of the left (0) or right (1) hand in one of `HAND_POSES`."""
    pose = HAND_POSES[name]
    curls = torch.tensor([pose.index, *[pose.others] * 3], dtype=torch.float32).deg2rad()
    spreads = yaw((pose.spread * (torch.arange(4.0) - 1)).deg2rad())
    fingers = spreads[:, None] @ roma.rotvec_to_rotmat(curls[..., None] * torch.tensor([0, 0, -1]))
    left = torch.cat([arc(_FLAT_LEFT[0], torch.tensor(pose.thumb))[None], fingers])
    return mirrored(left) if side else left


def fingers_of(motion: Motion) -> Tensor:
    """The motion's own fingers (frames, 2, 5, 3, 3, 3), or relaxed ones if it has none."""
    if motion.fingers is not None:
        return motion.fingers
    relaxed = torch.stack([posed_hand("relaxed", side) for side in range(2)])
    return relaxed.to(motion.joints).expand(len(motion.joints), *relaxed.shape)


def with_hands(motion: Motion, hands: str) -> Motion:
    """The motion with its hands held throughout as `hands` says: `fist`, `open,grip` (left, right) or `right:grip`."""
    fingers = fingers_of(motion).clone()
    for side, name in enumerate(read_hands(hands)):
        if name:
            fingers[:, side] = posed_hand(name, side).to(fingers)
    return replace(motion, fingers=fingers)
