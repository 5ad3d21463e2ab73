"""Joint rotations that fit joint positions, and two-bone inverse kinematics. CPU tensors in float32.

Rotations are relative to `skeleton.T_POSE`, in which every joint's axes are the world's. Positions leave the twist
of each bone open. Where a motion does not give it, it is guessed: knees and elbows are hinges, and soles lie flat.
"""

import math
from dataclasses import replace

import roma
import torch
from scipy.interpolate import PchipInterpolator
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.rotations import arc, basis, rotate, slerp
from mdm_diffusers.motion.signals import fit_tracks, interpolated, ramp

# The four limbs, always in this order: left leg, right leg, left arm, right arm.
LIMB_ROOTS = [sk.L_HIP, sk.R_HIP, sk.L_SHOULDER, sk.R_SHOULDER]
LIMB_HINGES = [sk.L_KNEE, sk.R_KNEE, sk.L_ELBOW, sk.R_ELBOW]
LIMB_ENDS = [sk.L_ANKLE, sk.R_ANKLE, sk.L_WRIST, sk.R_WRIST]
LIMBS = torch.tensor([LIMB_ROOTS, LIMB_HINGES, LIMB_ENDS]).T
ANKLES, WRISTS, TOES = LIMB_ENDS[:2], LIMB_ENDS[2:], [sk.L_FOOT, sk.R_FOOT]
HAND_LENGTH, TOE_LENGTH = 0.16, 0.06

_TRUNK_CHILDREN = torch.tensor([[sk.L_HIP, sk.R_HIP, sk.SPINE1], [sk.L_COLLAR, sk.R_COLLAR, sk.NECK]])
_AIMED = ([sk.SPINE2, *LIMB_ROOTS[2:]], [sk.SPINE3, *LIMB_HINGES], LIMB_ENDS)
_ONLY_CHILDREN = [joint for joint in range(1, sk.NUM_JOINTS) if joint not in _TRUNK_CHILDREN]
_SWINGING = [sk.PARENTS[joint] for joint in _ONLY_CHILDREN]
_REST = normalize(sk.T_POSE_BONES, dim=-1)
_UP = torch.tensor([0.0, 1.0, 0.0])
# Knees bend backwards and elbows forwards, about axes that are square to the upper bone.
REST_HINGE_AXES = basis(_REST[LIMB_HINGES], torch.tensor([[1.0, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]]))[..., 1]
_FOOT_AXES = normalize(cross(_UP[None], _REST[TOES]), dim=-1)
# A swing is undefined opposite to where it starts, so limbs swing from the middle of their range.
_MID_RANGE = torch.tensor([[0.2, -1, 0.6], [-0.2, -1, 0.6], [1, 0, 0.6], [-1, 0, 0.6]])
_MID_RANGE_AXES = rotate(arc(_REST[LIMB_HINGES], _MID_RANGE), REST_HINGE_AXES)


def _angle_about(axis: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The signed angle from `start` to `end`, as seen along the unit vector `axis`."""
    return torch.atan2(vecdot(cross(start, end), axis), vecdot(cross(start, axis), cross(end, axis)))


def _unwrapped(angles: Tensor, known: Tensor) -> Tensor:
    """Angles (frames, n) with no jump of a full turn inside any run of `known` frames."""
    laps = (angles.diff(dim=0, prepend=angles[:1]) / (2 * math.pi)).round().cumsum(dim=0)
    starts = (torch.arange(len(angles))[:, None] * ~known.roll(1, dims=0)).cummax(dim=0).values
    return angles - 2 * math.pi * (laps - laps.gather(0, starts))


def _rotated(vectors: Tensor, axis: Tensor, angle: Tensor) -> Tensor:
    return rotate(roma.rotvec_to_rotmat(axis * angle[..., None]), vectors)


def _aligned(bones: list[int], directions: Tensor, rest_axes: Tensor, axes: Tensor) -> Tensor:
    """Rotations that lay `bones` along `directions`, and take their `rest_axes` as near to `axes` as they can."""
    return basis(directions[:, bones], axes) @ basis(_REST[bones], rest_axes).mT


def _swung(rotations: Tensor, bones: int | list[int], directions: Tensor) -> Tensor:
    """`rotations`, swung the shortest way that lays `bones` along `directions`."""
    return arc(rotate(rotations, _REST[bones]), directions[:, bones]) @ rotations


def bone_directions(joints: Tensor) -> Tensor:
    """Unit vectors (frames, 22, 3) from each joint's parent. A bone with no length points as in the T-pose."""
    bones = sk.joints_to_bones(joints)
    return normalize(torch.where(bones.norm(dim=-1, keepdim=True) < 1e-6, _REST, bones), dim=-1)


def posed(pelvis: Tensor, directions: Tensor) -> Tensor:
    """Joints (frames, 22, 3) of the canonical skeleton, with its bones along `directions`."""
    return sk.bones_to_joints(pelvis, sk.with_canonical_lengths(directions))


def fit_skeleton(joints: Tensor) -> tuple[Tensor, Tensor]:
    """Pose the canonical skeleton like `joints` (frames, 22, 3), with a rigid pelvis and a rigid chest.

    Returns the rotations of those two, (frames, 2, 3, 3), and the direction of every bone, (frames, 22, 3).
    """
    directions = bone_directions(joints)
    bones, rest = sk.with_canonical_lengths(directions), sk.T_POSE_BONES[_TRUNK_CHILDREN]
    trunk = roma.special_procrustes(bones[:, _TRUNK_CHILDREN].mT @ rest)
    # What the fit misses at each of the six joints, the bones beyond make up for by aiming at their true ends.
    misses = torch.zeros_like(bones)
    misses[:, _TRUNK_CHILDREN] = bones[:, _TRUNK_CHILDREN] - rest @ trunk.mT
    for level in _AIMED:
        aim = bones[:, level] + misses[:, [sk.PARENTS[joint] for joint in level]]
        misses[:, level] = aim - normalize(aim, dim=-1) * sk.BONE_LENGTHS[level, None]
        directions[:, level] = normalize(aim, dim=-1)
    directions[:, _TRUNK_CHILDREN] = _REST[_TRUNK_CHILDREN] @ trunk.mT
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

    twist = _angle_about(upper, natural, cross(upper, lower))
    bend = vecdot(upper, lower).clamp(-1, 1).acos().rad2deg()
    overextended = ramp(twist.abs().rad2deg(), 90, 130) * ramp(bend, 60, 40)
    shown = (ramp(bend, 12, 50) * ramp(bend, 179, 170) * (1 - overextended)).square()

    toes_out = cross(directions[:, TOES], lower[:, :2])
    rest_toes_out = _angle_about(_REST[LIMB_HINGES[:2]], REST_HINGE_AXES[:2], cross(_REST[TOES], _REST[ANKLES]))
    foot_twist = _angle_about(upper[:, :2], natural[:, :2], toes_out) - rest_toes_out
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


def at_frame_rate(motion: Motion, fps: float, closed: bool = False) -> Motion:
    """As `Motion.resampled`, but bones rotate rather than stretch, and feet stay planted between the frames."""
    times = motion.frame_times(fps, closed) * motion.fps
    if len(motion.joints) == 1 or (fps == motion.fps and len(times) == len(motion.joints)):
        return motion.resampled(fps)
    if motion.cycle is not None:
        whole, frames = motion.unrolled(fps)
        return replace(at_frame_rate(whole, fps).cropped(frames.start, frames.stop), cycle=motion.cycle)
    return _rigid(motion.resampled(fps, closed), motion, times, keeps_own=fps == motion.fps)


def at_frames(motion: Motion, frames: Tensor) -> Motion:
    """As `at_frame_rate`, at rising `frames` of the motion that may have fractions. A loop's lie within its cycle."""
    whole, own = motion.unrolled(motion.fps)
    return replace(_rigid(whole.at(frames + own.start), whole, frames + own.start), cycle=motion.cycle)


def _rigid(result: Motion, motion: Motion, times: Tensor, keeps_own: bool = False) -> Motion:
    """`result`, which is `motion` interpolated at the frames `times`, with rigid bones and planted feet."""
    pelvis, (trunk, directions) = result.joints[:, sk.PELVIS], fit_skeleton(result.joints)
    # Unlike a spline, this curve never overshoots: a foot neither slips nor dips as it lands.
    feet = interpolated(motion.joints[:, ANKLES + TOES], times, PchipInterpolator)
    feet[..., 1].clamp_(min=min(0, motion.joints[:, TOES, 1].min().item()))
    ankles, toes = feet.chunk(2, dim=1)
    directions[:, TOES] = normalize(toes - ankles, dim=-1)
    targets = posed(pelvis, directions)[:, LIMB_ENDS]
    targets[:, :2] = toes - directions[:, TOES] * sk.BONE_LENGTHS[TOES, None]
    joints = reach(pelvis, directions, targets, hinge_axes(directions, trunk, result.fps))
    if keeps_own:
        joints[: len(motion.joints)] = motion.joints
    rotations = None if result.rotations is None else aligned_rotations(joints, result.rotations)
    return replace(result, joints=joints, rotations=rotations)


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


def arm_rolls(upper_arms: Tensor, forearms: Tensor) -> Tensor:
    """The rolls (2, 3, 3, 3) of each T-pose's upper arm, forearm and hand after which its elbow bends forwards.

    Args:
        upper_arms: (frames, 2, 3, 3), their rotations from that T-pose. Multiply them on the right by their rolls.
        forearms: (frames, 2, 3), their directions.
    """
    bones, rest_axes = _REST[LIMB_HINGES[2:]], REST_HINGE_AXES[2:]
    axes = cross(bones[None], rotate(upper_arms.mT, forearms))
    shown = (axes * axes.square().sum(dim=-1, keepdim=True)).mean(dim=0)  # a straight arm shows nothing
    angles = _angle_about(bones, rest_axes, shown + 1e-3 * rest_axes)
    return roma.rotvec_to_rotmat(angles[:, None, None] * _REST[LIMBS[2:, [1, 2, 2]]])


def with_standard_arms(motion: Motion) -> Motion:
    """The motion without the constant roll that its rig gives the arms and hands, for training on many rigs.

    Rigs disagree by up to 40 degrees on how the arms are rolled in the T-pose.
    """
    if motion.rotations is None:
        return motion
    rotations = motion.rotations.clone()
    rotations[:, LIMBS[2:]] @= arm_rolls(rotations[:, LIMB_ROOTS[2:]], bone_directions(motion.joints)[:, WRISTS])
    return replace(motion, rotations=rotations)


def rotations_of(motion: Motion) -> Tensor:
    """The motion's own rotations (frames, 22, 3, 3), or a guess from its positions if it has none."""
    if motion.rotations is None:
        return world_rotations(motion.joints, motion.fps)
    return aligned_rotations(motion.joints, motion.rotations)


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


def _hands(hands: Tensor, wrist_heights: Tensor) -> Tensor:
    """These rotations (frames, 2, 3, 3) of the hands, bent back where the fingers would enter the floor."""
    pointing = rotate(hands, _REST[WRISTS])
    lowest = ((0.02 - wrist_heights) / HAND_LENGTH).clamp(-1, 0)
    rise = (lowest - pointing[..., 1]).clamp(min=0)[..., None]
    ahead = normalize((pointing + rise * hands[..., 1]) * (1 - _UP), dim=-1)
    height = pointing[..., 1:2] + rise
    return arc(pointing, ahead * (1 - height**2).clamp(min=0).sqrt() + height * _UP) @ hands


def _feet(shins: Tensor, directions: Tensor, toe_heights: Tensor) -> tuple[Tensor, Tensor]:
    """Rotations of the feet and toes. They keep the roll of `shins`, but near the floor soles level and toes bend."""
    axes = rotate(_swung(shins, TOES, directions), _FOOT_AXES)
    level = ramp(toe_heights, 0.12, 0.03) * ramp(axes[..., 1].abs(), 0.85, 0.55)
    feet = _aligned(TOES, directions, _FOOT_AXES, axes * (1 - level[..., None] * _UP))
    return feet, bent_toes(feet, toe_heights)


def bent_toes(feet: Tensor, toe_heights: Tensor) -> Tensor:
    """Rotations (frames, 2, 3, 3) of toes that follow these of the `feet`, but bend rather than enter the floor."""
    upright = feet[..., 1, 1]
    pitch = torch.atan2(-rotate(feet, cross(_FOOT_AXES, _UP[None]))[..., 1], upright).clamp(0, math.radians(75))
    bend = pitch * ramp(toe_heights, 1.5 * TOE_LENGTH, 0) * ramp(upright, -0.7, -0.1)
    return feet @ roma.rotvec_to_rotmat(-bend[..., None] * _FOOT_AXES)


def local_rotations(world: Tensor) -> Tensor:
    """World rotations (frames, 22, 3, 3) made relative to each joint's parent. The pelvis's stays as it is."""
    return torch.cat([world[:, :1], world[:, sk.PARENTS[1:]].mT @ world[:, 1:]], dim=1)
