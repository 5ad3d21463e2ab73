"""A user's own rigged character, read and recognised once for any number of exports."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.formats.gltf_reader import Armature, read_armature
from mdm_diffusers.formats.load import DOCUMENT_READERS, skeleton_take, study
from mdm_diffusers.formats.targets import check_character
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.rigs.humanoid import recognise
from mdm_diffusers.rigs.mapping import find_mapping


@dataclass(frozen=True, eq=False)
class Character(os.PathLike[str]):
    """What `load_character` returns. It stands for its path. A BVH skeleton has no `armature`."""

    path: Path
    figure: Figure
    armature: Armature | None

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def load_character(path: PathLike) -> Character:
    """Read a rigged `.glb`, `.gltf` or `.fbx`, or a `.bvh` skeleton, for `export_motion(character=)`.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: It cannot be read, or holds no person; the message names it, the cause and the cure.
    """
    if isinstance(path, Character):
        return path
    check_character(path)
    path = as_path(path)
    mapping, armature = find_mapping(path), None
    try:
        if reader := DOCUMENT_READERS.get(path.suffix.lower()):
            armature = read_armature(reader(path))
            figure = Figure(armature.rig, recognise(armature.rig.at_rest(), mapping), armature.bones, placed=True)
            if ((scales := armature.pose["scale"][0].abs()).amax(dim=1) > 1.05 * scales.amin(dim=1)).any():
                warnings.warn(f"{path} has unevenly scaled bones, which skew a pose. Apply their scale.", stacklevel=2)
        else:  # the frames of a BVH show how it stands, where its rest pose does not
            take = skeleton_take(path, FPS)  # whatever rate it claims
            figure = Figure(take.rig, study(take, mapping).found, frozenset(range(len(take.rig.names))), placed=False)
        if not (figure.t_pose.isfinite().all() and figure.scale > 0):
            raise ValueError("its pose does not show how it stands. Export it in a T-pose or an A-pose")
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot use {path} as a character: {str(error).rstrip('.')}.") from None
    return Character(path, figure, armature)
