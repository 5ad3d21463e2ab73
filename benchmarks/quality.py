"""Score a base model and its styles: python benchmarks/quality.py --data data"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import torch
import tyro

from mdm_diffusers import Motion, StylizedMotionPipeline
from mdm_diffusers.bundled import DEFAULT_MODEL, bundled
from mdm_diffusers.evaluation.actions import ACTIONS, Body
from mdm_diffusers.evaluation.judge import load_or_train_judge
from mdm_diffusers.evaluation.report import Split, System, action_results, motion_scores, walk_gap
from mdm_diffusers.formats.render import contact_sheet
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.training.base_data import captioned_examples
from mdm_diffusers.training.clips import is_validation, read_takes
from mdm_diffusers.training.style_data import clip_examples


def as_system(pipe: StylizedMotionPipeline, seed: int, style: str | None = None, raw: bool = False) -> System:
    def generate(prompts: Sequence[str], lengths: Sequence[int]) -> list[Motion]:
        pipe.unload_lora_weights()
        if style:
            pipe.load_lora_weights(style)
        generator = torch.Generator().manual_seed(seed)
        motions: list[Motion] = []
        for start in range(0, len(prompts), 32):
            texts, frames = list(prompts[start : start + 32]), lengths[start : start + 32]
            batch = pipe(texts, frames, generator=generator, output_type="pt" if raw else "motion").motions
            motions += [Motion(features_to_joints(x[:n])) for x, n in zip(batch, frames, strict=True)] if raw else batch
        return motions

    return generate


def text_table(pipe: StylizedMotionPipeline, data: Path, output: Path, split: Split, seeds: int) -> None:
    takes = read_takes(data / "cmu", lenient=True)
    training = captioned_examples([take for take in takes if not is_validation(take)], mirror=True)
    judge = load_or_train_judge(training, data / "cmu", output / "judge")
    held_out = read_takes(data / "cmu", "test", lenient=True) if split == "test" else filter(is_validation, takes)
    examples = sorted(captioned_examples(list(held_out), mirror=False), key=lambda example: len(example.features))
    real = [Motion(features_to_joints(example.features[:196])) for example in examples]
    lengths = [len(motion.joints) for motion in real]
    print(f"{len(examples)} {split} segments, {seeds} seeds, each with another caption: mean and standard deviation")
    for name in ("Real", "Generated", "Before clean-up"):
        runs = []
        for seed in range(seeds):
            captions = [example.captions[seed % len(example.captions)] for example in examples]
            motions = real if name == "Real" else as_system(pipe, seed, raw=name != "Generated")(captions, lengths)
            runs.append(motion_scores(judge, captions, motions))
        figures = {key: [run[key] for run in runs] for key in runs[0]}
        print(name, *(f"{key} {fmean(v):.3f} ± {stdev(v):.3f}" for key, v in figures.items()), sep=" | ", flush=True)


def action_table(pipe: StylizedMotionPipeline, output: Path, split: Split, style: str | None, repeats: int) -> float:
    results = action_results(as_system(pipe, 0, style), split, repeats)
    rows = {name: (f"{prompt}: {'pass' if ok else 'FAIL'}", motion) for name, prompt, motion, ok in results}
    if not style:
        contact_sheet(list(rows.values())).save(output / "actions.png")
        rates = {name: fmean(ok for action, *_, ok in results if action == name) for name in ACTIONS}
        print(", ".join(f"{name} {rate:.0%}" for name, rate in rates.items()))
        bodies = [(action, Body(motion)) for action, _, motion, _ in results]
        wrong = fmean(ACTIONS[name].passes(body) for name in ACTIONS for action, body in bodies if action != name)
        print(f"Motions that pass another action's test: {wrong:.0%}")
    return fmean(ok for *_, ok in results)


def style_clips(data: Path, name: str) -> list[torch.Tensor]:
    """The walks of a CMU style, or every take of a 100STYLE one."""
    folder = data / "styles" / name
    takes = read_takes(folder) if folder.is_dir() else read_takes(data / "100STYLE", style=name)
    walks = [take for take in takes if take.path.name.startswith("walk")]
    return [example.features for example in clip_examples(walks or takes, 80)]


def main(
    data: Path,
    output: Path = Path("runs/quality"),
    model: str = DEFAULT_MODEL,
    split: Split = "test",
    seeds: int = 3,
    styles: tuple[str, ...] = tuple(bundled("adapters")),
) -> None:
    """Print the figures of docs/quality.md, and draw a contact sheet of the action tests.

    Args:
        data: The folder with cmu, styles and 100STYLE in it.
        output: Where the judge is kept, and the contact sheet goes.
        model: The base model.
        split: `validation` for tuning, `test` for reporting.
        seeds: Runs over the captions; at least 2.
        styles: The adapters to score.
    """
    pipe = StylizedMotionPipeline.from_pretrained(model)
    pipe.set_progress_bar_config(disable=True)
    text_table(pipe, data, output, split, seeds)
    base_rate = action_table(pipe, output, split, None, repeats=8)
    print(f"Actions: {base_rate:.1%}\n\n| Style | Actions kept | Gap, unstyled | Gap, styled | Closed |\n{'|---' * 5}|")
    for style in styles:
        kept = action_table(pipe, output, split, style, repeats=2) / base_rate
        clips = style_clips(data, Path(style).name)
        before, after = (100 * walk_gap(as_system(pipe, 0, name), clips) for name in (None, style))
        print(f"| {style} | {kept:.0%} | {before:.1f} cm | {after:.1f} cm | {1 - after / before:.0%} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
