"""From the arguments of a call to the motions that it asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from numbers import Integral, Real
from typing import Any

from mdm_diffusers.files import PathLike
from mdm_diffusers.limits import DEFAULT_SECONDS, MAX_SECONDS, MAX_SPEED, MIN_LOOP_SECONDS
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.waypoints import Route
from mdm_diffusers.pipeline.constraints import Constraint, FollowPath, KeepPace
from mdm_diffusers.pipeline.editing import Edit, Restyle, Source, keep_mask, read_sources
from mdm_diffusers.pipeline.windows import Stretch
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.prompts import is_blank

DEFAULT_FRAMES = round(DEFAULT_SECONDS * FPS)
_ANY_MOTION = "A person is moving"

Style = PathLike | StyleAdapter


@dataclass(frozen=True)
class Segment:
    """A stretch of a timeline.

    Attributes:
        style: A loaded adapter's name or anything that `load_lora_weights` takes; a list of those; or a mapping of
            those to strengths.
    """

    prompt: str
    num_frames: int = DEFAULT_FRAMES
    style: Style | Sequence[Style] | Mapping[Style, float] | None = None

    @property
    def strengths(self) -> Mapping[Style, float]:
        if isinstance(self.style, Mapping):
            return self.style
        return dict.fromkeys(listed(self.style) if self.style else (), 1.0)


@dataclass(frozen=True)
class Request:
    """One motion to make."""

    stretches: Sequence[Stretch]
    constraint: Constraint

    @property
    def frames(self) -> int:
        return sum(stretch.frames for stretch in self.stretches)


class Direction:
    """The arguments that constrain motions, checked against each other."""

    def __init__(
        self, path: Any, loop: bool, speed: float | None, source: Any = None, keep: Any = None, keyframes: Any = None
    ) -> None:
        speed = plain(speed)
        if source is None and (keep is not None or keyframes is not None):
            raise ValueError("keep and keyframes need a source clip.")
        if (source is not None) + (path is not None) + (loop or speed is not None) > 1:
            raise ValueError("A source, a path, and a loop or speed each decide where the body goes. Give only one.")
        if speed is not None and not (isinstance(speed, Real) and 0 <= float(speed) <= MAX_SPEED):
            raise ValueError(f"The speed must be from 0 to {MAX_SPEED:g} m/s, as a person's is; not {speed} m/s.")
        self.loop, self._speed, self._keep, self._keyframes = bool(loop), speed, keep, keyframes
        self._route = None if path is None else Route(path)
        self._sources = [] if source is None else read_sources(source)

    def motions(self, prompt: Any, num_frames: Any, repeats: int) -> list[tuple[str, int, Source | None]]:
        """The prompt, length and source of each motion."""
        prompts = listed(prompt)
        sources: list[Source | None] = [*self._sources] or [None]
        if num_frames is None:
            usual = self._route.natural_frames if self._route else DEFAULT_FRAMES
            lengths = [len(source.features) for source in self._sources] or [usual]
        else:
            lengths = listed(num_frames)
        count = max(len(prompts), len(lengths), len(sources))
        if not {len(prompts), len(lengths), len(sources)} <= {1, count} - {0}:
            what = f"{len(prompts)} and {len(lengths)}" + f", for {len(sources)} sources" * (len(sources) > 1)
            raise ValueError(f"Give prompts, and one length or one for each; not {what}.")
        if not isinstance(repeats, Integral) or repeats < 1:
            raise ValueError(f"num_motions_per_prompt must be at least 1, not {repeats}.")
        if self._sources:
            prompts = [f"{_ANY_MOTION} {each or ''}" if is_blank(each) else each for each in prompts]
        motions = islice(zip(cycle(prompts), cycle(map(checked_length, lengths)), cycle(sources)), count)
        return [motion for motion in motions for _ in range(repeats)]

    def constraint(self, frames: int, source: Source | None = None, keeps_start: bool = False) -> Constraint:
        """`keeps_start` is as in `KeepPace`."""
        if source:
            if frames > len(source.features):
                raise ValueError(f"The source has {len(source.features)} frames, so the edit cannot have {frames}.")
            source = Source(source.features[:frames], source.place, source.heading)
            if self._keep is None and self._keyframes is None:
                return Restyle(source)
            return Edit(source, keep_mask(self._keep, self._keyframes, frames))
        if self._route:
            return FollowPath(self._route, frames)
        if self.loop and frames < MIN_LOOP_SECONDS * FPS:
            raise ValueError(f"A loop needs at least {MIN_LOOP_SECONDS * FPS:g} frames, not {frames}.")
        if self.loop or self._speed is not None:
            return KeepPace(frames, self._speed, self.loop, keeps_start)
        return Constraint()


def plain(value: Any) -> Any:
    """A tensor or an array as Python's own numbers, strings and lists. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    value = plain(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def checked_length(frames: Any) -> int:
    if not isinstance(frames := plain(frames), Integral) or not 1 <= int(frames) <= MAX_SECONDS * FPS:
        raise ValueError(f"The length must be 1 to {MAX_SECONDS * FPS} whole frames ({MAX_SECONDS} s), not {frames!r}.")
    return int(frames)
