"""A set of named clips, and the manifest that lists them."""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from numbers import Integral
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.limits import MAX_SECONDS
from mdm_diffusers.motion.hand_poses import read_hands
from mdm_diffusers.request.constraints import KeepPace
from mdm_diffusers.request.directions import angle_between, directed, direction_in, undirected
from mdm_diffusers.request.readers import ALIASES, style_parser
from mdm_diffusers.request.request import Request, Segment
from mdm_diffusers.request.values import frames_in, in_range, strengths_of
from mdm_diffusers.tables import Parser, flag, integer, number, read_records, signed_number, text

STARTER = Path(__file__).with_name("starter.csv")
MAX_CLIPS = 1000
MAX_NAME_BYTES = 63  # as many as Blender keeps

_ENGINE_SUFFIX = re.compile(r"(?:[-_$](?:loop|cycle|noimp))*$", re.IGNORECASE)  # Godot's import hints
_SOURCE_FILE = re.compile(r"(.+?\.(?:bvh|glb|gltf|fbx|npy))(?:\s*[#:]\s*(.+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Clip:
    """One named clip of a set, or several variants of it.

    Attributes:
        prompt: May be left out if the clip has a `source`, or is the `mirror` of another.
        style: As in a `Segment`. By default, the pipeline's active styles.
        seed: By default it follows from the name, so that other clips do not change it.
        seconds: The length; of one cycle, for a loop. By default the action's natural one, or one stride.
        speed: Travel in a straight line at this many metres a second. By default the prompt decides.
        variants: How many takes to make. They are named `name`, `name_2` and so on, and their seeds count up.
        start: The name of a clip, in whose first pose this one begins.
        end: The name of a clip, in whose first pose this one ends.
        direction: Of the travel, in degrees to the left of ahead. By default the prompt's.
        mirror: True to swap left and right, or the name of the clip whose mirror image this one is.
        source: A `Motion`; a file, as "attack.bvh" or "pack.glb#Attack"; or the name of another clip of the set or of
            the character. It is restyled if this clip has a style, or a prompt while the pipeline has a style.
        hands: A pose for both hands, as "fist"; for the left and the right, as "open,grip"; or as "right:grip".
        in_place, root_motion: As in `export_motion`, for this clip alone.
    """

    name: str
    prompt: str = ""
    style: Any = None
    seed: int | None = None
    seconds: float | None = None
    loop: bool = False
    speed: float | None = None
    variants: int = 1
    start: str | None = None
    end: str | None = None
    direction: float | None = None
    mirror: bool | str = False
    source: Any = None
    hands: str | None = None
    in_place: bool | None = None
    root_motion: bool | Literal["vertical"] | None = None

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES):
            raise ValueError(f"A clip's name must be one line of text of 1 to {MAX_NAME_BYTES} bytes, not {name!r}.")
        in_range("variants", self.variants, 1, MAX_CLIPS, Integral)
        if not all(isinstance(each, str | None) for each in (self.start, self.end)):
            raise ValueError("start and end each name another clip.")
        if not isinstance(self.mirror, bool | str | None) or (isinstance(self.mirror, str) and self.source):
            raise ValueError("mirror is yes or no, or the name of the clip to mirror if there is no source.")
        if self.loop and self.start and self.end and self.start.casefold() != self.end.casefold():
            raise ValueError("A loop ends as it starts. Give it only a start.")
        if self.in_place not in (None, False, True) or self.root_motion not in (None, False, True, "vertical"):
            raise ValueError('in_place is yes or no, and root_motion is yes, no or "vertical".')
        if self.hands is not None:
            read_hands(self.hands)
        if self.is_new and self.prompt == "":
            raise ValueError("it has no prompt. Fill that in, or give it a source.")
        self.request()

    @property
    def is_new(self) -> bool:
        """Whether it is generated from its prompt, rather than made from another clip."""
        return self.source is None and not (isinstance(self.mirror, str) and self.mirror)

    @property
    def manner(self) -> str:
        """Its prompt, as far as that is the same for every direction of one gait."""
        return undirected(self.prompt).lower().rstrip(". ")

    def request(self) -> Request:
        """What is generated, before it is mirrored, and apart from the other clips."""
        prompt, pace = self.prompt if self.is_new else self.prompt or "move", KeepPace(self.speed, self.direction)
        if pace.direction is not None and isinstance(prompt, str):
            direction = -pace.direction if self.mirror else pace.direction
            prompt, pace = directed(prompt, direction), replace(pace, direction=direction)
        segment = Segment(prompt, frames_in(self.seconds), self.style)
        return Request([segment], [pace] * (pace != KeepPace()), self.loop, seed=self.seed)

    def named_direction(self) -> float | None:
        """The way that its prompt says to go, once that is mirrored."""
        own = direction_in(self.prompt)
        return -own if own and self.mirror is True else own


def source_file(source: Any) -> tuple[str, str | None] | None:
    """The path and the clip's name in a `source` that is a file."""
    found = _SOURCE_FILE.fullmatch(str(source)) if isinstance(source, str | Path) else None
    return (found[1], found[2]) if found else (str(source), None) if isinstance(source, Path) else None


def takes_of(clips: Iterable[Clip]) -> list[Clip]:
    """One clip for each variant, with its own name and seed.

    Raises `ValueError` if two have the same name, or if they name clips that are missing or wait for each other.
    """
    takes: dict[str, Clip] = {}
    for clip in clips:
        if not isinstance(clip, Clip):
            raise ValueError('clips is a list such as [Clip("walk", "a person walks")], or what read_manifest returns.')
        _add_takes(clip, takes)
    Relations(list(takes.values()))
    return list(takes.values())


def _add_takes(clip: Clip, takes: dict[str, Clip]) -> Clip:
    seed = zlib.crc32(clip.name.encode()) % 10**6 if clip.seed is None else int(clip.seed)
    stem = _ENGINE_SUFFIX.sub("", clip.name, count=1)
    for index in range(clip.variants):
        name = f"{stem}_{index + 1}{clip.name[len(stem) :]}" if index else clip.name
        take = replace(clip, name=name, seed=(seed + index) % 2**63, variants=1)
        if takes.setdefault(take.name.casefold(), take) is not take:  # some engines ignore case
            raise ValueError(f"Two clips are named {take.name!r}. Rename one; variants take the names NAME_2 and up.")
    if len(takes) > MAX_CLIPS or sum(take.seconds or 0 for take in takes.values()) > MAX_SECONDS:
        raise ValueError(f"A set may have {MAX_CLIPS} clips and {MAX_SECONDS} s in all. Split it into several.")
    return clip


class Relations:
    """Which takes each take of a set is made from. All attributes hold names.

    Attributes:
        originals: For a take that mirrors another or has one as its source, that one.
        starts, ends: For a take that joins another, the take that first has the pose in which they join.
        leads: For a loop of a blend space, the one whose length, speed and footfalls it takes.
        order: Every take, after those that it needs.
    """

    def __init__(self, takes: Sequence[Clip]) -> None:
        self._takes = {take.name.casefold(): take for take in takes}
        names = {take.name for take in takes}
        self.originals = {take.name: self._named(take, "mirror") for take in takes if isinstance(take.mirror, str)}
        self.originals |= {
            take.name: take.source
            for take in takes
            if isinstance(take.source, str) and take.source in names and take.source != take.name
        }
        starts, ends = self._joins("start"), self._joins("end")
        for name in _in_order(names, self.originals):  # a mirror image joins what its original does
            for joins in (starts, ends):
                if name not in joins and self.originals.get(name) in joins:
                    joins[name] = joins[self.originals[name]]
        for name in _in_order(names, starts):
            if name in starts:
                starts[name] = starts.get(starts[name], starts[name])
        self.starts, self.ends = starts, {name: starts.get(other, other) for name, other in ends.items()}
        self.leads = _leads(takes)
        self.order = _in_order([take.name for take in takes], self.originals, self.starts, self.ends, self.leads)

    def needs(self, name: str) -> list[str]:
        return [each[name] for each in (self.originals, self.starts, self.ends, self.leads) if name in each]

    def _named(self, take: Clip, column: str) -> str:
        if (other := self._takes.get(getattr(take, column).casefold())) is None:
            raise ValueError(f"The {column} of {take.name!r} is {getattr(take, column)!r}, but no clip has that name.")
        return other.name

    def _joins(self, column: str) -> dict[str, str]:
        joins = {}
        for take in self._takes.values():
            own = ("start" if take.start else "end") if take.loop and column == "start" else column
            if getattr(take, own) and not (take.loop and column == "end"):
                joins[take.name] = self._named(take, own)
        return {name: other for name, other in joins.items() if name != other or column == "end"}


def _in_order(names: Iterable[str], *needs: dict[str, str]) -> list[str]:
    graph = {name: [each[name] for each in needs if name in each] for name in names}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = " needs ".join(map(repr, reversed(error.args[1])))
        raise ValueError(f"Clips wait for each other: {circle}. Let one of them start in a third clip.") from None


def _leads(takes: Sequence[Clip]) -> dict[str, str]:
    """Loops with the same style, length and speed are a blend space; with no speed, if their prompts agree too.

    The one that goes most nearly ahead leads, and those that have a direction follow it.
    """
    spaces: dict[Any, list[Clip]] = {}
    for take in takes:
        if take.loop and take.is_new and take.speed != 0:
            pace = take.speed or take.manner
            spaces.setdefault((frozenset(strengths_of(take.style).items()), take.seconds, pace), []).append(take)

    def rank(take: Clip) -> tuple[float, bool]:
        direction = take.named_direction() if take.direction is None else take.direction
        return angle_between(direction or 0, 0), take.direction is None

    leads: dict[str, str] = {}
    for space in spaces.values():
        lead = min(space, key=rank)
        leads |= {take.name: lead.name for take in space if take is not lead and take.direction is not None}
    return leads


def read_manifest(path: PathLike, loaded: Collection[str] = (), *, only_loaded: bool = False) -> list[Clip]:
    """The clips of a CSV, JSON or TOML table whose columns are the fields of `Clip`; or those of "starter".

    Args:
        loaded: Names of loaded adapters that rows may use, besides bundled styles, paths and Hub ids.
        only_loaded: Refuse every other style, and every source file whose name is not in `loaded`, without looking for
            them on the disk, as for a table from someone else.
    """
    table = STARTER if str(path) == STARTER.stem and not as_path(path).is_file() else as_path(path)

    def source(cell: Any) -> str:
        if (found := source_file(text(cell))) is None:
            return text(cell)
        if only_loaded:
            if (name := PureWindowsPath(found[0]).name) not in loaded:
                raise ValueError(f"there is no source file named {name!r} here. Add it first")
            return f"{name}#{found[1]}" if found[1] else name
        if not (file := table.absolute().parent / as_path(found[0].replace("\\", "/"))).is_file():
            raise FileNotFoundError(f"there is no file {file}")
        return f"{file}#{found[1]}" if found[1] else str(file)

    takes: dict[str, Clip] = {}
    columns: dict[str, Parser] = {"name": text, "prompt": text, "style": style_parser(table, loaded, only_loaded)}
    columns |= {"seed": integer, "seconds": number, "loop": flag, "speed": number, "variants": integer}
    columns |= {"start": text, "end": text, "direction": signed_number, "mirror": _flag_or_text, "source": source}
    columns |= {"hands": text, "in_place": flag, "root_motion": lambda cell: _flag_or_text(text(cell).lower())}
    clips = read_records(table, columns, 1, lambda **cells: _add_takes(Clip(**cells), takes), ALIASES)
    try:
        Relations(list(takes.values()))
    except ValueError as error:
        raise ValueError(f"{table}: {error}") from None
    return clips


def _flag_or_text(cell: Any) -> bool | str:
    try:
        return flag(cell)
    except ValueError:
        return text(cell)
