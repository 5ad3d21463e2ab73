"""Posing the canonical skeleton: its limbs, fitting it to joint positions, and two-bone inverse kinematics.

Tensors are float32, on the CPU. `REST_BONES` are the directions of the bones in the T-pose.
"""

import math

import roma
import torch
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.rotations import angle_about, arc, basis, rotate
from mdm_diffusers.motion.signals import fit_tracks, ramp

# The four limbs, always in this order: left leg, right leg, left arm, right arm.
LIMB_ROOTS = [sk.L_HIP, sk.R_HIP, sk.L_SHOULDER, sk.R_SHOULDER]
LIMB_HINGES = [sk.L_KNEE, sk.R_KNEE, sk.L_ELBOW, sk.R_ELBOW]
LIMB_ENDS = [sk.L_ANKLE, sk.R_ANKLE, sk.L_WRIST, sk.R_WRIST]
LIMBS = torch.tensor([LIMB_ROOTS, LIMB_HINGES, LIMB_ENDS]).T
ANKLES, WRISTS, TOES = LIMB_ENDS[:2], LIMB_ENDS[2:], [sk.L_FOOT, sk.R_FOOT]
HAND_LENGTH, TOE_LENGTH = 0.16, 0.06

TRUNK_CHILDREN = torch.tensor([[sk.L_HIP, sk.R_HIP, sk.SPINE1], [sk.L_COLLAR, sk.R_COLLAR, sk.NECK]])
_AIMED = ([sk.SPINE2, *LIMB_ROOTS[2:]], [sk.SPINE3, *LIMB_HINGES], LIMB_ENDS)
REST_BONES = normalize(sk.T_POSE_BONES, dim=-1)
# Knees bend backwards and elbows forwards, about axes that are square to the upper bone.
REST_HINGE_AXES = basis(REST_BONES[LIMB_HINGES], torch.tensor([[1.0, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]]))[..., 1]
# A swing is undefined opposite to where it starts, so limbs swing from the middle of their range.
_MID_RANGE = torch.tensor([[0.2, -1, 0.6], [-0.2, -1, 0.6], [1, 0, 0.6], [-1, 0, 0.6]])
_MID_RANGE_AXES = rotate(arc(REST_BONES[LIMB_HINGES], _MID_RANGE), REST_HINGE_AXES)


def _unwrapped(angles: Tensor, known: Tensor) -> Tensor:
    """Angles (frames, n) with no jump of a full turn inside any run of `known` frames."""
    laps = (angles.diff(dim=0, prepend=angles[:1]) / (2 * math.pi)).round().cumsum(dim=0)
    starts = (torch.arange(len(angles))[:, None] * ~known.roll(1, dims=0)).cummax(dim=0).values
    return angles - 2 * math.pi * (laps - laps.gather(0, starts))


def _rotated(vectors: Tensor, axis: Tensor, angle: Tensor) -> Tensor:
    return rotate(roma.rotvec_to_rotmat(axis * angle[..., None]), vectors)


def bone_directions(joints: Tensor) -> Tensor:
    """Unit vectors (frames, 22, 3) from each joint's parent. A bone with no length points as in the T-pose."""
    bones = sk.joints_to_bones(joints)
    return normalize(torch.where(bones.norm(dim=-1, keepdim=True) < 1e-6, REST_BONES, bones), dim=-1)


def posed(pelvis: Tensor, directions: Tensor) -> Tensor:
    """Joints (frames, 22, 3) of the canonical skeleton, with its bones along `directions`."""
    return sk.bones_to_joints(pelvis, sk.with_canonical_lengths(directions))


def fit_skeleton(joints: Tensor) -> tuple[Tensor, Tensor]:
    """Pose the canonical skeleton like `joints` (frames, 22, 3), with a rigid pelvis and a rigid chest.

    Returns the rotations of those two, (frames, 2, 3, 3), and the direction of every bone, (frames, 22, 3).
    """
    directions = bone_directions(joints)
    bones, rest = sk.with_canonical_lengths(directions), sk.T_POSE_BONES[TRUNK_CHILDREN]
    trunk = roma.special_procrustes(bones[:, TRUNK_CHILDREN].mT @ rest)
    # What the fit misses at each of the six joints, the bones beyond make up for by aiming at their true ends.
    misses = torch.zeros_like(bones)
    misses[:, TRUNK_CHILDREN] = bones[:, TRUNK_CHILDREN] - rest @ trunk.mT
    for level in _AIMED:
        aim = bones[:, level] + misses[:, [sk.PARENTS[joint] for joint in level]]
        misses[:, level] = aim - normalize(aim, dim=-1) * sk.BONE_LENGTHS[level, None]
        directions[:, level] = normalize(aim, dim=-1)
    directions[:, TRUNK_CHILDREN] = REST_BONES[TRUNK_CHILDREN] @ trunk.mT
    return trunk, directions


def hinge_axes(directions: Tensor, trunk: Tensor, fps: float = FPS) -> Tensor:
    """The axes (frames, 4, 3) about which the knees and elbows bend.

    A bent limb shows its axis. A straight one carries it over from the frames around, and relaxes towards a natural
    twist: for a leg, the one that its foot suggests.
    """
    upper, lower = directions[:, LIMB_HINGES], directions[:, LIMB_ENDS]
    base = trunk.repeat_interleave(2, dim=1)
    natural = rotate(arc(rotate(base, _MID_RANGE), upper) @ base, _MID_RANGE_AXES)
    natural = basis(upper, natural)[..., 1]

    twist = angle_about(upper, natural, cross(upper, lower))
    bend = vecdot(upper, lower).clamp(-1, 1).acos().rad2deg()
    overextended = ramp(twist.abs().rad2deg(), 90, 130) * ramp(bend, 60, 40)
    shown = (ramp(bend, 12, 50) * ramp(bend, 179, 170) * (1 - overextended)).square()

    toes_out = cross(directions[:, TOES], lower[:, :2])
    rest_toes_out = angle_about(
        REST_BONES[LIMB_HINGES[:2]], REST_HINGE_AXES[:2], cross(REST_BONES[TOES], REST_BONES[ANKLES])
    )
    foot_twist = angle_about(upper[:, :2], natural[:, :2], toes_out) - rest_toes_out
    relaxed = torch.zeros_like(twist)
    relaxed[:, :2] = foot_twist * ramp(toes_out.norm(dim=-1), 0.3, 0.7) * ramp(foot_twist.abs().rad2deg(), 140, 80)

    weights = 0.1 + 10 * shown + 1e3 * shown**8
    target = torch.lerp(_unwrapped(twist, shown > 1e-3), relaxed, 0.1 / weights)
    twist = fit_tracks(target[..., None], weights, stiffness=3 * (fps / FPS) ** 2)
    return _rotated(natural, upper, twist[..., 0])


def bent(limbs: Tensor, lengths: Tensor, targets: Tensor, axes: Tensor, one_way: int = 0) -> tuple[Tensor, Tensor]:
    """The upper and lower bones, each (frames, n, 3), that bring limbs' ends as near to `targets` as they can.

    Limbs stay in the plane in which they are bent; straight ones bend about their hinge `axes`.

    Args:
        limbs: (frames, n, 3, 3): the root, hinge and end of each, in metres.
        lengths: (n, 2), of the two bones.
        one_way: So many of the first limbs may not stay bent backwards.
    """
    (root, hinge, end), (a, b) = limbs.unbind(dim=2), lengths.split(1, dim=1)
    line, new_line = normalize(end - root, dim=-1), normalize(targets - root, dim=-1)
    distance = (targets - root).norm(dim=-1, keepdim=True).clamp((a - b).abs() + 1e-3, a + b)
    along = (a**2 - b**2 + distance**2) / (2 * distance)
    out = (a**2 - along**2).clamp(min=0).sqrt()

    front, pole = cross(line, axes), cross(cross(line, hinge - root), line)
    pole[:, :one_way] -= 2 * (vecdot(pole, front).clamp(max=0)[..., None] * front)[:, :one_way]
    pole += (out - pole.norm(dim=-1, keepdim=True)).clamp(min=1e-5) * front
    upper = along * new_line + out * normalize(rotate(arc(line, new_line), pole), dim=-1)
    return upper, distance * new_line - upper


def reach(pelvis: Tensor, directions: Tensor, targets: Tensor, axes: Tensor) -> Tensor:
    """As `posed`, with ankles and wrists `bent` towards `targets` (frames, 4, 3). No knee bends backwards."""
    limbs, bones = posed(pelvis, directions)[:, LIMBS], directions.clone()
    bones[:, LIMB_HINGES], bones[:, LIMB_ENDS] = bent(limbs, sk.BONE_LENGTHS[LIMBS[:, 1:]], targets, axes, one_way=2)
    return posed(pelvis, bones)
