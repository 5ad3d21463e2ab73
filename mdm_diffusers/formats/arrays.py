"""Reading `.npy` files: joint positions in SMPL's order, HumanML3D's features, and MDM's results."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.formats.pickled import read_pickled_arrays
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import NUM_FEATURES, features_to_joints
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.rotations import arc
from mdm_diffusers.rigs.axes import DIRECTIONS, find_up
from mdm_diffusers.rigs.mapping import AXES, FPS_RANGE, RigMapping
from mdm_diffusers.rigs.standard import BODY

_JOINT_COUNTS = (22, 24, 45, 52, 55, 73, 127)  # of SMPL, SMPL-H and SMPL-X, whose first 22 are the same
_SHAPES = "joints (frames, 22, 3) or features (frames, 263)"


def read_npy(path: Path, mapping: RigMapping) -> Motion:
    """The motion in a file, with Y up. Of the mapping, `clip` applies, and to joints `up` and `fps` too."""
    array = _read_clip(path, mapping.clip)
    if array.ndim == 2:
        joints = features_to_joints(array)
        if _disproportion(joints).abs().mean() > 0.5:
            raise ValueError(
                "its features describe no human body, so they are probably normalised. "
                "Multiply them by the data set's Std.npy and add its Mean.npy"
            )
        return Motion(joints)
    joints = array[:, : sk.NUM_JOINTS]
    ratios = _disproportion(joints)
    if not (ratios - ratios.median()).abs().mean() < 0.35:
        raise ValueError("its joints do not make a human body. Save positions, not angles, in SMPL's order")
    up = DIRECTIONS[AXES.index(mapping.up)] if mapping.up else _up(joints)
    return Motion(joints @ arc(DIRECTIONS[1], up), mapping.fps or _stated_rate(path))


def stored_features(path: Path) -> Tensor | None:
    """The features (frames, 263) of a file that holds only those, exactly."""
    if path.suffix.lower() != ".npy" or len(clips := _read_clips(path)[0]) != 1:
        return None
    return as_tensor(clips[0]) if clips[0].ndim == 2 else None


def as_tensor(array: np.ndarray) -> Tensor:
    """A file's array in float32. Raises `ValueError` unless it holds finite numbers."""
    if array.dtype.kind not in "fiu" or not array.size:
        raise ValueError("it holds an array that is empty, or not of numbers. Save it again")
    if not (values := torch.from_numpy(np.array(array, dtype=np.float32))).isfinite().all():
        raise ValueError("it holds a value that is not finite. Repair or cut those frames")
    return values


def chosen_clip(count: int, clip: str | None, texts: list[str] | None = None) -> int:
    """The index of one of a batch's motions, which is named by its number from 0 or by its text."""
    for names in (list(map(str, range(count))), texts or []):
        if clip in names:
            return names.index(clip)
    if clip is None and count == 1:
        return 0
    problem = f"it has {count} clips" if clip is None else f"it has no clip named {clip!r}"
    raise ValueError(f"{problem}. Choose one as the clip, by its number from 0 to {count - 1}")


def _read_clip(path: Path, clip: str | None) -> Tensor:
    clips, texts = _read_clips(path)
    return as_tensor(clips[chosen_clip(len(clips), clip, texts)])


def _read_clips(path: Path) -> tuple[list[np.ndarray], list[str]]:
    """Each motion in a file, as joints (frames, joints, 3) or as features; and their texts, if it has any."""
    try:
        with path.open("rb") as file:
            read_header = np.lib.format.read_array_header_1_0
            is_pickle = np.lib.format.read_magic(file) == (1, 0) and read_header(file)[2].hasobject
            start = file.tell()
        array = None if is_pickle else np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError):
        raise ValueError("it is not a whole .npy array of numbers. Save it again with numpy.save") from None
    if array is not None:
        return _batch(array), []
    with path.open("rb") as file:
        file.seek(start)
        results = read_pickled_arrays(file)
    if not isinstance(motions := results.get("motion"), np.ndarray):
        raise ValueError(f'it is a dictionary with no array named "motion", as MDM\'s results have. Save {_SHAPES}')
    clips, lengths, texts = _batch(motions), results.get("lengths"), results.get("text")
    if isinstance(lengths, np.ndarray) and lengths.shape == (len(clips),):
        clips = [clip[: int(length)] for clip, length in zip(clips, lengths, strict=True)]
    return clips, texts if isinstance(texts, list) and len(texts) == len(clips) else []


def _stated_rate(path: Path) -> float:
    """An export at another rate than 20 fps ends with that rate, as a second array."""
    with path.open("rb") as file:
        file.seek(max(1, path.stat().st_size - 256))
        _, magic, rest = file.read().rpartition(np.lib.format.MAGIC_PREFIX)
    fps = float(np.load(io.BytesIO(magic + rest))) if magic else FPS
    if not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise ValueError(f"it gives {fps} as its frame rate. Put fps = 30 in a mapping file")
    return fps


def _batch(array: np.ndarray) -> list[np.ndarray]:
    """The motions in an array of one or several. MDM puts the frames last."""
    for frames_first in (array, np.moveaxis(array, -1, -3) if array.ndim > 2 else array):
        if frames_first.ndim in (3, 4) and frames_first.shape[-2] in _JOINT_COUNTS and frames_first.shape[-1] == 3:
            return [frames_first] if frames_first.ndim == 3 else list(frames_first)
    if array.ndim in (2, 3) and array.shape[-1] == NUM_FEATURES:
        return [array] if array.ndim == 2 else list(array)
    raise ValueError(f"its shape is {array.shape}. Save {_SHAPES}")


def _disproportion(joints: Tensor) -> Tensor:
    """The logarithm of each bone's usual length over the canonical one, (21,)."""
    return (sk.joints_to_bones(joints).norm(dim=-1).median(dim=0).values / sk.BONE_LENGTHS)[1:].log()


def _up(joints: Tensor) -> Tensor:
    """Y, as is the custom, if the body mostly rests on a floor there; otherwise the likeliest axis."""
    size = _disproportion(joints).median().exp()
    if joints[..., 1].amin(dim=1).abs().median() < 0.06 * size:
        return DIRECTIONS[1]
    return find_up(joints, BODY, at_rest=None, declares_y=False)
