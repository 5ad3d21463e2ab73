"""Examples, and the noisy batches drawn from them.

A batch depends only on the seed and the step, so a resumed run, or one on several processes, sees the same ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion.features import FEATURE_PARTS, TRAJECTORY
from mdm_diffusers.pipeline.text import pad

TEXT_DROPOUT = 0.1


class Normalizer(Protocol):
    """What batches need of the model that they are for."""

    @property
    def device(self) -> torch.device: ...

    def normalize(self, features: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Example:
    """Features (frames, 263), not normalised; their captions; and how often to draw them, relative to others."""

    features: Tensor
    captions: tuple[str, ...]
    frequency: float = 1.0


@dataclass(frozen=True)
class Batch:
    """Everything random in a training step. The first dimension of each field is the item.

    Attributes:
        sample: (batch, frames, 263) clean, in the space of `MDMTransformer.normalize`.
        lengths: Frames before the padding.
        text: (batch, tokens, width) states of the captions.
        text_mask: (batch, tokens), true for real tokens.
        timesteps: How much noise to add.
        noise: Like `sample`.
        drop_text: True where the caption is withheld.
        weights: What each item's loss is multiplied by before the mean.
        known: (batch, frames, 3), true where the trajectory, lower body or upper body is given.
        known_sample: Like `sample`: the values that are given there, if they are not the sample's own.
    """

    sample: Tensor
    lengths: Tensor
    text: Tensor
    text_mask: Tensor
    timesteps: Tensor
    noise: Tensor
    drop_text: Tensor
    weights: Tensor
    known: Tensor | None = None
    known_sample: Tensor | None = None

    def take(self, items: Tensor, device: torch.device) -> "Batch":
        """Some of the items, on `device`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        items = items.to(self.sample.device)
        return Batch(**{name: value[items].to(device) for name, value in values.items() if value is not None})


AnyExample = TypeVar("AnyExample", bound=Example)


def with_total_frequency(examples: Sequence[AnyExample], total: float) -> list[AnyExample]:
    """The examples with their frequencies scaled to add up to `total`."""
    before = sum(example.frequency for example in examples)
    return [replace(example, frequency=example.frequency * total / before) for example in examples]


def paper_length(example: Example, rng: np.random.Generator) -> int:
    """The official crop: a multiple of 4 frames, and 4 fewer one time in three."""
    return 4 * (len(example.features) // 4 - (rng.random() < 1 / 3))


def choose(examples: Sequence[AnyExample], count: int, rng: np.random.Generator) -> list[AnyExample]:
    """Draw `count` examples by their frequencies."""
    frequencies = np.array([example.frequency for example in examples])
    return [examples[index] for index in rng.choice(len(examples), count, p=frequencies / frequencies.sum())]


def with_given_trajectory(batch: Batch, marked: bool) -> Batch:
    """The batch with no noise on its trajectory; and `marked` as known, for a model that can be told."""
    known = (torch.arange(3) == TRAJECTORY).expand(*batch.sample.shape[:2], -1) if marked else None
    return replace(batch, noise=batch.noise * (FEATURE_PARTS != TRAJECTORY), known=known)


def make_batch(
    examples: Sequence[Example],
    frames: Sequence[int],
    states: Mapping[str, Tensor],
    model: Normalizer,
    timesteps: int,
    rng: np.random.Generator,
) -> Batch:
    """A random crop of at most `frames` from each example, with one of its captions' `states`, and noise."""
    crops = []
    for example, length in zip(examples, frames, strict=True):
        start = rng.integers(max(1, len(example.features) - length + 1))
        crops.append(example.features[start : start + length])
    features, mask = pad(crops)
    text, text_mask = pad([states[example.captions[rng.integers(len(example.captions))]] for example in examples])
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    return Batch(
        sample=model.normalize(features.to(model.device)).cpu() * mask[..., None],
        lengths=mask.sum(dim=1),
        text=text.float(),
        text_mask=text_mask,
        timesteps=torch.randint(timesteps, (len(crops),), generator=generator),
        noise=torch.randn(features.shape, generator=generator),
        drop_text=torch.rand(len(crops), generator=generator) < TEXT_DROPOUT,
        weights=torch.ones(len(crops)),
    )
