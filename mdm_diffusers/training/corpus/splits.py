"""CMU's takes in `train`, `validation` and `test`. Copies of one recording are always in the same split."""

import hashlib
from pathlib import Path

from mdm_diffusers.tables import read_table

COPIES_NAME = "cmu-copies.csv"


def cmu_groups(data: Path) -> dict[str, str]:
    """For each take that CMU publishes under several numbers, the first file name of its group."""
    groups: dict[str, set[str]] = {}
    for _, row in read_table(data / COPIES_NAME, "file_name"):
        pair = (row["file_name"], row["same_as"])
        group = set(pair).union(*(groups.get(name, ()) for name in pair))
        groups |= dict.fromkeys(group, group)
    return {name: min(group) for name, group in groups.items()}


def cmu_splits(data: Path) -> dict[str, str]:
    """The split of each take of `data/cmu`, by file name.

    A group is in `test` if any of its takes is marked so. A twentieth of the other groups are for validation.
    """
    groups, rows = cmu_groups(data), [row for _, row in read_table(data / "cmu/metadata.csv", "file_name")]
    tested = {groups.get(row["file_name"], row["file_name"]) for row in rows if row.get("split") == "test"}
    splits = {}
    for name in (row["file_name"] for row in rows):
        group = groups.get(name, name)
        splits[name] = "test" if group in tested else "validation" if is_validation(group) else "train"
    return splits


def is_validation(name: str) -> bool:
    """Whether a file is in the twentieth of `train` that base models and judges leave out, for tuning."""
    return hashlib.sha256(name.encode()).digest()[0] % 20 == 0
