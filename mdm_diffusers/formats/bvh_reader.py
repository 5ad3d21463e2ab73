"""Reading BVH files.

The parser is our own because the published ones either reject joints with six channels, or trust the header:
they fill a cut-off file with zeros, and allocate whatever frame count it claims.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np
import roma
import torch
from torch import Tensor

from mdm_diffusers.rigs.mapping import FPS_RANGE
from mdm_diffusers.rigs.rig import MAX_JOINTS, Animation, Rig, spread

MAX_FRAMES = 1_000_000
_MAX_HEADER_LINES = 50 * MAX_JOINTS
_HIERARCHY = re.compile(r"\bHIERARCHY\b", re.I)
_MOTION_HEADER = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d{1,30})\s+Frame\s*Time\s*:\s*(\S+)", re.I)
_NO_MOTION = re.compile(r"(?<=})\s*(?:MOTION\s*(?:Frames\s*:\s*0\s*(?:Frame\s*Time\s*:\s*)?)?)?\Z", re.I)
_STATEMENT = re.compile(
    r"\b(?:(?:ROOT|JOINT)\b(?P<name>[^{\n]*)|(?P<end>End\s+Site)[^{\n]*|OFFSET(?P<offset>(?:\s+[^\s}]+){3})"
    r"|CHANNELS\s+(?P<count>\d+)(?P<channels>(?:\s+[xyz](?:position|rotation|scale)\b)*))|(?P<close>})|[^\s{]+",
    re.I,
)
_NUMERALS = b"0123456789+-.,eE \t\n"


class BvhFile:
    """A BVH file, checked, with its frames still as text. Raises `ValueError` with the cause if it is damaged.

    A bare skeleton has no frames.

    Args:
        fps: Replaces the file's own frame rate.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:  # names keep their bytes
            lines = []
            for line in islice(file, _MAX_HEADER_LINES):
                # Exporters that follow the user's locale write commas as decimal marks.
                lines.append(re.sub(r",(?=\d)", ".", line))
                if re.search(r"Time\s*:\s*\S", line, re.I) and _MOTION_HEADER.search("".join(lines[-20:])):
                    break
            self.rig, self._channels, self.num_frames, frame_time = _parse_header("".join(lines))
            self._rows = list(islice(filterfalse(str.isspace, file), MAX_FRAMES + 1))
        if self.num_frames == len(self._rows) == 0:
            self.fps = 1.0
            return
        if not fps and not 1 / FPS_RANGE[1] <= frame_time <= 1 / FPS_RANGE[0]:
            raise ValueError(
                f"its Frame Time is {frame_time:g}. Set it to the seconds per frame, as in 0.033333 for 30 fps, "
                "or put fps = 30 in a mapping file"
            )
        self.fps = fps or 1 / frame_time
        self._check_rows()
        self._origins = torch.zeros_like(self.rig.offsets)
        typical = self.select(spread(range(self.num_frames), 15)).translations.median(dim=0).values
        moved = [joint for joint, kind in self._channels if kind.endswith("position")]
        self._origins[moved] = (self.rig.offsets * _displaced(typical, self.rig.offsets)[:, None])[moved]

    def select(self, frames: Sequence[int], joints: list[int] | None = None) -> Animation:
        """These frames of these joints (see `Rig.select`), in the file's own units and axes."""
        joints = joints or list(range(len(self.rig.names)))
        index = {joint: number for number, joint in enumerate(joints)}
        used = {
            column: (index[joint], kind)
            for column, (joint, kind) in enumerate(self._channels)
            if joint in index and not kind.endswith("scale")
        }
        values, rig = self._parse(frames, list(used)), self.rig.select(joints)
        translations = rig.offsets.repeat(len(values), 1, 1)
        angle_columns: dict[int, dict[str, int]] = defaultdict(dict)
        for column, (joint, kind) in enumerate(used.values()):
            axis = "xyz".index(kind[0])
            if kind.endswith("position"):
                translations[:, joint, axis] = values[:, column] + self._origins[joints[joint], axis]
            else:
                angle_columns[joint][kind[0].upper()] = column
        return Animation(rig, _rotations(values, angle_columns, len(joints)), translations, self.fps)

    def _parse(self, frames: Sequence[int], columns: list[int] | None = None) -> Tensor:
        rows = (self._rows[frame].replace(",", ".") for frame in frames)
        try:
            values = np.loadtxt(rows, dtype=np.float32, comments=None, usecols=columns, ndmin=2)
        except ValueError:
            if len(frames) > 1:  # find the frame
                return torch.cat([self._parse([frame], columns) for frame in frames])
            values = np.full((1, 1), np.nan)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            frame = frames[int(finite.argmin())] + 1
            raise ValueError(f"frame {frame} has a value that is not finite, or not a number. Repair or cut that frame")
        return torch.from_numpy(values)

    def _check_rows(self) -> None:
        """Look at every frame, without the cost of converting it."""
        for frame, row in enumerate(row.encode(errors="replace") for row in self._rows):
            if (count := len(row.split())) != len(self._channels):
                raise ValueError(
                    f"frame {frame + 1} has {count} numbers for {len(self._channels)} channels, "
                    "so the file is cut off or damaged. Export it again"
                )
            if row.translate(None, _NUMERALS):
                self._parse([frame])
        if len(self._rows) != self.num_frames:
            raise ValueError(
                f"its header says {self.num_frames} frames, but it holds {len(self._rows)}. "
                "Export it again if it is cut off, or correct its Frames line"
            )


def _parse_header(text: str) -> tuple[Rig, list[tuple[int, str]], int, float]:
    """The rig, the joint and channel name of each column, the number of frames and the frame time."""
    text = _NO_MOTION.sub(" MOTION Frames: 0 Frame Time: 1", text)
    header = _MOTION_HEADER.search(text)
    start = _HIERARCHY.search(text, endpos=header.start()) if header else None
    if not header or not start:
        raise ValueError("it lacks the HIERARCHY or MOTION section of a BVH file. Export it again as UTF-8 text")
    if int(header[1]) > MAX_FRAMES:
        raise ValueError(
            f"its header says {header[1]} frames, and the limit is {MAX_FRAMES}. Correct its Frames line, or split it"
        )
    try:
        return *_parse_hierarchy(text[start.end() : header.start()]), int(header[1]), float(header[2])
    except (IndexError, ValueError) as error:
        cause = "a brace is out of place" if isinstance(error, IndexError) else error
        raise ValueError(f"its header is damaged or unsupported ({cause}). Export one skeleton again") from None


def _parse_hierarchy(text: str) -> tuple[Rig, list[tuple[int, str]]]:
    names: list[str] = []
    parents: list[int] = []
    offsets: list[list[float]] = []
    channels: list[tuple[int, str]] = []
    open_joints: list[int] = []
    for statement in _STATEMENT.finditer(text):
        if statement["name"] is not None or statement["end"]:
            if bool(open_joints) != bool(names):
                raise ValueError("more than one skeleton")
            if len(names) == MAX_JOINTS:
                raise ValueError(f"more than {MAX_JOINTS} joints")
            parents.append(open_joints[-1] if open_joints else -1)
            open_joints.append(len(names))
            names.append(" ".join((statement["name"] or "").split()))
            offsets.append([0, 0, 0])
        elif statement["offset"]:
            offsets[open_joints[-1]] = [float(word) for word in statement["offset"].split()]
        elif statement["count"]:
            kinds = statement["channels"].lower().split()
            if not len(kinds) == len(set(kinds)) == int(statement["count"]):
                raise ValueError(f"unknown channels in joint {names[-1]!r}")
            channels += [(open_joints[-1], kind) for kind in kinds]
        elif statement["close"]:
            open_joints.pop()
    rig = Rig(tuple(names), tuple(parents), torch.tensor(offsets, dtype=torch.float32))
    if open_joints or not channels or not rig.offsets.isfinite().all():
        raise ValueError("an unclosed brace, no channels, or an offset that is not finite")
    return rig, channels


def _displaced(positions: Tensor, offsets: Tensor) -> Tensor:
    """Which joints' position channels add to their OFFSET, as in VRM files, where they usually replace it.

    Their typical `positions` are near zero, or, for a root that travels, are near zero along its upright offset.
    """
    lengths = offsets.norm(dim=-1)
    displaced = positions.norm(dim=-1) < 0.05 * lengths
    displaced[0] |= (offsets[0].abs().max() > 0.995 * lengths[0]) & (positions[0] @ offsets[0] < 0.05 * lengths[0] ** 2)
    return displaced


def _rotations(values: Tensor, angle_columns: dict[int, dict[str, int]], num_joints: int) -> Tensor:
    """Matrices (frames, joints, 3, 3), given each joint's axes in order and the column of each."""
    rotations = torch.eye(3).repeat(len(values), num_joints, 1, 1)
    joints_by_order = defaultdict(list)
    for joint, axes in angle_columns.items():
        joints_by_order["".join(axes)].append(joint)
    for order, joints in joints_by_order.items():
        angles = values[:, torch.tensor([list(angle_columns[joint].values()) for joint in joints])]
        rotations[:, joints] = roma.unitquat_to_rotmat(roma.euler_to_unitquat(order, angles, degrees=True))
    return rotations
