"""The motions that a system is asked for, and the batches in which it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Literal

import numpy as np

from mdm_diffusers.evaluation.actions import EVERYDAY
from mdm_diffusers.evaluation.assets import Assets
from mdm_diffusers.evaluation.metrics import GROUP
from mdm_diffusers.evaluation.moves import MOVES
from mdm_diffusers.evaluation.protocol import Protocol, wordings

GAME = " (game)"  # ends the name of a game move, as some share theirs with an everyday action
# The test of an idle asks for a neutral posture, which a style is meant to change. "stand" covers the rest of it.
ACTIONS = EVERYDAY | {name + GAME: passes for name, passes in MOVES.items() if name != "idle"}
_FRAMES, _MOVE_FRAMES = 120, 80


@dataclass(frozen=True)
class Case:
    """A motion to ask for.

    Attributes:
        kind: What is measured in it.
        action: For an action, the name of its test.
        item: For a caption, the index of its real motion, and `caption` its own among that motion's.
    """

    kind: Literal["caption", "action", "gait", "vigour"]
    prompt: str
    length: int
    style: str = ""
    action: str | None = None
    item: int = -1
    caption: int = -1


def draw_cases(assets: Assets, protocol: Protocol, seed: int) -> list[Case]:
    """The captions and the action prompts, shared out evenly among the styles; then each style's own cases."""
    items, styles, rng = assets.items(protocol.split), assets.styles(protocol.styles), np.random.default_rng(seed)
    if len(items) < (needed := protocol.captions or GROUP):
        raise ValueError(f"The {protocol.split} split has {len(items)} captioned motions, fewer than {needed}.")
    cases, texts = [], wordings(protocol.split)
    for item in rng.permutation(len(items))[: protocol.captions].tolist():
        caption = int(rng.integers(len(items[item].captions)))
        cases.append(Case("caption", items[item].captions[caption], len(items[item].features), "", None, item, caption))
    actions = [
        Case("action", prompt, frames, action=name + ending)
        for group, ending, frames in (("everyday", "", _FRAMES), ("moves", GAME, _MOVE_FRAMES))
        for name, prompts in texts[group].items()
        for prompt in prompts
        if name + ending in ACTIONS
    ]
    cases += [actions[index] for index in rng.permutation(len(actions)).repeat(protocol.action_repeats)]
    cases = [replace(case, style=styles[(index + seed) % len(styles)]) for index, case in enumerate(cases)]
    for style in (style for style in styles if protocol.walks and style in assets.gaits):
        cases += [
            Case("gait", prompt, _FRAMES, style) for prompt in islice(cycle(texts["other"]["walk"]), protocol.walks)
        ]
        cases += [Case("vigour", prompt, _FRAMES, style) for prompt in texts["other"]["lively"]]
    return cases


def requests(cases: Sequence[Case], size: int, seed: int) -> Iterator[tuple[list[int], list[str], list[int], str, int]]:
    """Batches of one style: the indices of their cases, then the arguments for a system.

    A batch that is half full takes no motion that is much shorter than its first, which saves padding.
    """
    batches: list[list[int]] = []
    for index in sorted(range(len(cases)), key=lambda index: (cases[index].style, -cases[index].length)):
        case, batch = cases[index], batches[-1] if batches else []
        room = size if batch and case.length > 0.7 * cases[batch[0]].length else size // 2
        if batch and cases[batch[0]].style == case.style and len(batch) < room:
            batch.append(index)
        else:
            batches.append([index])
    for number, batch in enumerate(batches):
        prompts, lengths = [cases[index].prompt for index in batch], [cases[index].length for index in batch]
        yield batch, prompts, lengths, cases[batch[0]].style, seed * 100_000 + number
