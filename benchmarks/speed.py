"""The tables of docs/performance.md, on Linux or macOS: python benchmarks/speed.py [--jobs ...]"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import tyro
from measure import Device, Result, Setup, command, prompts, workload

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled, locate
from mdm_diffusers.limits import FPS

JobName = Literal["reference", "generate", "sets", "files", "train", "studio", "large"]
Row = Sequence[str]
FEATURE_COLUMNS = ("Job", "Input", "Python, warm", "Command, cold", "Peak memory")
COLUMNS = {
    "reference": ("Job", "Time", "Peak memory", "Reference's time", "Its memory", "Speed-up"),
    "studio": ("A click in the studio", "To the drawn picture"),
}
ACTION, REFERENCE_STEPS = "salutes", 100


@dataclass(frozen=True)
class Sizes:
    """The inputs."""

    frames: int = 196
    long_frames: int = 1200
    timed_steps: tuple[tuple[int, int], ...] = ((1, 20), (8, 4))  # a batch of the paper-size model, and its steps
    training_batches: tuple[int, ...] = (4, 16)
    batch: int = 64
    prompts: int = 500
    clips: int = 100
    take_minutes: float = 10
    manifest: str = "starter"
    training_steps: int | None = None
    repeats: int = 9


QUICK = Sizes(40, 220, ((2, 1),), (2,), 2, 3, 2, 0.05, "", 2, 1)


@dataclass
class Benchmark:
    """A method for each `JobName`, which yields the rows of its table. Inputs and outputs are in `folder`."""

    setup: Setup
    sizes: Sizes
    folder: Path

    def file(self, name: str) -> str:
        return str(self.folder / name)

    def python(self, name: str, *arguments: Any) -> Result:
        return workload(name, self.setup, *arguments)

    def mdm(self, *arguments: str, output: str) -> Result:
        model = [f"--model={self.setup.model}"] * (arguments[0] != "export")
        return command("-m", "mdm_diffusers", *arguments, *model, f"--output={self.file(output)}", "--overwrite")

    def reference(self) -> Iterator[Row]:
        frames, references = self.sizes.frames, []
        for count, steps in self.sizes.timed_steps:
            reference, ours = (
                self.python(name, count, frames, steps).scaled(REFERENCE_STEPS / steps)
                for name in ("reference_generation", "paper_generation")
            )
            references.append(reference.scaled(1 / count))
            difference = abs(ours.output - reference.output).max()
            yield _compared(f"The paper-size model, batch of {count} (output within {difference:.0e})", ours, reference)
        name, style = Path(self.setup.model).name, self.file("styles/style")
        one = self.python("generation", style, [frames])
        yield _compared(f"`{name}`, a styled motion of {frames} frames", one, references[0])
        lengths = self._mixed_lengths(self.sizes.batch)
        each = self.python("generation", style, lengths).scaled(1 / len(lengths))
        yield _compared(f"`{name}`, each of {len(lengths)} styled prompts of {min(lengths)} to {frames} frames", each)
        for count in self.sizes.training_batches:
            results = (self.python(name, count, frames) for name in ("paper_training", "reference_training"))
            yield _compared(f"A training step of the paper-size model, batch of {count}", *results)

    def generate(self) -> Iterator[Row]:
        frames, long, style = self.sizes.frames, self.sizes.long_frames, self.file("styles/style")
        for length in (frames, long):
            yield self._motion("A styled motion", style, length)
        yield self._prompts("Styled motions", style, self.sizes.batch)
        yield self._motion("A taught action", self.file("action"), frames, ACTION)
        yield self._prompts("A taught action", self.file("action"), self.sizes.batch // 4 + 1, ACTION)
        for length, count in ((frames, 1), (long, 10)):
            times = [(index + 0.5) / count * length / FPS for index in range(count)]
            targets = [("right_hand", -0.3, 1.1, time / 2, time) for time in times]
            yield self._motion(f"{count} target{'s' * (count > 1)} for a hand", style, length, targets=targets)
        others: dict[str, dict[str, Any]] = {
            "A path": {"path": [(0, 0), (0, frames / 50), (frames / 50, frames / 50)]},
            "A loop": {"loop": True},
            "An edit": {"keep": "lower_body"},
        }
        for job, options in others.items():
            yield _row(job, _duration(frames), self.python("generation", style, [frames], None, options))
        yield _row("Loading a style", "", self.python("style_loading", style))
        yield _row("`mdm --help`", "", None, command("-m", "mdm_diffusers", "--help"))

    def sets(self) -> Iterator[Row]:
        small, style, character = self.folder / "set.csv", self.file("styles/style"), self.file("hero.vrm")
        rows = ("name,prompt,loop,start,end", "idle,idle,yes,,", "walk,walk,yes,,", "kick,kick,,idle,idle")
        small.write_text("\n".join(rows), encoding="utf-8")
        for manifest in filter(None, (str(small), self.sizes.manifest)):
            python = self.python("clip_set", style, manifest, character, self.file("python-set.glb"))
            cold = self.mdm("clips", manifest, f"--style={style}", f"--character={character}", output="set.glb")
            yield _row("A styled set on a character, to `.glb`", f"{python.output} clips", python, cold)

    def files(self) -> Iterator[Row]:
        for job, source, extension, character in (
            ("Positions (`.npy`) to `.glb`", "npy", "glb", None),
            ("Rotations (`.bvh`) to `.glb`", "bvh", "glb", None),
            ("Rotations and fingers (`.vrma`) to a `.vrm` character", "vrma", "vrm", self.file("hero.vrm")),
        ):
            for name, frames in (("short", self.sizes.frames), ("long", self.sizes.long_frames * 5)):
                path, output = self.file(f"{name}.{source}"), f"out/{source}-{name}.{extension}"
                python = self.python("conversion", path, self.file(f"python-{output}"), character)
                cold = self.mdm("export", path, *[f"--character={character}"] * bool(character), output=output)
                yield _row(job, _duration(frames), python, cold)
        for extension in ("bvh", "mp4"):
            python = self.python("conversion", self.file("short.bvh"), self.file(f"out/short.{extension}"), None)
            yield _row(f"Rotations (`.bvh`) to `.{extension}`", _duration(self.sizes.frames), python)
        minutes = self.sizes.take_minutes
        python = self.python("take_import", self.file("take.bvh"), minutes)
        yield _row("Reading a 120 fps `.bvh` of 60 joints", _duration(minutes * 60 * FPS), python)

    def train(self) -> Iterator[Row]:
        for job, action in (("Learning a style", None), ("Learning an action", ACTION)):
            options = {"data": self.file("one"), "name": "new", "action": action, "steps": self.sizes.training_steps}
            flags = (f"--{name}={value}" for name, value in options.items() if value)
            yield _row(job, "1 clip", None, self.mdm("train", *flags, output="trained"))

    def large(self) -> Iterator[Row]:
        yield self._prompts("Styled motions", self.file("styles/style"), self.sizes.prompts)
        (many := self.folder / "many").mkdir()
        for index in range(self.sizes.clips):
            shutil.copy(self.folder / "one/0.bvh", many / f"{index}.bvh")
        for job, action in (("Learning a style", None), ("Learning an action", ACTION)):
            python = self.python("training", str(many), self.file("python-trained"), action, self.sizes.training_steps)
            yield _row(job, f"{self.sizes.clips} clips", python)

    def studio(self) -> Iterator[Row]:
        options = (f"--model={self.setup.model}", f"--styles={self.file('styles')}", "--style=style")
        script = str(Path(__file__).with_name("studio.py"))
        table = command(script, f"--repeats={min(5, self.setup.repeats)}", *options).output
        yield from re.findall(r"^\| (.+?) \| (\d+ ms)", table, re.MULTILINE)

    def _mixed_lengths(self, count: int) -> list[int]:
        return [self.sizes.frames - index * 37 % (self.sizes.frames * 4 // 5) for index in range(count)]

    def _motion(self, job: str, adapter: str, frames: int, action: str | None = None, targets: Any = None) -> Row:
        python = self.python("generation", adapter, [frames], action, {"targets": targets})
        options = [f"--target={','.join(map(str, target))}" for target in targets or ()]
        options += [f"--style={adapter}", f"--seconds={frames / FPS}"]
        cold = self.mdm("generate", *prompts(1, action=action), *options, output="motion.glb")
        return _row(job, _duration(frames), python, cold)

    def _prompts(self, job: str, adapter: str, count: int, action: str | None = None) -> Row:
        lengths, table = self._mixed_lengths(count), self.folder / "prompts.csv"
        rows = [f"{text},{frames / FPS}" for text, frames in zip(prompts(count, action=action), lengths, strict=True)]
        table.write_text("\n".join(["prompt,seconds", *rows]), encoding="utf-8")
        python = self.python("generation", adapter, lengths, action) if count <= self.sizes.batch else None
        cold = self.mdm("generate", f"--prompts={table}", f"--style={adapter}", output="all/{name}.bvh")
        return _row(job, f"{count} prompts", python, cold)


def _duration(frames: float) -> str:
    return f"{frames / FPS:.0f} s" if frames < 60 * FPS else f"{frames / FPS / 60:g} min"


def _time(result: Result | None) -> str:
    if result is None:
        return ""
    return f"{result.seconds * 1000:.0f} ms" if result.seconds < 1 else f"{result.seconds:.1f} s"


def _memory(result: Result | None) -> str:
    return f"{result.memory / 1e9:.2f} GB" if result else ""


def _row(job: str, size: str, python: Result | None, cold: Result | None = None) -> Row:
    return job, size, _time(python), _time(cold), _memory(cold or python)


def _compared(job: str, ours: Result, reference: Result | None = None) -> Row:
    ratio = reference.seconds / ours.seconds if reference else 0
    speed_up = f"{ratio:.{2 if ratio < 10 else 0}f}x" if reference else ""
    return job, _time(ours), _memory(ours), _time(reference), _memory(reference), speed_up


def main(
    jobs: tuple[JobName, ...] = ("reference", "generate", "sets", "files", "train", "studio"),
    model: str = DEFAULT_MODEL,
    style: str | None = None,
    device: Device = "cpu",
    bfloat16: bool = False,
    quick: bool = False,
) -> None:
    """Print Markdown tables of times and peak memory. Run it on an idle machine.

    Args:
        jobs: Which to run. "large" adds 500 prompts, and training on 100 clips.
        model: The base: a bundled name, a folder or a Hub id.
        style: A bundled style or a folder. By default chicken; for a base that lacks it, one trained for two steps.
        device: Where the models run.
        bfloat16: Multiply in bfloat16 in the Python generation and the paper-size model's training step.
        quick: Tiny inputs, to check that everything runs. The figures mean nothing.
    """
    if "studio" in jobs and not find_spec("playwright"):
        raise SystemExit("Timing the studio needs playwright and Chromium. Install them, or leave that job out.")
    if style is None and model in bundled("pipelines") and "chicken" in bundled("adapters", model):
        style = "chicken"
    sizes, columns = QUICK if quick else Sizes(), None
    with tempfile.TemporaryDirectory() as name:
        # The cache of priors and thumbnails starts empty, as on a user's first run.
        os.environ.update(HF_ASSETS_CACHE=str(Path(name, "cache")), ACCELERATE_USE_CPU=str(device == "cpu"))
        benchmark = Benchmark(Setup(model, device, bfloat16, sizes.repeats), sizes, Path(name))
        if style and (found := locate(style, "adapters", model)):
            shutil.copytree(found, benchmark.file("styles/style"))
        print(benchmark.python("prepare", Path(name), sizes.frames, sizes.long_frames * 5, ACTION).output)
        for job in dict.fromkeys(jobs):
            if columns != (columns := COLUMNS.get(job, FEATURE_COLUMNS)):
                print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
            for row in getattr(benchmark, job)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
