"""Filters along time, the first dimension. They take CPU tensors and run in linear time."""

import numpy as np
import roma
import torch
from scipy.interpolate import CubicSpline, PPoly
from scipy.linalg import solveh_banded
from scipy.ndimage import binary_opening, correlate1d, maximum_filter1d
from torch import Tensor


def ramp(values: Tensor, off: float, on: float) -> Tensor:
    """A smooth step that is 0 at `off` and 1 at `on`."""
    x = ((values - off) / (on - off)).clamp(0, 1)
    return x * x * (3 - 2 * x)


def blur(values: Tensor, radius: int) -> Tensor:
    """A bell-weighted mean over `radius` frames on each side."""
    bell = np.hanning(2 * radius + 3)[1:-1]
    return torch.from_numpy(correlate1d(values.numpy(), bell / bell.sum(), axis=0, mode="nearest"))


def peak(values: Tensor, radius: int) -> Tensor:
    """The maximum over `radius` frames on each side."""
    return torch.from_numpy(maximum_filter1d(values.numpy(), 2 * radius + 1, axis=0, mode="nearest"))


def envelope(values: Tensor, radius: int) -> Tensor:
    """A smooth curve that is nowhere below `values`."""
    return blur(peak(values, radius), radius)


def lasting(mask: Tensor, frames: int) -> Tensor:
    """The runs in `mask` (frames, tracks) that are at least so many `frames` long."""
    return torch.from_numpy(binary_opening(mask.numpy(), [[True]] * frames))


def interpolated(values: Tensor, times: Tensor, curve: type[PPoly] = CubicSpline) -> Tensor:
    """Two or more frames of `values` at `times`, which count frames. After the last, they go on as they last went."""
    frames, last = values.numpy(force=True), len(values) - 1
    beyond = np.multiply.outer((times.numpy() - last).clip(min=0), frames[-1] - frames[-2])
    return torch.from_numpy(curve(np.arange(last + 1), frames)(times.numpy().clip(max=last)) + beyond).to(values)


def interpolated_rotations(rotations: Tensor, times: Tensor) -> Tensor:
    """As `interpolated`, for rotations (frames, ..., 3, 3)."""
    return roma.unitquat_to_rotmat(roma.quat_normalize(interpolated(continuous_quaternions(rotations), times)))


def continuous_quaternions(rotations: Tensor) -> Tensor:
    """Rotations (frames, ..., 3, 3) as xyzw quaternions whose sign never flips between frames."""
    quaternions = roma.rotmat_to_unitquat(rotations)
    flips = (quaternions[1:] * quaternions[:-1]).sum(dim=-1, keepdim=True) < 0
    return torch.cat([quaternions[:1], quaternions[1:] * (1 - 2 * flips).cumprod(dim=0)])


def fit_tracks(values: Tensor, weights: Tensor, stiffness: Tensor | float = 1, steps: Tensor | float = 0) -> Tensor:
    """The tracks x that minimise sum(weights * (x - values)²) + sum(stiffness * (diff(x) - steps)²).

    Args:
        values: (frames, tracks, channels), as is the result.
        weights: (frames, tracks), all positive.
        stiffness: A number, or (frames - 1, tracks).
        steps: A number, or (frames - 1, tracks, channels).
    """
    frames, tracks, channels = values.shape
    links = torch.zeros(frames + 1, tracks, dtype=torch.float64)
    links[1:-1] = stiffness
    pulls = torch.zeros(frames + 1, tracks, channels, dtype=torch.float64)
    pulls[1:-1] = links[1:-1, :, None] * steps
    # Laid end to end, the tracks make one tridiagonal system.
    bands = torch.stack([-links[:-1], weights + links[:-1] + links[1:]]).mT.flatten(1)
    targets = (weights[..., None] * values - pulls.diff(dim=0)).transpose(0, 1).flatten(0, 1)
    solution = torch.from_numpy(solveh_banded(bands.numpy(), targets.numpy()))
    return solution.unflatten(0, (tracks, frames)).transpose(0, 1).to(values)
