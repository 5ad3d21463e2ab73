"""Writes one known performance as a BVH file of any rig. It shares no code with the importer or the exporter."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mdm_diffusers.motion import skeleton as sk

X, Y, Z = np.eye(3)
Z_UP = Rotation.from_euler("x", 90, degrees=True).as_matrix()
LIMB_PARTS = ("collar", "upper_arm", "forearm", "hand", "thigh", "shin", "foot", "toe")
# The left side of a T-pose, in metres.
PLACES = {
    "pelvis": (0, 0.96, 0), "head": (0, 1.6, 0.02), "collar": (0.04, 1.43, 0), "upper_arm": (0.18, 1.44, -0.01),
    "forearm": (0.46, 1.44, -0.01), "hand": (0.71, 1.44, -0.01), "thigh": (0.09, 0.91, 0), "shin": (0.09, 0.49, 0),
    "foot": (0.09, 0.08, 0), "toe": (0.09, 0.02, 0.14),
}  # fmt: skip


@dataclass(frozen=True)
class Spec:
    """A rig as one exporter writes it.

    `trunk` is "hips | spine joints | neck joints | head", and `limbs` the names of `LIMB_PARTS`, with "-" for a part
    that is missing, {} for the side and ~ for a space. `extras` are the traps in `skeleton`.
    """

    trunk: str
    limbs: str
    sides: tuple = ("Left", "Right")
    name: str = "{name}"
    unit: float = 0.01
    fps: float = 30
    rest: str = "T"  # T, A, down, bent, or the axis along which every bone lies
    orders: str = "ZXY"
    six_channels: bool = False
    world: object = None  # turns or mirrors the rest pose and the motion
    tilt: object = None  # turns only the motion
    floor: float = 0
    calibration: int = 0
    extras: str = ""
    seed: int = 0  # varies the proportions

    def joint(self, part):
        """The name in the file of a part such as "left_shin", less any numbering."""
        side, _, limb_part = part.partition("_")
        return self.limbs.split()[LIMB_PARTS.index(limb_part)].format(self.sides[side == "right"]).replace("~", " ")


@dataclass
class Joint:
    name: str
    parent: int
    place: np.ndarray
    follows: object  # the key of its turn; a number for the spine, from 0 at the hips to 1 at the chest


def turn(*degrees, order="xyz"):
    return Rotation.from_euler(order, np.stack(np.broadcast_arrays(*degrees), axis=-1), degrees=True).as_matrix()


def perform(t, action):
    """The pelvis's path, and a function that gives each part's world rotation from the T-pose, at times `t`."""
    wave = np.sin(2 * np.pi * 0.9 * t)
    pitch, height, speed, stride, reach, fold, kneel = {
        "walk": (3, 0.94, 1, 25, 0, 0, 0),
        "in place": (3, 0.94, 0, 25, 0, 0, 0),
        "lie": (-90, 0.12, 0, 3, 0, 0, 0),
        "crawl": (85, 0.55, 0.4, 12, 80, 85, 75),
    }[action]
    heading = 25 * speed * t
    turns = {"pelvis": turn(pitch, heading + 0.2 * stride * wave, 0), "world": turn(0 * t, 0, 0)}
    twist = np.stack([4 + 4 * np.sin(2 * t), -0.4 * stride * wave, 4 * np.sin(3 * t)])
    turns["chest"] = turns["pelvis"] @ turn(*twist)
    turns["neck"] = turns["chest"] @ turn(5 * wave, 10 * np.sin(t), 0)
    turns["head"] = turns["neck"] @ turn(5 * wave, 10 * np.sin(t), 0)
    for side, sign in (("left", 1), ("right", -1)):
        swing, lift = sign * stride * wave, stride * np.maximum(0, sign * np.cos(2 * np.pi * 0.9 * t)) ** 2
        parent = turns["chest"]
        for part, local in {
            "collar": turn(0, 0, sign * 4 * np.sin(4 * t)),
            "upper_arm": turn(sign * (-70 + 8 * np.sin(t + sign)), swing - reach, order="zx"),
            "forearm": turn(0, -sign * (25 - swing / 2), 0),
            "hand": turn(0, 0, 15 * wave),
        }.items():
            parent = turns[f"{side}_{part}"] = parent @ local
        parent = turns["pelvis"]
        for part, angle in {
            "thigh": -swing - fold - lift / 2,
            "shin": 8 + kneel + 2 * lift,
            "foot": swing / 3 - 8,
        }.items():
            parent = turns[f"{side}_{part}"] = parent @ turn(angle - 3 * (part == "thigh"), 0, 0)
        turns[f"{side}_toe"] = parent
    angle, radius = np.radians(heading), 1 / np.radians(25)
    path = np.stack(
        [radius * (1 - np.cos(angle)), height + 0.0004 * stride * np.cos(3.6 * np.pi * t), radius * np.sin(angle)], -1
    )
    return path, lambda key: turns[key] if isinstance(key, str) else turns["pelvis"] @ turn(*(key * twist))


def truth(seconds=2, action="walk"):
    """The performance on the canonical skeleton at 20 fps, (frames, 22, 3)."""
    path, turns = perform(np.arange(int(seconds * 20) + 1) / 20, action)
    follows = {sk.SPINE1: "pelvis", sk.SPINE2: 0.5, sk.SPINE3: 0.8, sk.NECK: "chest", sk.HEAD: "neck"}
    left = (sk.L_HIP, sk.L_KNEE, sk.L_ANKLE, sk.L_FOOT, sk.L_COLLAR, sk.L_SHOULDER, sk.L_ELBOW, sk.L_WRIST)
    keys = ("pelvis", "_thigh", "_shin", "_foot", "chest", "_collar", "_upper_arm", "_forearm")
    for joint, key in zip(left, keys, strict=True):
        follows[joint], follows[sk.MIRRORED[joint]] = (side * (key[0] == "_") + key for side in ("left", "right"))
    bones = np.zeros((len(path), sk.NUM_JOINTS, 3))
    for joint, key in follows.items():
        bones[:, joint] = turns(key) @ sk.T_POSE_BONES[joint].numpy()
    hips = path - 0.05 * turns("pelvis")[..., 1] - bones[:, [sk.L_HIP, sk.R_HIP]].mean(axis=1)
    joints = sk.bones_to_joints(torch.from_numpy(hips), torch.from_numpy(bones)).float()
    joints[..., 1] -= joints[..., 1].amin(dim=1).quantile(0.1)
    return joints


def skeleton(spec):
    """The rig's joints in a T-pose, parents first. A joint with no name is an End Site."""
    joints, extras = [], spec.extras.split()
    rng = np.random.default_rng(spec.seed)
    jitter = {part: rng.uniform(-0.015, 0.015, 3) * (spec.seed > 0) for part in ("x", "y")}
    places = {part: np.array(place, dtype=float) for part, place in PLACES.items()}
    for part, dx, dy in zip(("upper_arm", "forearm", "hand"), *jitter.values(), strict=True):
        places[part][0] += dx
        places["shin"][1] += dy / 2

    def add(name, parent, place, follows):
        joints.append(Joint(name.replace("~", " "), parent, np.array(place, dtype=float), follows))
        return len(joints) - 1

    def chain(names, parent, step, follows, start=(0, 0, 0)):
        place = joints[parent].place + start
        for name in [*names, ""]:
            parent = add(name, parent, place := place + step, follows)

    (hips_name,), spine_names, neck_names, (head_name,) = (names.split() for names in spec.trunk.split("|"))
    root = add("root", -1, (0, 0, 0), "world") if {"static_root", "ik", "flat"} & {*extras} else -1
    top = hips = leg_base = add(hips_name, root, places["pelvis"], "pelvis")
    if "split_hips" in extras:
        leg_base = add("Hips" if hips_name == "Root" else "pelvis", hips, places["pelvis"] + 0.01 * Y, "pelvis")
    for i, name in enumerate(spine_names, start=1):
        height = 1.42 if spec.limbs[0] == "-" and not neck_names else 0.96 + 0.44 * (i - 0.2) / (len(spine_names) + 0.3)
        top = add(name, top, (0, 0.96 if i == 1 and "zero_joints" in extras else height, -0.01), i / len(spine_names))
        leg_base = top if i == 1 and "biped" in extras else leg_base
    chest = top
    for i, name in enumerate(neck_names):
        top = add(
            name, top, joints[top].place if i == 0 and "zero_joints" in extras else (0, 1.5 + 0.05 * i, 0), "neck"
        )
    head = add(head_name, top, places["head"], "head")
    chain(["HeadTop_End"] * ("end_joints" in extras), head, (0, 0.15, 0.02), "head")
    if "clothes" in extras:
        chain([f"tail{i}" for i in range(6)], hips, (0, -0.1, -0.15), "pelvis")
        chain([f"cape{i}" for i in range(4)], chest, (0, -0.3, -0.04), "chest", start=(0, 0.4, -0.1))

    for side, label, mirror in zip(("left", "right"), spec.sides, (X + Y + Z, Y + Z - X), strict=True):
        ends = {}
        for part, pattern in zip(LIMB_PARTS, spec.limbs.split(), strict=True):
            key, name, place = f"{side}_{part}", pattern.format(label), places[part] * mirror
            parent = {"collar": chest + ("biped" in extras), "thigh": leg_base}.get(part, len(joints) - 1)
            parent = ends.get("last", parent) if part not in ("collar", "thigh") else parent
            if "flat" in extras and part in ("collar", "upper_arm", "thigh"):
                parent = root
            if pattern != "-":
                above = joints[parent]
                if "twists" in extras and part in ("forearm", "hand", "shin", "foot"):
                    suffix = ".001" if "flat" in extras else "Twist"
                    parent = add(above.name + suffix, parent, (above.place + place) / 2, above.follows)
                if "twist_leaves" in extras and part in ("forearm", "hand", "shin", "foot"):
                    chain([f"{above.name}_twist_01"], parent, (place - above.place) * 0.45, above.follows)
                if "connectors" in extras and part in ("collar", "thigh"):
                    parent = add(f"__{name}", parent, above.place + 0.05 * Y, above.follows)
                if "zero_joints" in extras and part == "thigh":
                    parent = add(f"{label[0]}HipJoint", parent, above.place, above.follows)
                place = above.place if "zero_joints" in extras and part == "collar" else place
                parent = add(name, parent, place, key)
            ends[part] = ends["last"] = parent
        hand, key = ends["hand"], f"{side}_hand"
        if "palms" in extras:
            hand = add(f"{label}_palm", hand, joints[hand].place + 0.08 * mirror * X, key)
        if "zero_joints" in extras:
            hand = add(f"{label[0].lower()}hand", hand, joints[hand].place, key)
        for i, finger in enumerate(["Thumb", "Index", "Middle", "Ring", "Pinky"] * ("fingers" in extras)):
            names = [f"{label}Hand{finger}{k}" for k in (1, 2, 3)]
            chain(
                names, hand, (0.035 - 0.003 * abs(i - 2)) * mirror * X, key, start=mirror * (0.05, 0, 0.04 - 0.02 * i)
            )
        if "fingers" not in extras:
            chain([], hand, 0.12 * mirror * X, key)
        toes = (0, -0.06, 0.17) if spec.limbs.endswith("-") else (0, 0, 0.07)
        tip = (0, -0.08, 0) if "no_feet" in extras else toes
        chain([f"{label}Toe_End"] * ("end_joints" in extras), ends["toe"], tip, f"{side}_foot")
        if "clothes" in extras:
            chain([f"{label}_hair{i}" for i in range(4)], head, mirror * (0.03, -0.2, -0.03), "head", start=0.3 * Y)
            chain([f"{label}_skirt{i}" for i in range(3)], hips, mirror * (0.08, -0.2, 0.05), "pelvis")
            chain([f"{label}Eye"], head, mirror * (0.015, 0.03, 0.04), "head")
        if "prop" in extras and side == "right":
            chain(["sword", "blade"], ends["hand"], 0.5 * Z, key)
        if "ik" in extras:
            target = add(f"ik_foot_{label}", root, places["foot"] * mirror, "world")
            chain([f"heel_roll_{label}", f"toe_roll_{label}"], target, 0.2 * Z, "world")
            chain([f"knee_pole_{label}"], root, 0.1 * Z, "world", start=places["shin"] * mirror + 0.5 * Z)
            chain([f"ik_hand_{label}"], root, 0.1 * Z, "world", start=places["hand"] * mirror)
    return joints


def rest_turn(spec, joints, index):
    """The rotation of a joint from the T-pose to the rest pose."""
    joint = joints[index]
    side, _, part = str(joint.follows).partition("_")
    sign = 1 if side == "left" else -1
    if spec.rest in "XYZ":
        bones = [child.place - joint.place for child in joints if child.parent == index]
        bone = next((bone for bone in bones if bone.any()), Y)
        return Rotation.align_vectors([np.eye(3)["XYZ".index(spec.rest)]], [bone])[0].as_matrix()
    if part in ("thigh", "shin", "foot", "toe"):
        return turn(0, 0, sign * (20 if "splayed" in spec.extras else 0))
    if spec.rest == "bent" and joint.follows not in ("pelvis", "world"):
        return turn(0, 0, -90) @ turn(0, 0, sign * 90 * (part in LIMB_PARTS[1:4]))
    return turn(0, 0, -sign * {"A": 45, "down": 90}.get(spec.rest, 0) * (part in LIMB_PARTS[1:4]))


def write_rig(path, spec, seconds=2, action="walk", joints=None):
    """Write the performance on the rig of `spec`, or on other `joints`."""
    joints = joints or skeleton(spec)
    travel, turns = perform(np.arange(round(seconds * spec.fps) + 1) / spec.fps, action)
    world = np.eye(3) if spec.world is None else spec.world
    tilt = np.eye(3) if spec.tilt is None else spec.tilt
    rests = [rest_turn(spec, joints, index) for index in range(len(joints))]
    moving = next(index for index, joint in enumerate(joints) if joint.follows != "world")
    rotations = [
        tilt @ world @ turns(joint.follows) @ rest.T @ world.T for joint, rest in zip(joints, rests, strict=True)
    ]
    chest = next((index for index, joint in enumerate(joints) if joint.follows == 1), None)
    carriers = {"thigh": moving, "collar": chest, "upper_arm": chest}
    positions, header, columns = {}, ["HIERARCHY"], []

    def describe(index):
        joint, parent = joints[index], joints[index].parent
        offset = world @ (rests[parent] @ (joint.place - joints[parent].place) if index else joint.place) / spec.unit
        above, origin = (rotations[parent], positions[parent]) if index else (np.eye(3)[None], 0 * travel)
        carrier = carriers.get(str(joint.follows).partition("_")[2])
        positions[index] = origin + above @ offset
        if index == moving:
            positions[index] = (travel + spec.floor * Y) @ (tilt @ world).T / spec.unit
        elif (
            carrier is not None
            and spec.six_channels
            and (parent == 0 or ("biped" in spec.extras and "upper" not in joint.follows))
        ):
            # Biped's and Rigify's limbs hang from other joints than the pelvis and chest that carry them.
            bone = world @ rests[carrier] @ (joint.place - joints[carrier].place) / spec.unit
            positions[index] = positions[carrier] + rotations[carrier] @ bone
        name = spec.name.format(name=joint.name, index=index)
        header.extend([f"{'JOINT' if index else 'ROOT'} {name}" if joint.name else "End Site", "{"])
        header.append("OFFSET " + " ".join(f"{value:.6g}" for value in offset))
        if joint.name:
            order = (orders := spec.orders.split())[index % len(orders)]
            channels = [f"{axis}rotation" for axis in order]
            values = Rotation.from_matrix(above.swapaxes(1, 2) @ rotations[index]).as_euler(order, degrees=True)
            opening = np.zeros(3)
            if spec.six_channels or index <= moving:
                shift = offset * ("displacement" in spec.extras)
                local = ((positions[index] - origin)[:, None] @ above)[:, 0]
                channels[:0] = [f"{axis}position" for axis in "XYZ"]
                values, opening = np.hstack([local - shift, values]), np.append(offset - shift, opening)
            columns.append(np.vstack([*[opening] * spec.calibration, values]))
            header.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        for child, other in enumerate(joints):
            if other.parent == index:
                describe(child)
        header.append("}")

    describe(0)
    header += ["MOTION", f"Frames: {len(columns[0])}", f"Frame Time: {1 / spec.fps:.7f}"]
    np.savetxt(path, np.hstack(columns), fmt="%.6g", header="\n".join(header), comments="", encoding="utf-8")
    return path


def nameless(spec):
    return replace(spec, name="j{index}")
