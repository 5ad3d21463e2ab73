"""`Humanoid`: where a rig keeps each part of a person, and measures of that person in poses (..., joints, 3)."""

from dataclasses import astuple, dataclass

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mdm_diffusers.rigs.mapping import ARM_PARTS, LEG_PARTS, SIDES


@dataclass(frozen=True)
class Limb:
    """Rig joints of an arm (collar, shoulder, elbow, wrist, hand) or a leg (pelvis, hip, knee, ankle, toe)."""

    base: int
    upper: int
    middle: int
    lower: int
    tip: int


Pair = tuple[Limb, Limb]


@dataclass(frozen=True)
class Humanoid:
    """Where a rig keeps each part of the body. Pairs are (left, right); `spine` runs from the hips to the chest."""

    pelvis: int
    spine: tuple[int, ...]
    neck: int
    head: int
    arms: Pair
    legs: Pair

    def joints(self) -> set[int]:
        return {self.pelvis, *self.spine, self.neck, self.head}.union(*map(astuple, self.arms + self.legs))

    def parts(self) -> dict[str, int]:
        """The joint of each of `mapping.PARTS`."""
        parts = {"pelvis": self.pelvis, "chest": self.spine[-1], "neck": self.neck, "head": self.head}
        for side, arm, leg in zip(SIDES, self.arms, self.legs, strict=True):
            joints = astuple(arm)[:-1] + astuple(leg)[1:]
            parts |= {f"{side}_{part}": joint for part, joint in zip(ARM_PARTS + LEG_PARTS, joints, strict=True)}
        return parts

    def within(self, joints: list[int]) -> "Humanoid":
        """The same body in `rig.select(joints)`."""
        at = joints.index
        a, b, c, d = (Limb(*map(at, astuple(limb))) for limb in self.arms + self.legs)
        return Humanoid(at(self.pelvis), tuple(map(at, self.spine)), at(self.neck), at(self.head), (a, b), (c, d))


def bone(positions: Tensor, start: int, end: int) -> Tensor:
    return positions[..., end, :] - positions[..., start, :]


def middle(positions: Tensor, limbs: Pair) -> Tensor:
    """Between the hips, or between the shoulders."""
    return (positions[..., limbs[0].upper, :] + positions[..., limbs[1].upper, :]) / 2


def leftward(positions: Tensor, limbs: Pair) -> Tensor:
    return bone(positions, limbs[1].upper, limbs[0].upper)


def trunk(positions: Tensor, legs: Pair, arms: Pair) -> Tensor:
    return middle(positions, arms) - middle(positions, legs)


def rise(positions: Tensor, limbs: Pair) -> Tensor:
    """From the ankles to the hips, or from the wrists to the shoulders."""
    return (bone(positions, limbs[0].lower, limbs[0].upper) + bone(positions, limbs[1].lower, limbs[1].upper)) / 2


def limb_length(positions: Tensor, limbs: Pair) -> float:
    bones = [bone(positions, limb.middle, end) for limb in limbs for end in (limb.upper, limb.lower)]
    return float(torch.stack(bones).norm(dim=-1).sum(dim=0).median()) / 2


def stands(positions: Tensor, legs: Pair, arms: Pair) -> Tensor:
    """Whether both legs are in line with the trunk, in whatever direction."""
    rises = torch.stack([bone(positions, leg.lower, leg.upper) for leg in legs])
    return (cosine_similarity(trunk(positions, legs, arms), rises, dim=-1) > 0.85).all(dim=0)


def handedness(positions: Tensor, legs: Pair) -> float:
    """Near 1 if knees and toes point so that the first leg is the left; near -1 if it is the right; 0 if unclear."""
    lefts = []
    for leg in legs:
        thigh, shin, foot = normalize(positions[..., astuple(leg)[1:], :].diff(dim=-2), dim=-1).unbind(dim=-2)
        lefts.append(torch.linalg.cross(thigh + foot, shin))
    return float((torch.stack(lefts) * normalize(leftward(positions, legs), dim=-1)).sum(dim=-1).mean())
