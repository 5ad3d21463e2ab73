"""Mapping files: a user's corrections to what is recognised in a rig."""

import json
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mdm_diffusers.files import PathLike, as_path

FPS_RANGE = (4, 2000)
AXES = ("+x", "+y", "+z", "-x", "-y", "-z")
SIDES = ("left", "right")
LEG_PARTS = ("thigh", "shin", "foot", "toe")
ARM_PARTS = ("collar", "upper_arm", "forearm", "hand")
PARTS = ("pelvis", "chest", "neck", "head", *(f"{side}_{part}" for side in SIDES for part in ARM_PARTS + LEG_PARTS))
_SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "up": (f"one of {', '.join(AXES)}", lambda value: value in AXES),
    "mirrored": ("true or false", lambda value: type(value) is bool),
    "fps": (
        "a number from {} to {}".format(*FPS_RANGE),
        lambda value: type(value) in (int, float) and FPS_RANGE[0] <= value <= FPS_RANGE[1],
    ),
    "skip_frames": ("a whole number from 0 up", lambda value: type(value) is int and value >= 0),
    "clip": ("a name in quotes", lambda value: type(value) is str),
    "joints": (
        "a table of joint names or numbers",
        lambda value: type(value) is dict and all(type(joint) in (str, int) for joint in value.values()),
    ),
}


@dataclass(frozen=True)
class RigMapping:
    """Overrides; whatever is left out is recognised as usual.

    Attributes:
        up: The file's up axis, as in "+z".
        mirrored: Whether the file is a mirror image of the performer.
        fps: The true frame rate.
        skip_frames: How many calibration frames open the clip.
        clip: The clip to read, in a file that holds several.
        joints: From any of `PARTS` to the name or number of the joint at which that part starts.
    """

    up: str | None = None
    mirrored: bool | None = None
    fps: float | None = None
    skip_frames: int | None = None
    clip: str | None = None
    joints: dict[str, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, (expected, valid) in _SETTINGS.items():
            if (value := getattr(self, key)) is not None and not valid(value):
                raise ValueError(f"{key} must be {expected}, not {value!r}")
        if unknown := self.joints.keys() - PARTS:
            raise ValueError(f"there is no part {min(unknown)!r}. Use {', '.join(PARTS)}")

    def indices(self, names: tuple[str, ...]) -> dict[str, int]:
        """`joints` as indices into a rig's `names`."""
        indices = {}
        for part, joint in self.joints.items():
            matches = [index for index, name in enumerate(names) if joint in (index, name)]
            if len(matches) != 1:
                raise ValueError(
                    f"the mapping gives {joint!r} as {part}, and {len(matches) or 'no'} joints answer to that. "
                    "Use a name or number from `mdm inspect --tree`"
                )
            indices[part] = matches[0]
        return indices

    def to_toml(self) -> str:
        def lines(table: dict[str, Any]) -> list[str]:
            return [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in table.items() if v is not None]

        return "\n".join([*lines(asdict(self) | {"joints": None}), "", "[joints]", *lines(self.joints), ""])


def read_mapping(path: PathLike) -> RigMapping:
    """Read a mapping file. Raises `ValueError`, naming it, if it is wrong."""
    if not (path := as_path(path)).is_file():
        raise FileNotFoundError(f"There is no mapping file {path}.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if unknown := table.keys() - _SETTINGS:
            raise ValueError(f"there is no setting {min(unknown)!r}. Use {', '.join(_SETTINGS)}")
        return RigMapping(**table)
    except UnicodeDecodeError:
        raise ValueError(f"The mapping file {path} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"The mapping file {path} is wrong: {error}.") from None


def mapping_beside(path: Path) -> Path | None:
    """For `walk.bvh`: `walk.mapping.toml`, or else the folder's `mapping.toml`, if there is one."""
    return next(filter(Path.is_file, (path.with_suffix(".mapping.toml"), path.with_name("mapping.toml"))), None)


def find_mapping(path: Path) -> RigMapping:
    """The mapping that lies beside the clip or character at `path`; an empty one if there is none."""
    return read_mapping(file) if (file := mapping_beside(path)) else RigMapping()
