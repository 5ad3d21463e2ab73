"""Prompts against what the base knows and what adapters have taught it: their natural lengths, and a warning."""

import warnings
from collections.abc import Sequence

import numpy as np

from mdm_diffusers.limits import DEFAULT_SECONDS
from mdm_diffusers.pipeline.repertoire import Match, Repertoire, embed, without_subject
from mdm_diffusers.pipeline.text import TextReader
from mdm_diffusers.styles.lora import ActiveStyle

Asked = tuple[str, tuple[ActiveStyle, ...]]  # a prompt with no style token, and its styles
_LIKE_A_PHRASE = 0.6  # the least cosine between a prompt and a taught action's phrase
_TAUGHT_MARGIN = 0.15  # and by how much one of the base's many captions may be nearer


class UnfamiliarPromptWarning(UserWarning):
    """A prompt is far from everything that the base was trained on."""


def natural_seconds(asked: Sequence[Asked], repertoire: Repertoire | None, reader: TextReader) -> dict[Asked, float]:
    """How long each prompt's action takes. Warns of those that are unfamiliar."""

    def encode(texts: Sequence[str]) -> list[np.ndarray]:
        states = reader.states([*texts, *prompts], {})  # generation needs the prompts, and one batch is quicker
        return [each.float().numpy(force=True) for each in states[: len(texts)]]

    def is_like(prompt: str, phrase: str, match: Match | None) -> bool:
        if set(without_subject(phrase).split()) <= set(without_subject(prompt).split()):
            return True
        return bool(match and np.dot(*embed([prompt, phrase], encode)) >= _least_cosine(match))

    prompts = [*dict.fromkeys(prompt for prompt, _ in asked if prompt.strip() and prompt not in reader.given)]
    matches = dict(zip(prompts, repertoire.match(prompts, encode), strict=True)) if repertoire and prompts else {}
    seconds = {}
    for prompt, styles in dict.fromkeys(asked):
        match, taught = matches.get(prompt), [each.adapter.action for each in styles if each.strength]
        action = next((each for each in taught if each and is_like(prompt, each.phrase, match)), None)
        if match and not match.is_familiar and not action:
            nearest = ", ".join(f'"{each.name}"' for each in match.nearest)
            warnings.warn(
                f"{prompt[:80]!r} is far from what this model knows, so the motion may be something else. The nearest "
                f"known actions are {nearest}; `mdm actions` lists all.",
                UnfamiliarPromptWarning,
                stacklevel=6,
            )
        known = action or (match and match.action)
        seconds[prompt, styles] = known.seconds if known else DEFAULT_SECONDS
    return seconds


def _least_cosine(match: Match) -> float:
    return max(_LIKE_A_PHRASE, match.similarity - _TAUGHT_MARGIN)
