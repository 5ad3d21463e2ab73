"""Reading the small tables that people write by hand or save from a spreadsheet."""

import csv
import json
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from mdm_diffusers.files import PathLike, as_path

MAX_TABLE_BYTES = 2**28
MAX_RECORDS_BYTES = 2**24

Parser = Callable[[Any], Any]
Record = TypeVar("Record")
Row = list[tuple[str, Any]]  # a column's name, which may come twice, and its cell
_FLAGS = dict.fromkeys(("yes", "y", "true", "1", "x", "on"), True)
_FLAGS |= dict.fromkeys(("no", "n", "false", "0", "off"), False)
JSON_LINES = (".jsonl", ".ndjson")
DOCUMENTS = (".json", ".toml", *JSON_LINES)  # any other table is read as CSV
_COMMENT = re.compile(r'\s*"?#(?![\d,;\t|"])')  # but "#1" is a name, and "#" alone heads a column of numbers
_TOTAL = re.compile(r"((grand |sub-?)?totals?( (seconds|length|duration|time))?|sum):?", re.I)


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is larger than 256 MiB. Split the data into several folders.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_note(column: str) -> bool:
    """Whether a column is for people to read, and not for us."""
    return column.removesuffix("s") in ("note", "comment", "remark")


def read_table(path: Path, key: str) -> list[tuple[str, dict[str, Any]]]:
    """The place, such as "line 3", and the cells of each row of a table that has the column `key`.

    Column names are given in lower case, with _ for spaces.
    """
    rows = _rows(path, [key], [key])
    if rows and not any(key in dict(row) for _, row in rows):
        raise ValueError(f"{path} has no column named {key}. Add it to each row.")
    return [(place, {name: "" if cell is None else cell for name, cell in row}) for place, row in rows]


def read_records(
    path: PathLike,
    columns: Mapping[str, Parser],
    required: int,
    build: Callable[..., Record],
    aliases: Mapping[str, str],
) -> list[Record]:
    """What `build` makes of each row of a CSV, JSON, JSON Lines or TOML table. Errors name the file and the row.

    Args:
        columns: The parser of each. Cells that are not empty go to `build` by their column's name.
        required: So many of the first columns must be filled.
        aliases: Other names for columns.
    """
    path, names = as_path(path), list(columns)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MAX_RECORDS_BYTES:
        raise ValueError(f"{path} is larger than 16 MiB. Split it into several.")
    rows = _rows(path, [names[0], *(alias for alias in aliases if aliases[alias] == names[0])], names)
    if not rows:
        raise ValueError(f"{path} has no rows. Add some, with the columns {', '.join(names)}.")
    records = []
    for place, row in rows:
        try:
            cells = _parsed(((aliases.get(name, name), cell) for name, cell in row), columns)
            if missing := [name for name in names[:required] if name not in cells]:
                raise ValueError(f"it has no {missing[0]}. Fill that in")
            records.append(build(**cells))
        except (ValueError, OSError) as error:
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
            raise kind(f"{path}, {place}: {str(error).rstrip('.')}.") from None
    return records


def _parsed(row: Iterable[tuple[str, Any]], columns: Mapping[str, Parser]) -> dict[str, Any]:
    cells = {}
    for name, cell in row:
        if cell is None or cell == "" or is_note(name):
            continue
        if name not in columns:
            raise ValueError(f"the column {name!r} is unknown. Use {', '.join(columns)} or notes")
        if name in cells:
            raise ValueError(f"it gives {name} twice. Remove one")
        try:
            cells[name] = columns[name](cell)
        except ValueError as error:
            raise ValueError(f"in the column {name}: {error}") from None
    return {name: value for name, value in cells.items() if value is not None and value != ""}


def _rows(path: Path, keys: list[str], columns: list[str]) -> list[tuple[str, Row]]:
    """The rows with their places. A CSV's header has one of `keys`; a row that is a list has cells as in `columns`."""
    if path.suffix.lower() not in DOCUMENTS:
        return [(place, row) for place, row in _csv_rows(path, keys) if not _is_total(row)]
    rows = []
    for place, item in _document_items(path, columns):
        if isinstance(item, str) and columns[0] == "prompt":
            item = [item]
        if isinstance(item, list) and len(item) <= len(columns):
            item = dict(zip(columns, item, strict=False))
        if not isinstance(item, dict):
            raise ValueError(f"{path}, {place}: it must be an object with the keys {', '.join(columns)}.")
        rows.append((place, [(_column_name(name), cell) for name, cell in item.items()]))
    return rows


def _is_total(row: Row) -> bool:
    """Whether a row is a spreadsheet's sum: such a label, and otherwise only numbers."""
    words = [cell for name, cell in row if re.search(r"[^\d\s.,:+-]", cell) and not is_note(name)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def _document_items(path: Path, columns: list[str]) -> list[tuple[str, Any]]:
    """The items of a list, which may stand under one key, or the values on the lines of a JSON Lines file."""
    lines, kind = read_lines(path), "TOML" if path.suffix.lower() == ".toml" else "JSON"

    def parse(source: str, place: str) -> Any:
        try:
            return tomllib.loads(source) if kind == "TOML" else json.loads(source, parse_float=str, parse_int=str)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}{place} is not valid {kind} ({error}). Correct it.") from None

    if path.suffix.lower() in JSON_LINES:
        filled = ((index, line) for index, line in enumerate(lines, start=1) if line.strip() and not is_comment(line))
        return [(f"line {index}", parse(line, f", line {index}")) for index, line in filled]
    items = parse("".join(lines), "")
    if isinstance(items, dict) and len(items) == 1:
        (items,) = items.values()
    if not isinstance(items, list):
        raise ValueError(f"{path} must hold one list of rows, with the keys {', '.join(columns)}.")
    return [(f"row {index}", item) for index, item in enumerate(items, start=1)]


def _without_comments(lines: list[str]) -> list[str]:
    """The lines of a CSV, with comments made empty. A line inside a quoted cell is no comment."""
    kept, is_quoted = [], False
    for line in lines:
        kept.append("\n" if not is_quoted and is_comment(line) else line)
        is_quoted ^= kept[-1].count('"') % 2 == 1
    return kept


def _csv_rows(path: Path, keys: list[str]) -> list[tuple[str, Row]]:
    """The rows that are not empty, below a header with one of `keys`. The separator is whichever the header uses."""
    lines = _without_comments(read_lines(path))
    for start, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        if any(_column_name(cell) in keys for cell in line.split(delimiter)):
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            break
    else:
        raise ValueError(f"{path} has no column named {keys[0]}. Add a header row that names it.")
    columns, rows = [*map(_column_name, next(reader))], []
    unpaired_quote = sum(line.count('"') for line in lines) % 2
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(columns) :]):
                raise csv.Error(f"it has more cells than the header. Put quotes around text that holds {delimiter!r}")
            if unpaired_quote and any("\n" in cell for cell in cells):
                raise csv.Error("a quote that opens above is never closed. Close it")
            if any(cells) and [*map(_column_name, cells)] != columns:
                rows.append((f"line {start + reader.line_num}", list(zip(columns, cells, strict=False))))
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}.") from None
    return rows


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())


def text(cell: Any) -> str:
    """A cell that holds one value, as text. None is empty."""
    if isinstance(cell, list | dict):
        raise ValueError("it must be one value")
    return "" if cell is None else str(cell).strip()


def flag(cell: Any) -> bool:
    if (value := _FLAGS.get(text(cell).lower())) is None:
        raise ValueError(f"{cell!r} is neither yes nor no")
    return value


def integer(cell: Any) -> int | None:
    """As `whole_number`, but exact however large, and with no fraction."""
    if (value := whole_number(cell := text(cell))) is not None and not re.fullmatch(r"\+?\d+([.,]0*)?", cell):
        raise ValueError(f"{cell!r} is not a whole number in digits, such as 12")
    return None if value is None else int(re.split("[.,]", cell)[0])


def signed_number(cell: Any) -> float | None:
    """A cell's number, with either decimal mark; None if it is empty or N/A."""
    if (cell := text(cell)).lower() in ("", "n/a", "na", "nan"):
        return None
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{cell!r} is not a plain number, such as 1.5")
    return value


def number(cell: Any) -> float | None:
    """As `signed_number`, from 0 up."""
    if ((value := signed_number(cell)) or 0) < 0:
        raise ValueError(f"{cell!r} is not a plain number from 0 up, such as 1.5")
    return value


def whole_number(cell: str | None) -> float | None:
    """As `number`, for a count, in which a mark before three digits may also be one that groups thousands."""
    if cell and re.search(r"[.,]\d{3}$", cell):
        raise ValueError(f"{cell!r} is not a whole number without separators, such as 1240")
    return number(cell)
