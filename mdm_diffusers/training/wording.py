"""Rewording captions: mirror images, and one action told in many ways."""

import random
import re

_OPPOSITES = {"left": "right", "right": "left", "clockwise": "counterclockwise"}
_SIDED = re.compile(r"\b(left|right)(?=\b|ward|hand|side)|\b((?:counter|anti)[- ]?)?clock[- ]?wise\b", re.I)
_SUBJECTS = ("a person", "a person", "the person", "a man", "a woman", "someone", "a figure", "person", "he", "she")
_DOUBLED = {"run", "step", "sit", "squat", "jog", "hop", "spin", "drop", "get", "skip", "jab", "put", "sidestep"}


def mirror_caption(caption: str) -> str:
    """The caption of the mirrored motion."""
    return _SIDED.sub(lambda m: "clockwise" if m[2] else _OPPOSITES[(m[1] or "clockwise").lower()], caption)


def _third_person(verb: str) -> str:
    if re.search("[^aeiou]y$", verb):
        return f"{verb[:-1]}ies"
    return f"{verb}es" if verb.endswith(("ch", "sh", "s", "o")) else f"{verb}s"


def _gerund(verb: str) -> str:
    return "lying" if verb == "lie" else f"{verb + verb[-1] if verb in _DOUBLED else verb.removesuffix('e')}ing"


def sentences(phrases: str, count: int) -> tuple[str, ...]:
    """`count` captions for each of the `|`-separated phrases, whose verbs are marked as in `walk* and turn*`."""
    rng = random.Random(phrases)
    captions = []
    for phrase in phrases.split("|") * count:
        subject = rng.choice(_SUBJECTS)
        forms = [(f"{subject} ", _third_person), (f"{subject} is ", _gerund), ("", _gerund), ("", str)]
        opening, inflect = rng.choices(forms, weights=(6, 2, 1, 1))[0]
        pieces = re.split(r"(\w+)\*", phrase.strip())
        pieces[1::2] = map(inflect, pieces[1::2])
        own = {"a man": "his", "he": "his", "a woman": "her", "she": "her"}.get(subject, rng.choice(["their", "the"]))
        captions.append(opening + re.sub(r"\btheir\b", own, "".join(pieces)) + rng.choice(["", "."]))
    return tuple(captions)
