"""The examples that a base model learns from, when its data is folders of captioned clips."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import binary_propagation, grey_opening
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.signals import blur
from mdm_diffusers.training.batches import Example, with_total_frequency
from mdm_diffusers.training.clips import Take, mirror_features, read_takes
from mdm_diffusers.training.config import BaseTrainingConfig
from mdm_diffusers.training.corpus.splits import is_validation
from mdm_diffusers.training.geometric_captions import captions_for, floor_moves, label_windows, looped_gaits
from mdm_diffusers.training.wording import mirror_caption, with_other_subject

# Actions that games need and mocap libraries have few takes of.
_SCARCE = re.compile(r"\b(block|parr|dodg|punch|jab|uppercut|(falls?|falling) (over|down|flat|to the (ground|floor)))")
_SCARCE_FREQUENCY = 3


def base_examples(config: BaseTrainingConfig) -> tuple[list[Example], list[Example]]:
    """The examples with written captions, and those captioned by rule."""
    takes = [take for folder in config.data for take in read_takes(folder, lenient=True)]
    if config.recipe == "paper":  # HumanML3D comes with its mirror images and its own validation split
        written = [each for each in captioned_examples(takes, mirror=False) if 40 <= len(each.features) < 200]
    else:
        takes = [take for take in takes if not is_validation(take.path.name)]
        takes = [replace(take, features=each) for take in takes if (each := grounded(take.features)) is not None]
        written = [
            Example(
                each.features,
                (*each.captions, *map(with_other_subject, each.captions)),
                _SCARCE_FREQUENCY if any(map(_SCARCE.search, each.captions)) else 1,
            )
            for each in captioned_examples(takes, mirror=True)
        ]
        written += [again for each in written if each.frequency > 1 for again in _over_and_over(each)]
    if not written:
        raise ValueError("A base model needs captioned clips of 2 to 10 s. Give each a text in metadata.csv.")
    share, total = config.geometric_share, sum(each.frequency for each in written)
    return written, geometric_examples(takes, total * share / (1 - share)) if share else []


def _over_and_over(example: Example) -> Iterator[Example]:
    """A short take of one strike or block, repeated without its waiting. Otherwise a long punch is mostly a guard."""
    features = example.features
    speed = features[:, ft.VELOCITIES].unflatten(1, (-1, 3))[:, WRISTS].norm(dim=-1).amax(dim=1)
    moving = (speed > 0.2 * speed.max()).nonzero()[:, 0]
    strike = features[max(0, int(moving[0]) - 3) : int(moving[-1]) + 6]
    gap = strike[-1] - strike[0]
    if len(features) < 100 and gap[ft.POSITIONS].abs().mean() < 0.04:
        cycle = (strike - gap * torch.linspace(0, 1, len(strike))[:, None])[:-1]
        for frames in (80, 128, 196):
            yield Example(cycle[torch.arange(frames) % len(cycle)], example.captions, 0.6)


def grounded(features: Tensor) -> Tensor | None:
    """A take with a hovering, lying body brought to the floor; or None if it hovers so high that its root is broken.

    Both are common in the BVH conversion of CMU's falls and get-ups.
    """
    features = features.clone()
    height = ft.local_joints(features)[..., 1]
    lowest = height.amin(dim=1)
    gap = grey_opening(lowest.numpy() - 0.04, 15)  # without jumps, which are shorter
    lying = (height.amax(dim=1) - lowest < 0.7).numpy() & (gap > 0.08)
    drop = blur(torch.from_numpy(gap * binary_propagation(lying, mask=gap > 0)), 2)[:, None]
    features[:, ft.HEIGHT] -= drop
    features[:, ft.POSITIONS][:, 1::3] -= drop
    features[:-1, ft.VELOCITIES][:, 1::3] -= drop.diff(dim=0)
    return features if drop.max() < 0.3 else None


def captioned_examples(takes: Sequence[Take], mirror: bool) -> list[Example]:
    """Every span of the takes that has written captions, and if asked its mirror image."""
    examples = []
    for take in takes:
        mirrored = mirror_features(take.features) if mirror else None
        for span in (span for span in take.spans if span.captions):
            examples.append(Example(take.features[span.start : span.stop], span.captions))
            if mirrored is not None:
                examples.append(Example(mirrored[span.start : span.stop], tuple(map(mirror_caption, span.captions))))
    return examples


def geometric_examples(takes: Sequence[Take], total_frequency: float) -> list[Example]:
    """Windows of the takes captioned by rule, and their mirror images, with the actions nearly balanced."""
    rng = random.Random(0)
    by_action: dict[str, list[Example]] = defaultdict(list)
    for take in takes:
        for features, action in floor_moves(take.features):
            by_action[action] += [Example(each, captions_for(action)) for each in (features, mirror_features(features))]
        for features in (take.features, *looped_gaits(take.features, rng)):
            mirrored = mirror_features(features)
            for start, stop, action in label_windows(features, rng):
                if features is take.features or (start == 0 and stop >= 80):
                    # Drawn by length: short windows are many, and prompts mostly ask for long motions.
                    by_action[action.replace("right", "left")] += [
                        Example(features[start:stop], captions_for(action), stop - start),
                        Example(mirrored[start:stop], captions_for(action, mirrored=True), stop - start),
                    ]
    examples = []
    for action, group in by_action.items():
        examples += with_total_frequency(
            group, np.clip(len(group), 120, 200) ** 0.5 * (1.5 if action.endswith("left") else 1)
        )
    return with_total_frequency(examples, total_frequency)
