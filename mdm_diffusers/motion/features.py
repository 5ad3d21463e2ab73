"""HumanML3D's 263 features a frame, to and from joint positions.

The conventions are the official ones, oddities included, because the paper's checkpoints were trained on them.
"""

import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.rotations import arc, rotate, yaw

NUM_FEATURES = 263
TURN = slice(0, 1)  # half the angle turned before the next frame
STEP = slice(1, 3)  # the pelvis's step in x and z
TRACK = slice(0, 3)  # the turn and the step
HEIGHT = slice(3, 4)
POSITIONS = slice(4, 67)  # joints 1-21
ROTATIONS = slice(67, 193)  # joints 1-21
VELOCITIES = slice(193, 259)  # joints 0-21
CONTACTS = slice(259, 263)
GROUPS = (TURN, STEP, HEIGHT, POSITIONS, ROTATIONS, VELOCITIES, CONTACTS)
CONTACT_JOINTS = (sk.L_ANKLE, sk.L_FOOT, sk.R_ANKLE, sk.R_FOOT)

TRAJECTORY, LOWER_BODY, UPPER_BODY = range(3)


def _feature_parts() -> Tensor:
    joint_part = torch.tensor([LOWER_BODY if j in sk.LOWER_BODY else UPPER_BODY for j in range(sk.NUM_JOINTS)])
    parts = torch.full((NUM_FEATURES,), LOWER_BODY)
    parts[TRACK] = TRAJECTORY
    parts[POSITIONS] = joint_part[1:].repeat_interleave(3)
    parts[ROTATIONS] = joint_part[1:].repeat_interleave(6)
    parts[VELOCITIES] = joint_part.repeat_interleave(3)
    return parts


def _rest_directions() -> Tensor:
    directions = torch.tensor([0.0, -1.0, 0.0]).repeat(sk.NUM_JOINTS, 1)
    directions[[sk.L_HIP, sk.L_COLLAR]] = torch.tensor([1.0, 0.0, 0.0])
    directions[[sk.R_HIP, sk.R_COLLAR]] = torch.tensor([-1.0, 0.0, 0.0])
    directions[[sk.SPINE1, sk.SPINE2, sk.SPINE3, sk.NECK]] = torch.tensor([0.0, 1.0, 0.0])
    directions[[sk.L_FOOT, sk.R_FOOT, sk.HEAD]] = torch.tensor([0.0, 0.0, 1.0])
    return directions


FEATURE_PARTS = _feature_parts()  # (263,): TRAJECTORY, LOWER_BODY or UPPER_BODY
_REST_DIRECTIONS = _rest_directions().double()
# What each bone's rotation is relative to; 0 is the facing. The collars start chains of their own.
_ROTATION_BASES = [0 if j in (sk.L_COLLAR, sk.R_COLLAR) else sk.PARENTS[j] for j in range(1, sk.NUM_JOINTS)]


def to_canonical_skeleton(joints: Tensor) -> Tensor:
    """Give joints (frames, 22, 3) the canonical bone lengths, and scale their travel by leg length."""
    bones = sk.joints_to_bones(joints)
    leg = [sk.R_KNEE, sk.R_ANKLE]
    scale = sk.BONE_LENGTHS[leg].sum().item() / bones[0, leg].norm(dim=-1).sum()
    return sk.bones_to_joints(joints[:, sk.PELVIS] * scale, sk.with_canonical_lengths(bones))


def _heading(rightward: Tensor) -> Tensor:
    """The angle about +Y from +Z to the facing of a body whose right side is along `rightward` (..., 3)."""
    return torch.atan2(rightward[..., 2], -rightward[..., 0])


def joints_to_features(joints: Tensor, *, keep_floor: bool = False) -> Tensor:
    """Encode n frames of joints (n, 22, 3) at 20 fps as float32 features (n - 1, 263) on the CPU.

    The clip is moved to start at the origin facing +Z. Its lowest point becomes the floor, unless `keep_floor`.
    """
    if len(joints) < 2:
        raise ValueError("Features need at least two frames of motion.")
    p = to_canonical_skeleton(joints.detach().cpu().double())
    origin = p[0, sk.PELVIS].clone()
    origin[1] = 0 if keep_floor else p[..., 1].min()
    hips, shoulders = p[0, sk.R_HIP] - p[0, sk.L_HIP], p[0, sk.R_SHOULDER] - p[0, sk.L_SHOULDER]
    p = (p - origin) @ yaw(_heading(hips + shoulders))

    # The hips really do enter with the opposite sign here.
    across = p[:, sk.L_HIP] - p[:, sk.R_HIP] + p[:, sk.R_SHOULDER] - p[:, sk.L_SHOULDER]
    across = torch.nn.functional.normalize(across, dim=-1)
    heading = _heading(torch.from_numpy(gaussian_filter1d(across.numpy(), 20, axis=0, mode="nearest")))
    heading[0] = 0
    world = torch.cat([yaw(-heading)[:, None], arc(_REST_DIRECTIONS[1:], sk.joints_to_bones(p)[:, 1:])], dim=1)
    return lay_out_features(p, heading, world[:, _ROTATION_BASES].mT @ world[:, 1:])


def lay_out_features(joints: Tensor, heading: Tensor, rotations: Tensor) -> Tensor:
    """Features (n - 1, 263) of n frames, in float32.

    Args:
        joints: (n, 22, 3) in the world.
        heading: (n,) the direction that counts as ahead, in radians to the left of +Z.
        rotations: (n, 21, 3, 3), what is to be stored for joints 1-21.
    """
    to_local, steps = yaw(-heading), joints.diff(dim=0)
    positions = (joints[:, 1:] - joints[:, :1] * joints.new_tensor([1, 0, 1])) @ to_local.mT
    # The official half angle jumps to the wrong sign when the heading passes 180 degrees; this one does not.
    turn = (torch.remainder(-heading.diff() + torch.pi, 2 * torch.pi) - torch.pi) / 2
    columns = [
        turn[:, None],
        rotate(to_local[1:], steps[:, sk.PELVIS])[:, [0, 2]],
        joints[:-1, sk.PELVIS, 1:2],
        positions[:-1].flatten(1),
        rotations[:-1, :, :, :2].mT.flatten(1),
        (steps @ to_local[:-1].mT).flatten(1),
        contacts_of(steps),
    ]
    return torch.cat(columns, dim=1).float()


def contacts_of(steps: Tensor) -> Tensor:
    """The contact features (frames, 4), from how far each joint moves to the next frame, (frames, 22, 3)."""
    return steps[:, CONTACT_JOINTS].square().sum(dim=-1) < 0.002


def headings(features: Tensor) -> Tensor:
    """(..., frames): where each frame of features (..., frames, 263) faces, in radians to the left of the first."""
    turn = features[..., TURN.start]
    return -2 * (turn.cumsum(dim=-1) - turn)


def local_joints(features: Tensor) -> Tensor:
    """The joints (..., 22, 3) in features (..., 263), over the origin and facing +Z."""
    pelvis = torch.nn.functional.pad(features[..., HEIGHT], (1, 1))
    return torch.cat([pelvis, features[..., POSITIONS]], dim=-1).unflatten(-1, (sk.NUM_JOINTS, 3))


def features_to_joints(features: Tensor) -> Tensor:
    """Decode features (..., frames, 263) to joints (..., frames, 22, 3), starting at the origin."""
    to_world = yaw(headings(features))
    steps = features.new_zeros(*features.shape[:-1], 3)
    steps[..., 1:, ::2] = features[..., :-1, STEP]
    ground = rotate(to_world, steps).cumsum(dim=-2)
    return local_joints(features) @ to_world.mT + ground[..., None, :]
