"""Sharing the roll of a limb among a rig's twist bones, so that its skin is not wrung."""

import roma
from torch import Tensor

from mdm_diffusers.motion.rotations import arc, rotate, slerp
from mdm_diffusers.retarget.figure import Figure

_ON_BONE = 0.02  # a twist bone lies within this share of the bone's length from its line


def share_twist(figure: Figure, rotations: Tensor) -> None:
    """Roll the twist bones in `rotations` (frames, joints, 3, 3), which are from the T-pose, in canonical axes."""
    for limb in figure.body.legs + figure.body.arms:
        # At the shoulder or hip the skin stays with the trunk, and at the elbow or knee it has all of the roll.
        bone, shares = _twist_bones(figure, limb.upper, limb.middle)
        chain, rolled = figure.rig.lineage(limb.middle), rotations[:, limb.upper].clone()
        weights = {joint: max(0.3, share) for joint, share in shares.items() if joint not in chain}
        if shares.keys() & chain:  # the bone comes in segments, of which the last has all of the roll
            weights[limb.upper] = 0.5
        base = rotations[:, figure.tree.parents[limb.upper]]
        for joint, weight in weights.items():
            rotations[:, joint] = slerp(_swung_like(base, rolled, bone), rolled, weight)
    for arm, hand in zip(figure.body.arms, figure.hands, strict=True):
        # Along the forearm the skin takes more and more of the hand's roll.
        bone, shares = _twist_bones(figure, arm.middle, arm.lower)
        forearm = rotations[:, arm.middle]
        if hand.palm != arm.lower and (figure.t_pose[hand.palm] - figure.t_pose[arm.lower]).norm() < 0.02 * bone.norm():
            shares[arm.lower] = 1  # as in CMU's rig, where one joint rolls the wrist and the next bends it
        if shares:
            roll = roma.rotmat_to_rotvec(forearm.mT @ _swung_like(rotations[:, hand.palm], forearm, bone))
            for joint, share in shares.items():
                rotations[:, joint] = forearm @ roma.rotvec_to_rotmat(max(0.3, share) * roll)


def _twist_bones(figure: Figure, start: int, end: int) -> tuple[Tensor, dict[int, float]]:
    """The vector from `start` to `end`, and the joints that lie on it, each with how far along it is from 0 to 1."""
    rig, points = figure.rig, figure.t_pose - figure.t_pose[start]
    bone = points[end]
    shares = points @ bone / bone.square().sum()
    on_bone = (points - shares[:, None] * bone).norm(dim=-1) < _ON_BONE * bone.norm()
    between = set(rig.subtree(start)[1:]) - set(rig.subtree(end))
    return bone, {j: float(shares[j]) for j in between if on_bone[j] and shares[j] < 1.01 and rig.names[j]}


def _swung_like(rotations: Tensor, others: Tensor, bone: Tensor) -> Tensor:
    """`rotations`, swung the shortest way to aim `bone` as `others` do. The two then differ only by a roll."""
    return arc(rotate(rotations, bone), rotate(others, bone)) @ rotations
