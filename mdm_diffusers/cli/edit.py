"""`mdm edit`."""

from typing import Literal

from mdm_diffusers.cli.options import Destination, Options, Sampling, Source
from mdm_diffusers.request import Edit, Request, Segment


def edit(
    source: Options[Source],
    destination: Options[Destination],
    sampling: Options[Sampling],
    keep: Literal["lower_body", "upper_body", "trajectory", "ends"] | None = None,
    keyframes: tuple[int, ...] = (),
    prompt: str = "",
) -> None:
    """Keep parts of a clip and generate the rest. With nothing to keep, restyle it along its own path and timing.

    Args:
        keep: The part to keep. The ends are the first and the last quarter.
        keyframes: Frames to keep whole, counted from 0 at 20 fps whatever the file's rate; -1 is the last.
        prompt: What the person does. It may be left out.
    """
    if not (keep or keyframes or prompt.strip() or any(sampling.strengths.values())):
        raise ValueError("There is nothing to do. Give --style, --prompt, --keep or --keyframes; mdm export converts.")
    source.check(destination)
    sampling.check()
    destination.check()
    request = sampling.applied_to(Request([Segment(prompt)], [Edit(source.load(), keep, keyframes or None)]))
    destination.write(sampling.load().generate(request, **sampling.arguments()).motions[0], f"seed {request.seed}")
