"""What a joint's name hints at.

Only words that mean one thing in every rig count: `Shoulder` is a collar in one and an upper arm in the next, and
`Leg` a thigh or a shin.
"""

import re
from collections import Counter
from dataclasses import dataclass

from mdm_diffusers.rigs.rig import Rig

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]")
_SIDE = re.compile("left|right|左|右|\\b[lr]\\b|^[lr](?=hip|femur|tibia|thigh|foot|toe|clav|humerus|radius|wrist|hand)")
_PARTS = {
    "upper_arm": "up(per)?arm|shldr|humerus",
    "forearm": "(fore|lo|low|lower)arm|elbow|radius",
    "hand": "hand|wrist|fist",
    "thigh": "up(per)?leg|thigh|femur",
    "shin": "(lo|low|lower)leg|shin|calf|knee|tibia",
    "foot": "foot|ankle",
    "toe": "toe|ball",
    "head": "head",
    "neck": "neck",
    "pelvis": "pelvis|hips",
}
_LIMBS = {"leg": "leg|paw|thigh|femur|shin|calf|knee|tibia|foot|ankle", "arm": "arm|elbow|humerus|radius|hand|wrist"}
_HELPER = re.compile(
    r"\b(ik|fk|pole|target|ctrl|control|mch|org|vis|tweak|hair|tail|cape|cloak|skirt|coat|wing|prop|weapon|heel)s?\b"
)


@dataclass(frozen=True)
class Hint:
    """What one name says.

    Attributes:
        stem: The name without its prefix and side, which a joint shares with its mirror image.
        side: 1 for left, -1 for right, 0 for neither.
        limb: "arm", "leg" or nothing.
        part: The part of the body that starts at this joint, or nothing.
        twist: It only subdivides a part that starts above it.
        helper: It is a control, a connector or clothing.
    """

    stem: str
    side: int
    limb: str
    part: str
    twist: bool
    helper: bool


def read_hints(rig: Rig) -> list[Hint]:
    names = [re.split("[:|]", name)[-1].partition("#")[0] for name in rig.names]
    hints: list[Hint] = []
    begun: dict[int, set[tuple[str, int]]] = {-1: set()}  # the parts that start at or above each joint
    for name, words, parent in zip(names, _without_prefix([_WORD.findall(n) for n in names]), rig.parents, strict=True):
        text = " ".join(words).lower()
        side = _SIDE.search(text)
        stem = _SIDE.sub("", text, count=1).replace(" ", "")
        helper = name.startswith("__") or bool(_HELPER.search(text))
        part = "" if helper else _first_match(_PARTS, stem)
        sign = 0 if not side else 1 if side[0][0] in "l左" else -1
        twist = bool(re.search("twist|roll", stem) or (part and (part, sign) in begun[parent]))
        begun[len(hints)] = begun[parent] | {(part, sign)}
        hints.append(Hint(stem, sign, _first_match(_LIMBS, stem), "" if twist else part, twist, helper))
    return hints


def _first_match(patterns: dict[str, str], text: str) -> str:
    return next((key for key, pattern in patterns.items() if re.search(pattern, text)), "")


def _without_prefix(names: list[list[str]]) -> list[list[str]]:
    """Drop the leading words that most names share: an actor may be called Armand, or R."""
    named = sum(map(bool, names))
    for _ in range(10):
        word, count = Counter(words[0] for words in names if words).most_common(1)[0] if any(names) else ("", 0)
        if count <= 0.7 * named:
            break
        names = [words[1:] if words[:1] == [word] else words for words in names]
    return names
