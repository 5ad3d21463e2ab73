"""Writing binary glTF."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pygltflib as gl
import torch

from mdm_diffusers.formats import mannequin
from mdm_diffusers.formats.rig import Animation
from mdm_diffusers.motion.signals import continuous_quaternions

_COMPONENTS = {"float32": gl.FLOAT, "uint16": gl.UNSIGNED_SHORT, "uint8": gl.UNSIGNED_BYTE}
_TYPES = {(): gl.SCALAR, (3,): gl.VEC3, (4,): gl.VEC4, (4, 4): gl.MAT4}


def add_accessor(document: gl.GLTF2, array: np.ndarray, target: int | None = None) -> int:
    """Append an array to the document's binary buffer, and return its accessor's index."""
    array = array.astype(np.float32) if array.dtype.kind == "f" else array
    blob, data = document.binary_blob() or b"", array.tobytes()
    blob += bytes(-len(blob) % 4)
    document.set_binary_blob(blob + data)
    document.buffers[:1] = [gl.Buffer(byteLength=len(blob) + len(data))]
    document.bufferViews.append(gl.BufferView(buffer=0, byteOffset=len(blob), byteLength=len(data), target=target))
    accessor = gl.Accessor(
        bufferView=len(document.bufferViews) - 1,
        componentType=_COMPONENTS[array.dtype.name],
        count=len(array),
        type=_TYPES[array.shape[1:]],
        min=array.min(axis=0).ravel().tolist(),
        max=array.max(axis=0).ravel().tolist(),
    )
    document.accessors.append(accessor)
    return len(document.accessors) - 1


def add_animation(document: gl.GLTF2, animation: Animation, nodes: Mapping[int, int], name: str) -> None:
    """Append a clip. `nodes` maps each rig joint to be animated to its glTF node."""
    times = add_accessor(document, np.arange(len(animation.rotations)) / animation.fps)
    quaternions = continuous_quaternions(animation.rotations)
    clip = gl.Animation(name=name)
    for joint, node in nodes.items():
        tracks = {"rotation": quaternions[:, joint]}
        if not joint or not torch.allclose(animation.translations[:, joint], animation.rig.offsets[joint]):
            tracks["translation"] = animation.translations[:, joint]
        for path, values in tracks.items():
            target = gl.AnimationChannelTarget(node=node, path=path)
            clip.channels.append(gl.AnimationChannel(sampler=len(clip.samplers), target=target))
            clip.samplers.append(gl.AnimationSampler(input=times, output=add_accessor(document, values.numpy())))
    document.animations.append(clip)


def _add_mannequin(document: gl.GLTF2) -> None:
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
            "JOINTS_0": mesh.joints[used, None].astype(np.uint8) * first_only,
            "WEIGHTS_0": np.ones((len(used), 1)) * first_only,
        }
        attributes = gl.Attributes(**{key: add_accessor(document, arrays[key], gl.ARRAY_BUFFER) for key in arrays})
        accessor = add_accessor(document, indices.astype(np.uint16), gl.ELEMENT_ARRAY_BUFFER)
        primitives.append(gl.Primitive(attributes=attributes, indices=accessor, material=len(document.materials)))
        linear = [(channel / 255) ** 2.2 for channel in colour]
        surface = gl.PbrMetallicRoughness(baseColorFactor=[*linear, 1], metallicFactor=0, roughnessFactor=0.55)
        document.materials.append(gl.Material(name=name, pbrMetallicRoughness=surface))
    document.meshes.append(gl.Mesh(name="Mannequin", primitives=primitives))


def write_glb(animation: Animation, path: Path) -> None:
    """Write the mannequin, moved by an animation of `canonical.RIG`. The clip is named after the file."""
    rig, count = animation.rig, len(animation.rig.names)
    document = gl.GLTF2(asset=gl.Asset(generator="mdm-diffusers"), scene=0, scenes=[gl.Scene(nodes=[count, count + 1])])
    for joint, name in enumerate(rig.names):
        children = [child for child, parent in enumerate(rig.parents) if parent == joint]
        name = name or f"{rig.names[rig.parents[joint]]}_End"
        document.nodes.append(gl.Node(name=name, translation=rig.offsets[joint].tolist(), children=children))
    document.nodes += [gl.Node(name="Armature", children=[0]), gl.Node(name="Mannequin", mesh=0, skin=0)]

    unbind = np.tile(np.eye(4), (count, 1, 1))  # column by column, so the translation is the last row
    unbind[:, 3, :3] = -rig.at_rest().world()[1][0].numpy()
    document.skins.append(gl.Skin(joints=list(range(count)), inverseBindMatrices=add_accessor(document, unbind)))
    _add_mannequin(document)
    add_animation(document, animation, {joint: joint for joint, name in enumerate(rig.names) if name}, path.stem)
    path.write_bytes(b"".join(document.save_to_bytes()))
