"""Which parts of a sample are given, so that a base learns to edit, to follow paths and to join clips."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.training.batches import Batch
from mdm_diffusers.training.excerpts import EDITS

_ODDS = np.array([{"path": 3, "opening": 1.5, "ends": 2, "": 0}.get(edit, 1) for edit in EDITS])


def with_known_parts(batch: Batch, edits: np.ndarray, share: float, rng: np.random.Generator) -> Batch:
    """The batch with given parts: those of each item's own index into `EDITS`, or for `share` of the others, any."""
    (count, frames, _), lengths = batch.sample.shape, batch.lengths.numpy(force=True)[:, None]
    drawn = rng.choice(len(EDITS), count, p=_ODDS / _ODDS.sum()) * (rng.random(count) < share)
    edit = np.array(EDITS)[np.where(edits > 0, edits, drawn)][:, None]
    frame = np.arange(frames)
    opening, closing = rng.integers(1, np.where(edit == "joins", 4, lengths // 3 + 2), size=(2, count, 1))
    whole = np.isin(edit, ["opening", "ends", "joins"]) & (frame < opening)
    whole |= np.isin(edit, ["ends", "joins"]) & (frame >= lengths - closing)
    whole |= (edit == "keyframes") & (rng.random((count, frames)) * lengths < rng.integers(1, 9, (count, 1)))
    path = np.isin(edit, ["path", "lower"]) | ((edit != "") & (rng.random((count, 1)) < 0.15))
    known = np.stack([whole | path, whole | (edit == "lower"), whole | (edit == "upper")], axis=-1)

    # A path that a user draws has none of a gait's sway, so most lone trajectories are smoothed.
    is_lone = path[:, 0] & ~known[..., ft.LOWER_BODY].any(axis=1)
    widths = np.where(is_lone & (rng.random(count) < 0.6), rng.uniform(2.5, 7, count), 1e-2)
    device, values = batch.sample.device, batch.sample.clone()
    values[..., ft.TRACK] = _smoothed(values[..., ft.TRACK], batch.lengths, torch.from_numpy(widths).float().to(device))
    return replace(batch, known=torch.from_numpy(known).to(device), known_sample=values)


def _smoothed(tracks: Tensor, lengths: Tensor, widths: Tensor) -> Tensor:
    """Each of the tracks (batch, frames, 3) under a Gaussian of its own width in frames."""
    frames = torch.arange(tracks.shape[1], device=tracks.device)
    scores = -(((frames[:, None] - frames) / widths[:, None, None]) ** 2) / 2
    return scores.masked_fill(frames >= lengths[:, None, None], -torch.inf).softmax(dim=-1) @ tracks
