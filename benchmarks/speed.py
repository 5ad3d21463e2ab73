"""Every speed figure beside its baseline, in one run on Linux or macOS: python benchmarks/speed.py [--jobs ...]"""

import importlib.util
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, get_args

import tyro
from measure import Result, command, prompts, workload

JobName = Literal["paper", "bundled", "training", "adapters", "files", "commands", "prompts", "style", "studio"]
MDM = ("-m", "mdm_diffusers")
STYLE = "chicken"
FEW_STEPS = 10  # of the fastest settings


@dataclass(frozen=True)
class Sizes:
    """The inputs. The defaults are those of the targets, except that fewer prompts go through the command line."""

    frames: int = 196
    steps: int = 100
    batch_steps: int = 10  # that a batch of the paper-size model is timed on
    batch: int = 64
    training_batches: tuple[int, ...] = (4, 16)
    prompts: int = 500
    clips: int = 100
    style_options: tuple[str, ...] = ()
    minutes: float = 10
    matrix: int = 2048
    repeats: int = 9


QUICK = Sizes(16, 2, 1, 3, (2,), 10, 2, ("--steps=2", "--prior-weight=0", "--no-preview"), 0.05, 256, 1)


@dataclass(frozen=True)
class Row:
    """A line of the table. `baseline` is a description and what it measured."""

    job: str
    ours: Result
    precision: str = ""
    baseline: tuple[str, Result] | None = None
    target: str = ""


@dataclass
class Benchmark:
    """A method for each `JobName`. Commands run in `folder`."""

    sizes: Sizes
    folder: Path
    peaks: dict[str, float]

    @cached_property
    def reference(self) -> Result:
        return workload("reference_generation", 1, self.sizes.frames, self.sizes.steps)

    def paper(self) -> Iterator[Row]:
        frames, steps, few = self.sizes.frames, self.sizes.steps, self.sizes.batch_steps
        for count, timed, target in ((1, steps, "2x"), (8, few, "1.5x")):
            reference = self.reference if count == 1 else workload("reference_generation", count, frames, timed)
            job = f"Paper-size model, batch of {count}, {steps} DDPM steps" + f" (scaled from {timed})" * (
                timed < steps
            )
            for precision in self.peaks:
                ours = workload("paper_generation", count, frames, timed, precision)
                difference = f"; output within {abs(ours.output - reference.output).max():.0e}"
                baseline = ("reference", _scaled(reference, steps / timed))
                goal = f"{target}, 1e-04" * (precision == "float32")
                yield Row(job + difference, _scaled(ours, steps / timed), precision, baseline, goal)
        for precision in self.peaks:
            ours = workload("paper_generation", 1, frames, min(FEW_STEPS, steps), precision, True)
            job = f"Paper-size model, {min(FEW_STEPS, steps)} UniPC steps"
            yield Row(job, ours, precision, ("reference", self.reference), "40x")

    def bundled(self) -> Iterator[Row]:
        frames, repeats, count = self.sizes.frames, self.sizes.repeats, self.sizes.batch
        mixed = [frames - index * 37 % (frames * 4 // 5) for index in range(count)]
        generate = partial(workload, "bundled_generation")
        for precision in self.peaks:
            one = generate([frames], repeats, precision, STYLE)
            yield Row(f"Bundled model, styled, {frames} frames", one, precision, ("reference", self.reference), "150x")
            job = f"The same, each of {count} prompts of {min(mixed)} to {frames} frames"
            yield Row(job, generate(mixed, 1, precision, STYLE), precision, ("one prompt", one), "2x")
            for task, name in (("edit", "an edit"), ("path", "along a path"), ("loop", "a loop")):
                ours = generate([frames], min(repeats, 5), precision, STYLE, task)
                yield Row(f"The same, {name}", ours, precision, ("one prompt", one), "0.5x")
            yield Row("The same, unstyled", generate([frames], repeats, precision, None), precision, ("styled", one))

    def training(self) -> Iterator[Row]:
        for count in self.sizes.training_batches:
            size = (count, self.sizes.frames, min(2, self.sizes.repeats))
            baseline = ("reference", workload("reference_training", *size))
            for precision in self.peaks:
                ours = workload("paper_training", *size, precision)
                yield Row(f"A style-training step, paper-size model, batch of {count}", ours, precision, baseline, "2x")

    def adapters(self) -> Iterator[Row]:
        for loaded in (1, 10):
            ours = workload("adapter_change", loaded, min(3, self.sizes.repeats), False)
            yield Row(f"Loading a style beside {loaded} or a few more", ours, target="50 ms")
        yield Row("Switching among 10 styles", workload("adapter_change", 10, self.sizes.repeats, True), target="50 ms")

    def files(self) -> Iterator[Row]:
        frames, repeats = self.sizes.frames, min(3, self.sizes.repeats)
        for extension, on_character in ((".bvh", False), (".glb", False), (".glb", True), (".mp4", False)):
            job = f"Export of {frames} frames to {extension}" + " on a character" * on_character
            ours = workload("export", frames, repeats, extension, on_character)
            yield Row(job, ours, target="1.5 s" if extension == ".mp4" else "150 ms")
        yield Row(f"Export of {frames * 30} frames to .glb", workload("export", frames * 30, 1, ".glb", False))
        yield Row(
            f"Import of {self.sizes.minutes:g} minutes of BVH at 120 fps", workload("take_import", self.sizes.minutes)
        )

    def commands(self) -> Iterator[Row]:
        for argument in ("--help", "styles"):
            yield Row(f"`mdm {argument}`", command(self.folder, *MDM, argument), target="300 ms")
        imports = "from diffusers import DiffusionPipeline, DDPMScheduler, ModelMixin; import peft, scipy.ndimage"
        libraries = command(self.folder, "-c", f"{imports}; from transformers import AutoTokenizer, DistilBertModel")
        yield Row("`mdm generate`, cold, styled", self.clip, "", ("importing the libraries", libraries), "1.5 s more")

    @cached_property
    def clip(self) -> Result:
        """Writes one/0.bvh."""
        options = (f"--style={STYLE}", f"--seconds={self.sizes.frames / 20}", "--fps=60", "--output=one/0.bvh")
        return command(self.folder, *MDM, "generate", "a person walks", *options)

    def prompts(self) -> Iterator[Row]:
        def run(count: int) -> Result:
            rows = [f"{prompt},{2 + index % 5}" for index, prompt in enumerate(prompts(count))]
            (self.folder / "prompts.csv").write_text("\n".join(["prompt,seconds", *rows]), encoding="utf-8")
            options = ("--prompts=prompts.csv", f"--style={STYLE}", "--output=all/{name}.bvh")
            return command(self.folder, *MDM, "generate", *options)

        few, many = min(200, self.sizes.prompts // 2), self.sizes.prompts
        job = f"`mdm generate --prompts`, {many} styled motions of 2 to 6 s to BVH"
        yield Row(job, run(many), "", (f"{few} of them", run(few)), "flat memory")

    def style(self) -> Iterator[Row]:
        _ = self.clip
        (self.folder / "many").mkdir()
        for index in range(self.sizes.clips):
            shutil.copy(self.folder / "one/0.bvh", self.folder / f"many/{index}.bvh")
        runs = [("one clip, first run", "one", "--bfloat16"), (f"{self.sizes.clips} clips", "many", "--bfloat16")]
        runs += [("one clip", "one", "--no-bfloat16")] * ("bfloat16" in self.peaks)
        for job, data, flag in runs:
            options = (f"--data={data}", "--name=new", "--output=new", "--overwrite", flag, *self.sizes.style_options)
            precision = [*self.peaks][-1] if flag == "--bfloat16" else "float32"
            yield Row(f"`mdm train`, {job}", command(self.folder, *MDM, "train", *options), precision, target="30 s")

    def studio(self) -> Iterator[Row]:
        if not importlib.util.find_spec("playwright"):
            raise SystemExit("Timing the studio needs playwright and Chromium. Install them, or leave that job out.")
        script = str(Path(__file__).absolute().with_name("studio.py"))
        table = command(self.folder, script, f"--repeats={min(3, self.sizes.repeats)}").output
        plain = ("6 s styled, in Python", workload("bundled_generation", [120], self.sizes.repeats, "", STYLE))
        for kind, milliseconds in re.findall(r"^\| (.+?) \| (\d+) ms", table, re.MULTILINE):
            yield Row(f"A click in the studio: {kind}", Result(int(milliseconds) / 1000), "", plain, "200 ms")

    def line(self, row: Row) -> str:
        ours = row.ours
        baseline = f"{row.baseline[0]}: {', '.join(filter(None, _figures(row.baseline[1])))}" if row.baseline else ""
        ratio = row.baseline[1].seconds / ours.seconds if row.baseline else 0
        speed = f"{ratio:.{2 if ratio < 10 else 0}f}x" if ratio else ""
        share = f"{ours.operations / ours.seconds / self.peaks[row.precision]:.0%}" if ours.operations else ""
        return f"| {' | '.join((row.job, row.precision, *_figures(ours), baseline, speed, row.target, share))} |"


def _scaled(result: Result, factor: float) -> Result:
    return replace(result, seconds=result.seconds * factor, operations=result.operations * factor)


def _figures(result: Result) -> tuple[str, str]:
    time = f"{result.seconds * 1000:.0f} ms" if result.seconds < 1 else f"{result.seconds:.1f} s"
    return time, f"{result.memory / 1e9:.2f} GB" if result.memory else ""


def main(jobs: tuple[JobName, ...] = get_args(JobName), prompts: int | None = None, quick: bool = False) -> None:
    """Print a table of times and peak memory on the CPU. Run it on an idle machine.

    Args:
        jobs: Which to run.
        prompts: How many to generate from the command line; 500 by default.
        quick: Tiny inputs, to check that everything runs. The figures mean nothing.
    """
    sizes = QUICK if quick else Sizes()
    sizes = replace(sizes, prompts=max(2, prompts or sizes.prompts))
    version, threads, peaks = workload("machine", sizes.matrix).output
    rates = ", ".join(f"{rate / 1e9:.0f} GFLOPS in {precision}" for precision, rate in peaks.items())
    print(f"torch {version}, {threads} threads. Matrix-multiply peak: {rates}.\n")
    print(
        "| Job | Precision | Time | Peak memory | Baseline | Speed-up | Target | Share of peak |\n" + "|---" * 8 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(sizes, Path(folder), peaks)
        for name in dict.fromkeys(jobs):
            rows: Callable[[], Iterator[Row]] = getattr(benchmark, name)
            for row in rows():
                print(benchmark.line(row), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
