"""`assemble_corpus`: the public sources and the catalogue to one file that a base trains on."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.pipeline.repertoire import KnownAction
from mdm_diffusers.training.batches import with_total_frequency
from mdm_diffusers.training.corpus import poses as ps
from mdm_diffusers.training.corpus import synthesis
from mdm_diffusers.training.corpus.captions import GAITS, captions_of, captions_of_words, captions_over
from mdm_diffusers.training.corpus.catalogue import Action, CatalogueRow, dropped_files, read_actions, read_rows
from mdm_diffusers.training.corpus.cmu import CmuExcerpts, read_cmu
from mdm_diffusers.training.corpus.pack import Corpus
from mdm_diffusers.training.corpus.recordings import RowReader
from mdm_diffusers.training.excerpts import Excerpt, ExcerptTable, mirrored
from mdm_diffusers.training.wording import mirror_caption

# The share of the samples that each part of the corpus gets.
SHARES = {
    "written": 0.23, "described": 0.04, "by rule": 0.14, "actions": 0.40, "words": 0.06, "over gaits": 0.09,
    "joins": 0.04,
}  # fmt: skip
_SCARCE, _VARIANTS = 12, 4  # an action with fewer clips gets so many further takes of each
_SHORTEST = 14  # frames of a one-shot
_VEERED = {"walk": "diagonal", "jog": "diagonal", "run": "diagonal", "walk backwards": "back diagonal"}
_VEERED["run backwards"] = _VEERED["walk backwards"]
_IDLES = ("idle", "idle", "idle", "combat idle", "sword idle")


@dataclass(frozen=True)
class _Performance:
    row: CatalogueRow
    poses: Tensor


def assemble_corpus(data: Path, catalogue: Path) -> Corpus:
    """Read every source under `data`, laid out as `docs/data.md` says, and caption it from the `catalogue`."""
    actions, rows, rng = read_actions(catalogue), read_rows(catalogue), random.Random(0)
    if missing := [row.file for row in rows if not (data / row.file).is_file()]:
        raise FileNotFoundError(f"There is no file {data / missing[0]}. docs/data.md says where each source goes.")
    reader, counts = RowReader(data), Counter(name for row in rows for name in row.actions)
    takes = []
    for row in tqdm(rows, "Catalogue", disable=None):
        poses = reader.poses(row, aimed=any(actions[name].aimed for name in row.actions))
        is_scarce = row.actions and counts[row.actions[0]] < _SCARCE and row.play != "long" and len(poses) < 5 * FPS
        variants = [synthesis.varied(poses, row.play == "cycle", rng) for _ in range(_VARIANTS if is_scarce else 0)]
        takes += [
            _Performance(replace(row, weight=row.weight / (1 + len(variants))), each) for each in (poses, *variants)
        ]
    takes += _diagonals(takes)

    by_action: dict[str, list[Excerpt]] = defaultdict(list)
    words: list[Excerpt] = []
    joins = []
    idles = [[take.poses[0] for take in takes if take.row.actions[:1] == (name,)] for name in _IDLES]
    idles = [group for group in idles if group]
    for take in takes:
        clip = _excerpt(take)
        for name, excerpt in _captioned(clip, take.row, actions):
            (by_action[name] if name else words).append(excerpt)
        if clip.play == "once" and take.row.actions and len(take.poses) < 4 * FPS and rng.random() < 0.5:
            poses = synthesis.between_idles(take.poses, rng.choice(rng.choice(idles)), rng)
            joined = Excerpt(ps.to_features(poses), (), take.row.weight, "once", edit="joins")
            joins += [excerpt for name, excerpt in _captioned(joined, take.row, actions) if name]

    cmu = read_cmu(data, dropped_files(catalogue), "|".join(each.keywords for each in actions.values()).split("|"))
    balanced = [
        each
        for name, group in by_action.items()
        for each in with_total_frequency(group, (len(captions_of(actions[name])) * min(len(group), 60) ** 0.4) ** 0.75)
    ]
    parts = {"written": cmu.written, "described": cmu.described, "by rule": cmu.balanced_rules(), "actions": balanced}
    parts |= {"words": words, "over gaits": list(_over_gaits(by_action, cmu, actions, rng)), "joins": joins}
    table = ExcerptTable.of([each for name in SHARES for each in with_total_frequency(parts[name], SHARES[name])])
    known = {
        _known(action, by_action[name]): list(captions_of(action))
        for name, action in actions.items()
        if by_action[name]
    }
    others = [*cmu.written, *cmu.described, *parts["by rule"], *words, *parts["over gaits"]]
    return Corpus(table, known, sorted({caption for each in others for caption in each.captions}))


def _diagonals(takes: list[_Performance]) -> Iterator[_Performance]:
    """Gaits for the four diagonals of a blend space, from those that go straight ahead or back."""
    for take in takes[:]:
        if (name := _VEERED.get(take.row.actions[0] if take.row.actions else "")) and not take.row.hand:
            step = take.poses[:, ft.STEP].mean(dim=0)
            if step[0].abs() < 0.2 * step[1].abs() and take.poses[:, ft.TURN].sum().abs() < 0.2:
                row = replace(take.row, actions=(f"{name} left",), words="")
                yield _Performance(row, synthesis.veered(take.poses, 45 if step[1] > 0 else -45))


def _excerpt(take: _Performance) -> Excerpt:
    """The performance, as yet without captions."""
    row, poses = take.row, take.poses
    if row.play == "cycle":
        return Excerpt(ps.to_features(poses, torch.arange(len(poses)).roll(-1)), (), row.weight, "cycle")
    if row.play == "long":
        return Excerpt(ps.to_features(poses), (), row.weight, "whole" if len(poses) < 6.5 * FPS else "window")
    features = ps.to_features(torch.cat([poses, ps.at_rest(poses[-1], max(1, _SHORTEST - len(poses)))]))
    is_calm = features[0, ft.STEP].norm() * FPS < 0.5 and ps.joints_of(poses[:1])[..., 1].min() < 0.08
    return Excerpt(features, (), row.weight, "once", waits=bool(is_calm))


def _captioned(clip: Excerpt, row: CatalogueRow, actions: Mapping[str, Action]) -> Iterator[tuple[str, Excerpt]]:
    """The clip and its mirror image under each of the row's actions, and under "" with its own words.

    A prompt that names no side gets the right hand, or the one that the clip was made with.
    """
    for is_mirrored in (False, True):
        reworded = mirror_caption if is_mirrored else str
        side, each = reworded(row.hand), replace(clip, mirrored=is_mirrored)
        is_usual = not is_mirrored or side != "left"
        for name in map(reworded, row.actions):
            if is_usual:
                share = 0.5 if row.hand == "left" else 1
                yield name, replace(each, captions=captions_of(actions[name]), frequency=share * row.weight)
            if side and not re.search("left|right|idle|rifle|bow|greatsword", name):
                yield name, replace(each, captions=captions_of(actions[name], side), frequency=0.15 * row.weight)
        if row.words and is_usual:
            yield "", replace(each, captions=captions_of_words(reworded(row.words)))


def _over_gaits(
    by_action: Mapping[str, list[Excerpt]], cmu: CmuExcerpts, actions: Mapping[str, Action], rng: random.Random
) -> Iterator[Excerpt]:
    """Upper-body actions over gaits: under captions that name both, and under either's when the other is given."""

    def pick(group: list[Excerpt]) -> tuple[Excerpt, Tensor]:
        (each,) = rng.choices(group, [each.frequency for each in group])
        return each, ps.to_poses(mirrored(each.features) if each.mirrored else each.features)

    def composed(gaits: list[Excerpt], uppers: list[Excerpt]) -> tuple[Excerpt, Excerpt, Tensor]:
        (gait, legs), (upper, arms), frames = pick(gaits), pick(uppers), rng.randint(40, 110)
        if gait.play == "cycle":
            legs = legs[(torch.arange(frames) + rng.randrange(len(legs))) % len(legs)]
        elif upper.play in ("whole", "window"):
            legs = legs[: len(arms)]
        if upper.play == "window":
            arms = arms[rng.randint(0, max(0, len(arms) - frames)) :]
        poses = synthesis.overlaid(legs[:frames], arms, upper.play in ("once", "whole"), rng)
        return gait, upper, ps.to_features(poses)

    any_gait = [
        each for label, group in cmu.by_rule.items() if re.search("walk|run|step|circle", label) for each in group
    ]
    any_gait = [each for each in any_gait if each.play == "cycle" or len(each.features) >= 2 * FPS][::5]
    gestures = [cmu.by_rule[label] for label in ("raise left", "raise right", "raise both", "spread")]
    for action in (action for action in actions.values() if action.over_gait and by_action[action.name]):
        group, plain = by_action[action.name], captions_of(action)
        gestures += [group] * (1 + len(plain) // 130)
        for name in filter(by_action.get, GAITS):
            gaits = [each for each in by_action[name] if each.play == "cycle"] or by_action[name]
            for _ in range(2):
                _, upper, features = composed(gaits, [each for each in group if each.captions == plain])
                yield Excerpt(features, captions_over(action, name))
                yield Excerpt(features, upper.captions, 0.5, edit="lower")
    for group in filter(None, gestures * 8):
        gait, upper, features = composed(any_gait, group)
        yield Excerpt(features, upper.captions, 1.5, edit="lower")
        yield Excerpt(features, gait.captions, 0.3, edit="upper")


def _known(action: Action, group: list[Excerpt]) -> KnownAction:
    weights = np.array([each.frequency for each in group])
    is_brief = np.array([each.play in ("once", "whole") for each in group])
    once, windows = (weights[[each.play == play for each in group]].sum() for play in ("once", "window"))
    is_one_shot = bool(once > 0.4 * weights.sum())
    if is_one_shot or weights[is_brief].sum() > 0.8 * weights.sum():
        lengths = np.array([len(each.features) for each in group])[is_brief]
        seconds = np.quantile(lengths, 0.7, weights=weights[is_brief], method="inverted_cdf") / FPS + 0.2
    else:
        seconds = 6 if windows > 0.5 * weights.sum() or action.name == "dance" else 4
    wordings = (*action.keywords.split("|")[:6], *(each for each in captions_of(action) if each.startswith("a ")))[:12]
    return KnownAction(
        action.name, action.group, round(min(float(seconds), 9), 1), is_one_shot, action.arms == "free", wordings
    )
