"""`load_motion`: a file to a `Motion` at 20 fps on the canonical skeleton."""

from pathlib import Path

import numpy as np
import torch

from mdm_diffusers.files import PathLike
from mdm_diffusers.formats.bvh_reader import read_bvh
from mdm_diffusers.formats.retarget import to_motion
from mdm_diffusers.motion.features import NUM_FEATURES, features_to_joints, to_canonical_skeleton
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.skeleton import NUM_JOINTS

MAX_FILE_BYTES = 2**30


def _load_bvh(path: Path) -> Motion:
    return to_motion(read_bvh(path))


def _read_array(path: Path) -> torch.Tensor:
    try:
        return torch.from_numpy(np.array(np.lib.format.open_memmap(path, mode="r"), dtype=np.float32))
    except (ValueError, TypeError):
        raise ValueError("it is not a whole .npy array of numbers. Save it again with numpy.save") from None


def stored_features(path: Path) -> torch.Tensor | None:
    """The features (frames, 263) of a file that holds them as such, exactly."""
    array = _read_array(path) if path.suffix.lower() == ".npy" else None
    return array if array is not None and array.shape[1:] == (NUM_FEATURES,) else None


def _load_npy(path: Path) -> Motion:
    array = _read_array(path)
    if not array.isfinite().all():
        raise ValueError("it holds a value that is not finite. Repair or cut those frames")
    if array.shape[1:] == (NUM_FEATURES,):
        return Motion(features_to_joints(array))
    if array.shape[1:] == (NUM_JOINTS, 3):
        return Motion(array)
    raise ValueError(f"its shape is {tuple(array.shape)}. Save joints (frames, 22, 3) or features (frames, 263)")


LOADERS = {".bvh": _load_bvh, ".npy": _load_npy}


def load_motion(path: PathLike) -> Motion:
    """Read a BVH file, or a `.npy` of HumanML3D joints or features at 20 fps.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file cannot be read; the message names it, the cause and the cure.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        if path.suffix.lower() not in LOADERS:
            raise ValueError(f"its extension is unknown. Use one of {', '.join(LOADERS)}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 GiB. Split it into shorter takes")
        motion = LOADERS[path.suffix.lower()](path).resampled(FPS)
        return Motion(to_canonical_skeleton(motion.joints))
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None
