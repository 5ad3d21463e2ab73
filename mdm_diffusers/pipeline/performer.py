"""Generating for a character, whose size is not a person's."""

from dataclasses import replace
from typing import Any

from mdm_diffusers.files import PathLike
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.request import FollowPath, Request


def size_of(character: PathLike | None) -> float:
    """The length of its legs, as a multiple of a person's. A BVH skeleton has no unit, and counts as a person."""
    performer = None if character is None else load_character(character)
    return float(performer.figure.scale) if performer and performer.armature else 1.0


def generate_for(character: PathLike | None, pipe: StylizedMotionPipeline, request: Request, **options: Any) -> Motion:
    """The motion, such that the request's speed or path holds in the character's world when that performs it."""
    if any(isinstance(each, FollowPath) or getattr(each, "speed", None) for each in request.constraints):
        request = replace(request, size=size_of(character))
    return pipe.generate(request, **options).motions[0]
