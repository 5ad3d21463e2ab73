"""Carrying a motion from the canonical skeleton to a user's rig.

Each joint takes the rotation from the T-pose of its canonical counterpart, so limbs keep their directions, and the
limbs then bend to meet the floor. All work is in canonical axes and the rig's units.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.fingers import fingers_of
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_HINGES, LIMB_ROOTS, LIMBS, REST_HINGE_AXES, TOES, WRISTS, bent
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import arc, basis, rotate, slerp
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.retarget.footing import HEEL_HEIGHT, foot_rotations, footing
from mdm_diffusers.retarget.to_motion import WIDEST_HIPS, is_canonical_spine
from mdm_diffusers.retarget.twist import share_twist
from mdm_diffusers.rigs.canonical import as_animation
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import from_world

_UP = torch.tensor([0.0, 1.0, 0.0])
# The middle of each bone of the trunk, as a share of the way from the hips to the shoulders.
_TRUNK = {sk.PELVIS: 0.2, sk.SPINE1: 0.49, sk.SPINE2: 0.67, sk.SPINE3: 0.85}


def pose_figure(figure: Figure, motion: Motion, first: int = 0) -> Animation:
    """A motion that is `ready_to_play`, as an animation of the figure's rig.

    In the frame `first` the hips are over the motion's, to scale, so clips that start alike start in one place.
    """
    source, joints = (values[:, : sk.NUM_JOINTS] for values in as_animation(motion).world())
    source[:, ANKLES], source[:, TOES] = foot_rotations(figure, source, joints)
    source[:, LIMB_ROOTS[:2]] = _thighs(figure, source)
    rotations = _rotations(figure, source, fingers_of(motion))
    thighs, middle = [leg.upper for leg in figure.body.legs], joints[:, LIMB_ROOTS[:2]].mean(dim=1)
    positions = _positions(figure, rotations)
    height = figure.ankle_height - figure.scale * HEEL_HEIGHT.mean()
    positions += (figure.scale * middle + height * _UP - positions[:, thighs].mean(dim=1))[:, None]

    shift, ankles = footing(figure, rotations, positions, joints, motion.fps)
    start = shift[first] * (1 - _UP)
    positions += (shift - start)[:, None]
    wrists = positions[:, [arm.lower for arm in figure.body.arms]]
    wrists[..., 1].clamp_(min=0.025 * figure.scale)
    _reach(figure, rotations, positions, torch.cat([ankles - start, wrists], dim=1))
    share_twist(figure, rotations)
    positions = _positions(figure, rotations) + positions[:, figure.hips, None]
    return _animate(figure, rotations, positions, motion.fps)


def _blend(rotations: Tensor, weights: list[float]) -> Tensor:
    """A weighted mean of nearby rotations (frames, n, 3, 3)."""
    mean = torch.einsum("fnij,n->fij", rotations, torch.tensor(weights, dtype=torch.float32))
    return basis(mean[..., 0], mean[..., 1])


def _rotations(figure: Figure, source: Tensor, fingers: Tensor) -> Tensor:
    """Each joint's rotation from the T-pose, (frames, joints, 3, 3). One with no counterpart follows its parent."""
    body, points = figure.body, figure.t_pose
    hips, shoulders = (points[[limb.upper for limb in limbs], 1].mean() for limbs in (body.legs, body.arms))
    own = _neck(figure, source) | {body.spine[-1]: source[:, sk.SPINE3]}
    heights = (points[list(body.spine), 1] - hips) / (shoulders - hips)
    is_canonical = is_canonical_spine(figure.rig, body)
    for number, joint in enumerate(body.spine[1:-1], start=1):
        middle = float(heights[number : number + 2].mean())
        height = list(_TRUNK.values())[number] if is_canonical else middle
        weights = [float(np.interp(height, list(_TRUNK.values()), row)) for row in np.eye(len(_TRUNK))]
        own[joint] = _blend(source[:, list(_TRUNK)], weights)
    own[figure.hips] = own[body.spine[0]] = source[:, sk.PELVIS]
    for side, (leg, arm) in enumerate(zip(body.legs, body.arms, strict=True)):
        own[leg.tip] = source[:, TOES[side]]
        if arm.base not in figure.rig.lineage(body.head):
            own[arm.base] = source[:, (sk.L_COLLAR, sk.R_COLLAR)[side]]
    own |= dict(zip(figure.limbs.flatten().tolist(), source[:, LIMBS.flatten()].unbind(dim=1), strict=True))
    for side, (arm, hand) in enumerate(zip(body.arms, figure.hands, strict=True)):
        own[arm.lower] = own[arm.middle]
        own |= hand.posed(source[:, WRISTS[side]], fingers[:, side])
    rotations = {-1: torch.eye(3).expand(len(source), 3, 3)}
    for joint in figure.tree.subtree(0):
        rotations[joint] = own.get(joint, rotations[figure.tree.parents[joint]])
    return torch.stack([rotations[joint] for joint in range(len(points))], dim=1)


def _thighs(figure: Figure, source: Tensor) -> Tensor:
    """Rotations (frames, 2, 3, 3) that aim the thighs at the motion's knees, from the figure's wider hips."""
    own, thighs = figure.t_pose[figure.limbs[:2]] / figure.scale, source[:, LIMB_ROOTS[:2]]
    width = (own[0, 0] - own[1, 0]).norm().clamp(max=WIDEST_HIPS) - sk.T_POSE[sk.L_HIP, 0] + sk.T_POSE[sk.R_HIP, 0]
    outwards = source[:, sk.PELVIS, None, :, 0] * width * torch.tensor([[0.5], [-0.5]])
    bones = normalize(rotate(thighs, sk.T_POSE_BONES[LIMB_HINGES[:2]]), dim=-1)
    return arc(bones, bones * (own[:, 1] - own[:, 0]).norm(dim=-1, keepdim=True) - outwards) @ thighs


def _neck(figure: Figure, source: Tensor) -> dict[int, Tensor]:
    """The rotations of the joints from the neck to the head."""
    # The canonical head joint is inside the skull, so the bone to it points halfway between the neck and the head.
    neck, head = source[:, sk.NECK], source[:, sk.HEAD]
    neck = arc(head @ sk.T_POSE_BONES[sk.HEAD], neck @ sk.T_POSE_BONES[sk.HEAD]) @ neck
    *necks, last = (joint for joint in figure.rig.lineage(figure.body.head) if joint >= figure.body.neck)
    return {joint: slerp(neck, head, number / len(necks)) for number, joint in enumerate(necks)} | {last: head}


def _positions(figure: Figure, rotations: Tensor) -> Tensor:
    """Positions (frames, joints, 3) relative to the hips."""
    positions = figure.positions(rotations, figure.t_pose)
    return positions - positions[:, figure.hips, None]


def _reach(figure: Figure, rotations: Tensor, positions: Tensor, targets: Tensor) -> None:
    """Bend the limbs, in `rotations`, so that they end at `targets` (frames, 4, 3). Hands and feet keep theirs."""
    limbs, axes = positions[:, figure.limbs] / figure.scale, rotate(rotations[:, figure.limbs[:, 0]], REST_HINGE_AXES)
    old = limbs.diff(dim=2)
    swings = arc(old, torch.stack(bent(limbs, old[0].norm(dim=-1), targets / figure.scale, axes), dim=2))
    for limb, joints in enumerate(figure.limbs.tolist()):
        for bone, (start, stop) in enumerate(pairwise(joints)):
            moved = sorted(set(figure.rig.subtree(start)) - set(figure.rig.subtree(stop)))
            rotations[:, moved] = swings[:, limb, bone, None] @ rotations[:, moved]


def _animate(figure: Figure, rotations: Tensor, positions: Tensor, fps: float) -> Animation:
    """Back to the rig's axes. Joints outside the body rest, but an IK target goes with its hand or foot."""
    rig, axes, inside = figure.rig, figure.recognition.axes, figure.tree.subtree(figure.hips)
    rotations = axes @ rotations @ (axes.T @ figure.recognition.t_pose)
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
