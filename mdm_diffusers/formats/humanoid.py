"""Finding the parts of a person in a rig.

Names are trusted only for sides and for the head: `LeftShoulder` is a collar in one rig and an upper arm in the next.
The limbs come from the shape of the tree.
"""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from mdm_diffusers.formats.mapping import RigMapping
from mdm_diffusers.formats.rig import Animation, Rig
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.rotations import arc, basis, rotate


@dataclass(frozen=True)
class Limb:
    """Rig joints of an arm (collar, shoulder, elbow, wrist, hand) or a leg (pelvis, hip, knee, ankle, toe)."""

    base: int
    upper: int
    middle: int
    lower: int
    tip: int


@dataclass(frozen=True)
class Humanoid:
    """Where a rig keeps each part of the body. Pairs are (left, right); `spine` runs from the hips to the chest."""

    pelvis: int
    spine: tuple[int, ...]
    neck: int
    head: int
    arms: tuple[Limb, Limb]
    legs: tuple[Limb, Limb]


@dataclass(frozen=True, eq=False)
class Recognition:
    """What import and export know about a rig.

    A joint that has turned by `turn` from the T-pose, in canonical axes, has the world rotation
    `axes @ turn @ axes.T @ t_pose[joint]` in the rig's world.

    Attributes:
        body: Where the parts are. A part that the rig lacks repeats a neighbour: with no neck, `neck` is `head`; with
            no collar, an arm's `base` is the chest; with nothing below a wrist or ankle, `tip` is `lower`.
        axes: (3, 3). Its columns are left, up and forward in the rig's world, so it takes canonical vectors there.
            Its determinant is -1 for a rig that is a mirror image.
        t_pose: (joints, 3, 3) world rotations that stand the rig in a T-pose along `axes`: soles flat, and upper and
            lower arms and legs pointing as in `skeleton.T_POSE_BONES`.
    """

    body: Humanoid
    axes: Tensor
    t_pose: Tensor


def recognise(animation: Animation, mapping: RigMapping | None = None) -> Recognition:
    """Find the person in an animation, or in `rig.at_rest()`. Raises `ValueError` with the cause if there is none."""
    rig = animation.rig
    body = find_humanoid(rig, animation.translations[-1].norm(dim=-1))
    rotations, rest = (values[0] for values in rig.at_rest().world())
    left, right = (rest[leg.upper] for leg in body.legs)
    trunk = rest[body.head] - rest[body.pelvis]
    up = trunk.sign() * (trunk.abs() == trunk.abs().max())
    axes = basis((left - right) * (1 - up.abs()), up)
    turns = torch.eye(3).repeat(len(rest), 1, 1)
    bones = ((sk.L_KNEE, sk.L_ANKLE), (sk.R_KNEE, sk.R_ANKLE), (sk.L_ELBOW, sk.L_WRIST), (sk.R_ELBOW, sk.R_WRIST))
    for limb, (upper, lower) in zip(body.legs + body.arms, bones, strict=True):
        for start, end, bone in ((limb.upper, limb.middle, upper), (limb.middle, limb.lower, lower)):
            turn = arc(rotate(turns[start], rest[end] - rest[start]), axes @ sk.T_POSE_BONES[bone]) @ turns[start]
            turns[[joint for joint in range(len(rest)) if start in rig.lineage(joint)]] = turn
    for leg in body.legs:
        turn = arc(rest[leg.upper] - rest[leg.lower], up)
        turns[[joint for joint in range(len(rest)) if leg.lower in rig.lineage(joint)]] = turn
    return Recognition(body, axes, turns @ rotations)


def find_humanoid(rig: Rig, lengths: Tensor) -> Humanoid:
    """Recognise a person in `rig`, given each joint's distance from its parent. Raises `ValueError` otherwise."""
    names = [name.rpartition(":")[2] for name in rig.names]
    head = next((joint for joint, name in enumerate(names) if "head" in name.lower()), None)
    if head is None:
        raise ValueError("no joint is named Head, so it does not look like a person. Name the head joint so")
    to_head = rig.lineage(head)
    (left_leg, left_arm), (right_leg, right_arm) = (
        _leg_and_arm(rig, lengths.tolist(), [_is_on(side, name) for name in names], to_head, side)
        for side in ("left", "right")
    )
    pelvis = _shared(rig.lineage(left_leg.upper), rig.lineage(right_leg.upper))[-1]
    hips, chest = (len(_shared(to_head, rig.lineage(joint))) - 1 for joint in (pelvis, left_arm.upper))
    neck = to_head[min(chest + 1, len(to_head) - 1)]
    spine = tuple(to_head[hips : chest + 1])
    return Humanoid(pelvis, spine, neck, head, (left_arm, right_arm), (left_leg, right_leg))


def _is_on(side: str, name: str) -> bool:
    """As in LeftArm, lShldr, LHipJoint or Hand_L."""
    return side in name.lower() or side[0] in map(str.lower, re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def _shared(first: list[int], second: list[int]) -> list[int]:
    return [a for a, b in zip(first, second, strict=False) if a == b]


def _leg_and_arm(rig: Rig, lengths: list[float], on_side: list[bool], to_head: list[int], side: str) -> list[Limb]:
    """The two longest limbs on one side; the leg is the one that leaves the spine first."""
    chains: dict[int, list[int]] = {}  # the longest chain below each joint where this side branches off
    for leaf in set(range(len(rig.names))) - set(rig.parents):
        lineage = rig.lineage(leaf)
        start = next((i for i, joint in enumerate(lineage) if on_side[joint] and joint not in to_head), None)
        if start is not None:
            chain = [lineage[start], *(joint for joint in lineage[start + 1 :] if lengths[joint] > 1e-6)]
            candidates = (chain, chains.get(chain[0], []))
            chains[chain[0]] = max(candidates, key=lambda joints: sum(lengths[joint] for joint in joints[1:]))
    limbs = []
    for chain in (chain for chain in chains.values() if len(chain) >= 3):
        # The two longest bones in a row. The first counts twice, or a long collar would pass for an upper arm.
        bend = max(range(1, len(chain) - 1), key=lambda i: lengths[chain[i]] ** 2 * lengths[chain[i + 1]])
        upper, middle, lower = chain[bend - 1 : bend + 2]
        limbs.append(Limb(rig.parents[upper], upper, middle, lower, chain[min(bend + 2, len(chain) - 1)]))
    limbs = sorted(limbs, key=lambda limb: lengths[limb.middle] + lengths[limb.lower])[-2:]
    depths = [len(_shared(to_head, rig.lineage(limb.upper))) for limb in limbs]
    if len(set(depths)) < 2:
        raise ValueError(f"no {side} arm and leg were found. Use a human skeleton with Left and Right in its names")
    return limbs if depths[0] < depths[1] else limbs[::-1]
