"""Measures of generated motion. R-precision and foot skating follow the official definitions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS


def r_precision(texts: Tensor, motions: Tensor, top: int = 3, group: int = 32) -> float:
    """The share of texts whose own motion is among the `top` nearest of a group. Both are (n, width), shuffled."""
    count = len(texts) // group * group
    distances = torch.cdist(*(each[:count].unflatten(0, (-1, group)) for each in (texts, motions)))
    nearer = (distances < distances.diagonal(dim1=1, dim2=2)[..., None]).sum(dim=-1)
    return (nearer < top).float().mean().item()


def foot_skating(joints: Tensor) -> float:
    """The share of the steps of joints (frames, 22, 3) in which a foot on the floor moves at over 0.5 m/s."""
    feet = joints[:, [sk.L_FOOT, sk.R_FOOT]]
    speed = feet[..., ::2].diff(dim=0).norm(dim=-1) * FPS
    smooth = F.avg_pool1d(speed.T, 5, stride=1, padding=2).T
    down = (feet[:-1, :, 1] < 0.05) & (feet[1:, :, 1] < 0.05)
    return (down & (speed > 0.5) & (smooth > 0.5)).any(dim=1).float().mean().item()


def jerk(joints: Tensor) -> float:
    """The mean size of the joints' third derivative, in m/s^3."""
    return joints.diff(n=3, dim=0).norm(dim=-1).mean().item() * FPS**3


def mean_posture(clips: Sequence[Tensor]) -> Tensor:
    """The mean position (21, 3) of the joints about the pelvis, facing forward, over features (frames, 263)."""
    mean = torch.cat(list(clips)).mean(dim=0)
    return mean[ft.POSITIONS].unflatten(0, (-1, 3)) - mean[ft.HEIGHT] * torch.tensor([0, 1, 0])


def posture_gap(clips: Sequence[Tensor], reference: Sequence[Tensor]) -> float:
    """The mean distance between the joints of two mean postures, in metres."""
    return (mean_posture(clips) - mean_posture(reference)).norm(dim=-1).mean().item()
