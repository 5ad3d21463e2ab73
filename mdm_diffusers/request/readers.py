"""Timelines and paths as people write them down, in tables or on a command line."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mdm_diffusers.bundled import locate
from mdm_diffusers.files import PathLike
from mdm_diffusers.limits import FPS, MAX_SECONDS
from mdm_diffusers.request.constraints import LimbTarget
from mdm_diffusers.request.request import Segment
from mdm_diffusers.request.values import frames_in, style_and_strength
from mdm_diffusers.tables import Parser, number, read_records, signed_number, text

Point = tuple[float | None, ...]
ALIASES = {"length": "seconds", "duration": "seconds", "styles": "style", "text": "prompt"}
_POINT = {"x": signed_number, "z": signed_number, "time": number, "facing": signed_number}


def read_timeline(path: PathLike, loaded: Collection[str] = ()) -> list[Segment]:
    """The segments of a table with the columns prompt, seconds and style. `loaded` is as in `read_manifest`."""

    def row(prompt: str, seconds: float | None = None, style: Any = None) -> Segment:
        return Segment(prompt, frames_in(seconds), style)

    columns = {"prompt": text, "seconds": number, "style": style_parser(path, loaded)}
    segments = read_records(path, columns, 1, row, ALIASES)
    if (total := sum(each.num_frames or 0 for each in segments) / FPS) > MAX_SECONDS:
        raise ValueError(f"{path} lasts {total:g} s, and a motion may last {MAX_SECONDS} s. Split it into several.")
    return segments


def read_path(path: PathLike) -> list[Point]:
    """The waypoints of a table with the columns x, z, time and facing."""
    latest = -math.inf

    def point(x: float, z: float, time: float | None = None, facing: float | None = None) -> Point:
        nonlocal latest
        if time is not None:
            if time <= latest:
                raise ValueError(f"the time {time:g} is not after {latest:g}. Give seconds from the start, in order")
            latest = time
        return x, z, time, facing

    return read_records(path, _POINT, 2, point, {"t": "time", "heading": "facing"})


def parse_path(points: str) -> list[Point]:
    """The waypoints of text such as "0,0 0,3 3,3,6,90": each is x,z and then an optional time and facing."""
    result = []
    for point in re.sub(r"\s*,\s*", ",", points).replace(";", " ").split() or [""]:
        cells = point.split(",")
        try:
            result.append(tuple(parse(cell) for parse, cell in zip(_POINT.values(), cells, strict=False)))
        except ValueError:
            cells = []
        if not 2 <= len(cells) <= len(_POINT) or None in result[-1][:2]:
            raise ValueError(f'{point!r} is not a waypoint. Write x,z or x,z,time,facing, as in "0,0 0,3 3,3,6,90".')
    return result


def parse_target(target: str) -> LimbTarget:
    """The target in text such as "right_hand,0.3,1,2.5,4": a limb, x, y, z, a time and perhaps until when."""
    limb, *cells = target.split(",")
    try:
        return LimbTarget(re.sub(r"[\s-]+", "_", limb.strip().lower()), *map(signed_number, cells))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(f"{target!r} is not a target. Write limb,x,y,z,time, as in right_hand,0.3,1,2.5,4.") from None


def style_parser(table: PathLike, loaded: Collection[str], only_loaded: bool = False) -> Parser:
    """Reads "old + drunk:0.5", a list of such styles, or a mapping of styles to strengths."""
    folder = Path(table).absolute().parent

    def find(style: str) -> str:
        if style in loaded:
            return style
        if only_loaded:
            raise ValueError(f"there is no style named {style!r}")
        beside = folder / style.replace("\\", "/")
        is_in_subfolder = beside.parent != folder and beside.parent.is_dir()  # so it is no Hub id
        if style.startswith(".") or is_in_subfolder or beside.is_file() or any(beside.glob("*.safetensors")):
            style = str(beside)
        locate(style, "adapters")
        return style

    def parse(cell: Any) -> dict[str, float] | None:
        if isinstance(cell, dict):
            cell = [f"{style}:{text(strength)}" for style, strength in cell.items()]
        parts = map(text, cell if isinstance(cell, list) else re.split(r"[+;]|,(?!\d)", text(cell)))
        return {find(style): strength for style, strength in map(style_and_strength, filter(None, parts))} or None

    return parse
