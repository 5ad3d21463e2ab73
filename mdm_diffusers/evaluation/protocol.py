"""What a row of a table is measured on. The command's options come from here, so this module does not import torch."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

Split = Literal["validation", "test"]
Group = Literal["all", "no-action", "character"]

# Four strong styles, then four subtle ones.
EIGHT_STYLES = ("chicken", "old", "sneaky", "aeroplane", "drunk", "strut", "depressed", "marching")
# Styles whose names mean nearly the same are one class.
SYNONYMS = {"elderly": "old", "elated": "happy", "joyful": "happy", "depressed": "sad"}
NEUTRAL = "neutral"
MAX_FRAMES = 196
RESULTS = ("results.json", "results.md", "trade-off.png", "sheets")
BASE_RESULTS = ("base.json", "base.md", "base-sheets")
JOBS_NAME, PROMPTS_NAME = "finished-jobs", "prompts.jsonl"


@cache
def wordings(split: Split) -> dict[str, dict[str, list[str]]]:
    """The prompts of the tests, by the group of tests and then by name."""
    return tomllib.loads((files("mdm_diffusers.evaluation") / f"wordings/{split}.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The prompts, styles and seeds. Every system gets the same ones."""

    split: Split = "test"
    """Captions and action prompts: validation for tuning, test for reporting."""
    styles: tuple[str, ...] = ()
    """The styles that share the prompts out between them; by default all. `eight` is the fixed subset."""
    captions: int | None = None
    """Captions for each seed, at least 32; by default the whole split."""
    action_repeats: int = 1
    """Motions for each prompt of the tests of everyday actions and game moves, for each seed; 0 leaves them out."""
    walks: int = 8
    """Walks in each style, for each seed; 0 leaves out gait and vigour."""
    seeds: int = 3
    """Runs, each with other noise, captions and styles for them. An interval needs two."""
    batch_size: int = 32
    """The most motions that a system is asked for at once."""

    def __post_init__(self) -> None:
        styles = [self.styles] if isinstance(self.styles, str) else self.styles
        names = [each for name in map(str.lower, styles) for each in (EIGHT_STYLES if name == "eight" else [name])]
        object.__setattr__(self, "styles", tuple(dict.fromkeys(names)))
        if self.split not in ("validation", "test"):
            raise ValueError(f"split must be validation or test, not {self.split!r}.")
        for name, least in {"captions": 32, "action_repeats": 0, "walks": 0, "seeds": 1, "batch_size": 1}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"{name} must be at least {least}, not {value}.")


QUICK = Protocol(split="validation", styles=EIGHT_STYLES, captions=72, seeds=1)
