"""How well the bundled model can be directed: python benchmarks/directing.py --assets runs/assets

The assets are those of `mdm evaluate`; they give the style classifier, and `test` clips to edit.
"""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor

from mdm_diffusers import Motion, Segment, StyleTrainingConfig, StylizedMotionPipeline, export_motion, train_style
from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.evaluation.assets import OurAssets
from mdm_diffusers.evaluation.metrics import foot_skating, ranks
from mdm_diffusers.evaluation.scoring import as_motion
from mdm_diffusers.motion.reaching import TIPS
from mdm_diffusers.motion.skeleton import LOWER_BODY, NUM_JOINTS
from mdm_diffusers.request.constraints import LIMBS
from mdm_diffusers.training.clips import take_features

WALK = "a person walks forward"
# Each pair has one style that is mostly in the arms, and one that is mostly in the trunk or the legs.
PAIRS = (("aeroplane", "sneaky"), ("aeroplane", "old"), ("in_the_dark", "limping"), ("karate_chop", "drunk"))
PATHS = {
    WALK: ([(0, 0), (0, 3), (3, 3), (3, 0)], [(0, 0), (1, 2), (-1, 4), (0, 7)], [(1, 1), (5, 1), (1, 1)]),
    "a person runs": ([(0, 0), (3, 6), (0, 12), (-6, 18)],),
}
TARGETS = (
    ("open door", [("right_hand", -0.2, 1.0, 2.5, 3.0)], None),
    (WALK, [("left_hand", 0.6, 1.1, 2.0, 2.0)], [(0, 0), (0, 4)]),
    ("pick up", [("right_hand", -0.1, 0.15, 0.5, 1.5)], None),
    ("jump", [("left_hand", 0.25, 2.3, 0.3, 1.5), ("right_hand", -0.25, 2.3, 0.3, 1.5)], None),
    ("kick", [("right_foot", 0.0, 0.8, 0.7, 1.2)], None),
)
Figures = Iterator[tuple[str, str]]


class Director:
    def __init__(self, model: str, adapters: Path | None, assets: Path, count: int) -> None:
        self.pipe, self._assets, self.count = StylizedMotionPipeline.from_pretrained(model), assets, count
        self.pipe.set_progress_bar_config(disable=True)
        self.model, self.adapters = model, adapters

    @cached_property
    def assets(self) -> OurAssets:
        return OurAssets(self._assets)

    def source(self, style: str) -> Any:
        return self.adapters / style if self.adapters else style

    def make(self, prompt: Any, frames: Any, styles: Sequence[str] = (), **options: Any) -> list[Motion]:
        self.pipe.unload_lora_weights()
        names = [f"style{index}" for index in range(len(styles))]
        for style, name in zip(styles, names, strict=True):
            self.pipe.load_lora_weights(self.source(style), name)
        self.pipe.set_adapters(names)
        options = {"num_motions_per_prompt": self.count, "generator": torch.Generator().manual_seed(0)} | options
        return list(self.pipe(prompt, frames, **options).motions)

    def places(self, motions: Sequence[Motion], style: str) -> Tensor:
        """Where the classifier ranks a style for each motion; 1 is first."""
        logits = self.assets.classifier.score([take_features(motion) for motion in motions])
        return ranks(logits, torch.tensor(self.assets.labels[style]))


def acceleration(joints: Tensor) -> Tensor:
    """The joints' mean, in m/s^2, for each frame but the first and last."""
    return joints.diff(n=2, dim=0).norm(dim=-1).mean(dim=1) * 400


def skating(motions: Sequence[Motion]) -> float:
    return fmean(foot_skating(motion.joints) for motion in motions)


def mixing(director: Director) -> Figures:
    def recognised(motions: Sequence[Motion], pair: Sequence[str]) -> str:
        places = torch.stack([director.places(motions, style) for style in pair])
        ranked = " and ".join(str(int(each)) for each in places.median(dim=1).values)
        return f"{(places.amax(dim=0) <= 3).float().mean():.0%} (median ranks {ranked})"

    prompts = [WALK, "a person walks in a circle"]
    for pair in PAIRS:
        apart = director.make(prompts, 120, pair)
        with TemporaryDirectory() as folder:
            for style in pair:
                for index, clip in enumerate(director.assets.clips[style]):
                    export_motion(as_motion(clip), Path(folder, style, f"{index}.npy"))
            data, output = tuple(Path(folder, style) for style in pair), Path(folder, "both")
            train_style(StyleTrainingConfig(data=data, name=pair, output=output, model=director.model, preview=False))
            ending = f" in <{pair[0]}> style and in <{pair[1]}> style"
            together = director.make([prompt + ending for prompt in prompts], 120, [str(output)])
        figures = f"{recognised(apart, pair)}; {recognised(together, pair)}"
        yield f"{' and '.join(pair)} both in the top three: two adapters; two tokens", figures


def editing(director: Director) -> Figures:
    clips = [item.features[:120] for item in director.assets.items("test") if len(item.features) >= 120]
    sources = [as_motion(clip) for clip in clips[:: len(clips) // director.count][: director.count]]
    cases: dict[str, tuple[dict[str, Any], Any]] = {
        "lower body": ({"keep": "lower_body"}, np.s_[:, list(LOWER_BODY)]),
        "upper body": ({"keep": "upper_body"}, np.s_[:, [j for j in range(NUM_JOINTS) if j not in LOWER_BODY]]),
        "trajectory": ({"keep": "trajectory"}, np.s_[:, 0, ::2]),
        "ends": ({"keep": "ends"}, np.r_[:30, 90:120]),
        "keyframes": ({"keyframes": [0, 60, 119]}, np.r_[0, 60, 119]),
        "path and timing (restyling)": ({}, np.s_[:, 0, ::2]),
    }
    for name, (options, kept) in cases.items():
        motions = director.make(None, None, ["sneaky"], source=sources, num_motions_per_prompt=1, **options)
        error = max((a.joints - b.joints)[kept].norm(dim=-1).max() for a, b in zip(motions, sources, strict=True))
        figures = f"{100 * error:.2f} cm; {skating(motions):.3f} (sources {skating(sources):.3f})"
        yield f"Keeping the {name}: largest error; skating", figures


def paths(director: Director) -> Figures:
    for styles in ((), ("old",)):
        led, free, miss = [], [], 0.0
        for prompt, routes in PATHS.items():
            free += director.make(prompt, 160, styles) * len(routes)
            for route in routes:
                led += (motions := director.make(prompt, 160, styles, path=route))
                gaps = [torch.cdist(torch.tensor(route).float(), motion.joints[:, 0, ::2]) for motion in motions]
                miss = max(miss, *(each.amin(dim=1).max().item() for each in gaps))
        figures = f"{100 * miss:.1f} cm; {skating(led):.3f} (free {skating(free):.3f})"
        yield f"Paths, {styles[0] if styles else 'unstyled'}: largest miss; skating", figures


def targets(director: Director) -> Figures:
    for styles in ((), ("old",)):
        motions, misses = [], []
        for prompt, places, route in TARGETS:
            motions += (made := director.make(prompt, None, styles, targets=places, path=route))
            for limb, *place, seconds in places:
                tips = torch.stack([each.joints[round(seconds * 20), TIPS[LIMBS.index(limb)]] for each in made])
                misses += (tips - torch.tensor(place)).norm(dim=1).tolist()
        figures = f"{fmean(miss <= 0.03 for miss in misses):.0%}; {100 * max(misses):.1f} cm; {skating(motions):.3f}"
        yield f"Targets, {styles[0] if styles else 'unstyled'}: within 3 cm; largest miss; skating", figures


def joins(director: Director) -> Figures:
    story = ((WALK, "old"), ("a person runs", None), ("a person dances", "aeroplane"), ("a person sits down", "drunk"))
    segments = [Segment(prompt, 100, style and director.source(style)) for prompt, style in story]
    near, ratios = (np.arange(100, 400, 100)[:, None] + np.arange(-4, 3)), []
    for seed in range(director.count):
        found = acceleration(director.pipe.timeline(segments, torch.Generator().manual_seed(seed)).motions[0].joints)
        ratios += (found[near].amax(dim=1) / np.quantile(np.delete(found.numpy(), near), 0.95)).tolist()
    figures = f"{fmean(ratio <= 1 for ratio in ratios):.0%} (worst {max(ratios):.2f} times it)"
    yield "Timeline joins whose acceleration stays within the rest's 95th percentile", figures


def long_motion(director: Director) -> Figures:
    seconds = []
    for frames in (1200, 1200, 12_000):  # the first warms up
        start = time.perf_counter()
        (motion,) = director.make(WALK, frames, ["old"], num_motions_per_prompt=1)
        seconds.append(time.perf_counter() - start)
    yield "Ten minutes against one: time", f"{seconds[2] / seconds[1]:.1f} times"
    for name, minute in {"first": motion.joints[:1200], "last": motion.joints[-1200:]}.items():
        pieces = [Motion(piece) for piece in minute.split(120)]
        speed, floor = minute[:, 0, ::2].diff(dim=0).norm(dim=1).mean() * 20, minute[..., 1].amin(dim=1).mean()
        figures = f"{speed:.2f} m/s; {100 * floor:.1f} cm; {(director.places(pieces, 'old') == 1).float().mean():.0%}"
        yield f"Its {name} minute: speed; lowest joint; style recognised", figures


def loops(director: Director) -> Figures:
    ratios = []
    for prompt, frames, speed in ((WALK, 48, 1.1), ("a person runs", 30, 3.0), ("a person stands idle", 80, None)):
        for motion in director.make(prompt, frames, ["drunk"], loop=True, speed=speed):
            assert motion.cycle
            again = motion.joints + torch.tensor([motion.cycle[0], 0, motion.cycle[1]])
            found = acceleration(torch.cat([motion.joints, again]))
            ratios.append((found[frames - 2 : frames].max() / found[: frames - 2].max()).item())
    figures = f"{fmean(ratios):.2f} (worst {max(ratios):.2f})"
    yield "Loops: acceleration at the seam, against the largest elsewhere", figures


JOBS = {job.__name__: job for job in (mixing, editing, paths, targets, joins, long_motion, loops)}


def main(
    assets: Path = Path("runs/assets"),
    model: str = DEFAULT_MODEL,
    adapters: Path | None = None,
    count: int = 8,
    only: tuple[str, ...] = (),
) -> None:
    """Print a table of figures.

    Args:
        adapters: A folder of styles, in place of the bundled ones.
        count: Motions for each case.
        only: Some of mixing, editing, paths, targets, joins, long_motion and loops.
    """
    director = Director(model, adapters, assets, count)
    print("| Measure | Result |\n|---|---|")
    for name in only or JOBS:
        for measure, result in JOBS[name](director):
            print(f"| {measure} | {result} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
