"""What scoring needs: real captioned motion, a judge of text and a classifier of style."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from mdm_diffusers.evaluation.judge import Judge, Standardizing, StyleClassifier
from mdm_diffusers.evaluation.protocol import NEUTRAL, SYNONYMS, Split
from mdm_diffusers.files import PathLike, atomic_path
from mdm_diffusers.motion.gait import Gait
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.training.clips import Span, Take, take_features

ASSETS_NAME = "assets.safetensors"
FORMAT = 2


@dataclass(frozen=True)
class Item:
    """Real features (frames, 263), their captions, and the judge's embedding of each caption."""

    features: Tensor
    captions: Sequence[str]
    texts: Tensor


class Assets:
    """The assets of a protocol.

    Attributes:
        source: The arguments that load them again.
        digest: Changes when they do.
        labels: The class of each style.
        walk_only: The styles that are known only from a walk.
        gaits: That of each style's clips, if it has any.
        real_places: For each style, the classifier's rank of it in each of its held-out windows.
        note: What the figures compare with.
    """

    source: tuple[Any, ...]
    digest: str
    judge: Standardizing
    classifier: Standardizing
    labels: Mapping[str, int]
    walk_only: Sequence[str] = ()
    gaits: Mapping[str, Gait] = MappingProxyType({})
    real_places: Mapping[str, Sequence[int]]
    note: str
    is_paper = False

    def items(self, split: Split) -> list[Item]:
        raise NotImplementedError

    def styles(self, chosen: Sequence[str]) -> list[str]:
        """The `chosen` styles, or all."""
        if unknown := [name for name in chosen if name not in self.labels]:
            raise ValueError(f"The classifier has no style {unknown[0]!r}. Choose among {', '.join(self.labels)}.")
        return list(chosen) or [name for name in self.labels if self.is_paper or name != NEUTRAL]


class OurAssets(Assets):
    """The folder that `build_assets` wrote.

    Attributes:
        accuracy: The classifier's top-1 accuracy on held-out windows, as they are and altered.
    """

    note = "The judge and the style classifier are our own, so these figures do not compare with the paper's."

    def __init__(self, folder: PathLike) -> None:
        path, cure = Path(folder, ASSETS_NAME), "Make it anew with `mdm evaluate assets`"
        with reading(path, cure):
            self.tensors, self.facts = load_record(path)
            if self.facts["format"] != FORMAT:
                raise ValueError("another format")
            self.labels = class_labels(self.facts["styles"])
            judge, classifier = self._group("judge"), self._group("classifier")
            self.judge = Judge(judge["text.embed.weight"].shape[1]).eval()
            self.classifier = StyleClassifier(max(self.labels.values()) + 1).eval()
            self.judge.load_state_dict(judge)
            self.classifier.load_state_dict(classifier)
        self.source, self.digest = (folder,), self.facts["digest"]
        self.walk_only, self.real_places = self.facts["walk_only"], self.facts["places"]
        self.gaits = read_gaits(self.facts["gaits"])
        self.accuracy: dict[str, float] = self.facts["accuracy"]

    def _group(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}."
        return {key.removeprefix(prefix): self.tensors[key] for key in sorted(self.tensors) if key.startswith(prefix)}

    def items(self, split: Split) -> list[Item]:
        features, texts = (self._group(f"{split}.{part}").values() for part in ("features", "texts"))
        return [Item(*parts) for parts in zip(features, self.facts[split], texts, strict=True)]

    def motions(self, group: str) -> list[Motion]:
        """The real motions of "styles.NAME", "moves.NAME", "prior" or "walk"; none if the data had none."""
        joints, rotations = self._group(f"{group}.joints"), self._group(f"{group}.rotations")
        return [Motion(each, rotations=rotations.get(index)) for index, each in joints.items()]

    def takes(self, group: str) -> list[Take]:
        """Those of a style or of the prior, with their captions."""
        return [
            Take(Path(name), take_features(motion), (Span(0, len(motion.joints), tuple(captions), True),), motion)
            for motion, (name, captions) in zip(self.motions(group), self.facts["takes"][group], strict=True)
        ]

    @cached_property
    def clips(self) -> dict[str, list[Tensor]]:
        """Each style's features (frames, 263)."""
        return {style: [*map(take_features, self.motions(f"styles.{style}"))] for style in self.labels}


def gait_records(gaits: Mapping[str, Gait]) -> dict[str, Any]:
    """Gaits as JSON can hold them."""
    return {name: vars(gait) | {"posture": gait.posture.tolist()} for name, gait in gaits.items()}


def read_gaits(records: Mapping[str, Any]) -> dict[str, Gait]:
    return {name: Gait(**each | {"posture": torch.tensor(each["posture"])}) for name, each in records.items()}


def class_labels(styles: Sequence[str]) -> dict[str, int]:
    """The class of each of our styles."""
    classes = sorted({SYNONYMS.get(style, style) for style in styles})
    return {style: classes.index(SYNONYMS.get(style, style)) for style in styles}


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Name the file and the `cure` if it is missing, or if the block fails to make sense of it."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. {cure}.")
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # a damaged file can fail in any of the readers
        raise ValueError(f"{path} is damaged, or is not the file that was expected. {cure}.") from error


def save_record(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    with atomic_path(path) as draft:
        own = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        save_file(own, draft, {"facts": json.dumps(facts)})


def load_record(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()["facts"])  # noqa: SIM118


def digest(*parts: object) -> str:
    """Identifies values, tensors, and the contents of files."""
    total = hashlib.sha256()
    for part in parts:
        data = part.numpy().tobytes() if isinstance(part, Tensor) else repr(part).encode()
        total.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else data).digest())
    return total.hexdigest()[:24]


def sources(*patterns: str) -> list[Path]:
    """This package's files, so that results are not kept when the code that made them changes."""
    return [path for pattern in patterns for path in sorted(Path(__file__).parents[1].glob(f"{pattern}.py"))]
