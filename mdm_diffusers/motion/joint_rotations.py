"""Joint rotations that agree with joint positions. Tensors are float32, on the CPU.

Rotations are relative to `skeleton.T_POSE`, in which every joint's axes are the world's. Positions leave the twist
of each bone open. Where a motion does not give it, it is guessed: knees and elbows are hinges, and soles lie flat.
"""

import math
from dataclasses import replace

import roma
import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import (
    ANKLES,
    HAND_LENGTH,
    LIMB_ENDS,
    LIMB_HINGES,
    LIMB_ROOTS,
    LIMBS,
    REST_BONES,
    REST_HINGE_AXES,
    TOE_LENGTH,
    TOES,
    TRUNK_CHILDREN,
    WRISTS,
    bone_directions,
    fit_skeleton,
    hinge_axes,
)
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.rotations import angle_about, arc, basis, rotate, slerp
from mdm_diffusers.motion.signals import ramp

_ONLY_CHILDREN = [joint for joint in range(1, sk.NUM_JOINTS) if joint not in TRUNK_CHILDREN]
_SWINGING = [sk.PARENTS[joint] for joint in _ONLY_CHILDREN]
_UP = torch.tensor([0.0, 1.0, 0.0])
_FOOT_AXES = normalize(cross(_UP[None], REST_BONES[TOES]), dim=-1)


def rotations_of(motion: Motion) -> Tensor:
    """The motion's own rotations (frames, 22, 3, 3), or a guess from its positions if it has none."""
    if motion.rotations is None:
        return world_rotations(motion.joints, motion.fps)
    return aligned_rotations(motion.joints, motion.rotations)


def world_rotations(joints: Tensor, fps: float = FPS) -> Tensor:
    """A guess at each joint's rotation from the T-pose, (frames, 22, 3, 3), from positions (frames, 22, 3)."""
    trunk, directions = fit_skeleton(joints)
    pelvis, chest = trunk.unbind(dim=1)
    world = torch.empty(len(joints), sk.NUM_JOINTS, 3, 3)
    world[:, sk.PELVIS], world[:, sk.SPINE3] = pelvis, chest
    spine = roma.rotmat_to_rotvec(pelvis.mT @ chest)
    world[:, sk.SPINE1] = _swung(pelvis @ roma.rotvec_to_rotmat(spine / 3), sk.SPINE2, directions)
    world[:, sk.SPINE2] = _swung(pelvis @ roma.rotvec_to_rotmat(spine * 2 / 3), sk.SPINE3, directions)
    world[:, [sk.NECK, sk.L_COLLAR, sk.R_COLLAR]] = _swung(chest[:, None], [sk.HEAD, *LIMB_ROOTS[2:]], directions)
    world[:, sk.HEAD] = world[:, sk.NECK]

    axes = hinge_axes(directions, trunk, fps)
    world[:, LIMB_ROOTS] = _aligned(LIMB_HINGES, directions, REST_HINGE_AXES, axes)
    world[:, LIMB_HINGES] = world[:, LIMB_ENDS] = _aligned(LIMB_ENDS, directions, REST_HINGE_AXES, axes)
    world[:, ANKLES], world[:, TOES] = _feet(world[:, ANKLES], directions, joints[:, TOES, 1])
    world[:, WRISTS] = _hands(world[:, WRISTS], joints[:, WRISTS, 1])
    return world


def aligned_rotations(joints: Tensor, rotations: Tensor) -> Tensor:
    """World `rotations` (frames, 22, 3, 3), changed as little as makes them agree with `joints` (frames, 22, 3).

    Each bone swings the shortest way onto its direction and keeps its twist. The pelvis and the chest are fitted to
    the three joints that each carries. The head, hands and toes carry no joint, so they point where they did.
    """
    trunk, directions = fit_skeleton(joints)
    aligned = rotations.clone()
    aligned[:, [sk.PELVIS, sk.SPINE3]] = trunk
    aligned[:, _SWINGING] = _swung(rotations[:, _SWINGING], _ONLY_CHILDREN, directions)
    return aligned


def grounded_rotations(joints: Tensor, rotations: Tensor) -> Tensor:
    """As `aligned_rotations`, but near the floor soles level, toes bend, and hands bend back rather than enter it."""
    world, toe_heights = aligned_rotations(joints, rotations), joints[:, TOES, 1]
    feet, directions = world[:, ANKLES], bone_directions(joints)
    for _ in range(2):  # each pass takes out five sixths of a sole's roll
        feet, toes = _feet(feet, directions, toe_heights)
    own_toes = feet @ rotations[:, ANKLES].mT @ rotations[:, TOES]
    world[:, ANKLES], world[:, TOES] = feet, slerp(own_toes, toes, ramp(toe_heights, 1.5 * TOE_LENGTH, 0.02))
    world[:, WRISTS] = _hands(world[:, WRISTS], joints[:, WRISTS, 1])
    return world


def local_rotations(world: Tensor) -> Tensor:
    """World rotations (frames, 22, 3, 3) made relative to each joint's parent. The pelvis's stays as it is."""
    return torch.cat([world[:, :1], world[:, sk.PARENTS[1:]].mT @ world[:, 1:]], dim=1)


def arm_rolls(upper_arms: Tensor, forearms: Tensor) -> Tensor:
    """The rolls (2, 3, 3, 3) of each T-pose's upper arm, forearm and hand after which its elbow bends forwards.

    Args:
        upper_arms: (frames, 2, 3, 3), their rotations from that T-pose. Multiply them on the right by their rolls.
        forearms: (frames, 2, 3), their directions.
    """
    bones, rest_axes = REST_BONES[LIMB_HINGES[2:]], REST_HINGE_AXES[2:]
    axes = cross(bones[None], rotate(upper_arms.mT, forearms))
    shown = (axes * axes.square().sum(dim=-1, keepdim=True)).mean(dim=0)  # a straight arm shows nothing
    angles = angle_about(bones, rest_axes, shown + 1e-3 * rest_axes)
    return roma.rotvec_to_rotmat(angles[:, None, None] * REST_BONES[LIMBS[2:, [1, 2, 2]]])


def with_standard_arms(motion: Motion) -> Motion:
    """The motion without the constant roll that its rig gives the arms and hands, for training on many rigs.

    Rigs disagree by up to 40 degrees on how the arms are rolled in the T-pose.
    """
    if motion.rotations is None:
        return motion
    rotations = motion.rotations.clone()
    rotations[:, LIMBS[2:]] @= arm_rolls(rotations[:, LIMB_ROOTS[2:]], bone_directions(motion.joints)[:, WRISTS])
    return replace(motion, rotations=rotations)


def bent_toes(feet: Tensor, toe_heights: Tensor) -> Tensor:
    """Rotations (frames, 2, 3, 3) of toes that follow these of the `feet`, but bend rather than enter the floor."""
    upright = feet[..., 1, 1]
    pitch = torch.atan2(-rotate(feet, cross(_FOOT_AXES, _UP[None]))[..., 1], upright).clamp(0, math.radians(75))
    bend = pitch * ramp(toe_heights, 1.5 * TOE_LENGTH, 0) * ramp(upright, -0.7, -0.1)
    return feet @ roma.rotvec_to_rotmat(-bend[..., None] * _FOOT_AXES)


def _feet(shins: Tensor, directions: Tensor, toe_heights: Tensor) -> tuple[Tensor, Tensor]:
    """Rotations of the feet and toes. They keep the roll of `shins`, but near the floor soles level and toes bend."""
    axes = rotate(_swung(shins, TOES, directions), _FOOT_AXES)
    level = ramp(toe_heights, 0.12, 0.03) * ramp(axes[..., 1].abs(), 0.85, 0.55)
    feet = _aligned(TOES, directions, _FOOT_AXES, axes * (1 - level[..., None] * _UP))
    return feet, bent_toes(feet, toe_heights)


def _hands(hands: Tensor, wrist_heights: Tensor) -> Tensor:
    """These rotations (frames, 2, 3, 3) of the hands, bent back where the fingers would enter the floor."""
    pointing = rotate(hands, REST_BONES[WRISTS])
    lowest = ((0.02 - wrist_heights) / HAND_LENGTH).clamp(-1, 0)
    rise = (lowest - pointing[..., 1]).clamp(min=0)[..., None]
    ahead = normalize((pointing + rise * hands[..., 1]) * (1 - _UP), dim=-1)
    height = pointing[..., 1:2] + rise
    return arc(pointing, ahead * (1 - height**2).clamp(min=0).sqrt() + height * _UP) @ hands


def _aligned(bones: list[int], directions: Tensor, rest_axes: Tensor, axes: Tensor) -> Tensor:
    """Rotations that lay `bones` along `directions`, and take their `rest_axes` as near to `axes` as they can."""
    return basis(directions[:, bones], axes) @ basis(REST_BONES[bones], rest_axes).mT


def _swung(rotations: Tensor, bones: int | list[int], directions: Tensor) -> Tensor:
    """`rotations`, swung the shortest way that lays `bones` along `directions`."""
    return arc(rotate(rotations, REST_BONES[bones]), directions[:, bones]) @ rotations
