"""Carrying a motion from the canonical skeleton to a user's rig.

Each joint takes the turn from the T-pose of its canonical counterpart, so limbs keep their directions, and the
limbs then bend to meet the floor. All work is in canonical axes and the rig's units.
"""

from itertools import pairwise

import numpy as np
import roma
import torch
from torch import Tensor
from torch.linalg import vecdot

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, LIMB_ROOTS, LIMBS, REST_HINGE_AXES, TOES, bent
from mdm_diffusers.motion.rotations import arc, basis, rotate
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.retarget.footing import HEEL_HEIGHT, foot_turns, footing
from mdm_diffusers.retarget.hands import relaxed_fingers
from mdm_diffusers.retarget.travel import travel_of
from mdm_diffusers.rigs.humanoid import Limb
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import from_world

_UP = torch.tensor([0.0, 1.0, 0.0])
# The middle of each bone of the trunk, as a share of the way from the hips to the shoulders.
_TRUNK = {sk.PELVIS: 0.2, sk.SPINE1: 0.49, sk.SPINE2: 0.67, sk.SPINE3: 0.85}


def pose_figure(
    figure: Figure, canonical: Animation, in_place: bool = False, step: Tensor | None = None
) -> tuple[Animation, Tensor]:
    """An animation of `canonical.RIG` as one of the figure's rig, and its travel (frames, 3), removed if `in_place`.

    `step` is the travel in each frame, in metres, of one that repeats a loop.
    """
    source, joints = canonical.world()
    source[:, ANKLES], source[:, TOES] = foot_turns(figure, source, joints)
    turns = _turns(figure, source)
    middle = joints[:, LIMB_ROOTS[:2]].mean(dim=1) - HEEL_HEIGHT.mean() * _UP
    positions = _positions(figure, turns)
    hips = positions[:, [leg.upper for leg in figure.body.legs]].mean(dim=1)
    positions += (figure.scale * middle + figure.ankle_height * _UP - hips)[:, None]

    shift, ankles = footing(figure, turns, positions, joints, canonical.fps)
    positions += shift[:, None]
    wrists = positions[:, [arm.lower for arm in figure.body.arms]]
    wrists[..., 1].clamp_(min=0.025 * figure.scale)
    _reach(figure, turns, positions, torch.cat([ankles, wrists], dim=1))
    for limb in figure.body.legs + figure.body.arms:
        _share_twist(figure, limb, turns)
    hips = positions[:, [leg.upper for leg in figure.body.legs]].mean(dim=1)
    travel = travel_of(hips, canonical.fps, None if step is None else figure.scale * step)
    positions = _positions(figure, turns) + (positions[:, figure.hips] - travel * in_place)[:, None]
    return _animate(figure, turns, positions, canonical.fps), travel


def _blend(rotations: Tensor, weights: list[float]) -> Tensor:
    """A weighted mean of nearby rotations (frames, n, 3, 3)."""
    mean = torch.einsum("fnij,n->fij", rotations, torch.tensor(weights, dtype=torch.float32))
    return basis(mean[..., 0], mean[..., 1])


def _turns(figure: Figure, source: Tensor) -> Tensor:
    """Each joint's turn from the T-pose, (frames, joints, 3, 3). One with no counterpart follows its parent."""
    body, points = figure.body, figure.t_pose
    hips, shoulders = (points[[limb.upper for limb in limbs], 1].mean() for limbs in (body.legs, body.arms))
    own = {body.neck: source[:, sk.NECK], body.head: source[:, sk.HEAD], body.spine[-1]: source[:, sk.SPINE3]}
    for joint, above in zip(body.spine[1:-1], body.spine[2:], strict=False):
        height = float((points[[joint, above], 1].mean() - hips) / (shoulders - hips))
        weights = [float(np.interp(height, list(_TRUNK.values()), row)) for row in np.eye(len(_TRUNK))]
        own[joint] = _blend(source[:, list(_TRUNK)], weights)
    own[figure.hips] = own[body.spine[0]] = source[:, sk.PELVIS]
    for side, (leg, arm) in enumerate(zip(body.legs, body.arms, strict=True)):
        own[leg.tip] = source[:, TOES[side]]
        if arm.base not in figure.rig.lineage(body.head):
            own[arm.base] = source[:, (sk.L_COLLAR, sk.R_COLLAR)[side]]
        own |= {joint: source[:, LIMB_ENDS[2 + side]] @ turn for joint, turn in relaxed_fingers(figure, side).items()}
    own |= dict(zip(figure.limbs.flatten().tolist(), source[:, LIMBS.flatten()].unbind(dim=1), strict=True))
    turns = {-1: torch.eye(3).expand(len(source), 3, 3)}
    for joint in figure.tree.subtree(0):
        turns[joint] = own.get(joint, turns[figure.tree.parents[joint]])
    return torch.stack([turns[joint] for joint in range(len(points))], dim=1)


def _positions(figure: Figure, turns: Tensor) -> Tensor:
    """Positions (frames, joints, 3) relative to the hips."""
    positions = figure.positions(turns, figure.t_pose)
    return positions - positions[:, figure.hips, None]


def _reach(figure: Figure, turns: Tensor, positions: Tensor, targets: Tensor) -> None:
    """Bend the limbs, in `turns`, so that they end at `targets` (frames, 4, 3). Hands and feet keep their turns."""
    limbs, axes = positions[:, figure.limbs] / figure.scale, rotate(turns[:, figure.limbs[:, 0]], REST_HINGE_AXES)
    old = limbs.diff(dim=2)
    swings = arc(old, torch.stack(bent(limbs, old[0].norm(dim=-1), targets / figure.scale, axes), dim=2))
    for limb, joints in enumerate(figure.limbs.tolist()):
        for bone, (start, stop) in enumerate(pairwise(joints)):
            moved = sorted(set(figure.rig.subtree(start)) - set(figure.rig.subtree(stop)))
            turns[:, moved] = swings[:, limb, bone, None] @ turns[:, moved]


def _share_twist(figure: Figure, limb: Limb, turns: Tensor) -> None:
    """Spread the roll of an upper arm or thigh over its twist bones, in `turns`, so that the skin is not wrung."""
    points = figure.t_pose - figure.t_pose[limb.upper]
    bone, chain = points[limb.middle], figure.rig.lineage(limb.middle)
    shares = vecdot(points, bone) / bone.square().sum()
    on_bone = ((points - shares[:, None] * bone).norm(dim=-1) < 0.02 * bone.norm()) & (shares < 0.9)
    twisters = [joint for joint in figure.rig.subtree(limb.upper)[1:] if on_bone[joint] and figure.rig.names[joint]]
    weights = {joint: max(0.3, float(shares[joint])) for joint in twisters if joint not in chain}
    if set(twisters) & set(chain):  # the bone comes in segments, of which the last has all of the roll
        weights[limb.upper] = 0.5
    base, rolled = turns[:, figure.tree.parents[limb.upper]], turns[:, limb.upper].clone()
    for joint, weight in weights.items():
        unrolled = arc(rotate(base, bone), rotate(rolled, bone)) @ base
        roll = roma.rotmat_to_rotvec(unrolled.mT @ rolled)
        turns[:, joint] = unrolled @ roma.rotvec_to_rotmat(weight * roll)


def _animate(figure: Figure, turns: Tensor, positions: Tensor, fps: float) -> Animation:
    """Back to the rig's axes. Joints outside the body rest, but an IK target goes with its hand or foot."""
    rig, axes, inside = figure.rig, figure.recognition.axes, figure.tree.subtree(figure.hips)
    rotations = axes @ turns @ (axes.T @ figure.recognition.t_pose)
    positions = (positions + figure.origin) @ axes.T
    rest, rest_positions = (values[0] for values in rig.at_rest().world())
    ends = [joint for limb in figure.body.legs + figure.body.arms for joint in (limb.lower, limb.tip)]
    free, above = [figure.hips, *figure.loose], rig.lineage(figure.hips)
    for joint in sorted(set(range(len(rest))) - set(inside)):
        gap, nearest = (rest_positions[ends] - rest_positions[joint]).norm(dim=-1).min(dim=0)
        leader = ends[nearest] if gap < 0.01 * figure.scale and rig.names[joint] else rig.parents[joint]
        if joint in above:
            rotations[:, joint], positions[:, joint] = rest[joint], rest_positions[joint]
            continue
        moved = rotations[:, leader] @ rest[leader].T
        rotations[:, joint] = moved @ rest[joint]
        positions[:, joint] = positions[:, leader] + rotate(moved, rest_positions[joint] - rest_positions[leader])
        free += [joint] * (leader in ends)
    return from_world(rig, rotations, positions, free, fps)
