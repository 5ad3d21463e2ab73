"""Measures of generated motion. Those of the paper follow the official definitions."""

from collections.abc import Sequence
from statistics import fmean, stdev

import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional as F

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS, Motion

GROUP = 32  # R-precision's candidates


def ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Each label's place among its scores (..., classes), from 1 for the highest. A tie is no advantage."""
    return (scores.argsort(dim=-1, descending=True, stable=True) == labels[..., None]).int().argmax(dim=-1) + 1


def top_shares(places: Tensor, tops: Sequence[int]) -> list[float]:
    """For each of `tops`, the share of `places` within it."""
    return [(places <= top).float().mean().item() for top in tops]


def text_match(texts: Tensor, motions: Tensor) -> tuple[list[float], float]:
    """R-precision (top 1, 2 and 3) and MM Dist of shuffled embeddings (n, width), in whole groups of 32."""
    count = len(texts) // GROUP * GROUP
    distances = torch.cdist(*(each[:count].double().unflatten(0, (-1, GROUP)) for each in (texts, motions)))
    own = distances.diagonal(dim1=1, dim2=2)
    return top_shares(ranks(-distances, torch.arange(GROUP)), (1, 2, 3)), own.mean().item()


def fid(first: Tensor, second: Tensor) -> float:
    """The Fréchet distance between two sets of embeddings (n, width). It grows as the sets get smaller."""
    means = [each.double().mean(dim=0) for each in (first, second)]
    a, b = ((each - mean) / (len(each) - 1) ** 0.5 for each, mean in zip((first, second), means, strict=True))
    a, b = (torch.linalg.qr(each, mode="r").R for each in (a, b))  # the covariances are a.T @ a and b.T @ b
    root_trace = torch.linalg.svdvals(a @ b.T).sum()  # exact for singular covariances too
    return ((means[0] - means[1]).square().sum() + a.square().sum() + b.square().sum() - 2 * root_trace).item()


def diversity(embeddings: Tensor, first: Tensor, second: Tensor) -> float:
    """The mean distance between the embeddings of two lists of indices."""
    return (embeddings[first] - embeddings[second]).norm(dim=-1).mean().item()


def interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean of one figure for each seed, and half the width of its 95% interval (Student's t) if there are two."""
    count = len(values)
    return fmean(values), float(stdtrit(count - 1, 0.975)) * stdev(values) / count**0.5 if count > 1 else None


def foot_skating(joints: Tensor, length: int | None = None) -> float:
    """The share of the steps of joints (frames, 22, 3) in which a foot on the floor moves at over 0.5 m/s.

    The official form takes padded joints: it counts the first `length` steps, and still divides by all of them.
    """
    feet = joints[:, [sk.L_FOOT, sk.R_FOOT]]
    speed = feet[..., ::2].diff(dim=0).norm(dim=-1) * FPS
    smooth = F.avg_pool1d(speed.T, 5, stride=1, padding=2).T
    down = (feet[:-1, :, 1] < 0.05) & (feet[1:, :, 1] < 0.05)
    return (down & (speed > 0.5) & (smooth > 0.5)).any(dim=1)[:length].sum().item() / len(speed)


def jerk(joints: Tensor) -> float:
    """The mean size of the joints' third derivative, in m/s^3."""
    return joints.diff(n=3, dim=0).norm(dim=-1).mean().item() * FPS**3


def peak_speed(joints: Tensor, of: Sequence[int]) -> float:
    """The highest speed of any of the joints `of`, between two frames at 20 fps."""
    return joints[:, list(of)].diff(dim=0).norm(dim=-1).max().item() * FPS


def without_holds(motion: Motion) -> Motion:
    """The motion without the poses that are held at its ends, which would dilute any mean over its frames."""
    speed = motion.joints.diff(dim=0).norm(dim=-1).amax(dim=1)
    moving = (speed >= 0.1 * speed.max()).nonzero()[:, 0].tolist()
    return motion.cropped(moving[0], moving[-1] + 2) if moving[-1] - moving[0] >= 3 else motion
