"""Scoring a system: any function from prompts, lengths, a style and a seed to motions."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, harmonic_mean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.evaluation import metrics
from mdm_diffusers.evaluation.actions import EVERYDAY
from mdm_diffusers.evaluation.assets import Assets, Item
from mdm_diffusers.evaluation.body import Body
from mdm_diffusers.evaluation.protocol import MAX_FRAMES, Protocol, wordings
from mdm_diffusers.motion.cleanup import clean_up
from mdm_diffusers.motion.features import CONTACTS, NUM_FEATURES, features_to_joints
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.training.clips import take_features

# It returns a `Motion` for each prompt, which is scored as it is; or raw features (frames, 263), which may be padded,
# and are scored after the pipeline's clean-up.
System = Callable[[list[str], list[int], str, int], Any]
_ACTION_FRAMES = 120
_WALK = re.compile(r"walk|step|stroll|strid|pac(e|ing)|march|shuffl|wander|limp|stagger|circle|sneak|tip.?toe", re.I)


@dataclass(frozen=True)
class Case:
    """A motion to ask for. It has an action to be tested for, or else the item and caption that it is from."""

    prompt: str
    length: int
    style: str
    action: str | None = None
    item: int = -1
    caption: int = -1


@dataclass(frozen=True)
class Run:
    """One seed's figures; each case's prompt, style, action, verdict and rank of its style; and motions by case."""

    figures: dict[str, float]
    records: list[dict[str, Any]]
    motions: dict[int, Motion] = field(repr=False)


@dataclass(frozen=True)
class Row:
    """A system's runs. The rows of a `series` are joined by a curve in plots."""

    name: str
    runs: Sequence[Run] = field(repr=False)
    series: str | None = None

    @property
    def figures(self) -> dict[str, tuple[float, float | None]]:
        """Each figure's mean over the seeds, and half the width of its 95% interval."""
        names = dict.fromkeys(name for run in self.runs for name in run.figures)
        return {n: metrics.interval([run.figures[n] for run in self.runs if n in run.figures]) for n in names}

    def shares(self, by: str) -> dict[str, float]:
        """Top-1 style accuracy on the captions by "style", or the pass rate by "action"."""
        found: dict[str, list[bool]] = {}
        for each in (each for run in self.runs for each in run.records):
            if each["rank"] and bool(each["action"]) == (by == "action"):
                found.setdefault(each[by], []).append(each["passed"] if each["action"] else each["rank"] == 1)
        return {name: fmean(found[name]) for name in sorted(found)}

    def against(self, base: "Row") -> "Row":
        """With `actions_kept`: the action pass rate as a share of the unstyled `base`'s."""
        if "actions" not in self.figures or not (rate := base.figures.get("actions", (0, 0))[0]):
            return self
        kept = [
            replace(run, figures=run.figures | {"actions_kept": run.figures["actions"] / rate}) for run in self.runs
        ]
        return replace(self, runs=kept)


def score(system: System | None, assets: Assets, protocol: Protocol, name: str = "", series: str | None = None) -> Row:
    """A system's row; or with None, that of real motion."""
    return Row(name, [score_seed(system, assets, protocol, seed) for seed in range(protocol.seeds)], series)


def draw_cases(assets: Assets, protocol: Protocol, seed: int) -> list[Case]:
    """The captions, then the action prompts. Each kind is shared out evenly among the styles."""
    items, styles, rng = assets.items(protocol.split), assets.styles(protocol.styles), np.random.default_rng(seed)
    if len(items) < (needed := protocol.captions or metrics.GROUP):
        raise ValueError(f"The {protocol.split} split has {len(items)} captioned motions, fewer than {needed}.")
    cases = []
    for item in rng.permutation(len(items))[: protocol.captions].tolist():
        caption = int(rng.integers(len(items[item].captions)))
        cases.append(Case(items[item].captions[caption], len(items[item].features), "", None, item, caption))
    prompts = [(name, prompt) for name, its in wordings(protocol.split)["everyday"].items() for prompt in its]
    for name, prompt in (prompts[index] for index in rng.permutation(len(prompts))):
        cases += [Case(prompt, _ACTION_FRAMES, "", name)] * protocol.action_repeats
    return [replace(case, style=styles[(index + seed) % len(styles)]) for index, case in enumerate(cases)]


def requests(cases: Sequence[Case], size: int, seed: int) -> Iterator[tuple[list[int], list[str], list[int], str, int]]:
    """Batches of one style and of similar lengths: the indices of their cases, then the arguments for a system."""
    batches: list[list[int]] = []
    for index in sorted(range(len(cases)), key=lambda index: (cases[index].style, -cases[index].length)):
        case, first = cases[index], cases[batches[-1][0]] if batches else None
        if first and first.style == case.style and case.length > 0.7 * first.length and len(batches[-1]) < size:
            batches[-1].append(index)
        else:
            batches.append([index])
    for number, batch in enumerate(batches):
        prompts, lengths = [cases[index].prompt for index in batch], [cases[index].length for index in batch]
        yield batch, prompts, lengths, cases[batch[0]].style, seed * 100_000 + number


def as_motion(features: Tensor) -> Motion:
    return Motion(features_to_joints(features))


def cleaned(features: Tensor) -> Motion:
    return Motion(clean_up(features_to_joints(features), features[:, CONTACTS]))


def _generate(system: System, cases: Sequence[Case], size: int, seed: int) -> list[Motion | Tensor]:
    outputs: dict[int, Motion | Tensor] = {}
    for indices, prompts, lengths, style, its_seed in requests(cases, size, seed):
        if len(batch := system(prompts, lengths, style, its_seed)) != len(prompts):
            raise ValueError(f"The system gave {len(batch)} motions for {len(prompts)} prompts.")
        for index, each, length in zip(indices, batch, lengths, strict=True):
            data = each.resampled(FPS).joints if isinstance(each, Motion) else torch.as_tensor(each)
            data = data[:length].detach().float().cpu()
            if len(data) < length - 1 or not (isinstance(each, Motion) or data.shape[1:] == (NUM_FEATURES,)):
                raise ValueError(
                    f"The system gave the shape {tuple(data.shape)} for {cases[index].prompt!r}. "
                    f"Give a Motion or features (frames, 263), with {length} frames at 20 fps."
                )
            outputs[index] = Motion(data) if isinstance(each, Motion) else data
    return [outputs[index] for index in range(len(cases))]


def score_seed(system: System | None, assets: Assets, protocol: Protocol, seed: int) -> Run:
    """Generate and score one seed's cases. The paper's protocol judges raw features, and ours what users get."""
    items = assets.items(protocol.split)
    cases = [case for case in draw_cases(assets, protocol, seed) if system or not case.action]
    outputs = _generate(system, cases, protocol.batch_size, seed) if system else [items[c.item].features for c in cases]
    motions = [each if isinstance(each, Motion) else cleaned(each) if system else as_motion(each) for each in outputs]
    features = [
        each if isinstance(each, Tensor) and (assets.is_paper or not system) else take_features(motion)
        for each, motion in zip(outputs, motions, strict=True)
    ]
    places = metrics.ranks(assets.classifier.score(features), torch.tensor([assets.labels[c.style] for c in cases]))
    passed = [c.action and bool(EVERYDAY[c.action](Body(m))) for c, m in zip(cases, motions, strict=True)]
    count = sum(not case.action for case in cases)

    figures = _style_figures(cases, places, assets) if system else _real_style_figures(assets, protocol)
    figures |= _text_figures(cases[:count], assets.judge.score(features[:count]), items, assets, seed)
    skating = _padded_skating if assets.is_paper else metrics.foot_skating
    raw = [as_motion(each) for each in outputs[:count] if system and isinstance(each, Tensor)]
    for suffix, group in {"": motions[:count], "_raw": raw}.items():
        if len(group) == count:
            figures[f"skating{suffix}"] = fmean(skating(motion.joints) for motion in group)
            figures[f"jerk{suffix}"] = fmean(metrics.jerk(motion.joints) for motion in group)
    if passed[count:]:
        figures["actions"] = fmean(map(bool, passed[count:]))
        figures["overall"] = float(harmonic_mean([figures[name] for name in ("sra_1", "r_precision_3", "actions")]))
    records = [
        {"prompt": case.prompt, "style": case.style, "action": case.action, "passed": verdict, "rank": system and place}
        for case, verdict, place in zip(cases, passed, places.tolist(), strict=True)
    ]
    return Run(figures, records, dict(enumerate(motions)))


def _padded_skating(joints: Tensor) -> float:
    return metrics.foot_skating(joints[torch.arange(MAX_FRAMES).clamp(max=len(joints) - 1)], len(joints))


def _style_figures(cases: Sequence[Case], places: Tensor, assets: Assets) -> dict[str, float]:
    shares = metrics.top_shares(places[[not case.action for case in cases]], (1, 3, 5))
    figures = dict(zip(("sra_1", "sra_3", "sra_5"), shares, strict=True))
    if len(beyond := places[[case.style in assets.walk_only and not _WALK.search(case.prompt) for case in cases]]):
        (figures["sra_beyond_walks"],) = metrics.top_shares(beyond, (1,))
    return figures


def _real_style_figures(assets: Assets, protocol: Protocol) -> dict[str, float]:
    """Captioned motion has no style, so real motion's accuracy is that of the styles' held-out windows."""
    groups = [assets.real_places[style] for style in assets.styles(protocol.styles) if style in assets.real_places]
    return {f"sra_{top}": fmean(fmean(p <= top for p in each) for each in groups) for top in (1, 3, 5) if groups}


def _text_figures(
    cases: Sequence[Case], ours: Tensor, items: list[Item], assets: Assets, seed: int
) -> dict[str, float]:
    texts, generator = torch.stack([items[c.item].texts[c.caption] for c in cases]), torch.Generator().manual_seed(seed)
    orders = [torch.randperm(len(cases), generator=generator) for _ in range(50)]
    # The official code groups the motions once, and takes 20 pairs; more of both only lowers the noise.
    precisions, distances = zip(*(metrics.text_match(texts[order], ours[order]) for order in orders), strict=True)
    return {f"r_precision_{top + 1}": fmean(each[top] for each in precisions) for top in range(3)} | {
        "fid": metrics.fid(ours, assets.judge.score([item.features for item in items])),
        "mm_dist": fmean(distances),
        "diversity": fmean(metrics.diversity(ours, *orders[at : at + 2]) for at in range(0, len(orders), 2)),
    }
