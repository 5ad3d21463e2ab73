"""Synthetic motions with known answers."""

import math

import roma
import torch

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_HINGES, LIMB_ROOTS, bone_directions, posed, reach
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import rotate, yaw
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Animation

X, Y, Z = torch.eye(3)


def turned(joints, degrees):
    """Turned about the origin by one angle, or by one for each frame."""
    return joints @ yaw(torch.as_tensor(degrees).float().deg2rad()).mT


def pose(frames, **rotation_vectors):
    """Forward kinematics from the T-pose. Keywords are joint names; values are rotation vectors in degrees."""
    vectors = torch.zeros(frames, len(RIG.names), 3)
    for name, vector in rotation_vectors.items():
        vectors[:, sk.JOINT_NAMES.index(name)] = vector
    animation = Animation(RIG, roma.rotvec_to_rotmat(vectors.deg2rad()), RIG.offsets.expand(frames, -1, -1), 20)
    return animation.world()[1][:, : sk.NUM_JOINTS]


def walk(frames=60, speed=0.04, lift=0.1, climb=0.0):
    """A walk along +Z with a stride a second, and which feet are planted from each frame to the next."""
    cycle = torch.arange(frames)[:, None] / 20 + torch.tensor([0, 0.5])
    swing = ((cycle % 1 - 0.6) / 0.4).clamp(min=0)
    progress = 20 * (cycle.floor() + (1 - (math.pi * swing).cos()) / 2 - torch.tensor([0, 0.5]) + 0.3)
    heading = speed * Z + climb * Y
    ankles = sk.T_POSE[ANKLES] + progress[..., None] * heading + lift * (math.pi * swing).sin()[..., None] * Y
    phase = 2 * math.pi * cycle[:, :1]
    pelvis = sk.T_POSE[0] + 20 * cycle[:, :1] * heading - (0.06 + 6 * climb) * Y + 0.03 * phase.sin() * X
    arms = {"left_shoulder": -70 * Z, "right_shoulder": 70 * Z, "left_elbow": (20 * phase.cos() - 40) * Y}
    directions = bone_directions(pose(frames, **arms))
    targets = posed(pelvis, directions)[:, LIMB_ENDS]
    targets[:, :2] = ankles
    joints = reach(pelvis, directions, targets, torch.stack([X, X, -Y, Y]).expand(frames, 4, 3))
    return joints, ankles.diff(dim=0).norm(dim=-1) < 1e-5


def noisy(joints, size, seed=0):
    return joints + size * torch.randn(joints.shape, generator=torch.Generator().manual_seed(seed))


def length_error(joints):
    return (sk.joints_to_bones(joints).norm(dim=-1) - sk.BONE_LENGTHS).abs().max()


def bends(joints):
    """The angles (frames, 4) of the knees and elbows, in degrees."""
    upper, lower = joints[:, LIMB_HINGES] - joints[:, LIMB_ROOTS], joints[:, LIMB_ENDS] - joints[:, LIMB_HINGES]
    return torch.cosine_similarity(upper, lower, dim=-1).clamp(-1, 1).acos().rad2deg()


def joints_of(rotations, pelvis):
    return sk.bones_to_joints(pelvis, rotate(rotations[:, [0, *sk.PARENTS[1:]]], sk.T_POSE_BONES))


def swaying(seed, frames=40):
    """A loop in which every joint swings about an axis of its own."""
    generator = torch.Generator().manual_seed(seed)
    axes, phases = torch.randn(22, 3, generator=generator) * 0.4, torch.rand(22, generator=generator)
    waves = torch.sin(2 * torch.pi * (torch.arange(frames)[:, None] / frames + phases))
    rotations = roma.rotvec_to_rotmat(waves[..., None] * axes)
    pelvis = torch.tensor([0, 1.0, 0]) + torch.arange(frames)[:, None] / frames * torch.tensor([0.5, 0, 1])
    return Motion(joints_of(rotations, pelvis), cycle=(0.5, 1), rotations=rotations)
