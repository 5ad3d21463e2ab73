"""`mdm generate`."""

import re
from dataclasses import replace
from pathlib import Path

import tyro

from mdm_diffusers.cli.options import Destination, Options, Sampling
from mdm_diffusers.cli.prompts_file import generate_all
from mdm_diffusers.request import Request, Segment, constraints_of
from mdm_diffusers.request.readers import Point, parse_path, parse_target, read_path, read_timeline
from mdm_diffusers.request.values import frames_in


def generate(
    prompt: str = "",
    /,
    *,
    destination: Options[Destination],
    sampling: Options[Sampling],
    seconds: float | None = None,
    timeline: Path | None = None,
    prompts: Path | None = None,
    path: str | None = None,
    loop: bool = False,
    speed: float | None = None,
    target: tyro.conf.UseAppendAction[tuple[str, ...]] = (),
) -> None:
    """Turn a sentence, or a timeline of them, into a motion file.

    Args:
        prompt: What the person does, as in "a person dances".
        seconds: The motion's length, up to an hour. By default as long as the action or the path takes.
        timeline: In place of the prompt, a CSV, JSON or TOML table with the columns prompt, seconds and style.
        prompts: In place of the prompt, a file with one on each line, or a table with the columns prompt, name,
            seconds and seed. Each gets its own file: the output is a folder, or a pattern such as out/{name}.bvh.
        path: Waypoints in metres, each x,z or x,z,time,facing, as in "0,0 0,3 3,3"; or a table with those columns.
        loop: Make a cycle, whose last frame leads into its first.
        speed: Travel in a straight line at this many metres a second.
        target: A place for a hand or foot at a time: limb,x,y,z,time, as in right_hand,0.3,1,2.5,4. Repeat it for more.
    """
    frames = frames_in(seconds, "--seconds")
    if prompts is not None:
        if prompt or timeline or path is not None or speed is not None or target:
            raise ValueError(
                "--prompts takes no other prompt, --timeline, --path, --speed or --target. Leave them out."
            )
        return generate_all(prompts, seconds, loop, destination, sampling)
    if timeline and (prompt or seconds is not None):
        raise ValueError("A timeline has its own prompts and lengths. Leave out the prompt and --seconds.")
    sampling.check()
    rows = read_timeline(timeline) if timeline else []
    segments = [replace(row, style=row.style or sampling.strengths) for row in rows] or [Segment(prompt, frames)]
    constraints = constraints_of(_waypoints(path), speed, targets=[*map(parse_target, target)] or None)
    request = sampling.applied_to(Request(segments, constraints, loop))
    destination.check()

    from mdm_diffusers.pipeline.performer import generate_for

    pipe = sampling.load(row.style for row in rows)
    motion = generate_for(destination.performer, pipe, request, **sampling.arguments())
    destination.write(motion, f"seed {request.seed}")


def _waypoints(path: str | None) -> list[Point] | None:
    if path is None:
        return None
    return read_path(path) if re.search(r"\.[a-z]+$", path, re.IGNORECASE) else parse_path(path)
