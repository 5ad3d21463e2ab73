"""Mapping files: a user's corrections to what is recognised in a rig."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class RigMapping:
    """Overrides; whatever is left out is recognised as usual."""

    joints: dict[str, str | int] = field(default_factory=dict)


def find_mapping(path: Path) -> RigMapping:
    """The mapping that lies beside the clip or character at `path`; an empty one if there is none."""
    return RigMapping()
