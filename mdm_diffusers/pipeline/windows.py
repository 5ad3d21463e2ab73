"""Cutting motions of any length into overlapping windows that the transformer can see whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

_OVERLAP = 60  # frames that two windows of one segment share
_CHANGE = 40  # frames over which one segment gives way to the next, at most
_LOOP_SPAN = 100  # a shorter cycle is shown to the model several times in a row


@dataclass(frozen=True)
class Window:
    """Frames (n,) of one segment of one motion of a batch, and how much (n,) its prediction counts in each."""

    motion: int
    segment: int
    frames: Tensor
    weights: Tensor


def lay_out(motion: int, lengths: Sequence[int], loop: bool, limit: int) -> Iterator[Window]:
    """Windows of at most `limit` frames over segments of these `lengths`. Those of a loop wrap around its seam."""
    total = sum(lengths)
    overlap = min(_OVERLAP, limit // 3)
    # Before each segment. A short action is not to be blended away, so a change takes at most a part of it.
    changes = [min(_CHANGE, overlap, max(2, min(lengths[index - 1], n) // 2)) for index, n in enumerate(lengths)]
    if loop and len(lengths) == 1:
        changes = [max(overlap, min(_LOOP_SPAN, limit) - total)]
    for segment, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        before, after = changes[segment], changes[(segment + 1) % len(lengths)]
        start, stop = end - length - before // 2, end + after - after // 2
        span = torch.arange(start, stop) if loop else torch.arange(max(start, 0), min(stop, total))
        fade = _fade(span - start, before if loop or end > length else 0)
        fade = fade * _fade(stop - 1 - span, after if loop or end < total else 0)
        count = max(1, math.ceil((len(span) - overlap) / (limit - overlap)))
        size = math.ceil((len(span) + (count - 1) * overlap) / count)
        inside = torch.arange(size)
        for index, first in enumerate(torch.linspace(0, len(span) - size, count).round().long().tolist()):
            weights = _fade(inside, overlap * (index > 0)) * _fade(inside.flip(0), overlap * (index < count - 1))
            yield Window(motion, segment, span[first + inside] % total, weights * fade[first + inside])


def _fade(distance: Tensor, frames: int) -> Tensor:
    """From almost 0 at an edge to 1 at `frames` from it."""
    return torch.sin(((distance + 0.5) / frames).clamp(max=1) * torch.pi / 2) ** 2
