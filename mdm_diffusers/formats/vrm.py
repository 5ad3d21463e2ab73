"""The humanoid map of VRM 0.x and 1.0 avatars and of VRM animations, all of which are glTF files."""

from typing import Any

from mdm_diffusers.formats.gltf_file import GENERATOR, Gltf, expecting_gltf
from mdm_diffusers.rigs.mapping import ARM_PARTS, LEG_PARTS, SIDES
from mdm_diffusers.rigs.rig import Rig

_ANIMATION = "VRMC_vrm_animation"
_LIMB_BONES = ("Shoulder", "UpperArm", "LowerArm", "Hand", "UpperLeg", "LowerLeg", "Foot", "Toes")
# The part of the body, as in a mapping file, that starts at each of these bones.
_PART_OF_BONE = {"hips": "pelvis", "neck": "neck", "head": "head"} | {
    side + bone: f"{side}_{part}"
    for side in SIDES
    for bone, part in zip(_LIMB_BONES, ARM_PARTS + LEG_PARTS, strict=True)
}
_THUMBS_OF_VERSION_0 = {"ThumbProximal": "ThumbMetacarpal", "ThumbIntermediate": "ThumbProximal"}


@expecting_gltf()
def human_bones(document: Gltf) -> dict[str, int]:
    """The node of each bone of the humanoid, under VRM 1.0's names. It is empty for a plain glTF file."""
    extensions, nodes = document.json.get("extensions", {}), range(len(document.json.get("nodes", [])))
    bones: dict[str, Any] = {}
    for name in ("VRM", _ANIMATION, "VRMC_vrm"):
        bones = extensions.get(name, {}).get("humanoid", {}).get("humanBones") or bones
    if isinstance(bones, list):
        renamed = {side + old: side + new for side in SIDES for old, new in _THUMBS_OF_VERSION_0.items()}
        bones = {renamed.get(bone.get("bone"), bone.get("bone")): bone for bone in bones}
    return {name: bone["node"] for name, bone in bones.items() if name and bone and bone.get("node") in nodes}


def body_parts(humanoid: dict[str, int]) -> dict[str, str | int]:
    """A humanoid map as the joints of a `RigMapping`."""
    return {_PART_OF_BONE[name]: joint for name, joint in humanoid.items() if name in _PART_OF_BONE}


def animation_document(rig: Rig) -> Gltf:
    """A `.vrma` with no clip yet, for a rig in a T-pose with no rest rotations, whose joints have VRM's names."""
    humanoid = {"humanBones": {name: {"node": joint} for joint, name in enumerate(rig.names)}}
    document = Gltf({"asset": {"version": "2.0", "generator": GENERATOR}, "scene": 0, "scenes": [{"nodes": [0]}]})
    document.json["extensionsUsed"] = [_ANIMATION]
    document.json["extensions"] = {_ANIMATION: {"specVersion": "1.0", "humanoid": humanoid}}
    for name, offset, children in zip(rig.names, rig.offsets.tolist(), rig.children, strict=True):
        document.add("nodes", name=name, translation=offset, **({"children": children.copy()} if children else {}))
    return document
