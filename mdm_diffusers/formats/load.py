"""`load_motion`: a file to a `Motion` on the canonical skeleton."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.formats.arrays import read_npy
from mdm_diffusers.formats.body_models import read_npz
from mdm_diffusers.formats.bvh_reader import BvhFile
from mdm_diffusers.formats.fbx import read_fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import Armature, clip_names, moving_clips, read_armature, read_clip
from mdm_diffusers.formats.vrm import body_parts
from mdm_diffusers.motion.features import to_canonical_skeleton
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.retarget.recording import Recording
from mdm_diffusers.retarget.to_motion import to_motion
from mdm_diffusers.rigs.calibration import count_calibration_frames
from mdm_diffusers.rigs.humanoid import Recognition, check_size, recognise
from mdm_diffusers.rigs.mapping import RigMapping, mapping_beside, read_mapping
from mdm_diffusers.rigs.repair import Repair, repair_limbs
from mdm_diffusers.rigs.rig import RigFrames

MAX_FILE_BYTES = 2**30
DOCUMENT_READERS: dict[str, Callable[[Path], Gltf]] = dict.fromkeys((".glb", ".gltf", ".vrm", ".vrma"), Gltf.read)
DOCUMENT_READERS[".fbx"] = read_fbx
LOADERS = (".bvh", *DOCUMENT_READERS, ".npy", ".npz")


@dataclass(frozen=True)
class Performance:
    """A file's frames, and the person in them.

    Attributes:
        take: The frames, on the rig with whole limbs that `repair` describes.
        first: The first frame that is not a calibration pose.
    """

    take: RigFrames
    found: Recognition
    first: int
    repair: Repair


def load_motion(
    path: PathLike, *, clip: str | None = None, mapping: PathLike | RigMapping | None = None, fps: float | None = FPS
) -> Motion:
    """Read any humanoid's motion from BVH, glTF, VRM or FBX, or from the `.npy` and `.npz` of other generators.

    Args:
        path: The file.
        clip: The clip's name or, in an array, its number, if there are several. By default, one named as the file.
        mapping: A mapping file that overrides what is recognised. By default, the one beside `path`, if any.
        fps: The result's frame rate. None keeps the file's own.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file cannot be read; the message names it, the cause and the cure.
    """
    path = as_path(path)
    with opening(path, clip, mapping) as overrides:
        if path.suffix.lower() == ".npy":
            motion = read_npy(path, overrides)
        else:
            performance = study(*read_take(path, overrides, own_rate=fps is None))
            motion = to_motion(performance.take, performance.found, performance.first, fps)
            if fps is None:
                return Recording.of(motion, performance.take, performance.first)
        # No frame is made up after the file's last. What is left of the length stays in the tail.
        result = replace(motion, tail=0).resampled(motion.fps if fps is None else fps)
        tail = result.tail + motion.tail * result.fps / motion.fps
        return replace(result, joints=to_canonical_skeleton(result.joints), tail=tail)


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
        if clip is not None and path.suffix.lower() == ".bvh":
            raise ValueError("it holds a single clip, with no name. Leave out the clip")
        yield overrides if clip is None else replace(overrides, clip=clip)
    except (ValueError, OSError) as error:
        using = "" if isinstance(mapping, RigMapping) else f" with {mapping}"
        raise ValueError(f"Cannot read {path}{using}: {str(error).rstrip('.')}.") from None


def read_take(path: Path, mapping: RigMapping, own_rate: bool = False) -> tuple[RigFrames, RigMapping]:
    """The frames of a rigged file or an `.npz`, and the mapping with what the file itself says added to it."""
    if path.suffix.lower() == ".npz":
        return read_npz(path, mapping)
    if path.suffix.lower() in DOCUMENT_READERS:
        armature, mapping = open_armature(path, mapping)
        return read_clip(armature, mapping.clip or default_clip(armature, path), own_rate), mapping
    if not (take := BvhFile(path, mapping.fps)).num_frames:
        raise ValueError("it has no frames, so it is cut off or only a skeleton. Export it with its motion")
    return take, mapping


def open_armature(path: Path, mapping: RigMapping) -> tuple[Armature, RigMapping]:
    """The skeleton of a glTF, VRM or FBX file, and the mapping with a VRM's own humanoid map under it."""
    armature = read_armature(DOCUMENT_READERS[path.suffix.lower()](path))
    if not (armature.bones or mapping.joints or clip_names(armature.document)):  # rigid parts may yet make a person
        try:
            study(armature.rig.at_rest(), mapping)
        except ValueError:
            raise ValueError(
                "it has no skeleton. Rig the mesh, as in Blender or Mixamo, and export it with its skin"
            ) from None
    joints = body_parts(armature.humanoid)
    return armature, replace(mapping, joints=joints | mapping.joints, up=mapping.up or ("+y" if joints else None))


def default_clip(armature: Armature, path: Path) -> str | None:
    """The clip that is named as its file is, as on export; or else the only one in which the skeleton moves."""
    names = clip_names(armature.document)
    if path.stem in names and f"{path.stem}_2" not in names:  # that one would be a later export
        return path.stem
    moving = moving_clips(armature)
    return moving[0] if len(moving) == 1 else None


def skeleton_take(path: Path, fps: float | None) -> RigFrames:
    """A BVH file's frames, or its rest pose if it has none."""
    take = BvhFile(path, fps)
    return take if take.num_frames else take.rig.at_rest()


def study(take: RigFrames, mapping: RigMapping) -> Performance:
    """Find the person in a take, and where the performance starts."""
    check_size(take.rig)
    first = count_calibration_frames(take) if mapping.skip_frames is None else mapping.skip_frames
    if first >= take.num_frames:
        raise ValueError(f"it has {take.num_frames} frames, and skip_frames is {first}. Skip fewer")
    repair = repair_limbs(take.rig, mapping.indices(take.rig.names))
    if repair.rig is not take.rig:
        take = repair.applied(take.select(range(take.num_frames)))
    found = recognise(take, replace(mapping, skip_frames=first, joints={**repair.parts}))
    return Performance(take, found, first, repair)
