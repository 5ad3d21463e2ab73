"""`load_motion`: a file to a `Motion` on the canonical skeleton."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.formats.bvh_reader import BvhTake
from mdm_diffusers.formats.fbx import read_fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import Armature, clip_names, moving_clips, read_armature, read_clip
from mdm_diffusers.motion.features import NUM_FEATURES, features_to_joints, to_canonical_skeleton
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.skeleton import NUM_JOINTS
from mdm_diffusers.retarget.recording import Recording
from mdm_diffusers.retarget.to_motion import to_motion
from mdm_diffusers.rigs.calibration import count_calibration_frames
from mdm_diffusers.rigs.humanoid import Recognition, recognise
from mdm_diffusers.rigs.mapping import RigMapping, mapping_beside, read_mapping
from mdm_diffusers.rigs.rig import Take

MAX_FILE_BYTES = 2**30
DOCUMENT_READERS: dict[str, Callable[[Path], Gltf]] = {".glb": Gltf.read, ".gltf": Gltf.read, ".fbx": read_fbx}
LOADERS = (".bvh", *DOCUMENT_READERS, ".npy")


@dataclass(frozen=True)
class Performance:
    """A take, the person in it, and the first frame that is not a calibration pose."""

    take: Take
    found: Recognition
    first: int


def load_motion(
    path: PathLike, *, clip: str | None = None, mapping: PathLike | RigMapping | None = None, fps: float | None = FPS
) -> Motion:
    """Read any humanoid's motion from BVH, glTF or FBX, or a `.npy` of HumanML3D joints or features at 20 fps.

    Args:
        path: The file.
        clip: The name of the clip, if a glTF or FBX file holds several. By default, one that has the file's name.
        mapping: A mapping file that overrides what is recognised. By default, the one beside `path`, if any.
        fps: The result's frame rate. None keeps the file's own.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file cannot be read; the message names it, the cause and the cure.
    """
    path = as_path(path)
    with opening(path, clip, mapping) as overrides:
        if path.suffix.lower() == ".npy":
            motion = _load_npy(path)
        else:
            performance = study(read_take(path, overrides), overrides)
            motion = to_motion(performance.take, performance.found, performance.first, fps)
            if fps is None:
                return Recording.of(motion, performance.take, performance.first)
        motion = motion.resampled(motion.fps if fps is None else fps)
        return replace(motion, joints=to_canonical_skeleton(motion.joints))


@contextmanager
def opening(path: Path, clip: str | None, mapping: PathLike | RigMapping | None) -> Iterator[RigMapping]:
    """Check `path` and yield the mapping that applies to it. Errors in the block get the files' names."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    mapping = mapping or mapping_beside(path) or RigMapping()
    overrides = mapping if isinstance(mapping, RigMapping) else read_mapping(mapping)
    try:
        if path.suffix.lower() not in LOADERS:
            raise ValueError(f"its extension is unknown. Use one of {', '.join(LOADERS)}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 GiB. Split it into shorter takes")
        if clip is not None and path.suffix.lower() not in DOCUMENT_READERS:
            raise ValueError("it holds a single clip, with no name. Leave out the clip")
        yield overrides if clip is None else replace(overrides, clip=clip)
    except (ValueError, OSError) as error:
        using = "" if isinstance(mapping, RigMapping) else f" with {mapping}"
        raise ValueError(f"Cannot read {path}{using}: {str(error).rstrip('.')}.") from None


def read_take(path: Path, mapping: RigMapping) -> Take:
    if reader := DOCUMENT_READERS.get(path.suffix.lower()):
        armature = read_armature(reader(path))
        return read_clip(armature, mapping.clip or default_clip(armature, path))
    if not (take := BvhTake(path, mapping.fps)).num_frames:
        raise ValueError("it has no frames, so it is cut off or only a skeleton. Export it with its motion")
    return take


def default_clip(armature: Armature, path: Path) -> str | None:
    """The clip that is named as its file is, as on export; or else the only one in which the skeleton moves."""
    names = clip_names(armature.document)
    if path.stem in names and f"{path.stem}_2" not in names:  # that one would be a later export
        return path.stem
    moving = moving_clips(armature)
    return moving[0] if len(moving) == 1 else None


def skeleton_take(path: Path, fps: float | None) -> Take:
    """A BVH file's frames, or its rest pose if it has none."""
    take = BvhTake(path, fps)
    return take if take.num_frames else take.rig.at_rest()


def study(take: Take, mapping: RigMapping) -> Performance:
    first = count_calibration_frames(take) if mapping.skip_frames is None else mapping.skip_frames
    if first >= take.num_frames:
        raise ValueError(f"it has {take.num_frames} frames, and skip_frames is {first}. Skip fewer")
    return Performance(take, recognise(take, replace(mapping, skip_frames=first)), first)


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
        with path.open("rb") as file:  # an export at another rate than 20 fps has that rate as a second array
            np.load(file)
            return Motion(array, float(np.load(file)) if file.peek(6).startswith(b"\x93NUMPY") else FPS)
    raise ValueError(f"its shape is {tuple(array.shape)}. Save joints (frames, 22, 3) or features (frames, 263)")
