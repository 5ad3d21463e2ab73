"""A set of named clips for a game, at the speeds that it asks for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from mdm_diffusers.files import PathLike
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.request import FollowPath, Request
from mdm_diffusers.request.clips import Clip, takes_of


def generate_clips(
    pipe: StylizedMotionPipeline, clips: Iterable[Clip], character: PathLike | None = None, **options: Any
) -> dict[str, Motion]:
    """A motion for each clip and variant, by name, for `export_clips`. Each is the same whatever the others are.

    Args:
        character: The one that will perform them, so that speeds hold in its world, whatever the length of its legs.
        options: `num_inference_steps`, `guidance_scale`, `style_guidance` and `callback_on_step_end`.
    """
    takes, motions = takes_of(clips), {}
    character = None if character is None else load_character(character)
    for take in tqdm(takes, "Clips", disable=None, delay=1):
        try:
            motions[take.name] = generate_for(character, pipe, take.request(), **options)
        except ValueError as error:
            raise ValueError(f"Cannot make the clip {take.name!r}: {error}") from None
    return motions


def generate_for(character: PathLike | None, pipe: StylizedMotionPipeline, request: Request, **options: Any) -> Motion:
    """The motion, such that the request's speed or path holds in the character's world when that performs it."""
    is_placed = any(isinstance(each, FollowPath) or getattr(each, "speed", None) for each in request.constraints)
    performer = load_character(character) if character is not None and is_placed else None
    if performer and performer.armature:  # a BVH skeleton has no unit
        request = replace(request, size=float(performer.figure.scale))
    return pipe.generate(request, **options).motions[0]
