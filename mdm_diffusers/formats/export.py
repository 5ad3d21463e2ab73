"""`export_motion`: a `Motion` to a file, by extension."""

from pathlib import Path

import numpy as np
import torch

from mdm_diffusers.files import PathLike, atomic_path
from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.formats.canonical import to_animation
from mdm_diffusers.formats.targets import check_output
from mdm_diffusers.formats.webpage import write_html
from mdm_diffusers.motion.kinematics import at_frame_rate
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.skeleton import PELVIS

_SWAY_SECONDS = 2  # the pelvis's movement over a longer time than this is travel


def export_motion(motion: Motion, path: PathLike, fps: float | None = None, in_place: bool = False) -> Path:
    """Write a motion as `.bvh`, `.glb`, `.html`, `.mp4`, `.gif` or `.npy`, and return the path.

    A file already at `path` is replaced only once the new one is whole. Missing folders are made.

    Args:
        fps: The file's frame rate, from 4 to 240. By default, the motion's own.
        in_place: Remove the travel over the floor, as for a game's walk cycle. The hips still sway, rise and turn.

    Raises:
        ValueError: The extension is unknown, the path cannot be written, or `fps` is out of range.
    """
    if not isinstance(motion, Motion):
        raise ValueError(f"motion must be one Motion, such as pipe(...).motions[0], not a {type(motion).__name__}.")
    check_output(path, fps)
    path = Path(path)
    kind = path.suffix.lower()
    motion = Motion(motion.joints.detach().cpu().float(), motion.fps)
    if in_place:
        motion = _without_travel(motion)
    if kind in (".mp4", ".gif"):
        from mdm_diffusers.formats.video import write_video

        return write_video([("", motion)], path, fps)
    with atomic_path(path) as draft:
        if kind == ".bvh":
            write_bvh(to_animation(motion, fps), draft, scale=100)
        elif kind == ".glb":
            from mdm_diffusers.formats.gltf import write_glb

            write_glb(to_animation(motion, fps), draft)
        elif kind == ".html":
            write_html(to_animation(motion, fps), draft)
        else:
            with draft.open("wb") as file:  # given a name, numpy would add ".npy" to ".NPY"
                np.save(file, at_frame_rate(motion, fps or motion.fps).joints.numpy())
    return path


def _without_travel(motion: Motion) -> Motion:
    from scipy.signal import savgol_filter

    ground = motion.joints[:, PELVIS].double().numpy() * (1, 0, 1)
    window = min(2 * round(_SWAY_SECONDS * motion.fps / 2) + 1, len(ground) - 1 + len(ground) % 2)
    travel = savgol_filter(ground, window, polyorder=min(2, window - 1), axis=0)
    return Motion(motion.joints - torch.from_numpy(travel).float()[:, None], motion.fps)
