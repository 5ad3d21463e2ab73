"""Carrying motion from any humanoid rig to the canonical skeleton.

Limbs keep the direction of their bones. Rigs disagree on where the joints of the trunk, collars and feet lie, so
those bones instead take the source joint's rotation from its T-pose, applied to the canonical T-pose.
"""

import roma
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mdm_diffusers.formats.humanoid import Humanoid, Limb, find_humanoid
from mdm_diffusers.formats.rig import Animation
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import Motion, on_floor
from mdm_diffusers.motion.rotations import arc, basis, rotate

_LEGS = ((sk.L_HIP, sk.L_KNEE, sk.L_ANKLE, sk.L_FOOT), (sk.R_HIP, sk.R_KNEE, sk.R_ANKLE, sk.R_FOOT))
_ARMS = ((sk.L_COLLAR, sk.L_SHOULDER, sk.L_ELBOW, sk.L_WRIST), (sk.R_COLLAR, sk.R_SHOULDER, sk.R_ELBOW, sk.R_WRIST))
# The middles of the two lower spine bones, as a share of the way from the hips to the shoulders.
_SPINE_HEIGHTS = {sk.SPINE2: 0.49, sk.SPINE3: 0.67}
_UP = torch.tensor([0.0, 1.0, 0.0])
_FLAT_FOOT = basis(torch.tensor([0.0, -0.42, 0.9]), _UP)
_Z_UP_TO_Y_UP = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def to_motion(animation: Animation) -> Motion:
    """The animation on the canonical skeleton, in metres and on the floor, at its own frame rate."""
    lengths = animation.translations[-1].norm(dim=-1)
    body = find_humanoid(animation.rig, lengths)
    rotations, positions = animation.world()
    rest = animation.rig.at_rest().world()[1][0]
    if _opens_with_calibration_frame(positions):
        rotations, positions = rotations[1:], positions[1:]
    stands_at_rest = _stands(rest, body)
    if stands_at_rest and _trunk(rest, body).argmax() == _trunk(positions, body).mean(dim=0).argmax() == 2:
        rotations, positions = _Z_UP_TO_Y_UP @ rotations, rotate(_Z_UP_TO_Y_UP, positions)
    t_pose = _t_pose_at_rest(rest, body) if stands_at_rest else _t_pose_in_motion(rotations, positions, body)

    bones = torch.zeros(len(positions), sk.NUM_JOINTS, 3)
    for bone, joints in _drivers(positions, body).items():
        bones[:, bone] = sum(rotate(rotations[:, joint] @ t_pose[joint], sk.T_POSE_BONES[bone]) for joint in joints)
    limb_bones = [leg[1:3] for leg in _LEGS] + [arm[2:] for arm in _ARMS]
    for limb, (upper, lower) in zip(body.legs + body.arms, limb_bones, strict=True):
        bones[:, upper] = positions[:, limb.middle] - positions[:, limb.upper]
        bones[:, lower] = positions[:, limb.lower] - positions[:, limb.middle]

    leg_bones = [sk.L_KNEE, sk.L_ANKLE, sk.R_KNEE, sk.R_ANKLE]
    scale = sk.BONE_LENGTHS[leg_bones].sum() / bones[:, leg_bones].norm(dim=-1).sum(dim=-1).median()
    pelvis = scale * _middle(positions, body.legs) - bones[:, [sk.L_HIP, sk.R_HIP]].mean(dim=1)
    for leg, (hip, knee, _, _) in zip(body.legs, _LEGS, strict=True):
        # The canonical hips are narrow: with the thighs' directions copied, the knees would pass through each other.
        bones[:, knee] = scale * positions[:, leg.middle] - (pelvis + bones[:, hip])
    return Motion(on_floor(sk.bones_to_joints(pelvis, sk.with_canonical_lengths(bones))), animation.fps)


def _middle(positions: Tensor, limbs: tuple[Limb, Limb]) -> Tensor:
    return (positions[..., limbs[0].upper, :] + positions[..., limbs[1].upper, :]) / 2


def _leftward(positions: Tensor, limbs: tuple[Limb, Limb]) -> Tensor:
    return positions[..., limbs[0].upper, :] - positions[..., limbs[1].upper, :]


def _trunk(positions: Tensor, body: Humanoid) -> Tensor:
    return _middle(positions, body.arms) - _middle(positions, body.legs)


def _leg(positions: Tensor, leg: Limb) -> Tensor:
    """From the ankle up to the hip."""
    return positions[..., leg.upper, :] - positions[..., leg.lower, :]


def _opens_with_calibration_frame(positions: Tensor) -> bool:
    """Whether the first frame is a pose that an exporter put in: the body jumps away from it."""
    steps = positions[:12].diff(dim=0).norm(dim=-1).amax(dim=-1)
    size = (positions[0] - positions[0, 0]).norm(dim=-1).max()
    return len(steps) > 1 and bool(steps[0] > 5 * steps[1:].max() + 0.1 * size)


def _stands(rest: Tensor, body: Humanoid) -> bool:
    """Whether the rest pose is a standing person; some rigs rest with every bone along one axis."""
    trunk = _trunk(rest, body)
    pairs = [(trunk, _leg(rest, leg)) for leg in body.legs] + [(_leftward(rest, body.legs), _leftward(rest, body.arms))]
    return all(cosine_similarity(a, b, dim=0) > 0.85 for a, b in pairs)


def _t_pose_at_rest(rest: Tensor, body: Humanoid) -> Tensor:
    """For each joint, the rotation from the canonical axes to its own axes in a T-pose: (joints, 3, 3)."""
    trunk = _trunk(rest, body)
    up = trunk.sign() * (trunk.abs() == trunk.abs().max())
    t_pose = basis(_leftward(rest, body.legs) * (1 - up.abs()), up).repeat(len(rest), 1, 1)
    for leg in body.legs:  # splayed legs tilt the soles
        t_pose[leg.lower] = arc(up, _leg(rest, leg)) @ t_pose[leg.lower]
    return t_pose


def _t_pose_in_motion(rotations: Tensor, positions: Tensor, body: Humanoid) -> Tensor:
    """As `_t_pose_at_rest`, measured on the most upright frames. Their lean is kept as part of the motion."""
    trunk = _trunk(positions, body)
    height = trunk[:, 1] + sum(_leg(positions, leg)[:, 1] for leg in body.legs) / 2
    upright = height.topk(max(1, len(height) // 5)).indices
    rotations, positions, trunk = rotations[upright], positions[upright], trunk[upright]

    canonical_trunk = sk.T_POSE[[sk.L_SHOULDER, sk.R_SHOULDER]].mean(0) - sk.T_POSE[[sk.L_HIP, sk.R_HIP]].mean(0)
    canonical = basis(canonical_trunk * torch.tensor([0, 1, 1]), torch.tensor([1.0, 0.0, 0.0]))
    frames = (basis(trunk, _leftward(positions, body.arms)) @ canonical.T)[:, None].repeat(1, rotations.shape[1], 1, 1)
    frames[:, [body.pelvis, *body.spine[:-1]]] = (basis(trunk, _leftward(positions, body.legs)) @ canonical.T)[:, None]
    for leg in body.legs:
        shin = normalize(positions[:, leg.middle] - positions[:, leg.lower], dim=-1)
        frames[:, leg.lower] = basis(positions[:, leg.tip] - positions[:, leg.lower], shin) @ _FLAT_FOOT.T
    return roma.special_procrustes((rotations.mT @ frames).mean(dim=0))


def _drivers(positions: Tensor, body: Humanoid) -> dict[int, tuple[int, ...]]:
    """The rig joints whose rotation turns each canonical bone outside the limbs."""
    chest = body.spine[-1]
    distances = (positions[:, body.spine] - _middle(positions, body.legs)[:, None]).norm(dim=-1).mean(dim=0)
    heights = distances / _trunk(positions, body).norm(dim=-1).mean()
    drivers = {sk.SPINE1: (body.pelvis,), sk.NECK: (chest,), sk.HEAD: (body.neck, body.head)}
    for bone, height in _SPINE_HEIGHTS.items():
        drivers[bone] = (body.spine[max(0, int((heights <= height).sum()) - 1)],)
    for leg, (hip, _, _, foot) in zip(body.legs, _LEGS, strict=True):
        drivers |= {hip: (body.pelvis,), foot: (leg.lower,)}
    for arm, (collar, shoulder, _, _) in zip(body.arms, _ARMS, strict=True):
        drivers |= {collar: (chest,), shoulder: (arm.base,)}
    return drivers
