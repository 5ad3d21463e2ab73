"""Captions as animators type them: bare keywords, clip names and sentences."""

import random
import re
import string
from functools import cache

from mdm_diffusers.training.corpus.catalogue import Action
from mdm_diffusers.training.wording import sentences

_BEFORE = "character|player|hero|enemy|npc|basic|simple|standard|default|game|do a|make him|make her|anim:|male|female"
_AFTER = "animation|anim|01|02|1|v2|a|clip|move|motion|action|please|for my game|third person|for the player|mocap"
# A gait, as it is named after "while", as a verb, and as a clip's prefix.
GAITS = {
    "walk": ("walking", "walk*", "walk"),
    "jog": ("jogging", "jog*", "jog"),
    "run": ("running", "run*", "run"),
    "walk backwards": ("walking backwards", "walk* backwards", "backward walk"),
    "strafe left": ("strafing left", "strafe* left", "strafe left"),
    "strafe right": ("strafing right", "strafe* right", "strafe right"),
    "crouch walk": ("crouch walking", "walk* in a crouch", "crouch walk"),
    "crouch idle": ("crouching", "crouch*", "crouched"),
    "sit idle": ("sitting", "sit*", "seated"),
}


@cache
def captions_of(action: Action, side: str = "") -> tuple[str, ...]:
    """Many wordings of an action; or, with a `side`, of that hand or foot doing it."""
    keywords, phrases = action.keywords.split("|"), action.phrases.split("|")
    if side:
        limb = "leg" if "kick" in action.name else "hand"
        forms = ("{s} {k}", "{s} {limb} {k}", "{k} {s} {limb}", "{k}, {s} {limb}", "{k} with the {s} {limb}")
        keywords = [forms[index % 5].format(s=side, k=word, limb=limb) for index, word in enumerate(keywords * 2)]
        limbs = ("leg", "foot") if limb == "leg" else ("hand", "arm")
        phrases = [f"{phrase} with their {side} {limbs[index % 2]}" for index, phrase in enumerate(phrases)]
    return _expanded(keywords, phrases, 2 if side else 6)


@cache
def captions_over(action: Action, gait: str) -> tuple[str, ...]:
    """Wordings of an upper-body action that is done during one of `GAITS`."""
    rng, (gerund, verb, prefix) = random.Random(action.name + gait), GAITS[gait]
    words = [action.name, *rng.choices(action.keywords.split("|"), k=5)]
    forms = ("{k} while {gerund}", "{prefix} and {k}", "{prefix} {k}", "{k} {prefix}", "{gerund} {k}", "{k}, {gerund}")
    keywords = [form.format(k=word, gerund=gerund, prefix=prefix) for form, word in zip(forms, words, strict=True)]
    first, second, third = rng.choices(action.phrases.split("|"), k=3)
    return _expanded(keywords, [f"{first} while {gerund}", f"{verb} and {second}", f"{third} while {gerund}"], 2)


def captions_of_words(words: str) -> tuple[str, ...]:
    """Wordings that are joined by `|`. Those with a marked verb are phrases, and the others keywords."""
    texts = words.split("|")
    return _expanded([text for text in texts if "*" not in text], [text for text in texts if "*" in text], 4)


def _expanded(keywords: list[str], phrases: list[str], count: int) -> tuple[str, ...]:
    """Each keyword bare and decorated, and `count` sentences of each phrase. Some end in a meaningless style."""
    rng, captions = random.Random(repr((keywords, phrases))), list(keywords)
    for keyword in keywords * (count // 2):
        other = rng.choice(keywords)
        forms = [
            f"{rng.choice(_BEFORE.split('|'))} {keyword}",
            f"{keyword} {rng.choice(_AFTER.split('|'))}",
            keyword.replace(" ", "_") + rng.choice(["", "_01", "_A", "_2"]),
            f"{keyword}{rng.choice([', ', ' / ', ' '])}{other}",
            f"{keyword} ({other})",
            " ".join(reversed(keyword.split()))
            if keyword.count(" ") == 1 and not _ORDERED.search(keyword)
            else keyword,
        ]
        captions += rng.choices(forms, (2, 2, 1, 3, 1, 2))
    if phrases:
        captions += [*sentences("|".join(phrases), count // 2), *sentences("|".join(phrases), count // 2, varied=True)]
    return (*captions, *(with_unknown_style(each) for each in captions if rng.random() < 0.06))


_ORDERED = re.compile(r"\b(up|down|over|on|off|out|in|hit|block|jump)\b")


def with_unknown_style(caption: str) -> str:
    """The ending that LoRA-MDM gives a prompt. A base that has never seen it follows such prompts worse."""
    rng = random.Random(caption)
    return f"{caption.rstrip('. ')} in {''.join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 4)))} style."
