"""Captions as animators type them: bare keywords, clip names and sentences."""

import random
import re
import string
from functools import cache

from mdm_diffusers.training.corpus.catalogue import Action
from mdm_diffusers.training.wording import does, sentences

_BEFORE = (
    "character|player|hero|enemy|npc|basic|simple|standard|default|game|do a|make him|make her|anim:|male|female|boss"
    "|soldier|warrior|villager|generic|classic|plain|i need a|animation of a|rpg"
)
_AFTER = (
    "animation|anim|01|02|03|1|2|v2|a|b|clip|move|motion|action|please|for my game|third person|for the player|mocap"
    "|variant|game anim|for an npc|take 3|final"
)
_SHORT_FOR = {"forward": "fwd", "forwards": "fwd", "backward": "bwd", "backwards": "bwd", "left": "L", "right": "R"}
_SHORT_FOR |= {"attack": "atk", "two handed": "2h", "one handed": "1h", "reaction": "react", "back": "bwd"}
_ORDERED = re.compile(r"\b(up|down|over|on|off|out|in|hit|block|jump|shoot|aim|roll)\b")  # reversed, these mislead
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
    return _expanded(keywords, phrases, 2 if side else 8)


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
    """Each keyword bare and in `count` forms, and `count` sentences of each phrase. Some end in a meaningless style."""
    rng, captions = random.Random(repr((keywords, phrases))), list(keywords)
    captions += [_decorated(keyword, keywords, phrases or keywords, rng) for keyword in keywords * count]
    if phrases:
        captions += [*sentences("|".join(phrases), count // 3), *sentences("|".join(phrases), count // 2, varied=True)]
        captions += [f"{rng.choice(_BEFORE.split('|')[:5])} {does(phrase)}" for phrase in phrases * (count // 4)]
    return (*captions, *(with_unknown_style(each) for each in captions if rng.random() < 0.04))


def _decorated(keyword: str, keywords: list[str], phrases: list[str], rng: random.Random) -> str:
    """The keyword as a clip might be named, or a note to an animator."""
    words, other, phrase = keyword.split(), rng.choice(keywords), rng.choice(phrases)
    forms = [
        keyword,
        f"{keyword}{rng.choice([', ', ' / ', ' '])}{other}",
        f"{keyword}{rng.choice([', ', ': ', ' - '])}{rng.choice([does(phrase), phrase.replace('*', '')])}",
        keyword if len(words) > 3 or _ORDERED.search(keyword) else " ".join([words[-1], *words[:-1]]),
    ]
    text = rng.choices(forms, (4, 2, 1.5, 2))[0]
    if rng.random() < 0.3:
        text = re.sub(rf"\b({'|'.join(_SHORT_FOR)})\b(?! (hand|leg))", lambda word: _SHORT_FOR[word[0]], text)
    if rng.random() < 0.35:
        text = f"{rng.choice(_BEFORE.split('|'))} {text}"
    if rng.random() < 0.5:
        text = f"{text} {rng.choice(_AFTER.split('|') + ['loop', 'cycle'] * 5)}"
    return text.replace(" ", "_") if rng.random() < 0.12 and text.count(" ") < 4 else text


def with_unknown_style(caption: str) -> str:
    """The ending that LoRA-MDM gives a prompt. A base that has never seen it follows such prompts worse."""
    rng = random.Random(caption)
    return f"{caption.rstrip('. ')} in {''.join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 4)))} style."
