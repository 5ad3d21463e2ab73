"""Scoring a system: any function from prompts, lengths, a style and a seed to motions."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, linear_regression
from typing import Any

import torch
from torch import Tensor

from mdm_diffusers.evaluation import metrics
from mdm_diffusers.evaluation.assets import Assets, Item
from mdm_diffusers.evaluation.body import Body
from mdm_diffusers.evaluation.cases import ACTIONS, GAME, Case, draw_cases, requests
from mdm_diffusers.evaluation.moves import STRIKES
from mdm_diffusers.evaluation.protocol import MAX_FRAMES, Protocol
from mdm_diffusers.evaluation.results import ALL_STYLES, Row, Run
from mdm_diffusers.motion.cleanup import cleaned
from mdm_diffusers.motion.features import CONTACTS, NUM_FEATURES, features_to_joints
from mdm_diffusers.motion.gait import measure_gait, vigour
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.training.clips import take_features

# It returns a `Motion` for each prompt, which is scored as it is; or HumanML3D's raw features (frames, 263), which may
# be padded, and are scored after the pipeline's clean-up. It may have a method `tempo(style)`, for the pace.
System = Callable[[list[str], list[int], str, int], Any]
_WALK = re.compile(r"walk|step|stroll|strid|pac(e|ing)|march|shuffl|wander|limp|stagger|circle|sneak|tip.?toe", re.I)
_HAND_STRIKES = {name + GAME for name, limbs in STRIKES.items() if limbs == WRISTS}


def score(system: System | None, assets: Assets, protocol: Protocol, name: str = "", series: str | None = None) -> Row:
    """A system's row; or with None, that of real motion."""
    return Row(name, [score_seed(system, assets, protocol, seed) for seed in range(protocol.seeds)], series)


def as_motion(features: Tensor) -> Motion:
    return Motion(features_to_joints(features))


def cleaned_motion(features: Tensor) -> Motion:
    return cleaned(as_motion(features), features[:, CONTACTS])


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
    cases = [case for case in draw_cases(assets, protocol, seed) if system or case.kind == "caption"]
    tempos = {style: getattr(system, "tempo", lambda _: 1.0)(style) for style in assets.styles(protocol.styles)}
    # A slow style gets the time to finish an action.
    cases = [replace(c, length=round(c.length / tempos[c.style])) if c.kind == "action" else c for c in cases]
    outputs = _generate(system, cases, protocol.batch_size, seed) if system else [items[c.item].features for c in cases]
    decode = cleaned_motion if system else as_motion
    motions = [each if isinstance(each, Motion) else decode(each) for each in outputs]
    features = [
        each if isinstance(each, Tensor) and (assets.is_paper or not system) else take_features(motion)[:MAX_FRAMES]
        for each, motion in zip(outputs, motions, strict=True)
    ]
    places = metrics.ranks(assets.classifier.score(features), torch.tensor([assets.labels[c.style] for c in cases]))
    records: list[dict[str, Any]] = [
        {"kind": case.kind, "prompt": case.prompt, "style": case.style, "action": case.action, "rank": system and place}
        | (_verdicts(case, motion, tempos[case.style]) if case.kind == "action" else {})
        for case, motion, place in zip(cases, motions, places.tolist(), strict=True)
    ]
    count = sum(case.kind == "caption" for case in cases)

    figures = _style_figures(records, assets) if system else _real_style_figures(assets, protocol)
    figures |= _text_figures(cases[:count], assets.judge.score(features[:count]), items, assets, seed)
    skating = _padded_skating if assets.is_paper else metrics.foot_skating
    raw = [as_motion(each) for each in outputs[:count] if system and isinstance(each, Tensor)]
    for suffix, group in {"": motions[:count], "_raw": raw}.items():
        if len(group) == count:
            figures[f"skating{suffix}"] = fmean(skating(motion.joints) for motion in group)
            figures[f"jerk{suffix}"] = fmean(metrics.jerk(motion.joints) for motion in group)
    for name, key in {"actions": "passed", "actions_retimed": "retimed", "hand_speed": "hand_speed"}.items():
        if values := [record[key] for record in records if key in record]:
            figures[name] = fmean(values)

    walks, lively = defaultdict(list), defaultdict(list)
    for case, motion in zip(cases, motions, strict=True):
        for name in (case.style, ALL_STYLES) if case.kind == "gait" else ():
            walks[name].append(motion)
        if case.kind == "vigour":
            lively[case.style].append(motion)
    figures |= _vigour_slope(lively, assets)
    gaits = {name: measure_gait(its) for name, its in walks.items()}
    return Run(figures, records, dict(enumerate(motions)), gaits).completed(assets)


def _verdicts(case: Case, motion: Motion, tempo: float) -> dict[str, Any]:
    """Whether it passes its test as it is, and when it is played at the base's pace; and a strike's speed at that."""
    passes, retimed = ACTIONS[str(case.action)], Motion(motion.joints, FPS / tempo).resampled(FPS)
    verdicts: dict[str, Any] = {"passed": bool(passes(Body(motion))), "retimed": bool(passes(Body(retimed)))}
    if case.action in _HAND_STRIKES:
        verdicts["hand_speed"] = metrics.peak_speed(motion.joints, WRISTS) / tempo
    return verdicts


def _vigour_slope(lively: Mapping[str, Sequence[Motion]], assets: Assets) -> dict[str, float]:
    """Over the styles, the slope of log vigour in other actions against that of the real walk. It needs three."""
    walked = [math.log(assets.gaits[style].vigour + 1e-3) for style in lively]
    if len(set(walked)) < 3:
        return {}
    shown = [fmean(math.log(vigour([metrics.without_holds(m)]) + 1e-3) for m in lively[style]) for style in lively]
    return {"vigour": linear_regression(walked, shown).slope}


def _padded_skating(joints: Tensor) -> float:
    return metrics.foot_skating(joints[torch.arange(MAX_FRAMES).clamp(max=len(joints) - 1)], len(joints))


def _style_figures(records: Sequence[Mapping[str, Any]], assets: Assets) -> dict[str, float]:
    captions = [each["rank"] for each in records if each["kind"] == "caption"]
    figures = {f"sra_{top}": fmean(rank <= top for rank in captions) for top in (1, 3, 5)}
    shared_out = [each for each in records if each["kind"] in ("caption", "action")]
    groups = {
        "sra_walks": [each for each in records if each["kind"] == "gait"],
        "sra_beyond_walks": [e for e in shared_out if e["style"] in assets.walk_only and not _WALK.search(e["prompt"])],
    }
    return figures | {name: fmean(each["rank"] == 1 for each in its) for name, its in groups.items() if its}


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
