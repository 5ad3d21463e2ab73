"""A user's own rigged character, read and recognised once for any number of exports."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from torch.nn.functional import pad

from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.formats.gltf_reader import Armature, read_armature
from mdm_diffusers.formats.load import DOCUMENT_READERS, open_armature, skeleton_take, study
from mdm_diffusers.formats.targets import check_character
from mdm_diffusers.formats.vrm import animation_document, body_parts
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.rigs.mapping import RigMapping, find_mapping
from mdm_diffusers.rigs.repair import Repair
from mdm_diffusers.rigs.rig import Rig
from mdm_diffusers.rigs.standard import STANDARD_RIG, with_straight_limbs


@dataclass(frozen=True, eq=False)
class Character(os.PathLike[str]):
    """What `load_character` returns. It stands for its path.

    Attributes:
        figure: Its measurements, on a rig with whole limbs.
        armature: Its glTF skeleton, with the figure's rig. A BVH skeleton has none.
        repair: How the figure's rig differs from the file's.
    """

    path: Path
    figure: Figure
    armature: Armature | None
    repair: Repair

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def load_character(path: PathLike) -> Character:
    """Read a rigged `.glb`, `.gltf`, `.vrm` or `.fbx`, or a `.bvh` skeleton, for `export_motion(character=)`.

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
        if path.suffix.lower() in DOCUMENT_READERS:
            armature, mapping = open_armature(path, mapping)
            person = study(armature.rig.at_rest(), replace(mapping, skip_frames=0))
            armature = armature.repaired(person.repair)
            figure = Figure(armature.rig, person.found, armature.bones, placed=True)
            if ((scales := armature.pose["scale"][0].abs()).amax(dim=1) > 1.05 * scales.amin(dim=1)).any():
                warnings.warn(f"{path} has unevenly scaled bones, which skew a pose. Apply their scale.", stacklevel=2)
        else:  # the frames of a BVH show how it stands, where its rest pose does not
            person = study(skeleton_take(path, FPS), mapping)  # whatever rate it claims
            figure = Figure(person.take.rig, person.found, frozenset(range(len(person.take.rig.names))), placed=False)
        if not (figure.t_pose.isfinite().all() and figure.scale > 0):
            raise ValueError("its pose does not show how it stands. Export it in a T-pose or an A-pose")
    except (ValueError, OSError) as error:
        raise ValueError(f"Cannot use {path} as a character: {str(error).rstrip('.')}.") from None
    return Character(path, figure, armature, person.repair)


def vrma_performer(character: Character | None) -> Character:
    """The bare skeleton of a `.vrma`, which has no path: a VRM character's humanoid, or else a standard one."""
    if character and character.armature and character.armature.humanoid:
        rig = _humanoid_alone(character.figure, character.armature.humanoid)
    else:
        rig = with_straight_limbs(STANDARD_RIG)
    armature = read_armature(animation_document(rig))
    person = study(armature.rig.at_rest(), RigMapping(mirrored=False, joints=body_parts(armature.humanoid)))
    # With no `bones`, only what moves is keyed. The format allows no translation but that of the hips.
    figure = Figure(armature.rig, person.found, frozenset(), placed=True)
    return Character(Path(), figure, replace(armature, bones=frozenset()), person.repair)


def _humanoid_alone(figure: Figure, humanoid: dict[str, int]) -> Rig:
    """The named joints of a figure, with no rest rotations, and facing +Z."""
    names = sorted(humanoid, key=lambda name: (name != "hips", humanoid[name]))
    joints = [humanoid[name] for name in names]
    lineages = [
        [joints.index(above) for above in figure.rig.lineage(joint)[:-1] if above in joints] for joint in joints
    ]
    parents = [-1, *(max(lineage, default=0) for lineage in lineages[1:])]
    points = figure.rest[joints]
    return Rig(tuple(names), tuple(parents), points - pad(points, (0, 0, 0, 1))[parents])
