"""Writing BVH files."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import roma
import torch
from torch import Tensor

from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import moving_joints

_ORDERS = ("ZXY", "ZYX", "XZY", "YXZ", "XYZ", "YZX")  # the commonest first
_SAFE_MIDDLE_ANGLE = np.sin(np.radians(65))


def write_bvh(animation: Animation, path: Path, scale: float = 1, own_skeleton: bool = False) -> None:
    """Write the animation with its lengths multiplied by `scale`.

    The root, and any joint that leaves its offset, gets position channels. Their values replace the offset.
    Some readers add the root's offset to its position instead, and some split names at spaces. So the offset
    is written as zero, spaces as underscores and repeated names with a number, unless it is the user's `own_skeleton`.
    """
    rig, moving = animation.rig, moving_joints(animation)
    names = [name or f"joint{joint}" * bool(rig.children[joint]) for joint, name in enumerate(rig.names)]
    names = names if own_skeleton else _unique(["_".join(name.split()) for name in names])
    columns: list[np.ndarray] = []

    def describe(joint: int, indent: str) -> Iterator[str]:
        name = names[joint]
        offset = rig.offsets[joint] * scale if joint or own_skeleton else torch.zeros(3)
        yield indent + (f"{'JOINT' if joint else 'ROOT'} {name}" if name else "End Site")
        yield indent + "{"
        yield indent + "\tOFFSET " + " ".join(f"{value:.5f}" for value in offset.tolist())
        if name:
            order, angles = _euler_angles(animation.rotations[:, joint])
            channels = [f"{axis}rotation" for axis in order]
            if joint in moving or not joint:
                channels[:0] = [f"{axis}position" for axis in "XYZ"]
                columns.append(animation.translations[:, joint].double().numpy() * scale)
            columns.append(angles)
            yield f"{indent}\tCHANNELS {len(channels)} {' '.join(channels)}"
        for child in rig.children[joint]:
            yield from describe(child, indent + "\t")
        yield indent + "}"

    header = ["HIERARCHY", *describe(0, ""), "MOTION", f"Frames: {len(animation.rotations)}"]
    header.append(f"Frame Time: {1 / animation.fps:.12f}")
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        np.savetxt(file, np.hstack(columns), fmt="%.4f", header="\n".join(header), comments="")


def _unique(names: list[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        numbered = (other for number in count(2) if (other := f"{name}_{number}") not in (*names, *unique))
        unique.append(next(numbered) if name and name in unique else name)
    return unique


def _euler_angles(rotations: Tensor) -> tuple[str, np.ndarray]:
    """An axis order that keeps these rotations (frames, 3, 3) away from gimbal lock, and degrees that never jump."""
    extremes = rotations.abs().amax(dim=0).clamp(min=_SAFE_MIDDLE_ANGLE).tolist()
    order = min(_ORDERS, key=lambda axes: extremes["XYZ".index(axes[0])]["XYZ".index(axes[2])])
    angles = roma.rotmat_to_euler(order, rotations.double(), degrees=True).numpy()
    # Every rotation has a second set of angles. Change over wherever that one is nearer to the frame before.
    twins = angles * (1, -1, 1) + 180
    stay, change = (np.abs((new[1:] - angles[:-1] + 180) % 360 - 180).sum(axis=1) for new in (angles, twins))
    changed = np.append(0, np.cumsum(change < stay)) % 2 == 1
    return order, np.unwrap(np.where(changed[:, None], twins, angles), period=360, axis=0)
