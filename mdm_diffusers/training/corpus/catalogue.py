"""The catalogue: which action each clip shows, and how each action is worded. `docs/base.md` has the format."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mdm_diffusers.tables import read_table
from mdm_diffusers.training.wording import mirror_caption

PLAYS = ("once", "return", "cycle", "long")


@dataclass(frozen=True)
class Action:
    """Something that users ask for.

    Attributes:
        group: The heading that it is listed under.
        arms: "free" if a style may take the arms over, or else "busy".
        keywords: Bare wordings, joined by `|`.
        phrases: Wordings to make sentences of, joined by `|`, with verbs marked as in `swing* a sword`.
        over_gait: It needs only the upper body, so it can be done while walking or running.
        aimed: It strikes at something, which counts as ahead.
    """

    name: str
    group: str
    arms: str
    keywords: str
    phrases: str
    over_gait: bool = False
    aimed: bool = False


@dataclass(frozen=True)
class CatalogueRow:
    """A stretch of a motion file, and what it shows.

    Attributes:
        clip: Its name in a GLB; or several that play one after another, joined by `+`.
        start, end: Seconds; None for the file's own.
        actions: Names of `Action`s, the main one first.
        play: "once" for a one-shot, "return" for one that must be eased back to its first pose, "cycle", or "long"
            for an action that goes on but does not close.
        travel: For an in-place cycle, where it should go, in degrees to the left of ahead.
        speed: How fast, in metres a second. By default the planted feet show it.
        facing: Degrees to the left of +Z at which the action is aimed. By default the body's facing is measured.
        hand: "left" or "right", if one hand or foot does the action.
        weight: How often it is drawn, relative to other clips of its action.
        words: Further wordings of this clip alone.
    """

    file: str
    clip: str | None
    start: float | None
    end: float | None
    actions: tuple[str, ...]
    play: str
    travel: float | None
    speed: float | None
    facing: float | None
    hand: str
    weight: float
    words: str


def read_actions(catalogue: Path) -> dict[str, Action]:
    """Every action by name. One that is defined for the left is also there for the right."""
    actions = {}
    for path in sorted(catalogue.glob("actions/*.toml")):
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items():
            if name in actions:
                raise ValueError(f"{path} defines {name!r} a second time. Rename or remove one.")
            action = actions[name] = Action(name, **fields)
            texts = {field: mirror_caption(getattr(action, field)) for field in ("name", "keywords", "phrases")}
            actions.setdefault(texts["name"], replace(action, **texts))  # type: ignore[arg-type]
    return actions


def dropped_files(catalogue: Path) -> set[str]:
    """The files that are left out whole."""
    rows = [cells for path in catalogue.glob("clips/*.csv") for _, cells in read_table(path, "file")]
    return {row["file"] for row in rows if row.get("dropped")} - {row["file"] for row in rows if not row.get("dropped")}


def read_rows(catalogue: Path) -> list[CatalogueRow]:
    """The rows of every table of clips, without those that give a reason for being dropped."""
    known, rows = read_actions(catalogue), []
    for path in sorted(catalogue.glob("clips/*.csv")):
        for line, cells in read_table(path, "file"):
            if cells.get("dropped"):
                continue
            numbers: dict[str, Any] = {
                name: float(cells[name]) if cells.get(name) else None
                for name in ("start", "end", "travel", "speed", "facing")
            }
            texts = {name: cells.get(name, "") for name in ("file", "play", "hand", "words")}
            actions = tuple(filter(None, cells.get("action", "").split("|")))
            row = CatalogueRow(
                clip=cells.get("clip") or None,
                actions=actions,
                weight=float(cells.get("weight") or 1),
                **numbers,
                **texts,
            )
            if row.play not in PLAYS or not known.keys() >= set(actions) or not (actions or row.words):
                raise ValueError(f"{path}, {line}: give a play ({', '.join(PLAYS)}), and known actions or words.")
            rows.append(row)
    return rows
