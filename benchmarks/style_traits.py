"""What no classifier can flatter: a style's gait, its manner in other actions, half of it, a mix, a taught move.

python benchmarks/style_traits.py --data data --output runs/traits

The adapters that it trains are kept in the output folder.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import correlation, fmean, linear_regression, median
from typing import Any, Literal, get_args

import torch
import tyro
from torch import Tensor

from mdm_diffusers import Motion, StyleTrainingConfig, load_motion, train_style
from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.cli.main import plain_errors
from mdm_diffusers.evaluation.body import Body
from mdm_diffusers.evaluation.capabilities import TESTS
from mdm_diffusers.evaluation.metrics import peak_speed, without_holds
from mdm_diffusers.evaluation.protocol import EIGHT_STYLES, NEUTRAL, Split, wordings
from mdm_diffusers.evaluation.real import cut
from mdm_diffusers.evaluation.report import grid
from mdm_diffusers.evaluation.systems import load_pipeline
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import local_joints
from mdm_diffusers.motion.gait import UNITS, Gait, measure_gait, share_closed, vigour
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.training.bundled_styles import read_style_takes
from mdm_diffusers.training.clips import Take, read_takes, take_features
from mdm_diffusers.training.style_data import performed_spans
from mdm_diffusers.training.style_walks import main_strides, split_strides

Part = Literal["walks", "transfer", "mixes", "moves"]
# How the file of each of subject 137's other actions begins, and the name of its wordings.
_OTHER_ACTIONS = {"wait": "wait", "pick_up": "pick up", "coffee_mug": "drink"}
# A style of the arms, and one of the legs or the trunk.
_MIXES = (("chicken", "marching"), ("aeroplane", "sneaky"), ("zombie", "strut"), ("chicken", "depressed"))
# Clips that the base has not seen, and phrases for them.
_MOVES = (
    ("games/prisbrey_shooter/cqb-choke-takedown-attacker.bvh", None, "choke slam"),
    ("games/prisbrey_shooter/arrest-l.bvh", None, "handcuff grab"),
    ("games/quaternius/platformer_game_pack.glb", "CharacterArmature|Punch", "windmill swat"),
)


class Experiment:
    def __init__(self, data: Path, output: Path, model: str, split: Split, takes: int) -> None:
        self.data, self.output, self.model, self.takes = data, output, model, takes
        self.pipe, self.prompts = load_pipeline(model), wordings(split)

    def trained(self, name: str, clips: Path, takes: Sequence[Take] = (), **options: Any) -> Path:
        """An adapter of the default recipe."""
        if not (self.output / name / StyleTrainingConfig.RESULTS[0]).exists():
            options |= {"data": clips, "name": name, "output": self.output / name, "model": self.model}
            train_style(StyleTrainingConfig(**options, preview=False), {name: takes} if takes else None)
        return self.output / name

    def style(self, name: str) -> Path:
        return self.trained(name, self.data, read_style_takes(self.data, name))

    def sample(self, prompts: Sequence[str], frames: int | None, *adapters: Path, strength: float = 1) -> list[Motion]:
        self.pipe.unload_lora_weights()
        names = [f"adapter_{index}" for index in range(len(adapters))]
        for name, adapter in zip(names, adapters, strict=True):
            self.pipe.load_lora_weights(adapter, adapter_name=name)
        if names:
            self.pipe.set_adapters(names, strength)
        return self.pipe(prompts, frames, generator=torch.Generator().manual_seed(0)).motions

    def walks(self) -> str:
        """Each style's gait against its clips' steady strides, and how far of the way it comes at strength 0.5."""
        prompts, lines, gaits = self.prompts["other"]["walk"] * self.takes, [], []
        base = measure_gait(self.sample(prompts, 120))
        for name in EIGHT_STYLES:
            clips = measure_gait(main_strides(split_strides(read_style_takes(self.data, name))[0])[1])
            half, whole = (measure_gait(self.sample(prompts, 120, self.style(name), strength=s)) for s in (0.5, 1))
            gaits.append((base, whole, clips))
            pace, pose = whole.speed - base.speed, whole.posture - base.posture
            speed = f"{(half.speed - base.speed) / pace:.0%}" if abs(pace) > UNITS["speed"] else ""
            posture = ((half.posture - base.posture) * pose).sum() / pose.square().sum()
            lines.append([name, f"{share_closed(gaits[-1:]):.0%}", speed, f"{posture:.0%}"])
        total = ["all", f"{share_closed(gaits):.0%}", "", ""]
        return grid(["Style", "Gait", "At 0.5: speed, if it changes", "Posture"], [*lines, total])

    def transfer(self) -> str:
        """How a style that is learned from a walk changes other actions, against how its performer changes them."""
        folders = [path.parent for path in sorted(self.data.glob("styles/*/wait_137_*")) if path.parent.name != NEUTRAL]
        adapters = [self.trained(f"{each.name}_walk", next(each.glob("walk_137_*"))) for each in folders]
        lines, everything = [], []
        for start, action in _OTHER_ACTIONS.items():
            prompts = self.prompts["other"][action] * self.takes
            neutral, base = (
                _manner(_performed(self.data / "styles" / NEUTRAL, start)),
                _manner(self.sample(prompts, 120)),
            )
            changes = [
                (_manner(_performed(folder, start)) - neutral, _manner(self.sample(prompts, 120, adapter)) - base)
                for folder, adapter in zip(folders, adapters, strict=True)
            ]
            lines.append([action, *_agreement(changes)])
            everything += changes
        headings = [
            f"{trait}: {figure}" for trait in ("Vigour", "Posture") for figure in ("slope", "correlation", "closed")
        ]
        return grid([f"{len(folders)} styles", *headings], [*lines, ["all", *_agreement(everything)]])

    def mixes(self) -> str:
        """The share that each of two styles keeps of the traits that it changes more than the other does."""
        prompts, lines = self.prompts["other"]["walk"] * self.takes, []
        base = _traits(measure_gait(self.sample(prompts, 120)))
        for pair in _MIXES:
            gaits = (self.sample(prompts, 120, *map(self.style, each)) for each in (pair[:1], pair[1:], pair))
            first, second, mixed = ([*map(torch.sub, _traits(measure_gait(each)), base)] for each in gaits)
            kept = _kept(first, second, mixed), _kept(second, first, mixed)
            lines.append([" + ".join(pair), *(f"{each:.0%}" for each in kept)])
        return grid(["Mix", "The first keeps", "The second keeps"], lines)

    def moves(self) -> str:
        """A taught move's hand speed as a share of its clip's, and the share of the base's actions that is kept."""
        tests = [
            (prompt, TESTS[g][name])
            for g in ("moves", "everyday")
            for name, its in self.prompts[g].items()
            for prompt in its
        ]

        def passed(*adapters: Path) -> float:
            motions = self.sample([prompt for prompt, _ in tests], None, *adapters)
            return fmean(passes(Body(motion)) for (_, passes), motion in zip(tests, motions, strict=True))

        base, lines = passed(), []
        for file, clip, phrase in _MOVES:
            adapter = self.trained(
                phrase.replace(" ", "_"), self.data / file, action=phrase, clip=(clip,) if clip else ()
            )
            real = peak_speed(load_motion(self.data / file, clip=clip).joints, WRISTS)
            prompts = [phrase, f"the hero does his {phrase}"] * self.takes
            speeds = [
                median(peak_speed(m.joints, WRISTS) for m in self.sample(prompts, None, *each))
                for each in ([], [adapter])
            ]
            lines.append(
                [phrase, f"{real:.1f}", *(f"{each / real:.0%}" for each in speeds), f"{passed(adapter) / base:.0%}"]
            )
        return grid(["Move", "The clip's hand speed (m/s)", "Of that: base", "Taught", "Other actions kept"], lines)


def _performed(folder: Path, start: str) -> list[Motion]:
    (take,) = read_takes(next(folder.glob(f"{start}_137_*")))
    return [cut(take, span).motion for span in performed_spans(take)]


def _manner(motions: Sequence[Motion]) -> Tensor:
    """The logarithm of vigour; then the mean places of the neck, head and arms, relative to the pelvis."""
    motions = [*map(without_holds, motions)]
    poses = local_joints(torch.cat([*map(take_features, motions)]))
    return torch.cat(
        [torch.tensor([math.log(vigour(motions))]), (poses - poses[:, :1])[:, sk.NECK :].mean(dim=0).flatten()]
    )


def _agreement(changes: Sequence[tuple[Tensor, Tensor]]) -> Iterator[str]:
    """For vigour and then posture, how generated changes follow the real ones, and how much of the gap they close."""
    real, generated = map(torch.stack, zip(*changes, strict=True))
    for part in (slice(0, 1), slice(1, None)):
        x, y = real[:, part], generated[:, part]
        values = x.flatten().tolist(), y.flatten().tolist()
        yield f"{linear_regression(*values, proportional=True).slope:.2f}"
        yield f"{correlation(*values):.2f}"
        yield f"{1 - (y - x).norm(dim=1).sum() / x.norm(dim=1).sum():.0%}"


def _traits(gait: Gait) -> list[Tensor]:
    """Each trait in its unit, with each joint's posture apart. Together those count twice, as in `Gait.distance`."""
    posture = gait.posture / UNITS["posture"] * (2 / len(gait.posture)) ** 0.5
    return [
        *(torch.tensor([getattr(gait, name) / unit]) for name, unit in UNITS.items() if name != "posture"),
        *posture,
    ]


def _kept(own: Sequence[Tensor], other: Sequence[Tensor], mixed: Sequence[Tensor]) -> float:
    pairs = [(alone, its) for alone, rival, its in zip(own, other, mixed, strict=True) if alone.norm() > rival.norm()]
    return float(sum(alone @ its for alone, its in pairs) / sum(alone @ alone for alone, _ in pairs))


def main(
    data: Path,
    output: Path,
    model: str = DEFAULT_MODEL,
    split: Split = "test",
    takes: int = 4,
    only: tuple[Part, ...] = get_args(Part),
) -> None:
    """Print a table for each part.

    Args:
        data: The folder with styles and games in it; see docs/data.md.
        output: Keeps the adapters.
        model: The base model.
        split: The prompts: validation for tuning, test for reporting.
        takes: Motions for each prompt; the action tests get one.
        only: The parts to measure.
    """
    experiment = Experiment(data, output, model, split, takes)
    for part in only:
        with warnings.catch_warnings(action="ignore"):  # of unfamiliar prompts
            print(getattr(experiment, part)(), end="\n\n", flush=True)


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
