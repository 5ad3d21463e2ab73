"""The named poses of a hand, and how users ask for them. This module does not import torch."""

import re
from dataclasses import dataclass

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class HandPose:
    """A left hand that points along +X, with its palm down and its thumb towards +Z.

    Attributes:
        thumb: The directions of the thumb's three bones.
        index: How far the index finger's three bones are curled from the line of the hand, in degrees.
        others: The same for the other three fingers.
        spread: The angle between neighbouring fingers, in degrees.
    """

    thumb: tuple[Vector, Vector, Vector]
    index: Vector
    others: Vector
    spread: float


_CLOSED_THUMB = ((0.8, -0.45, 0.35), (0.85, -0.45, -0.2), (0.45, -0.1, -0.9))
HAND_POSES = {
    "relaxed": HandPose(((0.75, -0.4, 0.5), (0.9, -0.35, 0.3), (0.9, -0.35, 0.1)), (16, 40, 56), (20, 47, 65), 2),
    "fist": HandPose(_CLOSED_THUMB, (85, 180, 245), (85, 180, 245), 0),
    "grip": HandPose(((0.7, -0.6, 0.4), (0.8, -0.55, 0), (0.85, -0.1, -0.5)), (50, 120, 165), (60, 135, 180), 0),
    "open": HandPose(((0.7, -0.25, 0.65), (0.7, -0.1, 0.7), (0.7, 0, 0.7)), (0, 2, 4), (0, 2, 4), 7),
    "point": HandPose(_CLOSED_THUMB, (3, 5, 7), (85, 180, 245), 0),
}


def read_hands(text: str) -> tuple[str | None, str | None]:
    """The names of the left and right hands' poses in `fist`, `open,grip` or `right:grip`. None leaves a hand alone."""
    words = re.findall(r"[^\s,;/:=]+", text.lower()) if isinstance(text, str) else []
    sides, poses = words[::2], words[1::2]
    if not (len(sides) == len(poses) and sorted(sides) in (["left"], ["right"], ["left", "right"])):
        sides, poses = ["left", "right"], words * 2 if len(words) == 1 else words
    if len(sides) != len(poses) or not set(poses) <= HAND_POSES.keys():
        raise ValueError(
            f"hands must be one of {', '.join(HAND_POSES)}; two of them, left first, as in open,grip; "
            f"or one for a side, as in right:grip. It is {text!r}."
        )
    chosen = dict(zip(sides, poses, strict=True))
    return chosen.get("left"), chosen.get("right")
