"""The canonical 22-joint HumanML3D skeleton. Metres; Y is up, +Z forward and +X the body's left."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

JOINT_NAMES = (
    "pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2", "left_ankle", "right_ankle",
    "spine3", "left_foot", "right_foot", "neck", "left_collar", "right_collar", "head", "left_shoulder",
    "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist",
)  # fmt: skip
NUM_JOINTS = len(JOINT_NAMES)
(
    PELVIS, L_HIP, R_HIP, SPINE1, L_KNEE, R_KNEE, SPINE2, L_ANKLE, R_ANKLE, SPINE3, L_FOOT, R_FOOT, NECK, L_COLLAR,
    R_COLLAR, HEAD, L_SHOULDER, R_SHOULDER, L_ELBOW, R_ELBOW, L_WRIST, R_WRIST,
) = range(NUM_JOINTS)  # fmt: skip

PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
MIRRORED = (0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16, 19, 18, 21, 20)
LOWER_BODY = (PELVIS, L_HIP, R_HIP, L_KNEE, R_KNEE, L_ANKLE, R_ANKLE, L_FOOT, R_FOOT)

# A bone takes the index of the joint at its far end, so entry 0 is empty.
BONE_LENGTHS = torch.tensor([
    0.0, 0.10307395, 0.10988335, 0.13156825, 0.39362314, 0.39018813, 0.14319026, 0.43243298, 0.42564332, 0.05736471,
    0.14338174, 0.14941867, 0.21935999, 0.13748683, 0.14338283, 0.10303927, 0.13161398, 0.12298431, 0.25683984,
    0.26309186, 0.26601186, 0.26987630,
])  # fmt: skip

_LEFT_AND_CENTRE_DIRECTIONS = {
    L_HIP: (0.56, -0.81, -0.15), L_KNEE: (0.11, -0.99, 0.0), L_ANKLE: (-0.04, -1.0, -0.08),
    L_FOOT: (0.26, -0.42, 0.87), SPINE1: (0.0, 0.95, -0.29), SPINE2: (0.0, 0.98, 0.19), SPINE3: (0.0, 1.0, 0.05),
    NECK: (0.0, 0.99, -0.16), HEAD: (0.0, 0.87, 0.49), L_COLLAR: (0.56, 0.81, -0.15),
    L_SHOULDER: (0.92, 0.36, -0.1), L_ELBOW: (0.99, -0.05, -0.1), L_WRIST: (1.0, 0.04, -0.02),
}  # fmt: skip


def joints_to_bones(joints: Tensor) -> Tensor:
    """Vectors from each joint's parent to the joint, (..., 22, 3). The pelvis's is zero."""
    return joints - joints[..., [PELVIS, *PARENTS[1:]], :]


def bones_to_joints(pelvis: Tensor, bones: Tensor) -> Tensor:
    """Joint positions (..., 22, 3) from the pelvis position (..., 3) and bone vectors (..., 22, 3)."""
    joints = [pelvis]
    for joint in range(1, NUM_JOINTS):
        joints.append(joints[PARENTS[joint]] + bones[..., joint, :])
    return torch.stack(joints, dim=-2)


def with_canonical_lengths(bones: Tensor) -> Tensor:
    """Bones (..., 22, 3) with their directions kept and the canonical skeleton's lengths."""
    return normalize(bones, dim=-1) * BONE_LENGTHS.to(bones)[:, None]


def _t_pose_bones() -> Tensor:
    directions = torch.zeros(NUM_JOINTS, 3)
    for joint, (x, y, z) in _LEFT_AND_CENTRE_DIRECTIONS.items():
        directions[MIRRORED[joint]] = torch.tensor([-x, y, z])
        directions[joint] = torch.tensor([x, y, z])
    return with_canonical_lengths(directions)


T_POSE_BONES = _t_pose_bones()
T_POSE = bones_to_joints(torch.zeros(3), T_POSE_BONES)
T_POSE[:, 1] -= T_POSE[:, 1].min()
