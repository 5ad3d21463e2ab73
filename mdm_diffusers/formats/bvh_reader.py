"""Reading BVH files.

The parser is our own because the published ones either reject joints with six channels, or trust the header:
they fill a cut-off file with zeros, and allocate whatever frame count it claims.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import roma
import torch

from mdm_diffusers.formats.rig import Animation, Rig

MAX_JOINTS = 1000
FPS_RANGE = (4, 2000)
_HIERARCHY = re.compile(r"\bHIERARCHY\b", re.I)
_MOTION_HEADER = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d+)\s+Frame\s*Time\s*:\s*(\S+)", re.I)
_CHANNEL = re.compile("[xyz](position|rotation)")


def read_bvh(path: Path) -> Animation:
    """Parse a BVH file, in its own units and axes. Raises `ValueError` with the cause if it is damaged."""
    # Commas appear only as decimal marks, from exporters that follow the user's locale.
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace(",", ".")
    header = _MOTION_HEADER.search(text)
    start = _HIERARCHY.search(text, endpos=header.start()) if header else None
    if not header or not start:
        raise ValueError("it lacks the HIERARCHY or MOTION section of a BVH file. Export it again as UTF-8 text")
    try:
        rig, channels = _parse_hierarchy(text[start.end() : header.start()].splitlines())
        frame_time = float(header[2])
    except (IndexError, ValueError) as error:
        raise ValueError(f"its header is damaged ({error}). Export it again") from None
    if not 1 / FPS_RANGE[1] <= frame_time <= 1 / FPS_RANGE[0]:
        raise ValueError(f"its Frame Time is {header[2]}. Set it to the seconds per frame, as in 0.033333 for 30 fps")
    values = _parse_frames(text[header.end() :], int(header[1]), len(channels))
    return _animate(rig, channels, values, fps=1 / frame_time)


def _parse_hierarchy(lines: list[str]) -> tuple[Rig, list[tuple[int, str]]]:
    """The rig, and the joint and channel name of each column."""
    names: list[str] = []
    parents: list[int] = []
    offsets: list[list[float]] = []
    channels: list[tuple[int, str]] = []
    open_joints: list[int] = []
    for line in lines:
        keyword, *words = line.replace("{", " ").split() or [""]
        keyword = keyword.upper()
        if keyword in ("ROOT", "JOINT", "END"):
            if bool(open_joints) != bool(names):
                raise ValueError("more than one skeleton")
            if len(names) == MAX_JOINTS:
                raise ValueError(f"more than {MAX_JOINTS} joints")
            parents.append(open_joints[-1] if open_joints else -1)
            open_joints.append(len(names))
            names.append("" if keyword == "END" else " ".join(words))
            offsets.append([0, 0, 0])
        elif keyword == "OFFSET":
            offsets[open_joints[-1]] = [float(words[axis]) for axis in range(3)]
        elif keyword == "CHANNELS":
            kinds = [word.lower() for word in words[1:]]
            if len(set(kinds)) != int(words[0]) or not all(map(_CHANNEL.fullmatch, kinds)):
                raise ValueError(f"unknown channels in {line.strip()!r}")
            channels += [(open_joints[-1], kind) for kind in kinds]
        if line.rstrip().endswith("}"):
            open_joints.pop()
    if open_joints or not channels or not np.isfinite(offsets).all():
        raise ValueError("an unclosed brace, no channels, or an offset that is not finite")
    return Rig(tuple(names), tuple(parents), torch.tensor(offsets, dtype=torch.float32)), channels


def _parse_frames(body: str, frames: int, columns: int) -> torch.Tensor:
    rows = [row for row in body.splitlines() if row.strip()]
    if len(rows) != frames or not frames:
        raise ValueError(f"its header says {frames} frames, but it holds {len(rows)}. Export it again")
    try:
        values = np.loadtxt(rows, dtype=np.float32, ndmin=2).reshape(frames, columns)
    except ValueError:
        raise ValueError(f"not every frame has {columns} numbers, so it may be cut off. Export it again") from None
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"frame {finite.argmin() + 1} has a value that is not finite. Repair or cut that frame")
    return torch.from_numpy(values)


def _animate(rig: Rig, channels: list[tuple[int, str]], values: torch.Tensor, fps: float) -> Animation:
    translations = rig.offsets.repeat(len(values), 1, 1)
    rotations = torch.eye(3).repeat(len(values), len(rig.names), 1, 1)
    columns: dict[int, dict[str, int]] = defaultdict(dict)
    for column, (joint, kind) in enumerate(channels):
        if kind.endswith("position"):
            translations[:, joint, "xyz".index(kind[0])] = values[:, column]
        else:
            columns[joint][kind[0].upper()] = column
    joints_by_order = defaultdict(list)
    for joint, axes in columns.items():
        joints_by_order["".join(axes)].append(joint)
    for order, joints in joints_by_order.items():
        angles = values[:, torch.tensor([list(columns[joint].values()) for joint in joints])]
        rotations[:, joints] = roma.unitquat_to_rotmat(roma.euler_to_unitquat(order, angles, degrees=True))
    return Animation(rig, rotations, translations, fps)
