"""A set of named clips, and the manifest that lists them."""

import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from mdm_diffusers.files import PathLike
from mdm_diffusers.limits import MAX_SECONDS
from mdm_diffusers.request.constraints import constraints_of
from mdm_diffusers.request.readers import ALIASES, style_parser
from mdm_diffusers.request.request import Request, Segment
from mdm_diffusers.request.values import frames_in, in_range
from mdm_diffusers.tables import Parser, flag, integer, number, read_records, text

MAX_CLIPS = 1000
MAX_NAME_BYTES = 63  # as many as Blender keeps


@dataclass(frozen=True)
class Clip:
    """One named clip of a set, or several variants of it.

    Attributes:
        style: As in a `Segment`. By default, the pipeline's active styles.
        seed: By default it follows from the name, so that other clips do not change it.
        seconds: The length; of one cycle, for a loop.
        speed: Travel in a straight line at this many metres a second. By default the prompt decides.
        variants: How many takes to make. They are named `name`, `name_2` and so on, and their seeds count up.
    """

    name: str
    prompt: str
    style: Any = None
    seed: int | None = None
    seconds: float | None = 3
    loop: bool = False
    speed: float | None = None
    variants: int = 1

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES):
            raise ValueError(f"A clip's name must be one line of text of 1 to {MAX_NAME_BYTES} bytes, not {name!r}.")
        in_range("variants", self.variants, 1, MAX_CLIPS, Integral)
        self.request()

    def request(self) -> Request:
        segment = Segment(self.prompt, frames_in(self.seconds), self.style)
        return Request([segment], constraints_of(speed=self.speed), self.loop, seed=self.seed)


def takes_of(clips: Iterable[Clip]) -> list[Clip]:
    """One clip for each variant, with its own name and seed. Raises `ValueError` if two have the same name."""
    takes: dict[str, Clip] = {}
    for clip in clips:
        if not isinstance(clip, Clip):
            raise ValueError('clips is a list such as [Clip("walk", "a person walks")], or what read_manifest returns.')
        _add_takes(clip, takes)
    return list(takes.values())


def _add_takes(clip: Clip, takes: dict[str, Clip]) -> Clip:
    seed = zlib.crc32(clip.name.encode()) % 10**6 if clip.seed is None else int(clip.seed)
    for index in range(clip.variants):
        name = f"{clip.name}_{index + 1}" if index else clip.name
        take = replace(clip, name=name, seed=(seed + index) % 2**63, variants=1)
        if takes.setdefault(take.name.casefold(), take) is not take:  # some engines ignore case
            raise ValueError(f"Two clips are named {take.name!r}. Rename one; variants take the names NAME_2 and up.")
    if len(takes) > MAX_CLIPS or sum(take.seconds or 0 for take in takes.values()) > MAX_SECONDS:
        raise ValueError(f"A set may have {MAX_CLIPS} clips and {MAX_SECONDS} s in all. Split it into several.")
    return clip


def read_manifest(path: PathLike, loaded: Collection[str] = (), *, only_loaded: bool = False) -> list[Clip]:
    """The clips of a CSV, JSON or TOML table whose columns are the fields of `Clip`.

    Args:
        loaded: Names of loaded adapters that rows may use, besides bundled styles, paths and Hub ids.
        only_loaded: Refuse every other style without looking for it on the disk, as for a table from someone else.
    """
    takes: dict[str, Clip] = {}
    columns: dict[str, Parser] = {"name": text, "prompt": text, "style": style_parser(path, loaded, only_loaded)}
    columns |= {"seed": integer, "seconds": number, "loop": flag, "speed": number, "variants": integer}
    return read_records(path, columns, 2, lambda **cells: _add_takes(Clip(**cells), takes), ALIASES)
