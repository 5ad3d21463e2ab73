"""Reading the small tables that come with clips, as spreadsheets save them."""

import csv
import math
import re
from pathlib import Path

MAX_TABLE_BYTES = 2**28


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is larger than 256 MiB. Split the data into several folders.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_table(path: Path, key: str) -> list[tuple[int, dict[str, str]]]:
    """The line number and cells of each row that is not empty, below the header that has the column `key`.

    Column names are given in lower case, with _ for spaces. The separator is whichever the header uses.
    """
    lines = read_lines(path)
    for start, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        if key in map(_column_name, line.split(delimiter)):
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            break
    else:
        raise ValueError(f"{path} has no column named {key}. Add a header row that names it.")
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
                rows.append((start + reader.line_num, dict(zip(columns, cells, strict=False))))
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}.") from None
    return rows


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip("\"'").strip().lower())


def number(cell: str | None) -> float | None:
    """A cell's number, with either decimal mark; None if it is empty or N/A."""
    if not cell or cell.lower() in ("n/a", "na", "nan"):
        return None
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{cell!r} is not a plain number from 0 up, such as 1.5")
    return value


def whole_number(cell: str | None) -> float | None:
    """As `number`, for a count, in which a mark before three digits may also be one that groups thousands."""
    if cell and re.search(r"[.,]\d{3}$", cell):
        raise ValueError(f"{cell!r} is not a whole number without separators, such as 1240")
    return number(cell)
