"""What a base model knows: its actions, how long each takes, and whether a prompt is near any training caption."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

FILE_NAMES = ("repertoire.json", "repertoire.safetensors")

# Gives each text's states from the text encoder, (tokens, width).
Encode = Callable[[Sequence[str]], Sequence[np.ndarray]]

# A prompt is familiar if the mean cosine to its nearest captions, less a penalty for the share of its words that few
# captions have, reaches a threshold; or if one caption says nearly the same.
_NEIGHBOURS, _PENALTY, _COMMON, _FAMILIAR, _SAME = 20, 0.25, 20, 0.38, 0.85
_LIKE_AN_ACTION = 0.55  # the least cosine to an action's caption at which a prompt takes that action's length
_ALIKE = 0.8  # the cosine above which one caption stands for another
_PER_ACTION = 36  # captions are kept, the shortest first
_ACTION_MARGIN = 0.08  # a prompt is taken for an action unless another caption is nearer by this much
_SUBJECT = re.compile(
    r"^(?:(?:an?|the|this|our) \w+|some(?:one|body)|person|s?he|they|player|hero|npc|character|enemy) "
    r"(?:is |are )?(?=\w)"
)


@dataclass(frozen=True)
class KnownAction:
    """An action that a base was trained on.

    Attributes:
        name: Also a prompt that gives it.
        group: The heading that it is listed under.
        seconds: Its natural length.
        is_one_shot: It happens once, as a punch does, rather than going on, as a walk does.
        arms_free: It leaves the arms to a style.
        wordings: Some of its training captions.
    """

    name: str
    group: str
    seconds: float
    is_one_shot: bool
    arms_free: bool
    wordings: tuple[str, ...]


@dataclass(frozen=True)
class Match:
    """How a prompt relates to a repertoire.

    Attributes:
        similarity: The cosine between it and the nearest training caption.
        is_familiar: Whether it is near enough to the captions for the base to be trusted with it.
        action: The known action that it asks for, if it plainly asks for one.
        nearest: The three nearest known actions.
    """

    similarity: float
    is_familiar: bool
    action: KnownAction | None
    nearest: tuple[KnownAction, ...]


@dataclass(frozen=True, eq=False)
class Repertoire:
    """A base's known actions, and a sample of its training captions.

    Attributes:
        embeddings: (captions, width) from `embed`.
        owners: (captions,) the index of each caption's action, or -1 for a caption that describes something else.
        stems: Those of the words that many captions have.
    """

    actions: tuple[KnownAction, ...]
    embeddings: np.ndarray
    owners: np.ndarray
    stems: frozenset[str] = frozenset()

    @classmethod
    def of(cls, actions: Mapping[KnownAction, Sequence[str]], others: Sequence[str], encode: Encode) -> Self:
        """From each action's captions and the `others`. One that is much like an earlier one is left out."""
        groups = [*actions.values(), others]
        texts = [
            sorted({without_subject(text) for text in group}, key=lambda text: (len(text), text)) for group in groups
        ]
        vectors = np.split(
            embed([text for group in texts for text in group], encode), np.cumsum([*map(len, texts)])[:-1]
        )
        kept = [_spread(group, _ALIKE)[:_PER_ACTION] for group in vectors[:-1]]
        kept.append(_spread(vectors[-1][(vectors[-1] @ np.concatenate(kept).T).max(axis=1) < _ALIKE], _ALIKE - 0.14))
        owners = np.repeat([*range(len(actions)), -1], [*map(len, kept)])
        counts = Counter(stem for group in groups for text in group for stem in _stems(text))
        common = frozenset(stem for stem, count in counts.items() if count >= _COMMON)
        named = {stem for action in actions for text in action.wordings for stem in _stems(text)}
        return cls(tuple(actions), np.concatenate(kept), owners, common | named)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The repertoire in a pipeline's folder, if it has one."""
        listing, arrays = (folder / name for name in FILE_NAMES)
        if not listing.is_file():
            return None
        try:
            listed, stored = json.loads(listing.read_bytes()), load(arrays.read_bytes())
            actions = tuple(KnownAction(**row | {"wordings": tuple(row["wordings"])}) for row in listed["actions"])
            return cls(
                actions,
                _unit(stored["embeddings"].astype(np.float32)),
                stored["owners"],
                frozenset(listed["stems"].split()),
            )
        except (KeyError, TypeError, ValueError, OSError, SafetensorError):
            raise ValueError(f"{listing.name} or {arrays.name} is damaged. Copy or download it again.") from None

    def save(self, folder: Path) -> None:
        """Embeddings are stored in 8 bits."""
        listing, arrays = (folder / name for name in FILE_NAMES)
        rows = ",\n".join(json.dumps(asdict(action), ensure_ascii=False) for action in self.actions)
        stems = json.dumps(" ".join(sorted(self.stems)))
        listing.write_bytes(f'{{"actions": [\n{rows}\n],\n"stems": {stems}}}\n'.encode())
        scaled = self.embeddings * (127 / np.abs(self.embeddings).max(axis=1, keepdims=True))
        arrays.write_bytes(save({"embeddings": scaled.round().astype(np.int8), "owners": self.owners.astype(np.int16)}))

    def match(self, prompts: Sequence[str], encode: Encode) -> list[Match]:
        """Compare prompts, which hold no style tokens, with the training captions."""
        matches = []
        for prompt, cosines in zip(prompts, embed(prompts, encode) @ self.embeddings.T, strict=True):
            best = np.full(len(self.actions) + 1, -1.0)
            np.maximum.at(best, self.owners, cosines)
            order = np.argsort(-best[:-1])[:3]
            nearest = tuple(self.actions[index] for index in order)
            is_plain = bool(nearest) and best[order[0]] >= max(_LIKE_AN_ACTION, best[-1] - _ACTION_MARGIN)
            stems = _stems(prompt)
            rare = len(stems - self.stems) / len(stems) if stems and self.stems else 0
            support = np.sort(cosines)[-_NEIGHBOURS:].mean() - _PENALTY * rare
            is_familiar = bool(support >= _FAMILIAR or best.max() >= _SAME)
            matches.append(Match(float(best.max()), is_familiar, nearest[0] if is_plain else None, nearest))
        return matches


def without_subject(text: str) -> str:
    """A caption or prompt without who does it. "A person" would make any two of them look alike."""
    return _SUBJECT.sub("", " ".join(text.lower().replace("_", " ").split())).rstrip(". ")


def _stems(text: str) -> set[str]:
    """The words that say what is done, without their endings."""
    words = re.findall(r"\b(?!(?:the|his|her|its|and|their)\b)[a-z]{3,}", without_subject(text))
    return {re.sub(r"(ing|ed|es|s|e)$", "", word) for word in words}


def embed(texts: Sequence[str], encode: Encode) -> np.ndarray:
    """Unit vectors (texts, width): the mean of each text's states."""
    return _unit(np.stack([states.mean(axis=0) for states in encode([*map(without_subject, texts)])]))


def _spread(vectors: np.ndarray, alike: float) -> np.ndarray:
    """The vectors, in order, without any whose cosine to one that is kept reaches `alike`."""
    kept, count = np.empty_like(vectors), 0
    for vector in vectors:
        if (kept[:count] @ vector < alike).all():
            kept[count], count = vector, count + 1
    return kept[:count]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
