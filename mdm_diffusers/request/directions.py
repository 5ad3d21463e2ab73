"""What a prompt's own words say about where the body goes. Directions are in degrees to the left of ahead."""

import math
import re

_TRAVELS = re.compile(
    r"\b(walk|run|ran\b|jog|sprint|straf|side-? ?step|step|shuffl|mov(e|ing)|go(es|ing)?\b|crawl|sneak|creep"
    r"|dodg|roll|dash|hop|jump|leap|skip|swim|slid|march|limp|stagger|stroll|strid|trot|tiptoe|lung|div(e|ing)"
    r"|diagonal|back(s|ing)? (up|away|off)|back-?pedal|retreat)"
)
_TURNS = re.compile(
    r"\b(turn|spin|spun|twirl|whirl|pivot|pirouett|rotat|circl|curv|veer|about.?face|180|360|cartwheel"
    r"|(?<!look )(?<!looks )(?<!looking )around)"
)
_PART = r"(?:hand|arm|leg|foot|feet|fist|knee|shoulder|elbow|hip|head|hook|jab|cross|punch|kick|heel|toe)"
_NOT_TRAVEL = re.compile(
    r"<[^<>]*>"
    rf"|\b(?:left|right)[- ]{_PART}\w*"
    rf"|\b(?:{_PART}|lean|ben[dt]|look|fac[ei]|point|hunch|stoop|tilt|reach|aim|lying|lies)\w* (?:out |straight )?"
    r"(?:to (?:the|their|his|her) )?(?:left|right|forwards?|backwards?|back|ahead)\b"
    r"|(?<!to )\b(?:the|their|his|her|its|a|on|behind|straight|bent|comes?) back\b|\bback to\b"
)
_WORDS = {
    1: r"for(?:wards?|th)|fwd|ahead",
    -1: r"back(?:wards?)?|bwd|(?:in )?reverse|back-?pedal\w*|retreat\w*|back(?:s|ing) (?:up|away|off)",
    1j: r"left(?:wards?)?",
    -1j: r"right(?:wards?)?",
}
_ANY_WORD = re.compile(
    r"\b(?:(?:and )?to (?:the|their|his|her) )?(?:straight )?"
    r"(?:for(?:wards?|th)|fwd|ahead|back(?:wards?)?|bwd|(?:left|right)(?:wards?)?|diagonal(?:ly)?|sideways)\b"
)
_PHRASES = (
    "forward", "diagonally forward and to the left", "sideways to the left", "diagonally backwards and to the left",
    "backwards", "diagonally backwards and to the right", "sideways to the right",
    "diagonally forward and to the right",
)  # fmt: skip


def asks_to_turn(prompt: str) -> bool:
    return bool(_TURNS.search(prompt.lower()))


def direction_in(prompt: str) -> float | None:
    """The one way that a prompt says to travel, as in "strafe right"; None if it names none, or several."""
    words = _NOT_TRAVEL.sub(" ", prompt.lower().replace("_", " "))
    ways = {way for way, pattern in _WORDS.items() if re.search(rf"\b(?:{pattern})\b", words)}
    is_several = any(-way in ways for way in ways) or re.search(r"\b(then|before|after|zig-?zag\w*)\b", words)
    if not ways or is_several or asks_to_turn(words) or not _TRAVELS.search(words):
        return None
    total = complex(sum(ways))
    return math.degrees(math.atan2(total.imag, total.real or "diagonal" in words))


def angle_between(first: float, second: float) -> float:
    """From 0 to 180 degrees."""
    return abs((first - second + 180) % 360 - 180)


def undirected(prompt: str) -> str:
    """The prompt without the direction that it names."""
    if direction_in(prompt) is None:
        return prompt
    kept = [found.span() for found in _NOT_TRAVEL.finditer(prompt.lower())]

    def dropped(found: re.Match[str]) -> str:
        return found[0] if any(start < found.end() <= stop for start, stop in kept) else ""

    return " ".join(re.sub(_ANY_WORD.pattern, dropped, prompt, flags=re.IGNORECASE).split())


def directed(prompt: str, direction: float) -> str:
    """The prompt, reworded unless it already names the nearest of eight directions."""
    own = direction_in(prompt)
    if angle_between(own or 0, direction) <= 22.5:
        return prompt
    return f"{undirected(prompt).rstrip('. ')} {_PHRASES[round(direction / 45) % 8]}"
