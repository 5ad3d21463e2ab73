"""The rows of the page's clip set, to and from a manifest. The manifest's own reader parses and checks their cells."""

import csv
import io
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from mdm_diffusers.request.clips import Clip, read_manifest, takes_of

Row = Mapping[str, Any]
COLUMNS = [column.name for column in fields(Clip)]


def blend_of(row: Row, recipe: Row) -> Mapping[str, float]:
    """A row's own styles, or else the picked ones."""
    return recipe["blend"] if row.get("style") is None else row["style"]


def filled_rows(recipe: Row) -> list[dict[str, Any]]:
    """The set's rows, with the page's styles and hands where they have none, and with a seed that no name decides."""
    return [
        {**row, "style": blend_of(row, recipe), "seed": row.get("seed", "").strip() or "0"}
        | {"hands": row.get("hands") or recipe.get("hands")}
        for row in recipe["clips"]
    ]


def source_ids(holder: Row) -> dict[str, str]:
    """The ids of the files that a set's rows may have as their source, by name."""
    return {file["name"]: file["id"] for file in holder.get("sourceFiles", ())}


def takes_by_row(clips: Sequence[Clip]) -> list[list[Clip]]:
    takes = iter(takes_of(clips))
    return [[next(takes) for _ in range(clip.variants)] for clip in clips]


def manifest_text(rows: Sequence[Row]) -> str:
    """CSV with the columns that are used. Each row's `style` gives strengths by the names to write."""
    table = [{name: _cell(row.get(name)) for name in COLUMNS} for row in rows]
    used = [name for index, name in enumerate(COLUMNS) if index < 2 or any(row[name] for row in table)]
    writer = csv.DictWriter(text := io.StringIO(), used, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def clips_of(recipe: Row) -> list[Clip]:
    """A clip for each row, whose styles are named by their keys."""
    if not (rows := filled_rows(recipe)):
        raise ValueError("The set is empty. Add a clip.")
    known = {*(key for row in rows for key in row["style"]), *source_ids(recipe)}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "clips.csv")).write_bytes(manifest_text(rows).encode())
        try:
            clips = read_manifest(path, known, only_loaded=True)
        except ValueError as error:
            place, _, cause = str(error).removeprefix(str(path)).partition(": ")
            line = re.search(r"line (\d+)", place)
            raise ValueError(f"In the clip {rows[int(line[1]) - 2]['name']!r}: {cause}" if line else cause) from None
    if len(clips) < len(rows):
        raise ValueError("A manifest would take a clip's name for a comment or a total. Rename it.")
    return clips


def rows_of(path: Path, keys: Mapping[str, str], files: Collection[str]) -> list[dict[str, Any]]:
    """A manifest's rows, each with its seed, so that renaming it changes nothing.

    Args:
        keys: Those of the styles that it may name, by their names.
        files: The names of the source files that it may use.
    """
    clips = read_manifest(path, {*keys, *files}, only_loaded=True)
    return [
        {name: _cell(getattr(clip, name)).strip() for name in COLUMNS}
        | {"seed": str(first.seed), "loop": clip.loop, "mirror": _cell(clip.mirror or None).strip()}
        | {"style": clip.style and {keys[name]: strength for name, strength in clip.style.items()}}
        for clip, (first, *_) in zip(clips, takes_by_row(clips), strict=True)
    ]


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return " + ".join(name if strength == 1 else f"{name}:{strength}" for name, strength in value.items())
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "no"}[value]
    text = str(value).removesuffix(".0") if isinstance(value, float) else " ".join(str(value).split())
    return f" {text}" if re.match(r"[=+@-](?![\d.]+$)", text) else text  # so that no spreadsheet runs it as a formula
