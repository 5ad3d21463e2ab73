"""Writing glTF: the mannequin, and a clip on any skeleton."""

from typing import Any

import numpy as np
import torch

from mdm_diffusers.formats.gltf_file import GENERATOR, INDICES, VERTICES, Gltf
from mdm_diffusers.formats.gltf_reader import Armature, clip_names
from mdm_diffusers.motion.signals import continuous_quaternions
from mdm_diffusers.preview import mannequin
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Animation, Rig


def free_clip_name(document: Gltf, name: str) -> str:
    """`name`, with a number if the document has such a clip."""
    taken = clip_names(document)
    names = [name, *(f"{name}_{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)


def with_clip(armature: Armature, animation: Animation, name: str, extras: dict[str, Any]) -> Gltf:
    """A copy of the armature's document with one more clip, in place of any of the same name.

    Every bone is keyed, so that none keeps a pose from the clip before. Other nodes are keyed only if they move.
    """
    armature, animation = armature.as_stored(animation)
    document = armature.document.copy()
    document.json["animations"] = [clip for clip in document.json.get("animations", []) if clip.get("name") != name]
    clip: dict[str, Any] = {"name": name, "channels": [], "samplers": []}
    times = np.arange(len(animation.rotations)) / animation.fps
    every_frame, ends = document.add_array(times), None
    rotations, translations = armature.to_tracks(animation)
    rest = animation.rig.at_rest()
    tracks = {
        "rotation": (continuous_quaternions(rotations), animation.rotations - rest.rotations),
        "translation": (translations, animation.translations - rest.translations),
    }
    for path, (values, change) in tracks.items():
        moves = (change.flatten(2).abs().amax(dim=(0, 2)) > 1e-5).tolist()
        for joint, node in enumerate(armature.nodes):
            if node < 0 or not (moves[joint] or joint in armature.bones):
                continue
            if document.json["nodes"][node].pop("matrix", None):  # an animated node may not have one
                document.json["nodes"][node] |= {part: own[0, joint].tolist() for part, own in armature.pose.items()}
            keys, track = every_frame, values[:, joint].numpy()
            if not moves[joint] and len(times) > 2:
                keys = ends = ends or document.add_array(times[[0, -1]])
                track = track[[0, 0]]
            clip["channels"].append({"sampler": len(clip["samplers"]), "target": {"node": node, "path": path}})
            clip["samplers"].append({"input": keys, "output": document.add_array(track)})
    document.add("animations", **clip, **({"extras": extras} if extras else {}))
    return document


def mannequin_armature(rig: Rig) -> Armature:
    """The skinned mannequin on `canonical.RIG`, or on that rig under a root."""
    count = len(rig.names)
    document = Gltf({"asset": {"version": "2.0", "generator": GENERATOR}, "scene": 0})
    for joint, name in enumerate(rig.names):
        children = rig.children[joint].copy()
        node = {"name": name or f"{rig.names[rig.parents[joint]]}_End", "translation": rig.offsets[joint].tolist()}
        document.add("nodes", **node, **({"children": children} if children else {}))
    unbind = np.tile(np.eye(4), (count, 1, 1))  # column by column, so the translation is the last row
    unbind[:, 3, :3] = -rig.at_rest().world()[1][0].numpy()
    skin = document.add("skins", joints=list(range(count)), inverseBindMatrices=document.add_array(unbind))
    mesh = _add_mesh(document, first_joint=count - len(RIG.names))
    armature = document.add("nodes", name="Armature", children=[0])
    document.add("scenes", nodes=[armature, document.add("nodes", name="Mannequin", mesh=mesh, skin=skin)])
    identity = torch.eye(4)[3].expand(1, count, 4)
    pose = {"translation": rig.offsets[None], "rotation": identity, "scale": torch.ones(1, count, 3)}
    return Armature(document, rig, tuple(range(count)), frozenset(range(count)), pose)


def _add_mesh(document: Gltf, first_joint: int) -> int:
    """One mesh, with a material for each colour. Game engines ignore vertex colours unless told otherwise."""
    mesh = mannequin.mesh()
    first_only = np.array([1, 0, 0, 0], dtype=np.uint8)
    primitives = []
    for name, colour in mannequin.PALETTE.items():
        triangles = mesh.triangles[(mesh.colours[mesh.triangles[:, 0]] == colour).all(axis=1)]
        used, indices = np.unique(triangles.ravel(), return_inverse=True)
        arrays = {
            "POSITION": mesh.positions[used],
            "NORMAL": mesh.normals[used],
            "JOINTS_0": (mesh.joints[used, None] + first_joint).astype(np.uint8) * first_only,
            "WEIGHTS_0": np.ones((len(used), 1)) * first_only,
        }
        linear = [(channel / 255) ** 2.2 for channel in colour]
        surface = {"baseColorFactor": [*linear, 1], "metallicFactor": 0, "roughnessFactor": 0.55}
        primitive = {
            "attributes": {key: document.add_array(array, VERTICES) for key, array in arrays.items()},
            "indices": document.add_array(indices.astype(np.uint16), INDICES),
            "material": document.add("materials", name=name, pbrMetallicRoughness=surface),
        }
        primitives.append(primitive)
    return document.add("meshes", name="Mannequin", primitives=primitives)
