"""What a motion must do besides following its prompts. `pipeline.constraints` enforces each kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mdm_diffusers.limits import MAX_SPEED
from mdm_diffusers.request.values import in_range, listed

Waypoints = Iterable[Sequence[float | None]]


class Constraint:
    """A request may hold any number of these, of which at most one `decides_travel`: where the body goes."""

    decides_travel: ClassVar[bool] = False


@dataclass(frozen=True)
class FollowPath(Constraint):
    """Take the pelvis through waypoints: (x, z), (x, z, time) or (x, z, time, facing); see `Waypoint`."""

    waypoints: Waypoints
    decides_travel = True


@dataclass(frozen=True)
class KeepPace(Constraint):
    """Travel in a straight line, without turning.

    Attributes:
        speed: Metres a second. By default the action's own, with its starts and stops.
        direction: Degrees to the left of the way that the body faces. By default the prompt's.
    """

    speed: float | None = None
    direction: float | None = None
    decides_travel = True

    def __post_init__(self) -> None:
        if self.speed is not None:
            object.__setattr__(self, "speed", in_range("The speed, in m/s,", self.speed, 0, MAX_SPEED))
        if self.direction is not None:
            object.__setattr__(self, "direction", in_range("The direction, in degrees,", self.direction, -360, 360))


@dataclass(frozen=True)
class MatchSteps(Constraint):
    """In a loop, put each foot down when `lead`, a `Motion` that loops, does."""

    lead: Any


@dataclass(frozen=True)
class Join(Constraint):
    """Come out of the first pose of `start`, and go into that of `end`, each a 20 fps `Motion` or None.

    The model gets near them; `motion.joins.joined` closes what is left.
    """

    start: Any = None
    end: Any = None


@dataclass(frozen=True)
class Edit(Constraint):
    """Keep parts of a clip and generate the rest. With nothing to keep, restyle it.

    Attributes:
        source: A `Motion`, or features (frames, 263).
        keep: "lower_body", "upper_body", "trajectory", "ends", or booleans that broadcast to (frames, 263).
        keyframes: Frames of the source to keep whole, counted at 20 fps.
    """

    source: Any
    keep: Any = None
    keyframes: Sequence[int] | None = None
    decides_travel = True

    def __post_init__(self) -> None:
        if self.source is None:
            raise ValueError("keep and keyframes need a source clip.")
        if self.keyframes is not None:
            object.__setattr__(self, "keyframes", tuple(listed(self.keyframes)))

    @property
    def keeps_nothing(self) -> bool:
        return self.keep is None and self.keyframes is None


def constraints_of(
    path: Waypoints | None = None,
    speed: float | None = None,
    source: Any = None,
    keep: Any = None,
    keyframes: Sequence[int] | None = None,
) -> list[Constraint]:
    """The constraints that these arguments of a call or a command stand for."""
    found: list[Constraint] = [] if path is None else [FollowPath(path)]
    found += [] if speed is None else [KeepPace(speed)]
    return found if source is None and keep is None and keyframes is None else [*found, Edit(source, keep, keyframes)]
