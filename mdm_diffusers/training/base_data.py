"""The examples that a base model learns from, and which of their parts are given."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.training.batches import Example, training_features
from mdm_diffusers.training.clips import Take
from mdm_diffusers.training.geometric_captions import captions_for, label_windows, looped_gaits
from mdm_diffusers.training.wording import mirror_caption


def captioned_examples(takes: Sequence[Take]) -> list[Example]:
    """Every span of the takes with its written captions, and its mirror image."""
    examples = []
    for take in takes:
        plain, mirrored = training_features(take.motion), training_features(take.motion.mirrored())
        for span in take.spans:
            examples.append(Example(plain[span.start : span.stop], span.captions))
            examples.append(Example(mirrored[span.start : span.stop], tuple(map(mirror_caption, span.captions))))
    return examples


def geometric_examples(takes: Sequence[Take], total_frequency: float) -> list[Example]:
    """Windows of the takes captioned by rule, and their mirror images, with the actions nearly balanced."""
    rng = random.Random(0)
    by_action = defaultdict(list)
    for take in takes:
        plain = training_features(take.motion)
        sources = [(plain, training_features(take.motion.mirrored()), False)]
        for gait in looped_gaits(plain, rng):
            sources.append((gait, training_features(Motion(ft.features_to_joints(gait)).mirrored()), True))
        for features, mirrored, looped in sources:
            for start, stop, action in label_windows(features, rng):
                if not looped or (start == 0 and stop >= 80):
                    # Short windows are many, and prompts mostly ask for long motions.
                    by_action[action.replace("right", "left")] += [
                        Example(features[start:stop], captions_for(action), stop - start),
                        Example(mirrored[start:stop], captions_for(action, mirrored=True), stop - start),
                    ]
    examples = []
    for action, group in by_action.items():
        share = min(len(group), 200) ** 0.5 * (1.5 if action.endswith("left") else 1)
        examples += _scaled(group, share)
    return _scaled(examples, total_frequency)


def _scaled(examples: list[Example], total: float) -> list[Example]:
    before = sum(example.frequency for example in examples)
    return [replace(example, frequency=example.frequency * total / before) for example in examples]


def draw_known_parts(lengths: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """(batch, frames, 3): for `share` of the items, the parts that one kind of edit would keep."""
    known = torch.zeros(len(lengths), int(lengths.max()), 3, dtype=torch.bool)
    for mask, length in zip(known, lengths.tolist(), strict=True):
        if rng.random() >= share:
            continue
        opening, closing = rng.integers(1, length // 3 + 2, size=2)
        match rng.choice(["path", "path", "opening", "opening", "ends", "ends", "keyframes", "lower", "upper"]):
            case "path":
                mask[:, ft.TRAJECTORY] = True
            case "opening":
                mask[:opening] = True
            case "ends":
                mask[:opening] = mask[length - closing :] = True
            case "keyframes":
                mask[rng.integers(length, size=rng.integers(1, 9))] = True
            case "lower":
                mask[:, [ft.TRAJECTORY, ft.LOWER_BODY]] = True
            case "upper":
                mask[:, ft.UPPER_BODY] = True
        if rng.random() < 0.15:
            mask[:, ft.TRAJECTORY] = True
    return known
