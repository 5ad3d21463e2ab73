"""Reading `.npz` files of joint rotations: those of the SMPL family, as in AMASS, and Kimodo's.

No body model is needed. SMPL's rotations go on the canonical skeleton, whose T-pose is SMPL's rest pose.
"""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import roma
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mdm_diffusers.formats.arrays import as_tensor, chosen_clip
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.rigs.axes import axis_name, find_up
from mdm_diffusers.rigs.mapping import FPS_RANGE, RigMapping
from mdm_diffusers.rigs.rig import Animation, Rig, spread
from mdm_diffusers.rigs.standard import BODY, STANDARD_RIG
from mdm_diffusers.rigs.world import from_world

MAX_ARRAY_BYTES = 2**29
Arrays = Mapping[str, np.ndarray]
_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate", "frame_rate", "fps")
_KIMODO_FPS = 30
_FIRST_FINGER = {22: None, 24: None, 52: 22, 55: 25}  # by the number of joints: the body alone, SMPL, SMPL-H, SMPL-X
_FINGER_ORDER = [4, 0, 1, 3, 2]  # SMPL's hands go index, middle, little, ring, thumb
_PELVIS_HEIGHT = {"smpl": -0.22, "smplx": -0.35}  # `trans` moves the model's origin, which is in the chest
_SMPLX_ARMS = {  # at rest they hang lower than SMPL's
    sk.L_ELBOW: (0.95, -0.27, -0.16), sk.R_ELBOW: (-0.99, -0.13, -0.1),
    sk.L_WRIST: (1, 0.09, 0), sk.R_WRIST: (-1, 0, -0.06),
}  # fmt: skip


def read_npz(path: Path, mapping: RigMapping) -> tuple[Animation, RigMapping]:
    """The file's animation, and the mapping with what the format itself says added to it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
                raise ValueError("its arrays are larger than 512 MiB. Split it into shorter takes")
        with np.load(path, allow_pickle=False) as arrays:
            animation = _kimodo(arrays, mapping) if "posed_joints" in arrays else _smpl(arrays, mapping)
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError):
        raise ValueError("it is not a whole .npz archive. Save it again with numpy.savez") from None
    if animation.rig.names[0] == STANDARD_RIG.names[0] and not mapping.up:  # AMASS has Z up, whatever the rest pose
        positions = animation.select(spread(range(animation.num_frames), 300)).world()[1]
        mapping = replace(mapping, up=axis_name(find_up(positions, BODY, at_rest=None, declares_y=False)))
    return animation, replace(mapping, up=mapping.up or "+y", mirrored=bool(mapping.mirrored))


def _smpl(arrays: Arrays, mapping: RigMapping) -> Animation:
    poses, count = _smpl_poses(arrays), sk.NUM_JOINTS
    chosen_clip(1, mapping.clip)
    if poses.shape[1] not in _FIRST_FINGER:
        raise ValueError(f"its poses have {poses.shape[1]} joints. Save those of SMPL, SMPL-H or SMPL-X")
    is_smplx = poses.shape[1] == 55 or "smplx" in str(arrays.get("surface_model_type"))
    if first := _FIRST_FINGER[poses.shape[1]]:
        fingers = poses[:, first:].unflatten(1, (2, 5, 3))[:, :, _FINGER_ORDER].flatten(1, 3)
        poses, count = torch.cat([poses[:, :count], fingers], dim=1), len(STANDARD_RIG.names)
    rig = STANDARD_RIG.select(list(range(count)))
    for joint, direction in _SMPLX_ARMS.items() if is_smplx else ():
        rig.offsets[joint] = normalize(torch.tensor(direction), dim=0) * sk.BONE_LENGTHS[joint]
    translations = rig.offsets.repeat(len(poses), 1, 1)
    if (travel := _first_of(arrays, "trans", "transl")) is not None:
        if travel.shape != (len(poses), 3):
            raise ValueError(f"its translations have the shape {tuple(travel.shape)}. Save one for each pose")
        translations[:, 0] = travel + torch.tensor([0, _PELVIS_HEIGHT["smplx" if is_smplx else "smpl"], 0])
    return Animation(rig, roma.rotvec_to_rotmat(poses[:, :count]), translations, _frame_rate(arrays, mapping))


def _smpl_poses(arrays: Arrays) -> Tensor:
    """Rotation vectors (frames, joints, 3), which a file holds whole or in parts."""
    parts = [_first_of(arrays, "poses")]
    if parts[0] is None:
        parts = [_first_of(arrays, "root_orient", "global_orient"), _first_of(arrays, "pose_body", "body_pose")]
        parts += [hands for hands in [_first_of(arrays, "pose_hand")] if hands is not None and hands.shape[-1] == 90]
    found = [part for part in parts if part is not None]
    if len(found) < len(parts):
        raise ValueError(
            f"its arrays are {', '.join(list(arrays)[:10]) or 'none'}. "
            "Save poses and trans as AMASS does, or posed_joints and global_rot_mats as Kimodo does"
        )
    if any(part.ndim not in (2, 3) or len(part) != len(found[0]) or part[0].numel() % 3 for part in found):
        raise ValueError("its poses are not three angles for each joint in each frame. Save them as rotation vectors")
    return torch.cat([part.reshape(len(part), -1, 3) for part in found], dim=1)


def _kimodo(arrays: Arrays, mapping: RigMapping) -> Animation:
    """Its rotations are from a T-pose, so each bone's offset there follows from any frame."""
    positions, rotations = as_tensor(arrays["posed_joints"]), _first_of(arrays, "global_rot_mats")
    if rotations is None or positions.ndim not in (3, 4) or rotations.shape != (*positions.shape[:-1], 3, 3):
        raise ValueError("it lacks global_rot_mats for its posed_joints. Use the file as Kimodo wrote it")
    positions, rotations = (positions, rotations) if positions.ndim == 4 else (positions[None], rotations[None])
    clip = chosen_clip(len(positions), mapping.clip)
    positions, rotations = positions[clip], rotations[clip]
    names, parents = _kimodo_skeleton(positions.shape[1])
    bones = rotate(rotations[:, parents[1:]].mT, positions[:, 1:] - positions[:, parents[1:]])
    rig = Rig(names, parents, pad(bones.median(dim=0).values, (0, 0, 1, 0)))
    return from_world(rig, rotations, positions, [0], _frame_rate(arrays, mapping, _KIMODO_FPS))


def _kimodo_skeleton(count: int) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Names and parents of SMPL-X's 22 joints, or of SOMA's 30 or 77."""
    if count == sk.NUM_JOINTS:
        return sk.JOINT_NAMES, sk.PARENTS
    if count not in (30, 77):
        raise ValueError(f"its {count} joints are neither SOMA's nor SMPL-X's. Use one of Kimodo's models of people")
    names: list[str] = []
    parents: list[int] = []

    def add(parent: str | None, chain: str, prefix: str = "") -> None:
        for index, name in enumerate(chain.split()):
            parents.append(len(names) - 1 if index or not parent else names.index(parent))
            names.append(prefix + name)

    full = count == 77
    add(None, "Hips Spine1 Spine2 Chest Neck1 Neck2 Head" + " HeadEnd" * full)
    for name in ("Jaw", "LeftEye", "RightEye"):
        add("Head", name)
    for side in ("Left", "Right"):
        add("Chest", "Shoulder Arm ForeArm Hand", side)
        for finger in ("Thumb", "Index", "Middle", "Ring", "Pinky") if full else ("Thumb", "Middle"):
            add(f"{side}Hand", ("1 2 3 " if finger == "Thumb" else "1 2 3 4 ") * full + "End", f"{side}Hand{finger}")
    for side in ("Left", "Right"):
        add("Hips", "Leg Shin Foot ToeBase" + " ToeEnd" * full, side)
    return tuple(names), tuple(parents)


def _first_of(arrays: Arrays, *keys: str) -> Tensor | None:
    return next((as_tensor(arrays[key]) for key in keys if key in arrays), None)


def _frame_rate(arrays: Arrays, mapping: RigMapping, default: float = 0) -> float:
    stated = None if mapping.fps else _first_of(arrays, *_RATE_KEYS)
    fps = mapping.fps or (default if stated is None else round(float(stated.flatten()[0]), 4))
    if not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise ValueError("it has no usable frame rate. Save it with mocap_framerate, or put fps = 30 in a mapping file")
    return fps
