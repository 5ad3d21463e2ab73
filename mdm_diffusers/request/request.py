"""`Request`: all that decides one motion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from mdm_diffusers.limits import FPS, MAX_SECONDS, MAX_TEMPO, MIN_LOOP_SECONDS, MIN_TEMPO
from mdm_diffusers.request.constraints import Constraint, Edit, KeepPace, ReachTargets, check_in_time
from mdm_diffusers.request.values import check_prompt, in_range, plain, strengths_of


@dataclass(frozen=True)
class Segment:
    """Frames of a motion that have one prompt and one choice of styles.

    Attributes:
        num_frames: The length at 20 fps. By default that of the source or the path, or the action's natural one.
        style: A loaded adapter's name or anything that `load_lora_weights` takes, with strengths as in
            "old + drunk:0.5"; a list of those; or a mapping of those to strengths.
    """

    prompt: str
    num_frames: int | None = None
    style: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.num_frames is not None:
            object.__setattr__(self, "num_frames", checked_length(self.num_frames))
        strengths_of(self.style)

    @property
    def strengths(self) -> dict[Any, float]:
        return strengths_of(self.style)


@dataclass(frozen=True)
class Request:
    """One motion to make, for `StylizedMotionPipeline.generate`. Raises `ValueError` if it cannot be made.

    Attributes:
        segments: Its parts, in order. If any names a style, the others have none; if none does, all have the
            pipeline's active ones.
        constraints: What else it must do, such as `FollowPath`, `KeepPace` or `Edit`.
        loop: Make a cycle, whose last frame leads into its first.
        tempo: Multiplies the pace, and with it that of the styles. A length that is given stays as it is.
        seed: Repeats the motion, whatever else is generated with it.
        negative_prompt: What guidance steers away from.
        size: The performer's legs as a multiple of a person's. Speeds and places are in its world. Bodies move alike
            when time scales with the root of their size, so a small one takes both longer and quicker strides.
    """

    segments: Sequence[Segment]
    constraints: Sequence[Constraint] = ()
    loop: bool = False
    tempo: float = 1.0
    seed: int | None = None
    negative_prompt: str | None = None
    size: float = 1.0

    def __post_init__(self) -> None:
        if not (self.segments and _all_of(Segment, self.segments)):
            raise ValueError('A timeline is a list of segments, such as [Segment("a person walks", 100)].')
        if not _all_of(Constraint, self.constraints):
            raise ValueError("constraints is a list such as [KeepPace(1.5)].")
        checked = {
            "segments": tuple(self.segments),
            "constraints": tuple(self.constraints),
            "loop": bool(self.loop),
            "tempo": in_range("The tempo", self.tempo, MIN_TEMPO, MAX_TEMPO),
            "seed": None if self.seed is None else in_range("The seed", self.seed, 0, 2**63 - 1, Integral),
            "size": in_range("The performer's size", self.size, 0.001, 1000),
        }
        vars(self).update(checked)
        if not isinstance(self.negative_prompt, str | None):
            raise ValueError(f"A negative prompt is text, not {self.negative_prompt!r}.")
        travel = [each for each in self.constraints if each.decides_travel]
        if len(travel) > 1 or (self.loop and not _all_of(KeepPace, travel)):
            raise ValueError("A source, a path, and a loop or speed each decide where the body goes. Give only one.")
        for segment in self.segments:
            if not (any(isinstance(each, Edit) for each in travel) and isinstance(segment.prompt, str | None)):
                check_prompt(segment.prompt)
        lengths = [segment.num_frames for segment in self.segments]
        frames = checked_length(sum(each or 1 for each in lengths))
        for reach in (each for each in self.constraints if isinstance(each, ReachTargets)):
            if self.loop:
                raise ValueError("A target is a place in the world, which a loop does not come back to. Give only one.")
            if all(lengths):
                check_in_time(reach.last_time, frames)
        if self.loop and all(lengths) and frames < MIN_LOOP_SECONDS * FPS:
            raise ValueError(f"A loop needs at least {MIN_LOOP_SECONDS * FPS:g} frames ({MIN_LOOP_SECONDS} s).")


def checked_length(frames: Any) -> int:
    if not isinstance(frames := plain(frames), Integral) or not 1 <= int(frames) <= MAX_SECONDS * FPS:
        raise ValueError(f"The length must be 1 to {MAX_SECONDS * FPS} whole frames ({MAX_SECONDS} s), not {frames!r}.")
    return int(frames)


def _all_of(kind: type, values: object) -> bool:
    return isinstance(values, Sequence) and all(isinstance(each, kind) for each in values)
