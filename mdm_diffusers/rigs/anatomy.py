"""Finding the parts of a person in a rig, from its shape and its names together."""

import math
from dataclasses import astuple, replace
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from mdm_diffusers.rigs.body import Humanoid, Limb, Pair, handedness, leftward, limb_length, middle, rise, stands
from mdm_diffusers.rigs.body import trunk as trunk_of
from mdm_diffusers.rigs.limbs import PARTS, LimbFinder
from mdm_diffusers.rigs.mapping import SIDES, RigMapping
from mdm_diffusers.rigs.rig import Rig

_LIMB_PARTS = [[f"{side}_{part}" for part in PARTS[kind]] for kind in ("leg", "arm") for side in SIDES]
_SHORTLIST = 5


def find_humanoid(rig: Rig, positions: Tensor, rest: Tensor, mapping: RigMapping) -> Humanoid:
    """The person in `rig`, given some poses (frames, joints, 3) and the rest pose. Raises `ValueError` if none."""
    if len(rig.names) < 12:
        raise _not_a_person("it has too few joints for four limbs")
    finder, given = LimbFinder(rig, positions), mapping.indices(rig.names)
    parts = given
    if not all(part in given for limb in _LIMB_PARTS for part in limb):
        legs, arms = _by_side(finder, *_find_limbs(finder, rest), mapping.mirrored)
        for names, limb in zip(_LIMB_PARTS, legs + arms, strict=True):
            parts = dict(zip(names, astuple(limb)[1:4], strict=True)) | parts
    joints = [[parts[part] for part in limb] for limb in _LIMB_PARTS]
    if len(set().union(*joints)) < 12:
        raise ValueError("with this mapping one joint is in two places. Name the joints of both sides in it")
    a, b, c, d = (finder.limb(*limb) for limb in joints)
    return _with_trunk(finder, (a, b), (c, d), rest, given)


def _not_a_person(cause: str) -> ValueError:
    return ValueError(
        f"its skeleton does not look like a person's: {cause}. "
        "Use a human one that stands or moves. If this is one, name its arm and leg joints in a mapping file"
    )


def _find_limbs(finder: LimbFinder, rest: Tensor) -> tuple[Pair, Pair]:
    """The legs and arms that together make the most likely body."""
    found = finder.candidates()
    bodies = [
        (leg_score * arm_score * _coherence(finder, legs, arms, rest), leg_score, legs, arms)
        for (leg_score, legs), (arm_score, arms) in product(found["leg"][:_SHORTLIST], found["arm"][:_SHORTLIST])
        if _apart(finder.rig, legs, arms)
    ]
    if not bodies or not (best := max(bodies, key=lambda body: body[0]))[0] > 0:
        raise _not_a_person("no trunk with two legs, two arms and a head was found")
    _, leg_score, legs, arms = best
    rig, positions = finder.rig, finder.positions
    arm_names = {finder.hints[joint].limb for joint in astuple(arms[0])[1:4]}
    # More limbs count if they hang from the body: controls hang from the root, and hair from the head.
    hips, head = rig.fork(legs[0].upper, arms[0].upper), _find_head(finder, legs, arms)[1]
    spine = set(rig.subtree(hips)) - set(rig.subtree(head))
    others = [
        score
        for score, pair in found["leg"]
        if _fork(rig, pair) in spine and _apart(rig, pair, legs) and _apart(rig, pair, arms)
    ]
    if sum(others) > 0.7 * leg_score and "arm" not in arm_names:
        raise _not_a_person("it has more than four limbs")
    upright = _ever_stands(positions, rest, legs, arms) or _human(finder, rest, legs, arms)
    if arm_names - {""} == {"leg"} or not upright:
        raise _not_a_person("it is built to go on all fours")
    return legs, arms


def _fork(rig: Rig, limbs: Pair) -> int:
    return rig.fork(limbs[0].upper, limbs[1].upper)


def _apart(rig: Rig, first: Pair, second: Pair) -> bool:
    return all(rig.fork(a.upper, b.upper) not in (a.upper, b.upper) for a, b in product(first, second))


def _ever_stands(positions: Tensor, rest: Tensor, legs: Pair, arms: Pair) -> bool:
    return bool(stands(rest, legs, arms) or stands(positions, legs, arms).float().mean() > 0.2)


def _human(finder: LimbFinder, rest: Tensor, legs: Pair, arms: Pair) -> bool:
    """Whether a body that is never seen standing has a person's proportions, and does not rest on all fours."""
    leg, arm = limb_length(finder.positions, legs), limb_length(finder.positions, arms)
    trunk = float(trunk_of(finder.positions, legs, arms).norm(dim=-1).median())
    to_arms, to_trunk = cosine_similarity(rise(rest, legs), torch.stack([rise(rest, arms), trunk_of(rest, legs, arms)]))
    return leg > 1.25 * trunk and arm < 0.85 * leg and not (to_arms > 0.7 and abs(to_trunk) < 0.6)


def _coherence(finder: LimbFinder, legs: Pair, arms: Pair, rest: Tensor) -> float:
    """A factor for how well two pairs of limbs make one body; 0 if they cannot."""
    rig, positions = finder.rig, finder.positions
    trunk = trunk_of(positions, legs, arms)
    lean = max(cosine_similarity(trunk, leftward(positions, pair)).abs().median() for pair in (legs, arms))
    if not 0.2 < trunk.norm(dim=-1).median() / limb_length(positions, legs) < 4 or lean > 0.7:
        return 0
    hips, chest = _fork(rig, legs), _fork(rig, arms)
    if hips == chest and not finder.hints[arms[0].middle].limb:  # fingers, or a spider
        return 0
    root = positions[:, rig.fork(hips, chest)]
    to_hips, to_shoulders = ((middle(positions, pair) - root).norm(dim=-1).mean() for pair in (legs, arms))
    factor = (1 if to_hips < to_shoulders else 0.2) * (1 if _ever_stands(positions, rest, legs, arms) else 0.4)
    return factor / (0.3 + _find_head(finder, legs, arms)[0])


def _find_head(finder: LimbFinder, legs: Pair, arms: Pair) -> tuple[float, int]:
    """The joint nearest to where a head belongs, and how far from there it is, in trunks; infinitely if none is."""
    rig, positions = finder.rig, finder.positions
    trunk = trunk_of(positions, legs, arms)
    distances = (positions - (middle(positions, arms) + 0.35 * trunk)[:, None]).norm(dim=-1).mean(dim=0)
    misses = (distances / trunk.norm(dim=-1).mean()).tolist()
    taken = {joint for limb in legs + arms for joint in rig.lineage(limb.upper) + rig.subtree(limb.upper)}
    options = []
    for joint, (hint, miss) in enumerate(zip(finder.hints, misses, strict=True)):
        if joint not in taken and miss < 1:
            end_site, neck = rig.rotations is None and not rig.children[joint], rig.parents[joint] in taken
            doubt = miss + hint.helper + abs(hint.side) + 0.5 * end_site + 0.15 * neck
            options.append((hint.part != "head", doubt, miss, joint))
    return min(options)[2:] if options else (math.inf, _fork(rig, arms))


def _by_side(finder: LimbFinder, legs: Pair, arms: Pair, mirrored: bool | None) -> tuple[Pair, Pair]:
    """Both pairs as (left, right): by name or, failing that, by where knees and toes point."""

    def named(pair: Pair) -> int:
        return sum(finder.hints[a].side - finder.hints[b].side for a, b in zip(*map(astuple, pair), strict=True))

    together = float((leftward(finder.positions, legs) * leftward(finder.positions, arms)).sum())
    if (named(legs) * named(arms) or together) < 0:
        arms = arms[::-1]
    by_name, by_shape = named(legs) or named(arms), handedness(finder.positions, legs)
    if abs(by_shape) > 0.02 and not (by_name and mirrored is None):
        order = -by_shape if mirrored else by_shape
    else:  # with no sign at all, left is +X, as in most rigs
        order = by_name or float(leftward(finder.positions, legs)[0, 0])
    return (legs, arms) if order >= 0 else (legs[::-1], arms[::-1])


def _with_trunk(finder: LimbFinder, legs: Pair, arms: Pair, rest: Tensor, given: dict[str, int]) -> Humanoid:
    rig, positions, hints = finder.rig, finder.positions, finder.hints
    head = given.get("head", _find_head(finder, legs, arms)[1])
    to_head, trunk = rig.lineage(head), trunk_of(positions, legs, arms)
    offsets = (positions - middle(positions, legs)[:, None]) / trunk.norm(dim=-1)[:, None, None]
    heights = offsets.norm(dim=-1).median(dim=0).values.tolist()  # from the hips, in trunks

    pelvis, chest = _fork(rig, legs), rig.fork(head, arms[0].upper)
    poses = torch.cat([positions, rest[None]])
    if (poses[:, pelvis] - middle(poses, legs)).norm(dim=-1).max() > 0.75 * trunk[0].norm():
        # The limbs hang from the root, as in Rigify's deform bones.
        pelvis = min(to_head, key=heights.__getitem__)
    elif hints[pelvis].stem == "spine" and hints[rig.parents[pelvis]].part == "pelvis":  # as in 3ds Max's Biped
        pelvis = max(rig.parents[pelvis], 0)
    pelvis = given.get("pelvis", pelvis)
    column = to_head[to_head.index(rig.fork(pelvis, head)) :]
    if chest not in column[1:]:
        chest = max((joint for joint in column[:-1] if heights[joint] < 0.95), default=column[0])
    elif hints[chest].part == "neck" and chest != column[1]:  # Biped again
        chest = rig.parents[chest]
    if (chest := given.get("chest", chest)) not in column:
        raise ValueError("in this mapping the chest is not between the pelvis and the head. Correct it")
    spine = column[: column.index(chest) + 1]
    neck = given.get("neck", column[min(len(spine), len(column) - 1)])

    def collar(arm: Limb) -> int:
        """The last joint above the shoulder that is neither a connector nor the other arm's too."""
        own = [joint for joint in rig.lineage(arm.upper)[:-1] if joint > _fork(rig, arms) and not hints[joint].helper]
        apart = (positions[0, own] - positions[0, arm.upper]).norm(dim=-1) > 0.02 * trunk[0].norm()
        return max((joint for joint, far in zip(own, apart, strict=True) if far), default=chest)

    a, b = (replace(arm, base=given.get(f"{side}_collar", collar(arm))) for side, arm in zip(SIDES, arms, strict=True))
    c, d = (replace(leg, tip=given.get(f"{side}_toe", leg.tip)) for side, leg in zip(SIDES, legs, strict=True))
    return Humanoid(pelvis, tuple(spine), neck, head, (a, b), (c, d))
