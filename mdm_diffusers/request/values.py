"""Reading and checking the single values of a request."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from mdm_diffusers.limits import FPS, MAX_SECONDS, MAX_STRENGTH, MIN_SECONDS


def plain(value: Any) -> Any:
    """A tensor or an array as Python's own numbers, strings and lists. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    value = plain(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def in_range(name: str, value: Any, low: float, high: float, kind: type = Real) -> Any:
    """The value as a plain number. Raises `ValueError` unless it is of that kind and in that range."""
    if not (isinstance(value := plain(value), kind) and low <= value <= high):  # type: ignore[operator]
        raise ValueError(f"{name} must be {'a whole number ' * (kind is Integral)}from {low} to {high}, not {value!r}.")
    return value


def frames_in(seconds: float | None, name: str = "seconds") -> int | None:
    return None if seconds is None else round(in_range(name, seconds, MIN_SECONDS, MAX_SECONDS) * FPS)


def check_prompt(prompt: object) -> None:
    if not isinstance(prompt, str) or not re.search(r"\w", prompt):
        raise ValueError('The prompt is empty. Describe a motion, as in "a person walks forward".')


def checked_strength(strength: Any) -> float:
    return float(in_range("A style's strength", strength, -MAX_STRENGTH, MAX_STRENGTH))


def style_and_strength(style: str) -> tuple[str, float]:
    """The two parts of "drunk:0.5". With no strength, it is 1."""
    match = re.fullmatch(r"(.+?)\s*:\s*(-?\d*[.,]?\d+)", style)
    return (match[1], float(match[2].replace(",", "."))) if match else (style, 1.0)


def strengths_of(styles: Any) -> dict[Any, float]:
    """The strength of each style in text such as "old + drunk:0.5", in a list, or in a mapping to strengths."""
    if isinstance(styles, Mapping):
        return {style: checked_strength(strength) for style, strength in styles.items()}
    pairs: list[tuple[Any, float]] = []
    for style in filter(None, listed(styles)):
        if not isinstance(style, str):
            pairs.append((style, 1.0))
        else:
            parts = [style] if Path(style_and_strength(style)[0]).expanduser().exists() else style.split("+")
            pairs += (style_and_strength(part.strip()) for part in parts)
    return strengths_of(dict(pairs))
