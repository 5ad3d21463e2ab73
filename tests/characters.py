"""Generated glTF characters, and a player that evaluates glTF as its specification says."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from formats.test_export import require
from scipy.spatial.transform import Rotation

from mdm_diffusers.formats.gltf_file import INDICES, VERTICES, Gltf

FINGERS = {"Index": 1.5, "Middle": 0.5, "Ring": -0.5, "Pinky": -1.5}


def skeleton(thigh=0.42, shin=0.42, hips=0.09, arm=0.28, droop=0, ankle=0.08, fingers=False, helpers=False):
    """Joints as name: (parent, position), in metres. The arms `droop` from a T-pose by so many degrees."""
    top = ankle + shin + thigh
    joints = {"Root": (None, (0, 0, 0)), "Hips": ("Root", (0, top + 0.05, 0))}
    for name, height in {"Spine": 0.17, "Spine1": 0.3, "Spine2": 0.42, "Neck": 0.58, "Head": 0.68}.items():
        joints[name] = (list(joints)[-1], (0, top + height, 0))
    for side, x in (("Left", 1), ("Right", -1)):
        down = Rotation.from_euler("z", -droop, degrees=True)
        along = {"Arm": ("Shoulder", 0, 0), "ForeArm": ("Arm", arm, 0), "Hand": ("ForeArm", 2 * arm, 0)}
        if helpers:
            along["ArmTwist"] = ("Arm", 0.3 * arm, 0)
        for bone in range(3 * fingers):
            for name, z in FINGERS.items():
                reach = 2 * arm + 0.09 + 0.03 * bone
                along[f"{name}{bone}"] = (f"{name}{bone - 1}" if bone else "Hand", reach, z * (0.02 + 0.008 * bone))
            along[f"Thumb{bone}"] = (f"Thumb{bone - 1}" if bone else "Hand", 2 * arm + 0.03 + bone / 60, 0.03 * bone)
        own = {"Shoulder": ("Spine2", (0.04, top + 0.52, 0))}
        for name, (parent, reach, z) in along.items():
            own[name] = (side + parent, down.apply([reach, 0, z]) + np.array([0.18, top + 0.52, 0]))
        own["UpLeg"], own["Leg"] = ("Hips", (hips, top, 0)), (f"{side}UpLeg", (hips, ankle + shin, 0.005))
        own["Foot"], own["Toe"] = (f"{side}Leg", (hips, ankle, 0)), (f"{side}Foot", (hips, 0.02, 0.13))
        if helpers:
            own["FootIK"], own["KneePole"] = ("Root", own["Foot"][1]), ("Root", (hips, shin, 0.6))
        joints |= {side + name: (parent, np.multiply(at, (x, 1, 1))) for name, (parent, at) in own.items()}
    return joints


def matrix(rotation=None, translation=(0, 0, 0), scale=1):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = (np.eye(3) if rotation is None else rotation.as_matrix()) * scale, translation
    return result


def character(path, joints=None, armature=None, seed=0, posed=0.0):
    """Write a GLB whose joints have random axes, with a small skinned triangle at each, and one clip named Idle.

    The joints stand where `joints` has them, whatever the `armature` node's matrix. Their nodes are left turned from
    the bind pose by about `posed` radians.
    """
    joints, armature = joints or skeleton(), np.eye(4) if armature is None else armature
    names, random, size = list(joints), np.random.default_rng(seed), np.cbrt(np.linalg.det(armature))
    world = {name: matrix(Rotation.from_quat(random.normal(size=4)), at, size) for name, (_, at) in joints.items()}
    document = Gltf({"asset": {"version": "2.0"}, "scene": 0, "extensionsUsed": ["ACME_notes"]})
    for name, (parent, _) in joints.items():
        local = np.linalg.inv(world.get(parent, armature)) @ world[name]
        turn = Rotation.from_matrix(local[:3, :3]) * Rotation.from_rotvec(random.normal(size=3) * posed * bool(parent))
        children = [index for index, child in enumerate(names) if joints[child][0] == name]
        node = {"name": name, "translation": local[:3, 3].tolist(), "rotation": turn.as_quat().tolist()}
        document.add("nodes", **node, **({"children": children} if children else {}))
    corners = np.array([at for _, at in joints.values()])[:, None] + 0.02 * np.eye(3)
    first = np.array([1, 0, 0, 0], np.uint8)
    arrays = {
        "POSITION": corners.reshape(-1, 3),
        "JOINTS_0": np.arange(len(names), dtype=np.uint8).repeat(3)[:, None] * first,
        "WEIGHTS_0": np.ones((3 * len(names), 1)) * first,
    }
    primitive = {
        "attributes": {key: document.add_array(array, VERTICES) for key, array in arrays.items()},
        "indices": document.add_array(np.arange(3 * len(names), dtype=np.uint16), INDICES),
        "material": document.add("materials", name="Skin", extensions={"ACME_notes": {"kept": [1, None, "é"]}}),
    }
    unbind = document.add_array(np.linalg.inv(np.stack(list(world.values()))).swapaxes(1, 2).round(7))
    skin = document.add("skins", joints=list(range(len(names))), inverseBindMatrices=unbind)
    top = document.add("nodes", name="Armature", children=[0], matrix=armature.T.ravel().tolist())
    body = document.add("nodes", name="Body", skin=skin, mesh=document.add("meshes", primitives=[primitive]))
    document.add("scenes", nodes=[top, body])
    add_clip(document, "Idle", 1, "translation", [0, 1], [document.json["nodes"][1]["translation"]] * 2)
    document.write(path)
    return path


def add_clip(document, name, node, path, times, values, interpolation="LINEAR"):
    keys, output = (document.add_array(np.array(array, float)) for array in (times, values))
    samplers = [{"input": keys, "output": output, "interpolation": interpolation}]
    channels = [{"sampler": 0, "target": {"node": node, "path": path}}]
    document.add("animations", name=name, samplers=samplers, channels=channels)


def play(path, rest=False):
    """Each node's world matrices (frames, 4, 4) by name, at the keys of the file's last clip."""
    document = Gltf.read(path)
    nodes, clip, tracks, world = document.json["nodes"], document.json["animations"][-1], {}, {}
    for channel in [] if rest else clip["channels"]:
        values = document.array(clip["samplers"][channel["sampler"]]["output"])
        tracks[channel["target"]["node"], channel["target"]["path"]] = values[:1] if len(values) == 2 else values
    frames = max(map(len, tracks.values()), default=1)

    def visit(index, parent):
        node, local = nodes[index], np.tile(np.eye(4), (frames, 1, 1))
        turn = Rotation.from_quat(tracks.get((index, "rotation"), node.get("rotation", [0, 0, 0, 1])))
        local[:, :3, :3] = turn.as_matrix() * node.get("scale", 1)
        local[:, :3, 3] = tracks.get((index, "translation"), node.get("translation", 0))
        own = world[node.get("name", index)] = parent @ np.reshape(node.get("matrix", np.eye(4)), (4, 4)).T @ local
        for child in node.get("children", []):
            visit(child, own)

    for top in document.json["scenes"][0]["nodes"]:
        visit(top, np.eye(4))
    return world


def points(world, names):
    return np.stack([world[name][:, :3, 3] for name in names], axis=1)


def findings(path):
    """The codes of the Khronos validator's errors and warnings."""
    tests = Path(__file__).parent
    require(shutil.which("node") and (tests / "node_modules/gltf-validator").is_dir(), "`npm install` in tests/")
    report = subprocess.run(["node", tests / "validate_gltf.js", path], capture_output=True, check=True)
    return sorted(message["code"] for message in json.loads(report.stdout)["messages"] if message["severity"] < 2)
