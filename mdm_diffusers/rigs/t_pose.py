"""Standing a rig in a T-pose. Rotations (..., joints, 3, 3) and positions (..., joints, 3) are in canonical axes."""

import math

import roma
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import arm_rolls
from mdm_diffusers.motion.rotations import arc, basis, rotate
from mdm_diffusers.rigs.body import Humanoid, bone, leftward, limb_length, rise, trunk
from mdm_diffusers.rigs.rig import Rig

# The canonical bones of the legs, then of the arms.
LIMB_BONES = ((sk.L_KNEE, sk.L_ANKLE), (sk.R_KNEE, sk.R_ANKLE), (sk.L_ELBOW, sk.L_WRIST), (sk.R_ELBOW, sk.R_WRIST))
_LEFT, _UP, _ = torch.eye(3)
_FLAT_FOOT = basis(torch.tensor([0.0, -0.42, 0.9]), _UP)
_TRUNK = sk.T_POSE[[sk.L_SHOULDER, sk.R_SHOULDER]].mean(0) - sk.T_POSE[[sk.L_HIP, sk.R_HIP]].mean(0)
_UPRIGHT_TRUNK = basis(_TRUNK * (1 - _LEFT), _LEFT)
_SQUARE_FRAMES = torch.from_numpy(Rotation.create_group("O").as_matrix()).float()  # the 24 that keep axes on axes
_HEAD_SLACK = math.radians(15)  # how far markers may set a captured head's axes askew


def t_pose_from_rest(rig: Rig, body: Humanoid, rotations: Tensor, positions: Tensor) -> Tensor:
    """World rotations (joints, 3, 3) in the T-pose, from a rest pose that stands."""
    standing = rotations.clone()
    # Splayed legs tilt the soles in BVH, and so does a stride. A modelled figure stands flat however its legs lie.
    stride = bone(positions, body.legs[0].lower, body.legs[1].lower)[2].abs() / limb_length(positions, body.legs)
    for leg in body.legs if rig.rotations is None or stride > 0.1 else ():
        foot = rig.subtree(leg.lower)
        standing[foot] = arc(bone(positions, leg.lower, leg.upper), _UP) @ standing[foot]
    return _straightened(rig, body, standing, rotations, positions)


def t_pose_from_motion(rig: Rig, body: Humanoid, rotations: Tensor, positions: Tensor) -> Tensor:
    """The same, measured on the most upright frames. Their lean is kept as part of the motion."""
    height = (trunk(positions, body.legs, body.arms) + rise(positions, body.legs))[:, 1]
    upright = height.topk(max(1, len(height) // 5)).indices
    upper_arms = rotations[:, [arm.upper for arm in body.arms]]
    forearms = normalize(torch.stack([bone(positions, arm.middle, arm.lower) for arm in body.arms], dim=1), dim=-1)
    rotations, positions = rotations[upright], positions[upright]

    spine = trunk(positions, body.legs, body.arms)
    chest, hips = (basis(spine, leftward(positions, pair)) @ _UPRIGHT_TRUNK.T for pair in (body.arms, body.legs))
    from_upright = chest[:, None].repeat(1, rotations.shape[1], 1, 1)
    from_upright[:, [body.pelvis, *body.spine[:-1]]] = hips[:, None]
    for leg in body.legs:
        from_upright[:, rig.subtree(leg.upper)] = hips[:, None]
        shin, foot = (normalize(bone(positions, leg.lower, end), dim=-1) for end in (leg.middle, leg.tip))
        if torch.linalg.cross(shin, foot).norm(dim=-1).mean() > 0.3:
            sole = basis(foot, shin) @ _FLAT_FOOT.T
        else:  # nothing shows where the toes are
            sole = arc(hips[..., 1], shin) @ hips
        from_upright[:, rig.subtree(leg.lower)] = sole[:, None]
    standing = roma.special_procrustes((from_upright.mT @ rotations).mean(dim=0))
    standing[rig.subtree(body.head)] = _squared(rig, body.head, standing[body.head]) @ standing[rig.subtree(body.head)]
    standing = _straightened(rig, body, standing, rotations[0], positions[0])
    rolls = arm_rolls(upper_arms @ standing[[arm.upper for arm in body.arms]].mT, forearms)
    for arm, (upper, lower, _) in zip(body.arms, rolls, strict=True):
        standing[rig.subtree(arm.upper)] = upper.T @ standing[rig.subtree(arm.upper)]
        standing[rig.subtree(arm.middle)] = lower.T @ upper @ standing[rig.subtree(arm.middle)]
    return standing


def _squared(rig: Rig, head: int, measured: Tensor) -> Tensor:
    """The correction (3, 3) to a head's `measured` rotation in the T-pose, for a person who looks aside throughout.

    Where one of the head's own axes points at its top, the other two point roughly forwards and sideways.
    """
    if not any(normalize(rig.offsets[child], dim=0).abs().max() > 0.95 for child in rig.children[head]):
        return torch.eye(3)
    error = roma.rotmat_to_rotvec(_SQUARE_FRAMES @ measured.T)
    error = error[error.norm(dim=-1).argmin()]
    return roma.rotvec_to_rotmat(normalize(error, dim=0) * (error.norm() - _HEAD_SLACK).clamp(min=0))


def _straightened(rig: Rig, body: Humanoid, standing: Tensor, rotations: Tensor, positions: Tensor) -> Tensor:
    """Swing the limbs of a `standing` pose into the T, leaving the feet flat. Any one pose shows where bones lie."""
    feet = {joint for leg in body.legs for joint in rig.subtree(leg.lower)}
    for limb, bones in zip(body.legs + body.arms, LIMB_BONES, strict=True):
        for start, end, target in zip((limb.upper, limb.middle), (limb.middle, limb.lower), bones, strict=True):
            direction = rotate(standing[start] @ rotations[start].T, bone(positions, start, end))
            below = [joint for joint in rig.subtree(start) if joint not in feet]
            standing[below] = arc(direction, sk.T_POSE_BONES[target]) @ standing[below]
    return standing
