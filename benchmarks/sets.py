"""The starter set, as it is in the exported file: python benchmarks/sets.py --character hero.glb --style zombie"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import tyro
from torch import Tensor

from mdm_diffusers import Motion, StylizedMotionPipeline, export_clips, generate_clips, read_manifest
from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.evaluation.metrics import foot_skating
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_reader import read_clip
from mdm_diffusers.motion.course import net_turn, peak_speed, travel
from mdm_diffusers.motion.strides import left_lead
from mdm_diffusers.request.clips import Clip, Relations, takes_of
from mdm_diffusers.request.directions import angle_between

Figures = Iterator[tuple[str, str]]
STRIKES = ("punch", "kick", "slash")


def bones(file: Path, names: list[str]) -> dict[str, Tensor]:
    """The places (keys, joints, 3) of the body's joints in each clip of a file."""
    character = load_character(file)
    assert character.armature
    joints = sorted(character.figure.body.joints())
    return {name: read_clip(character.armature, name).world()[1][:, joints] for name in names}


def joins(file: Path, relations: Relations) -> Figures:
    places, gaps, jolts = bones(file, relations.order), [], []
    pairs = [(places[name][:2], places[other][:2]) for name, other in relations.starts.items()]
    pairs += [(places[name][-2:].flip(0), places[other][-2:].flip(0)) for name, other in relations.ends.items()]
    for own, theirs in pairs:
        gaps.append(float((own[0] - theirs[0]).norm(dim=-1).max()))
        jolts.append(float((own.diff(dim=0) - theirs.diff(dim=0)).norm(dim=-1).max()))
    yield (
        "Joins: largest gap at any joint; largest change of its step",
        f"{100 * max(gaps):.1f} cm; {100 * max(jolts):.1f} cm",
    )


def blending(takes: list[Clip], motions: dict[str, Motion], relations: Relations) -> Figures:
    def right_footfall(loop: Motion) -> float:
        assert loop.cycle
        return int(left_lead(loop.joints, loop.cycle).argmin()) / len(loop.joints)

    astray = max(angle_between(travel(motions[each.name])[1], each.direction) for each in takes if each.direction)
    phases = [
        abs(right_footfall(motions[name]) - right_footfall(motions[lead])) for name, lead in relations.leads.items()
    ]
    yield "Blend spaces: largest error of direction", f"{astray:.1f}°"
    yield (
        "The right footfall's offset from the lead's: mean; largest",
        f"{fmean(phases):.0%}; {max(phases):.0%} of a stride",
    )
    loops = [motions[name].repeated(3).joints for name in {*relations.leads, *relations.leads.values()}]
    yield "Their skating", f"{fmean(map(foot_skating, loops)):.3f}"
    turn = max(abs(net_turn(motions[name])) for name in relations.ends)
    yield "Largest turn of an action that ends in the idle", f"{turn:.0f}°"


def strikes(pipe: StylizedMotionPipeline, takes: list[Clip]) -> Figures:
    joined = [replace(take, variants=8) for take in takes if take.name in STRIKES]
    free = generate_clips(pipe, [replace(take, start=None, end=None) for take in joined])
    motions = generate_clips(pipe, [takes[0], *joined])
    speeds = [median(peak_speed(each[name]) for name in free) for each in (motions, free)]
    yield "Median peak speed of 24 strikes: joined; free", f"{speeds[0]:.1f}; {speeds[1]:.1f} m/s"


def main(character: Path | None = None, style: str | None = None, model: str = DEFAULT_MODEL) -> None:
    """Print the table of docs/game-clips.md."""
    pipe, takes = StylizedMotionPipeline.from_pretrained(model), takes_of(read_manifest("starter"))
    pipe.set_progress_bar_config(disable=True)
    if style:
        pipe.load_lora_weights(style)
    pipe("idle", 8)  # loads the text encoder, which is a part of start-up
    relations, start, own = Relations(takes), time.perf_counter(), time.process_time()
    with TemporaryDirectory() as folder:
        motions = generate_clips(pipe, takes, character)
        file = export_clips(motions, Path(folder, "set.glb"), 30, character, in_place=True)
        spent = f"{time.perf_counter() - start:.1f} s; {time.process_time() - own:.1f} s"
        figures = [(f"Making and writing {len(takes)} clips: time; processor time", spent), *joins(file, relations)]
    print("| Measure | Result |\n|---|---|")
    for measure, result in (*figures, *blending(takes, motions, relations), *strikes(pipe, takes)):
        print(f"| {measure} | {result} |")


if __name__ == "__main__":
    tyro.cli(main)
