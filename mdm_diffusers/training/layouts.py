"""What a folder of clips holds, in each layout that people have: which files, which stretches, what captions."""

import re
import unicodedata
import warnings
from dataclasses import dataclass
from pathlib import Path

from mdm_diffusers.formats.load import LOADERS
from mdm_diffusers.tables import is_note, number, read_lines, read_table, text, whole_number

# 100STYLE's takes. Its transition takes, TR1 to TR3, are never used.
MOVEMENTS = {
    "FW": "walking", "FR": "running", "BW": "walking backwards", "BR": "running backwards", "SW": "walking sideways",
    "SR": "running sideways", "ID": "standing",
}  # fmt: skip
_TAKE_NAME = re.compile(rf"(?P<style>.+)_(?P<take>{'|'.join(MOVEMENTS)}|TR\d)(_\d+)?")
_100STYLE_FPS = 60
_SPLITS = ("train", "test", "val", "valid", "validation", "dev", "eval")
_COLUMNS = ("file_name", "text", "caption", "start", "end", "split")
_NO_MOTION = re.compile(r"(mean|std)\.npy|(shape|.*_stagei)\.npz", re.I)  # HumanML3D's statistics, and AMASS's bodies
_METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.json", "metadata.txt")


@dataclass(frozen=True)
class ListedClip:
    """A stretch of a file, in seconds; None stands for the file's own start or end, and for no caption."""

    path: Path
    caption: str | None = None
    start: float | None = None
    end: float | None = None


def movement_caption(movement: str) -> str:
    return f"A person is {movement}"


def list_entries(folder: Path, split: str, style: str | None, problems: list[str]) -> list[ListedClip]:
    """The clips of a split. From a data set of many styles, those of `style`. Bad rows are added to `problems`."""
    if folder.is_file():
        return [ListedClip(folder)]
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    named = {path.name.lower(): path for path in folder.iterdir()}
    table = next((named[name] for name in _METADATA if name in named), None)
    for other in sorted(path for path in named.values() if path.stem.lower() == "metadata" and path != table):
        cure = f"Only {table.name} is." if table else "Save it as metadata.csv."
        warnings.warn(f"{other} is not read. {cure}", stacklevel=2)
    if table:
        return _from_metadata(table, split, problems)
    if "100style_name_dict.txt" in named:
        return _from_smoodi(named["100style_name_dict.txt"], named.get(f"{split}_100style_full.txt"), style)
    if "new_joint_vecs" in named and "texts" in named:
        entries = _from_humanml3d(named["new_joint_vecs"], named["texts"], named.get(f"{split}.txt"), problems)
        mirrored = {f"M{entry.path.stem}" for entry in entries if style}  # for a style, mirroring is an option
        return [entry for entry in entries if entry.path.stem not in mirrored]
    if inner := min((path for path in folder.glob("*/**/*") if path.name.lower() in _METADATA), default=None):
        warnings.warn(f"{inner} is not read. For its captions and cuts, name its own folder as the data.", stacklevel=2)
    return _from_file_names(named.get("new_joint_vecs", folder), style, problems)


def _motion_files(folder: Path) -> list[Path]:
    """Hidden files are left out, such as the ._ twins that macOS adds to archives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in LOADERS
        and not path.is_dir()
        and not _NO_MOTION.fullmatch(path.name)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _from_metadata(table: Path, split: str, problems: list[str]) -> list[ListedClip]:
    files = {path.relative_to(table.parent).as_posix(): path for path in _motion_files(table.parent)}
    unlisted = set(files.values())
    files = {_folded(name): path for name, path in files.items()} | files
    entries, rows = [], read_table(table, "file_name")
    for column in sorted({column for _, row in rows for column, cell in row.items() if cell} - {*_COLUMNS}):
        if not is_note(column) and column.rpartition("_")[2] not in ("", "id"):
            warnings.warn(f"{table}: the column {column} is not read. These are: {', '.join(_COLUMNS)}.", stacklevel=2)
    for place, row in rows:
        try:
            name = text(row.get("file_name")).replace("\\", "/").removeprefix("./")
            path = files.get(name, files.get(_folded(name)))
            unlisted.discard(path)  # type: ignore[arg-type]
            if (its_split := text(row.get("split")).lower() or "train") not in _SPLITS:
                raise ValueError(f"the split {its_split!r} is none of {', '.join(_SPLITS)}")
            if its_split != split:
                continue
            if path is None:
                raise ValueError(f"the folder has no motion file {name!r}")
            captions = row.get("text") or row.get("caption") or ""
            stretch = number(row.get("start")), number(row.get("end"))
            for caption in captions if isinstance(captions, list) else [captions]:
                entries.append(ListedClip(path, text(caption) or None, *stretch))
        except ValueError as error:
            problems.append(f"{table}, {place}: {error}. Correct or remove that row.")
    if unlisted:
        warnings.warn(f"{table} does not list {len(unlisted)} file(s), such as {min(unlisted).name}.", stacklevel=2)
    return entries


def _from_file_names(folder: Path, style: str | None, problems: list[str]) -> list[ListedClip]:
    """A bare folder, or 100STYLE: its take names give the captions, and `Frame_Cuts.csv` the usable frames."""
    files = _motion_files(folder)
    takes = {path: match for path in files if (match := _TAKE_NAME.fullmatch(path.stem))}
    styles = {path: match["style"] for path, match in takes.items()}
    if style and len(set(styles.values())) > 1 and len(takes) > len(files) / 2:
        if strays := [path for path in files if path not in takes]:
            warnings.warn(f"Left out {len(strays)} file(s) that name no style, such as {strays[0]}.", stacklevel=2)
        files = _of_style(styles, style, folder)
    near = [*folder.glob("*/*.csv"), *(p for up in (folder, *folder.resolve().parents[:2]) for p in up.glob("*.csv"))]
    table = next((path for path in near if path.name.lower() == "frame_cuts.csv"), None) if takes else None
    cuts = {_plain(row.get("style_name", "")): row for _, row in read_table(table, "style_name")} if table else {}
    if table and (uncut := {styles[path] for path in files if path in takes and _plain(styles[path]) not in cuts}):
        warnings.warn(f"{table} has no row for {min(uncut)}, so its takes are not trimmed by it.", stacklevel=2)
    entries = []
    for path in files:
        if path not in takes:
            entries.append(ListedClip(path))
        elif (take := takes[path]["take"]) in MOVEMENTS:
            row = cuts.get(_plain(styles[path]), {}) if path.suffix.lower() == ".bvh" else {}
            try:
                frames = [whole_number(row.get(f"{take.lower()}_{edge}")) for edge in ("start", "stop")]
            except ValueError as error:
                problems.append(f"{table}, {path.stem}: {error}. Correct that cell.")
                continue
            start, end = (None if frame is None else frame / _100STYLE_FPS for frame in frames)
            entries.append(ListedClip(path, movement_caption(MOVEMENTS[take]), start, end))
    return entries


def _from_smoodi(names: Path, listing: Path | None, style: str | None) -> list[ListedClip]:
    """SMooDi's 100STYLE-SMPL. Its mirrored copies are left out: mirroring is an option of training."""
    features = min(names.parent.glob("new_joint_vecs*/"), default=names.parent)
    ids = {line.strip() for line in read_lines(listing)} if listing else None
    takes = {}
    for words in map(str.split, read_lines(names)):
        match = _TAKE_NAME.fullmatch(Path(words[1]).stem) if len(words) > 1 else None
        if match and match["take"] in MOVEMENTS and not words[0].startswith("M") and (ids is None or words[0] in ids):
            takes[features / f"{words[0]}.npy"] = match
    chosen = _of_style({path: match["style"] for path, match in takes.items()}, style, names.parent)
    return [ListedClip(path, movement_caption(MOVEMENTS[takes[path]["take"]]), start=0) for path in chosen]


def _from_humanml3d(features: Path, texts: Path, listing: Path | None, problems: list[str]) -> list[ListedClip]:
    """HumanML3D: each line of a clip's text file is `caption#tokens#from#to`, where 0 to 0 is the whole clip."""
    ids = [line.strip() for line in read_lines(listing)] if listing else [path.stem for path in _motion_files(features)]
    entries = []
    for name in filter(None, ids):
        captions = texts / f"{name}.txt"
        try:
            for line in filter(str.strip, read_lines(captions)):
                caption, _, start, end = line.strip().rsplit("#", 3)
                entries.append(ListedClip(features / f"{name}.npy", caption, number(start) or 0, number(end) or None))
        except (OSError, ValueError):
            problems.append(f"{captions} is missing, or a line is not caption#tokens#from#to in UTF-8. Repair it.")
    return entries


def _of_style(styles: dict[Path, str], wanted: str | None, folder: Path) -> list[Path]:
    known = sorted(set(styles.values()))
    if wanted is None or len(known) < 2:
        return list(styles)
    if chosen := [path for path, style in styles.items() if _plain(style) == _plain(wanted)]:
        return chosen
    raise ValueError(
        f"{folder} holds several styles, and none is named {wanted!r}. "
        f"Use one of their names, or that style's own folder: {', '.join(known)}."
    )


def _folded(name: str) -> str:
    """A file's name whatever its letter case, and whether or not it stores accents apart, as macOS does."""
    return unicodedata.normalize("NFC", name.lower())


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
