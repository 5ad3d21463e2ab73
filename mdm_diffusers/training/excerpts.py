"""What a base model learns from, as one table. Batches are gathered from it on the device, with no loop over items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.training.batches import TEXT_DROPOUT, Batch, Example

PLAYS = ("whole", "window", "cycle", "once")
EDITS = ("", "path", "opening", "ends", "keyframes", "lower", "upper", "joins")
_POOLED_STEPS = 6  # this many batches are drawn together and shared out by length, to spare padding
_SHORTEST_WINDOW, _SHORTEST_CYCLE, _LONGEST_WAIT = 50, 20, 25


@dataclass(frozen=True)
class Excerpt(Example):
    """An example that also says how it is cut to a sample.

    Attributes:
        play: "whole" loses at most a tenth of its length; a "window" is cut anywhere; a "cycle" is repeated to any
            length; and what plays "once" keeps its speed in a longer sample, which holds its last pose.
        waits: A one-shot may also begin late, holding its first pose.
        mirrored: It stands for the mirror image of its features, which are of the "rotations" representation.
        edit: One of `EDITS`, if its caption holds only when those parts are given.
    """

    play: Literal["whole", "window", "cycle", "once"] = "whole"
    waits: bool = False
    mirrored: bool = False
    edit: str = ""


_ROW = np.dtype([
    ("start", "i4"), ("length", "i4"), ("captions", "i4"), ("frequency", "f4"), ("play", "i1"), ("waits", "?"),
    ("mirrored", "?"), ("edit", "i1"),
])  # fmt: skip


@dataclass(frozen=True, eq=False)
class ExcerptTable:
    """Excerpts that share their frames and captions.

    Attributes:
        features: (frames, 263), all clips end to end.
        clip_starts: (clips,) where each begins.
        rows: One for each excerpt. `captions`, `play` and `edit` index `caption_sets`, `PLAYS` and `EDITS`.
    """

    features: Tensor
    clip_starts: np.ndarray
    rows: np.ndarray
    caption_sets: list[tuple[str, ...]]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        """Examples that are slices of one tensor keep sharing its frames."""
        clips: dict[int, tuple[int, Tensor]] = {}
        sets: dict[tuple[str, ...], int] = {}
        rows, total = [], 0
        for example in examples:
            each = example if isinstance(example, Excerpt) else Excerpt(**vars(example))
            features = each.features.contiguous()
            storage = features.untyped_storage()
            if storage.data_ptr() not in clips:
                clip = features.new_empty(0).set_(storage).view(-1, ft.NUM_FEATURES)
                clips[storage.data_ptr()], total = (total, clip), total + len(clip)
            start = clips[storage.data_ptr()][0] + int(features.storage_offset()) // ft.NUM_FEATURES
            how = (PLAYS.index(each.play), each.waits, each.mirrored, EDITS.index(each.edit))
            rows.append((start, len(features), sets.setdefault(each.captions, len(sets)), each.frequency, *how))
        starts, tensors = zip(*clips.values(), strict=True)
        return cls(torch.cat(tensors), np.array(starts), np.array(rows, _ROW), list(sets))

    @property
    def captions(self) -> list[str]:
        return sorted({caption for captions in self.caption_sets for caption in captions})


def mirrored(features: Tensor) -> Tensor:
    """The mirror image of features (..., 263) of the "rotations" representation."""
    return features[..., _MIRROR_ORDER] * _MIRROR_SIGNS


def _mirror() -> tuple[Tensor, Tensor]:
    order, signs, flip = torch.arange(ft.NUM_FEATURES), torch.ones(ft.NUM_FEATURES), torch.tensor([-1.0, 1, 1])
    for group, pattern in ((ft.POSITIONS, flip), (ft.ROTATIONS, torch.cat([-flip, flip])), (ft.VELOCITIES, flip)):
        joints = order[group].view(-1, len(pattern))
        skipped = sk.NUM_JOINTS - len(joints)
        order[group] = joints[torch.tensor(sk.MIRRORED[skipped:]) - skipped].flatten()
        signs[group] = pattern.repeat(len(joints))
    order[ft.CONTACTS] = order[ft.CONTACTS].roll(2)
    signs[[ft.TURN.start, ft.STEP.start]] = -1
    return order, signs


_MIRROR_ORDER, _MIRROR_SIGNS = _mirror()


class ExcerptSampler:
    """Draws batches from a table, on the model's device. A batch depends only on the seed and the step.

    Args:
        states: The text states of every caption.
        as_the_paper: Cut lengths as the official code does, and do not sort samples by length.
    """

    def __init__(
        self, table: ExcerptTable, states: Mapping[str, Tensor], model: MDMTransformer, as_the_paper: bool = False
    ) -> None:
        self._rows, self._model, self._as_the_paper, device = table.rows, model, as_the_paper, model.device
        self._features, self._bounds = table.features.to(device), table.rows["frequency"].astype(float).cumsum()
        self._mirror = _MIRROR_ORDER.to(device), _MIRROR_SIGNS.to(device)
        index = {caption: number for number, caption in enumerate(states)}
        self._set_members = np.array([index[caption] for captions in table.caption_sets for caption in captions])
        self._set_starts = np.cumsum([0, *map(len, table.caption_sets)])
        self._states = torch.cat(list(states.values())).to(device)
        self._state_starts = np.cumsum([0, *map(len, states.values())])

    def draw(self, seed: int, step: int, count: int, timesteps: int, text_noise: float) -> tuple[Batch, np.ndarray]:
        """A batch, and each item's index into `EDITS`. `text_noise` is the most, in deviations of the states."""
        pooled = 1 if self._as_the_paper else _POOLED_STEPS
        pool_index, turn = divmod(step, pooled)
        rng = np.random.default_rng([seed, pool_index, 0])
        rows = self._rows[np.searchsorted(self._bounds, rng.random(count * pooled) * self._bounds[-1])]
        lengths = self._lengths(rows, rng.random(len(rows)))
        chosen = np.argsort(lengths, kind="stable")[rng.permutation(pooled)[turn] * count :][:count]
        rows, lengths, rng = rows[chosen], lengths[chosen], np.random.default_rng([seed, step, 1])

        device = self._features.device
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        sample, (text, text_mask) = self._samples(rows, lengths, rng), self._texts(rows, rng)
        if text_noise:
            amounts = text_noise * torch.rand(count, 1, 1, generator=generator, device=device)
            text += amounts * self._model.text_std * torch.randn(text.shape, generator=generator, device=device)
        batch = Batch(
            sample=sample,
            lengths=torch.from_numpy(lengths).to(device),
            text=text,
            text_mask=text_mask,
            timesteps=torch.randint(timesteps, (count,), generator=generator, device=device),
            noise=torch.randn(sample.shape, generator=generator, device=device),
            drop_text=torch.rand(count, generator=generator, device=device) < TEXT_DROPOUT,
            weights=torch.ones(count, device=device),
        )
        return batch, rows["edit"]

    def _lengths(self, rows: np.ndarray, chance: np.ndarray) -> np.ndarray:
        own, limit = rows["length"].astype(np.int64), self._model.config.max_frames
        if self._as_the_paper:
            return np.minimum(4 * (own // 4 - (chance < 1 / 3)), limit)
        own = np.minimum(own, limit)
        by_play = [
            own - chance * (own // 10 + 1) + 0.999,
            own - chance * (own - np.minimum(own, _SHORTEST_WINDOW)),
            _SHORTEST_CYCLE + chance * (limit + 1 - _SHORTEST_CYCLE),
            own + chance**4 * (limit + 1 - own),
        ]
        return np.choose(rows["play"], by_play).astype(np.int64)

    def _samples(self, rows: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> Tensor:
        own, is_cycle = rows["length"], rows["play"] == PLAYS.index("cycle")
        wait = np.minimum((lengths - own) // 2, _LONGEST_WAIT) * rows["waits"]
        first = rng.random(len(rows)) * np.where(is_cycle, own, np.where(lengths > own, -wait, own - lengths + 1))
        first *= (rows["play"] != PLAYS.index("once")) | (lengths > own)
        columns = np.stack([rows["start"], own, first.astype(np.int64), lengths, is_cycle, rows["mirrored"]])
        start, own, first, length, is_cycle, is_mirrored = torch.from_numpy(columns).to(self._features.device)[
            ..., None
        ]

        frames = torch.arange(lengths.max(), device=start.device)
        played = torch.where(is_cycle.bool(), (first + frames) % own, first + frames)
        features = self._features[start + played.clamp(torch.zeros_like(own), own - 1)]
        is_held = ((played < 0) | (played >= own))[..., None]
        for group, value in ((ft.TRACK, 0), (ft.VELOCITIES, 0), (ft.CONTACTS, 1)):
            features[..., group].masked_fill_(is_held, value)
        features = torch.where(
            is_mirrored.bool()[..., None], features[..., self._mirror[0]] * self._mirror[1], features
        )
        return self._model.normalize(features) * (frames < length)[..., None]

    def _texts(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        captions = self._set_members[rng.integers(*self._set_starts[[rows["captions"], rows["captions"] + 1]])]
        bounds = self._state_starts[[captions, captions + 1]]
        start, stop = torch.from_numpy(bounds).to(self._states.device)[..., None]
        tokens = start + torch.arange(np.diff(bounds, axis=0).max(), device=start.device)
        return self._states[tokens.minimum(stop - 1)].float(), tokens < stop
