"""What a motion must do besides following its prompts. `pipeline.constraints` enforces each kind."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from mdm_diffusers.limits import FPS, MAX_SECONDS, MAX_SPEED, MAX_TARGETS
from mdm_diffusers.request.values import in_range, listed, plain

Waypoints = Iterable[Sequence[float | None]]
LIMBS = ("left_foot", "right_foot", "left_hand", "right_hand")


class LimbTarget(NamedTuple):
    """A place in the world, in metres, for a hand (its wrist) or a foot (its ball). +Z is ahead, +X left and +Y up.

    Attributes:
        limb: "left_hand", "right_hand", "left_foot" or "right_foot".
        time: Seconds from the start.
        until: If given, the limb stays there until then.
    """

    limb: str
    x: float
    y: float
    z: float
    time: float
    until: float | None = None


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
class ReachTargets(Constraint):
    """Bring hands and feet to places: (limb, x, y, z, time); see `LimbTarget`.

    Unless another constraint decides the travel, the body first goes to within reach of each.
    """

    targets: Sequence[Any]

    def __post_init__(self) -> None:
        try:
            targets = [LimbTarget(limb, *map(plain, numbers)) for limb, *numbers in self.targets]
        except (TypeError, ValueError):
            targets = []
        if not 1 <= len(targets) <= MAX_TARGETS:
            raise ValueError(f'Give 1 to {MAX_TARGETS} targets, each as in ("right_hand", x, y, z, time).')
        for target in targets:
            if target.limb not in LIMBS:
                raise ValueError(f"A target's limb is one of {', '.join(LIMBS)}, not {target.limb!r}.")
            for name, low in (("x", -1e6), ("y", 0), ("z", -1e6)):
                in_range(f"A target's {name}, in metres,", getattr(target, name), low, 1e6)
            in_range("A target's time, in seconds,", target.time, 0, MAX_SECONDS)
            if target.until is not None:
                in_range("A target's until, in seconds,", target.until, target.time, target.time + 60)
        object.__setattr__(self, "targets", tuple(sorted(targets, key=lambda target: target.time)))

    @property
    def last_time(self) -> float:
        return max(target.until or target.time for target in self.targets)


def check_in_time(seconds: float, frames: int) -> None:
    if seconds > frames / FPS + 1e-6:
        raise ValueError(f"A target is at {seconds:g} s, but the motion lasts only {frames / FPS:g} s.")


@dataclass(frozen=True)
class MatchSteps(Constraint):
    """In a loop, put each foot down when `lead`, a `Motion` that loops, does.

    With `posture`, also carry the body as it does.
    """

    lead: Any
    posture: bool = False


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
    targets: Sequence[Any] | None = None,
) -> list[Constraint]:
    """The constraints that these arguments of a call or a command stand for."""
    found: list[Constraint] = [] if path is None else [FollowPath(path)]
    found += [] if speed is None else [KeepPace(speed)]
    found += [] if targets is None else [ReachTargets(targets)]
    return found if source is None and keep is None and keyframes is None else [*found, Edit(source, keep, keyframes)]
