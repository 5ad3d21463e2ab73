"""What every kind of constraint has in common."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.cleanup import cleaned
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.representations import TrueRotations
from mdm_diffusers.request import Constraint
from mdm_diffusers.request.directions import direction_in

if TYPE_CHECKING:
    from mdm_diffusers.pipeline.plan import Plan

Kind = TypeVar("Kind", bound=Constraint)
Peek = Callable[[], Tensor]  # gives the model's guess at the motion from pure noise
SETTLED = 0.13  # the signal-to-noise ratio, in amplitude, above which the timing of a motion no longer changes
STILL = 0.15 / FPS  # metres a frame, below which a body is not going anywhere


class Steering(Generic[Kind]):
    """Enforces one constraint on one motion. A subclass overrides what it needs; methods are called in this order.

    Features are denormalised, (frames, 263), on the CPU. Their frames are the generated ones, at the base's own pace;
    `plan.timing` relates them to the frames that are played. The steering that decides the travel comes first.

    Attributes:
        given: What the model is told: features, with NaN where they are free. It is read at every step.
        held: (frames, 22) from 0 to 1: how far clean-up leaves each joint alone.
        anchor: Features to which only the difference between the styled and the plain prediction is added.
        keeps_timing: Whether the styles' tempos are left out.
        is_loop: Whether it makes the motion a cycle.
        extra_seconds: What it adds to the action's natural length.
    """

    given: Tensor | None = None
    held: Tensor | None = None
    anchor: Tensor | None = None
    keeps_timing = False
    is_loop = False
    extra_seconds = 0.0

    def __init__(self, constraint: Kind, plan: "Plan") -> None:
        """The plan has no length yet."""
        self.constraint, self.plan = constraint, plan

    def natural_frames(self, tempo: float) -> int | None:
        """The played length that it asks for, if the request gives none."""
        return None

    def least_frames(self) -> int:
        """The played length that it needs, if the request gives none."""
        return 1

    def top_speed(self, frames: int | None) -> float:
        """The metres a second that it asks of a person's body, in a motion of so many played frames."""
        return 0

    def start(self, peek: Peek) -> None:
        """Prepare for the first step."""

    def apply(self, prediction: Tensor, snr: float) -> None:
        """Correct a prediction in place. `snr` is the signal-to-noise ratio after this step: infinite at the last."""

    def origin(self, features: Tensor) -> tuple[complex, float]:
        """If it decides the travel: the place and heading in the world, as in a `Track`, at which features start."""
        return 0, 0

    def finish(self, motion: Motion) -> Motion:
        """Correct the motion once it is decoded, cleaned up and placed in the world."""
        return motion

    def finish_played(self, motion: Motion) -> Motion:
        """Correct it once more at its tempo, in the frames that are played."""
        return motion

    def encoded(self, motion: Motion, headings: Tensor) -> Tensor:
        """A motion's features, seen from `headings` (frames,) if the model's representation leaves that choice."""
        representation = self.plan.model.representation
        is_free = isinstance(representation, TrueRotations)
        return representation.encode(motion, *[headings] * is_free)


def given_trajectory(steps: Tensor) -> Tensor:
    """Features that are free but for the track's `steps` (frames, 3)."""
    return torch.nn.functional.pad(steps, (0, ft.NUM_FEATURES - steps.shape[1]), value=math.nan)


def replanted(motion: Motion) -> Motion:
    """A second clean-up, for feet that slip further than one corrects because the body's track was imposed."""
    whole, frames = motion.unrolled(FPS)
    whole = cleaned(whole, held=torch.zeros(whole.joints.shape[:2]))
    return replace(whole.cropped(frames.start, frames.stop), cycle=motion.cycle)


def named_bearing(prompts: Sequence[str]) -> float | None:
    """The way that all the prompts say to travel, in radians to the left of the body's facing."""
    direction, *others = {*map(direction_in, prompts)}
    return None if others or direction is None else math.radians(direction)


def bearing(prompts: Sequence[str], peek: Peek) -> float:
    """The `named_bearing`, or else the way that the model would mostly go: ahead, back or to a side."""
    if (named := named_bearing(prompts)) is not None:
        return named
    x, z = peek()[:, ft.STEP].mean(dim=0).tolist()
    return round(math.atan2(x, z) / (math.pi / 2)) * math.pi / 2 if math.hypot(x, z) > STILL else 0.0
