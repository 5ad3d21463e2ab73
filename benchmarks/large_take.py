"""A long 120 fps BVH take of a 60-joint rig, for timing import."""

from itertools import cycle, islice
from pathlib import Path

import roma
import torch

from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Animation, Rig

FPS = 120
FINGER_JOINTS = 19  # on each hand


def write_take(path: Path, minutes: float) -> None:
    """Write a one-second sway of every joint, over and over."""
    names, parents = list(RIG.names), list(RIG.parents)
    offsets = RIG.offsets.tolist()
    for side, wrist, sign in (("Left", sk.L_WRIST, 1), ("Right", sk.R_WRIST, -1)):
        for finger, joint in (divmod(index, 4) for index in range(FINGER_JOINTS)):
            parents.append(len(names) - 1 if joint else wrist)
            names.append(f"{side}Finger{finger}_{joint}")
            offsets.append([0.03 * sign, 0, 0 if joint else 0.02 * finger - 0.04])
    rig = Rig(tuple(names), tuple(parents), torch.tensor(offsets))
    phases = torch.rand(len(names), 3, generator=torch.Generator().manual_seed(0))
    angles = 0.2 * torch.sin(2 * torch.pi * (torch.arange(FPS)[:, None, None] / FPS + phases))
    write_bvh(Animation(rig, roma.rotvec_to_rotmat(angles), rig.offsets.repeat(FPS, 1, 1), FPS), path, scale=100)

    lines, frames = path.read_text(encoding="utf-8").splitlines(keepends=True), round(minutes * 60 * FPS)
    with path.open("w", encoding="utf-8") as file:
        file.write("".join(lines[:-FPS]).replace(f"Frames: {FPS}", f"Frames: {frames}"))
        file.writelines(islice(cycle(lines[-FPS:]), frames))
