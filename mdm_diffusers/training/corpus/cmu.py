"""The part of the corpus that comes from CMU's takes: with HumanML3D's captions, CMU's own, and captions by rule."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.representations import TrueRotations
from mdm_diffusers.tables import read_table
from mdm_diffusers.training.base_data import grounded
from mdm_diffusers.training.batches import with_total_frequency
from mdm_diffusers.training.clips import MIN_FRAMES
from mdm_diffusers.training.corpus.captions import with_unknown_style
from mdm_diffusers.training.corpus.recordings import read_recording
from mdm_diffusers.training.corpus.splits import cmu_groups, cmu_splits
from mdm_diffusers.training.excerpts import Excerpt
from mdm_diffusers.training.geometric_captions import captions_for, classify, gait_cycles, label_windows
from mdm_diffusers.training.wording import mirror_caption, with_other_subject

# Descriptions that say nothing of one person's motion.
_EMPTY = re.compile(
    r"unknown|clean|motorcycle|calibration|range of motion|pose|lbs?\b|amc|movie|sequence|subjects|^\W*\d*$"
)
# Takes whose gait is a manner, which a plain "walks" should not learn.
_MANNERED = re.compile(
    r"human subject|animal|toe|bent|crouch|duck|wild|stiff|arms|legs|limp|hurt|wound|march|drunk|sad|depress|sneak"
    r"|creep|kick|punch"
    r"|careful|stealth|hobble|mickey|bouncy|lean|flamingo|quail|spastic|stumble|cool|lavish|clumsy|shy|achey|ghetto|sexy"
    r"|scared|macho|mope|dribble|dance|carry|lb|uneven|anger|attitude|stern|excited|happy|nursery|vacation|defensive"
)
_TELEPORT = 12  # metres a second: the root of such a take jumps
_GAIT_LABELS = re.compile(r"walk|run|sprint|sidestep|circle|turn|stand")


@dataclass
class CmuExcerpts:
    """Excerpts by where their captions come from. Those by rule are listed under what the rule found."""

    written: list[Excerpt] = field(default_factory=list)
    described: list[Excerpt] = field(default_factory=list)
    by_rule: dict[str, list[Excerpt]] = field(default_factory=lambda: defaultdict(list))

    def balanced_rules(self) -> list[Excerpt]:
        """All excerpts by rule, with the actions nearly balanced."""
        totals = {label: np.clip(len(group), 120, 200) ** 0.5 for label, group in self.by_rule.items()}
        return [each for label, group in self.by_rule.items() for each in with_total_frequency(group, totals[label])]


def read_cmu(data: Path, dropped: Collection[str], keywords: Collection[str]) -> CmuExcerpts:
    """The `train` takes of `data/cmu`, and those of `data/mocap/cmu_extra`, but not the `dropped` nor their copies.

    A description that is one of the actions' `keywords` is not used: CMU's "idle" is bent double.
    """
    groups, splits, extra = cmu_groups(data), cmu_splits(data), data / "mocap/cmu_extra"
    left_out = {groups.get(Path(file).name, Path(file).name) for file in dropped if "cmu" in file}
    index = (extra / "cmu-mocap-index-text.txt").read_text(encoding="utf-8", errors="replace")
    descriptions = {f"{name}.bvh": _plain_words(text) for name, text in re.findall(r"^(\d+_\d+)\t(.*)", index, re.M)}
    spans: dict[str, dict[tuple[float, float], list[str]]] = defaultdict(lambda: defaultdict(list))
    for _, row in read_table(data / "cmu/metadata.csv", "file_name"):
        spans[row["file_name"]][float(row["start"]), float(row["end"])].append(row["text"])
    paths = [data / "cmu" / name for name in splits if splits[name] == "train"] + sorted(extra.glob("*.bvh"))
    result, rng, seen = CmuExcerpts(), random.Random(0), set()
    for path in tqdm(paths, "CMU", disable=None):
        group, description = groups.get(path.name, path.name), descriptions.get(path.name, "")
        features = None if group in left_out else grounded(TrueRotations().encode(read_recording(path)))
        if features is None or features[:, ft.STEP].norm(dim=1).max() * FPS > _TELEPORT:
            continue
        for (start, end), texts in spans[path.name].items():
            if len(cut := features[round(start * FPS) : round(end * FPS)]) >= MIN_FRAMES:
                captions = (*texts, *map(with_other_subject, texts))
                captions += tuple(with_unknown_style(text) for text in texts if rng.random() < 0.15)
                result.written += with_mirror_image(Excerpt(cut, captions))
        if group in seen or len(features) < MIN_FRAMES:
            continue
        seen.add(group)
        is_telling = not _EMPTY.search(description) and description not in keywords
        if is_telling and (len(features) < 12 * FPS or description.count(",") < 2):
            play = "whole" if len(features) < 8 * FPS else "window"
            result.described += with_mirror_image(Excerpt(features, (description,), play=play))  # type: ignore[arg-type]
        for label, excerpt in _by_rule(features, rng):
            if not (_GAIT_LABELS.search(label) and _MANNERED.search(description)):
                mirror_image = replace(excerpt, captions=captions_for(label, mirrored=True), mirrored=True)
                result.by_rule[label].append(excerpt)
                result.by_rule[mirror_caption(label)].append(mirror_image)
    return result


def with_mirror_image(excerpt: Excerpt) -> list[Excerpt]:
    return [excerpt, replace(excerpt, captions=tuple(map(mirror_caption, excerpt.captions)), mirrored=True)]


def _by_rule(features: Tensor, rng: random.Random) -> Iterator[tuple[str, Excerpt]]:
    """Drawn by length: short windows are many, and prompts mostly ask for long motions."""
    for start, stop, label in label_windows(features, rng):
        yield label, Excerpt(features[start:stop], captions_for(label), stop - start)
    for cycle in gait_cycles(features, rng):
        lap = cycle.repeat(196 // len(cycle) + 1, 1)[:196]
        if gait := classify(lap.numpy()):
            is_circle = "circle" in gait  # which a short sample would not show
            yield (
                gait,
                Excerpt(lap if is_circle else cycle, captions_for(gait), 300, "whole" if is_circle else "cycle"),
            )


def _plain_words(description: str) -> str:
    """ "RunningWideLeft001  CleanedGRS" as "running wide left"."""
    text = re.sub(r"(?i)clean(ed)? *grs|0\d+\b|\.amc", "", description)
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z\d])|_| - ", " ", text).lower().split())
