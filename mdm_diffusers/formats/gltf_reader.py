"""Reading the skeleton and the clips of a glTF file.

A `Rig` has no scale, so the nodes' scales are folded into its offsets: its joints lie where the scene has them.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import roma
import torch
from scipy.interpolate import CubicHermiteSpline
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.formats.bind_pose import in_bind_pose
from mdm_diffusers.formats.gltf_file import Gltf, expecting_gltf
from mdm_diffusers.formats.vrm import human_bones
from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.rigs.repair import Repair
from mdm_diffusers.rigs.rig import MAX_DEPTH, MAX_JOINTS, Animation, Rig

MAX_NODES, MAX_SECONDS, MAX_POSES = 100_000, 3600, 10**7  # poses: frames times joints
_DEFAULTS = {"translation": (0, 0, 0), "rotation": (0, 0, 0, 1), "scale": (1, 1, 1)}
_HERMITE = CubicHermiteSpline([0, 1], np.eye(4)[:2], np.eye(4)[2:])  # the weights of two values and two slopes


@dataclass(frozen=True, eq=False)
class Armature:
    """The skeleton in a glTF document.

    Attributes:
        nodes: Each joint's node. A root that only gathers several top-level nodes has -1, as has an added joint.
        bones: The joints that belong to a skin; in a VRM, those of the humanoid, since physics moves the others.
        pose: The nodes' own translation, rotation and scale, each (1, joints, 3 or 4), in the order before any repair.
        humanoid: In a VRM, the joint of each bone that its humanoid map names.
        repair: Set if `rig` is not the tree that the nodes make, but one with whole limbs.
    """

    document: Gltf
    rig: Rig
    nodes: tuple[int, ...]
    bones: frozenset[int]
    pose: dict[str, Tensor]
    humanoid: dict[str, int] = field(default_factory=dict)
    repair: Repair | None = None

    def repaired(self, repair: Repair) -> "Armature":
        """The armature with the repaired rig in the place of its own."""
        return self._reordered(repair.rig, repair.origins, repair)

    def as_stored(self, animation: Animation) -> tuple["Armature", Animation]:
        """The armature without its repair, and an animation of `rig` as one of that armature."""
        if not self.repair:
            return self, animation
        return self._reordered(self.repair.original, self.repair.places, None), self.repair.undone(animation)

    def _reordered(self, rig: Rig, origins: tuple[int, ...], repair: Repair | None) -> "Armature":
        nodes = tuple(self.nodes[joint] if joint >= 0 else -1 for joint in origins)
        humanoid = {name: origins.index(joint) for name, joint in self.humanoid.items()}
        return Armature(
            self.document, rig, nodes, frozenset(map(origins.index, self.bones)), self.pose, humanoid, repair
        )

    def to_tracks(self, animation: Animation) -> tuple[Tensor, Tensor]:
        """An animation of `rig` as the nodes' own rotation matrices and translations."""
        stretches = _fold_scales(self.rig.parents, self.pose)[2]
        translations = rotate(torch.linalg.pinv(torch.cat(stretches)), animation.translations)
        return animation.rotations * _flips(self.pose["scale"]), translations


@expecting_gltf()
def clip_names(document: Gltf) -> list[str]:
    """The names of a document's clips. One without a name goes by its number, from 0."""
    return [str(clip.get("name") or index) for index, clip in enumerate(document.json.get("animations", []))]


@expecting_gltf()
def read_armature(document: Gltf) -> Armature:
    """The skeleton of the largest skin, in its bind pose, with the nodes above it; or the largest tree of nodes.

    A VRM's is that of its humanoid, and rests as its nodes do, which the format requires to be a T-pose.
    """
    all_nodes = document.json.get("nodes", [])
    skins = sorted(document.json.get("skins", []), key=lambda skin: len(skin["joints"]))
    largest = set(skins[-1]["joints"] if skins else ())
    skinned = largest.union(*(skin["joints"] for skin in skins if largest.intersection(skin["joints"])))
    skinned = set((humanoid := human_bones(document)).values()) or skinned
    nodes, parents = _skeleton(all_nodes, skinned)
    entries = [all_nodes[node] if node >= 0 else {"name": "Scene"} for node in nodes]
    names = tuple(str(entry.get("name") or f"node{node}") for node, entry in zip(nodes, entries, strict=True))
    pose = _pose(entries)
    rotations, translations, _ = _fold_scales(parents, pose)
    rig = Rig(names, parents, translations[0], rotations[0])
    is_readable = skins and "meshopt" not in str(document.json.get("extensionsUsed"))
    if is_readable and "inverseBindMatrices" in skins[-1] and not humanoid:
        matrices = torch.from_numpy(document.array(skins[-1]["inverseBindMatrices"]).reshape(-1, 4, 4)).mT
        inverse_binds = {nodes.index(node): matrices[i] for i, node in enumerate(skins[-1]["joints"])}
        rig = in_bind_pose(rig, pose, inverse_binds, _mesh_spaces(document, skins[-1]))
    humanoid = {name: nodes.index(node) for name, node in humanoid.items()}
    return Armature(document, rig, tuple(nodes), frozenset(map(nodes.index, skinned)), pose, humanoid)


@expecting_gltf()
def read_clip(armature: Armature, clip: str | None = None, own_rate: bool = False) -> Animation:
    """A clip, sampled evenly from its first key to its last, at 20 to 60 fps and on its keys where they allow.

    With `own_rate`, a clip that is keyed evenly at 10 to 240 fps is sampled at that rate.
    """
    document, names = armature.document, clip_names(armature.document)
    if not names:
        raise ValueError("it has no animation. Export it with its clips")
    if clip not in names and (clip is not None or len(names) > 1):
        problem = f"it has {len(names)} clips" if clip is None else f"it has no clip named {clip!r}"
        raise ValueError(f"{problem}. Choose one as the clip: {', '.join(names)}")
    tracks = _tracks(armature, names.index(clip) if clip else 0)
    if not tracks:
        raise ValueError("the clip does not move the skeleton. Choose another, or bake it onto the bones")
    keys = {index: document.array(index).astype(float) for index in {track["input"] for track in tracks.values()}}
    times, fps = _frame_times(list(keys.values()), len(armature.nodes), own_rate)
    pose = {path: values.repeat(len(times), 1, 1) for path, values in armature.pose.items()}
    for (path, joint), track in tracks.items():
        values, kind = document.array(track["output"]), track.get("interpolation", "LINEAR")
        if values.shape != (len(keys[track["input"]]) * (3 if kind == "CUBICSPLINE" else 1), len(_DEFAULTS[path])):
            raise ValueError(f"the {path} keys of {armature.rig.names[joint]} do not fit their times. Export it again")
        pose[path][:, joint] = _sample(keys[track["input"]], values, kind, times)
    rotations, translations, _ = _fold_scales(armature.rig.parents, pose)
    return Animation(armature.rig, rotations, translations, fps)


@expecting_gltf()
def moving_clips(armature: Armature) -> list[str]:
    """The names of the clips, less those that only hold a pose or move other nodes, as Mixamo's empty takes do."""
    document = armature.document
    return [
        name
        for index, name in enumerate(clip_names(document))
        if any(
            np.ptp(document.array(keys["output"]), axis=0).max() > 1e-4 for keys in _tracks(armature, index).values()
        )
    ]


def _mesh_spaces(document: Gltf, skin: dict[str, Any]) -> list[tuple[Tensor, Tensor]]:
    """The rotation and the position in the scene of the first few nodes whose meshes have this skin."""
    nodes, spaces = document.json["nodes"], []
    meshes = [
        index for index, node in enumerate(nodes) if "skin" in node and document.json["skins"][node["skin"]] is skin
    ]
    lineages = _lineages(nodes)
    for lineage in (lineages[mesh] for mesh in meshes[:8]):
        parents = tuple(range(-1, len(lineage) - 1))
        rotations, translations, _ = _fold_scales(parents, _pose([nodes[node] for node in lineage]))
        rotation, position = Rig(("",) * len(lineage), parents, translations[0], rotations[0]).at_rest().world()
        spaces.append((rotation[0, -1], position[0, -1]))
    return spaces


def _pose(nodes: list[dict[str, Any]]) -> dict[str, Tensor]:
    transforms = [_transform(node) for node in nodes]
    return {path: torch.from_numpy(np.stack([own[path] for own in transforms]))[None] for path in _DEFAULTS}


def _tracks(armature: Armature, clip: int) -> dict[tuple[str, int], dict[str, Any]]:
    """A clip's samplers, by what they change and its joint."""
    source, tracks = armature.document.json["animations"][clip], {}
    for channel in source["channels"]:
        target = channel["target"]
        if target.get("node") in armature.nodes and target["path"] in _DEFAULTS:
            tracks[target["path"], armature.nodes.index(target["node"])] = source["samplers"][channel["sampler"]]
    return tracks


def _skeleton(all_nodes: list[dict[str, Any]], skinned: set[int]) -> tuple[list[int], tuple[int, ...]]:
    """The skeleton's nodes, parents first, and the place of each one's parent among them."""
    lineages = _lineages(all_nodes)
    if skinned:
        below = (node for node in lineages if skinned.intersection(lineages[node]))  # tips, and bones of other skins
        bones = skinned | {node for node in below if not {"mesh", "camera"} & all_nodes[node].keys()}
    else:
        largest = Counter(lineage[0] for lineage in lineages.values()).most_common(1)[0][0]
        bones = {node for node, lineage in lineages.items() if lineage[0] == largest}
    bones = {node for bone in bones for node in lineages[bone]}
    if len(bones) > MAX_JOINTS:
        raise ValueError(f"its skeleton has more than {MAX_JOINTS} joints. Export only the deforming bones")
    nodes = [node for node in lineages if node in bones]
    if sum(len(lineages[node]) == 1 for node in nodes) > 1:
        nodes.insert(0, -1)
    return nodes, (-1, *(nodes.index((-1, *lineages[node])[-2]) for node in nodes[1:]))


def _lineages(nodes: list[dict[str, Any]]) -> dict[int, tuple[int, ...]]:
    """For each node, the nodes from the top down to it. Parents come first."""
    if not 0 < len(nodes) <= MAX_NODES:
        raise ValueError(f"it has {len(nodes)} nodes, and must have 1 to {MAX_NODES}. Export one rigged character")
    children = [child for node in nodes for child in node.get("children", [])]
    tops = set(range(len(nodes))).difference(children)
    if len(tops) + len(children) != len(nodes):
        raise ValueError("a node has two parents, or a child that does not exist. Export it again")
    lineages: dict[int, tuple[int, ...]] = {}
    pending: list[tuple[int, ...]] = [(top,) for top in sorted(tops, reverse=True)]
    while pending:
        lineage = pending.pop()
        if len(lineage) > MAX_DEPTH:
            raise ValueError(f"its nodes are nested more than {MAX_DEPTH} deep. Export only the character")
        lineages[lineage[-1]] = lineage
        pending += [(*lineage, child) for child in reversed(nodes[lineage[-1]].get("children", []))]
    if len(lineages) < len(nodes):
        raise ValueError("its nodes form a cycle. Export it again")
    return lineages


def _transform(node: dict[str, Any]) -> dict[str, np.ndarray]:
    """A node's translation, rotation and scale, whether it states them or a matrix."""
    fields = _DEFAULTS | {"matrix": np.eye(4).ravel()}
    with np.errstate(over="ignore"):
        own = {path: np.array(node.get(path, default), dtype=np.float32) for path, default in fields.items()}
    if not all(own[path].shape == np.shape(fields[path]) and np.isfinite(own[path]).all() for path in own):
        raise ValueError(f"node {node.get('name', '')!r} has a value that is missing or not finite. Export it again")
    if "matrix" in node:
        columns = own["matrix"].reshape(4, 4)[:, :3]
        scale = np.linalg.norm(columns[:3], axis=1) * (-1 if np.linalg.det(columns[:3]) < 0 else 1)
        rotation = roma.rotmat_to_unitquat(torch.from_numpy(columns[:3].T / np.where(scale, scale, 1)))
        return {"translation": columns[3], "rotation": rotation.numpy(), "scale": scale}
    return own


def _flips(scales: Tensor) -> Tensor:
    """The rotation by 180° that negative scales (..., 3) amount to, as factors (..., 1, 3) for a matrix's columns."""
    signs = torch.where(scales < 0, -1.0, 1.0)
    return (signs * signs.prod(dim=-1, keepdim=True))[..., None, :]


def _fold_scales(parents: tuple[int, ...], pose: dict[str, Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Rotations and translations that need no scale, and the matrices by which each translation was stretched."""
    flips = _flips(pose["scale"])
    rotations = roma.unitquat_to_rotmat(normalize(pose["rotation"], dim=-1)).mul_(flips)
    scales = pose["scale"][..., None, :] * flips
    passed_on = {-1: torch.eye(3)[None]}
    for joint, parent in enumerate(parents):
        if joint in parents:
            passed_on[joint] = rotations[:, joint].mT @ passed_on[parent] @ rotations[:, joint] * scales[:, joint]
    stretches = [passed_on[parent] for parent in parents]
    translations = torch.stack(list(map(rotate, stretches, pose["translation"].unbind(dim=1))), dim=1)
    if not translations.sum().isfinite() or not pose["rotation"].norm(dim=-1).gt(1e-6).all():
        raise ValueError("it has an empty rotation, or a position that is not finite. Repair it and export it again")
    return rotations, translations, stretches


def _frame_times(keys: list[np.ndarray], joints: int, own_rate: bool) -> tuple[np.ndarray, float]:
    if any(times.ndim != 1 or (np.diff(times) < 0).any() for times in keys):
        raise ValueError("its key times are out of order. Export it again")
    start = min(times[0] for times in keys)
    seconds = max(times[-1] for times in keys) - start
    steps = np.diff(np.unique(max(keys, key=len)))
    rate = 1 / max(float(np.median(steps)), 1e-4) if len(steps) else 30
    if not (own_rate and 9.9 < rate < 241 and len(steps) and np.ptp(steps) * rate < 0.05):
        rate = rate * math.ceil(19.9 / rate) / math.ceil(rate / 61)
    if seconds > MAX_SECONDS or seconds * rate * joints > MAX_POSES:
        raise ValueError(f"the clip lasts {seconds:.0f} s, which is too long for {joints} joints. Split it into takes")
    intervals = round(seconds * rate)
    return start + np.linspace(0, seconds, intervals + 1), round(float(intervals / seconds), 4) if intervals else 30


def _sample(keys: np.ndarray, values: np.ndarray, kind: str, times: np.ndarray) -> Tensor:
    """A track at `times`. It holds its first and last values outside its keys."""
    times, distinct = times.clip(keys[0], keys[-1]), np.append(np.diff(keys) > 0, True)
    keys, values = keys[distinct], values.reshape(len(keys), -1, values.shape[-1])[distinct]
    if kind == "STEP" or len(keys) == 1:  # the slack covers key times that were rounded up
        return torch.from_numpy(values[np.searchsorted(keys, times + 1e-4) - 1, values.shape[1] // 2])
    before = (np.searchsorted(keys, times, side="right") - 1).clip(max=len(keys) - 2)
    span = np.diff(keys)[before, None]
    share = torch.from_numpy((times[:, None] - keys[before, None]) / span).float()
    first, second = torch.from_numpy(values[before]), torch.from_numpy(values[before + 1])
    if kind == "CUBICSPLINE":  # a key is its in-tangent, its value and its out-tangent
        weights = torch.from_numpy(_HERMITE(share[:, 0].numpy())).float()[..., None]
        slopes = torch.stack([first[:, 2], second[:, 0]], dim=1) * torch.from_numpy(span).float()[..., None]
        return (weights * torch.cat([first[:, 1:2], second[:, 1:2], slopes], dim=1)).sum(dim=1)
    first, second = first[:, 0], second[:, 0]
    if values.shape[-1] == 3:
        return torch.lerp(first, second, share)
    cosine = (normalize(first, dim=-1) * normalize(second, dim=-1)).sum(dim=-1, keepdim=True)
    angle = cosine.abs().clamp(max=1).acos() / math.pi  # a slerp, up to its length
    second = torch.where(cosine < 0, -second, second)
    return (1 - share) * ((1 - share) * angle).sinc() * first + share * (share * angle).sinc() * second
