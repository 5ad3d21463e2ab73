"""Rewording captions: mirror images, and one action told in many ways."""

import random
import re
from collections.abc import Callable

_OPPOSITES = {"left": "right", "right": "left", "clockwise": "counterclockwise"}
_SIDED = re.compile(r"\b(left|right)(?=\b|ward|hand|side)|\b((?:counter|anti)[- ]?)?clock[- ]?wise\b", re.I)
_PLAIN_SUBJECTS = (
    "a person",
    "a person",
    "the person",
    "a man",
    "a woman",
    "someone",
    "a figure",
    "person",
    "he",
    "she",
)
_ROLES = """human boy lady child kid teenager adult gentleman fellow dude mother father sister brother grandson friend
stranger student teacher worker farmer doctor nurse waitress tourist visitor player athlete actor actress performer
model avatar hero heroine villain knight wizard princess queen king pirate elf guard subject individual mannequin
puppet humanoid npc""".split()  # noqa: SIM905
_ANY_SUBJECT = re.compile(
    r"^(?:(?:a|the|this) )?(?:person|man|figure|woman|someone|he|she|sim|toon|human)\b(?!')", re.I
)
_SETTINGS = """in the park|in a hall|on a stage|outside|indoors|at home|in the garden|for a while|for a moment
|right away|as asked|once more|for the camera|in the game|in this scene|all alone|by the door|near a tree|on cue
|just like that"""
_DOUBLED = re.compile(r"(?:side|un)?(?:s?qu|[^aeiou]*)[aeiou][bdgmnprt]|equip|patrol")  # as in "stepping"


def mirror_caption(caption: str) -> str:
    """The caption of the mirrored motion."""
    return _SIDED.sub(lambda m: "clockwise" if m[2] else _OPPOSITES[(m[1] or "clockwise").lower()], caption)


def _third_person(verb: str) -> str:
    if verb == "have":
        return "has"
    if re.search("[^aeiou]y$", verb):
        return f"{verb[:-1]}ies"
    return f"{verb}es" if verb.endswith(("ch", "sh", "s", "o", "x")) else f"{verb}s"


def does(phrase: str) -> str:
    """A phrase whose verbs are marked, such as `walk* and turn*`, in the third person."""
    return re.sub(r"(\w+)\*", lambda verb: _third_person(verb[1]), phrase)


def _gerund(verb: str) -> str:
    if verb.endswith("ie"):
        return f"{verb[:-2]}ying"
    return f"{verb + verb[-1] if _DOUBLED.fullmatch(verb) else re.sub('(?<![eo])e$', '', verb)}ing"


def _any_subject(rng: random.Random) -> str:
    role = rng.choice(_ROLES)
    return f"{rng.choice(['an' if role[0] in 'aeio' else 'a'] * 3 + ['the', 'the', 'the', 'this', 'our'])} {role}"


def with_other_subject(caption: str) -> str:
    """The caption with someone else doing it. Most written ones say "a person", and a model comes to need that."""
    rng = random.Random(caption)
    return _ANY_SUBJECT.sub(_any_subject(rng), caption, count=1)


def sentences(phrases: str, count: int, varied: bool = False) -> tuple[str, ...]:
    """`count` captions for each of the `|`-separated phrases, whose verbs are marked as in `walk* and turn*`.

    `varied` captions also name all kinds of people, and places or times that make no difference to the motion.
    """
    rng = random.Random(phrases)
    captions = []
    for phrase in phrases.split("|") * count:
        subject = _any_subject(rng) if varied and rng.random() < 0.6 else rng.choice(_PLAIN_SUBJECTS)
        forms: list[tuple[str, Callable[[str], str]]]
        forms = [(f"{subject} ", _third_person), (f"{subject} is ", _gerund), ("", _gerund), ("", str)]
        opening, inflect = rng.choices(forms, weights=(6, 2, 1, 1))[0]
        pieces = re.split(r"(\w+)\*", phrase.strip())
        pieces[1::2] = map(inflect, pieces[1::2])
        unknown = rng.choice(["their", "the", "his", "her"] if subject not in _PLAIN_SUBJECTS else ["their", "the"])
        own = {"a man": "his", "he": "his", "a woman": "her", "she": "her"}.get(subject, unknown)
        setting = f" {rng.choice(_SETTINGS.split('|')).strip()}" if varied and rng.random() < 0.25 else ""
        captions.append(opening + re.sub(r"\btheir\b", own, "".join(pieces)) + setting + rng.choice(["", "."]))
    return tuple(captions)
