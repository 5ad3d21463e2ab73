"""Making a rig's limbs whole, so that each hangs together and ends in a hand or a foot.

In rigs built for inverse kinematics the feet, and sometimes the hands, hang from the root. Simple rigs stop at the
forearms or the shins. Recognition and retargeting work on the repaired rig, and animations are carried between the two.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.rigs.joint_names import Hint, read_hints
from mdm_diffusers.rigs.mapping import SIDES
from mdm_diffusers.rigs.rig import Animation, Rig

_LIMBS = {"leg": ("shin", "foot"), "arm": ("forearm", "hand")}
_END_WORDS = {"leg": ("foot", "ankle"), "arm": ("hand", "wrist")}


@dataclass(frozen=True, eq=False)
class Repair:
    """A file's rig, and the same with whole limbs. If it needs no repair, they are one object.

    Attributes:
        origins: For each joint of `rig`, its index in `original`; -1 for one that was added.
        parts: The joints of `rig` that were given as parts of the body, and the ends that were found for their limbs.
    """

    original: Rig
    rig: Rig
    origins: tuple[int, ...]
    parts: dict[str, int]

    @property
    def places(self) -> tuple[int, ...]:
        """For each joint of `original`, its index in `rig`."""
        return tuple(map(self.origins.index, range(len(self.original.names))))

    def applied(self, animation: Animation) -> Animation:
        """An animation of `original` as one of `rig`."""
        return _carried(animation, self.rig, self.origins)

    def undone(self, animation: Animation) -> Animation:
        """An animation of `rig` as one of `original`."""
        return _carried(animation, self.original, self.places)


def repair_limbs(rig: Rig, parts: dict[str, int]) -> Repair:
    """Find the limbs that are in pieces or end early, by the joints' names and by the `parts` of a mapping."""
    hints, (rotations, points) = read_hints(rig), (values[0] for values in rig.at_rest().world())
    parents, offsets, parts = list(rig.parents), list(rig.offsets), dict(parts)
    for kind, (middle_part, end_part) in _LIMBS.items():
        given = {parts[part]: f"{side}_{end_part}" for side in SIDES if (part := f"{side}_{middle_part}") in parts}
        for middle in given or _unfinished(rig, hints, kind):
            end = parts.get(given.get(middle, ""))
            if end is None and not _has_end(rig, hints, middle, kind):
                end = _loose_end(rig, hints, points, middle, kind)
            if end is not None and middle not in rig.lineage(end) and end not in rig.lineage(middle):
                parents[end] = middle
            elif end is None and not rig.children[middle] and rig.parents[middle] >= 0:
                end = len(parents)
                parents.append(middle)
                offsets.append(_missing_bone(rig, rotations, points, middle, kind))
            if end is not None and middle in given:
                parts[given[middle]] = end
    if tuple(parents) == rig.parents:
        return Repair(rig, rig, tuple(range(len(parents))), parts)

    order = _parents_first(parents)
    origins = tuple(joint if joint < len(rig.names) else -1 for joint in order)
    names = tuple(rig.names[joint] if joint >= 0 else "" for joint in origins)
    tree = Rig(names, (-1, *(order.index(parents[joint]) for joint in order[1:])), torch.stack(offsets)[order])
    rest = _carried(rig.at_rest(), tree, origins)
    whole = replace(tree, offsets=rest.translations[0], rotations=None if rig.rotations is None else rest.rotations[0])
    return Repair(rig, whole, origins, {part: order.index(joint) for part, joint in parts.items()})


def _unfinished(rig: Rig, hints: list[Hint], kind: str) -> list[int]:
    """The shins, or the forearms, of limbs that have no foot or hand and nothing but tips below that joint."""
    found = []
    for joint, hint in enumerate(hints):
        upper = rig.parents[joint]
        if upper <= 0 or hint.limb != kind or hint.twist or hint.helper or hint.part not in ("", _LIMBS[kind][0]):
            continue
        is_second_bone = hints[upper].limb == kind and (hint.part or hints[rig.parents[upper]].limb != kind)
        is_last = not any(rig.children[below] for below in rig.subtree(upper)[1:] if below != joint)
        found += [joint] * bool(is_second_bone and is_last and not _has_end(rig, hints, upper, kind))
    return found


def _has_end(rig: Rig, hints: list[Hint], joint: int, kind: str) -> bool:
    return any(word in hints[below].stem for below in rig.subtree(joint) for word in _END_WORDS[kind])


def _loose_end(rig: Rig, hints: list[Hint], points: Tensor, middle: int, kind: str) -> int | None:
    """The joint that is named as a foot, or a hand, and lies where the bone from `middle` could end."""
    upper = float((points[middle] - points[rig.parents[middle]]).norm())
    options = []
    for joint, hint in enumerate(hints):
        if not hint.twist and hint.side == hints[middle].side and any(word in hint.stem for word in _END_WORDS[kind]):
            length = float((points[joint] - points[middle]).norm())
            is_free = hints[rig.parents[joint]].limb != kind or hints[rig.parents[joint]].helper
            options += [(hint.helper, length, joint)] * (is_free and 0.3 * upper < length < 2.5 * upper)
    # A control stands in only for a joint that is missing altogether.
    return next((joint for helper, _, joint in sorted(options) if not (helper and rig.children[middle])), None)


def _missing_bone(rig: Rig, rotations: Tensor, points: Tensor, middle: int, kind: str) -> Tensor:
    """From a last joint to the wrist or ankle that it lacks, in its own frame.

    Where bones run along one of their own axes, this one does too. Otherwise it continues the bone above.
    """
    above = rig.offsets[middle]
    if above.abs().max() < 0.999 * above.norm():
        above = rotations[middle].T @ (points[middle] - points[rig.parents[middle]])
    to_floor = 0.85 * points[middle, 1]
    is_standing = kind == "leg" and 0.5 < to_floor / above.norm() < 2
    return normalize(above, dim=0) * to_floor if is_standing else above


def _parents_first(parents: list[int]) -> list[int]:
    """The joints in their own order, but none before its parent."""
    order: dict[int, None] = {-1: None}
    while waiting := [joint for joint in range(len(parents)) if joint not in order]:
        for joint in waiting:
            if parents[joint] in order:
                order[joint] = None
        if order.keys().isdisjoint(waiting):
            raise ValueError("with this mapping each limb hangs from another. Correct its joints")
    return list(order)[1:]


def _carried(animation: Animation, rig: Rig, origins: tuple[int, ...]) -> Animation:
    """The same poses on a `rig` whose joints are `origins` in the animation's. Joints of origin -1 rest."""
    if rig.parents == animation.rig.parents:
        return animation
    rotations, translations = animation.rotations[:, origins], animation.translations[:, origins]
    world, positions = animation.world()
    for joint, origin in enumerate(origins[1:], start=1):
        parent = origins[rig.parents[joint]]
        if origin < 0:
            rotations[:, joint], translations[:, joint] = torch.eye(3), rig.offsets[joint]
        elif parent != animation.rig.parents[origin]:
            rotations[:, joint] = world[:, parent].mT @ world[:, origin]
            translations[:, joint] = rotate(world[:, parent].mT, positions[:, origin] - positions[:, parent])
    return replace(animation, rig=rig, rotations=rotations, translations=translations)
