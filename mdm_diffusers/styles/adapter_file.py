"""The adapter file: LoRA weights, style tokens and what they were trained on, in one safetensors file."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from peft import LoraConfig
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mdm_diffusers.files import atomic_path
from mdm_diffusers.limits import MAX_SECONDS, MAX_TEMPO, MIN_SECONDS, MIN_TEMPO
from mdm_diffusers.model.transformer import MDMTransformer

WEIGHT_NAME = "pytorch_lora_weights.safetensors"
FORMAT_VERSION = 2
ARCHITECTURE_FIELDS = ("num_features", "latent_dim", "num_layers", "num_heads", "ff_size", "frames_per_token")
_PREFIX, _TOKEN_PREFIX = "transformer.", "style_tokens."
_LORA_KEY, _OWN_KEY = "lora_adapter_metadata", "mdm_diffusers"
_FACTOR = re.compile(r"(.+)\.lora_([AB])\.weight")


@dataclass(frozen=True)
class TaughtAction:
    """A move that an adapter teaches: the words that ask for it, and how long it takes."""

    phrase: str
    seconds: float

    def __post_init__(self) -> None:
        if not (re.search(r"\w", self.phrase) and MIN_SECONDS <= self.seconds <= MAX_SECONDS):
            raise ValueError(f"its action needs a phrase, and a length of {MIN_SECONDS} to {MAX_SECONDS} s")


@dataclass(frozen=True, eq=False)
class StyleAdapter:
    """A LoRA whose update to each layer is B @ A, with no further scale.

    Attributes:
        factors: For each adapted linear layer, by name, A (rank, inputs) and B (outputs, rank).
        tokens: Each style's name, and the embedding of its token.
        base: Name, fingerprint and architecture of the model that it was trained on, as far as they are known.
        name: What a style with no token, or an action, is called.
        sampling: "paper" has the adapter on in both passes from the first step. "style_guidance" adds its difference
            to the base's prediction, with the pipeline's settings.
        tempos: The pace of each style as a multiple of the base's, by the style's name; 1 if it is left out.
        action: Set if the adapter teaches a move and not a manner.
        leg_share: How much of the style lies in the legs and not the upper body, from 0 to 1. It is used in mixing.
        scales: What the update is multiplied by at evenly spaced strengths between 0 and 1, without those two. If
            there are none, it is multiplied by the strength.
    """

    factors: Mapping[str, tuple[Tensor, Tensor]]
    tokens: Mapping[str, Tensor] = field(default_factory=dict)
    base: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    sampling: Literal["style_guidance", "paper"] = "style_guidance"
    tempos: Mapping[str, float] = field(default_factory=dict)
    action: TaughtAction | None = None
    leg_share: float | None = None
    scales: Sequence[float] = ()

    def __post_init__(self) -> None:
        shapes = {(a.ndim, b.ndim, *a.shape[:1], *b.shape[1:]) for a, b in self.factors.values()}
        if len(shapes) != 1 or shapes != {(2, 2, self.rank, self.rank)}:
            raise ValueError("its LoRA layers must be linear ones of a single rank")
        tensors = [*self.tokens.values(), *(factor for pair in self.factors.values() for factor in pair)]
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise ValueError("it holds a value that is not finite")
        if not all(re.fullmatch(r"[\w-]+", style) and style == style.lower() for style in self.names):
            raise ValueError("style names may hold only lower-case letters, digits, _ and -")
        if self.sampling not in ("style_guidance", "paper"):
            raise ValueError(f'its sampling must be "style_guidance" or "paper", not {self.sampling!r}')
        if not all(name in self.names and MIN_TEMPO <= tempo <= MAX_TEMPO for name, tempo in self.tempos.items()):
            raise ValueError(f"each tempo must be from {MIN_TEMPO} to {MAX_TEMPO}, and belong to one of its styles")
        if self.leg_share is not None and not 0 < self.leg_share < 1:
            raise ValueError("its leg_share must lie between 0 and 1")
        if not all(low <= high for low, high in pairwise([0, *self.scales, 1])):
            raise ValueError("its scales must rise, from 0 to 1")
        if self.action and self.tokens:
            raise ValueError("an action has no token")

    @property
    def names(self) -> list[str]:
        """Those of its styles, or of its action."""
        return list(self.tokens) or ([self.name] if self.name else [])

    @property
    def rank(self) -> int:
        return len(next(iter(self.factors.values()))[0])

    @property
    def lora_config(self) -> dict[str, Any]:
        """Arguments for `peft.LoraConfig`."""
        return {"r": self.rank, "lora_alpha": self.rank, "target_modules": sorted(self.factors)}

    def scale_at(self, strength: float) -> float:
        """What the update is multiplied by at a strength."""
        if not self.scales or abs(strength) >= 1:
            return strength
        strengths = np.linspace(0, 1, len(self.scales) + 2)
        return math.copysign(np.interp(abs(strength), strengths, [0, *self.scales, 1]), strength)

    @classmethod
    def from_peft(
        cls,
        state: Mapping[str, Tensor],
        config: Mapping[str, Any],
        tokens: Mapping[str, Tensor],
        base: Mapping[str, Any],
    ) -> "StyleAdapter":
        """From PEFT-named tensors and the fields of their `LoraConfig`, whose scale is folded into B."""
        matches = [_FACTOR.fullmatch(key) for key in state]
        if not all(matches) or config.get("alpha_pattern"):
            raise ValueError("it holds more than plain LoRA weights with one alpha")
        factors = {}
        for layer in sorted({match[1] for match in matches if match}):
            if not all(f"{layer}.lora_{factor}.weight" in state for factor in "AB"):
                raise ValueError(f"half of the weights of {layer} are missing")
            a, b = (_own_copy(state[f"{layer}.lora_{factor}.weight"]) for factor in "AB")
            divisor = len(a) ** 0.5 if config.get("use_rslora") else len(a)
            factors[layer] = (a, b * (config.get("lora_alpha", len(a)) / divisor))
        return cls(factors, {name.strip("<>"): _own_copy(token) for name, token in tokens.items()}, base)

    @classmethod
    def from_tensors(
        cls, tensors: Mapping[str, Tensor], config: Mapping[str, Any], base: Mapping[str, Any]
    ) -> "StyleAdapter":
        """From tensors that are named as in the file."""
        if not all(isinstance(tensor, Tensor) and tensor.ndim for tensor in tensors.values()):
            raise ValueError("it holds something other than weights")
        tokens = {key.removeprefix(_TOKEN_PREFIX): tensors[key] for key in tensors if key.startswith(_TOKEN_PREFIX)}
        state = {key.removeprefix(_PREFIX): tensors[key] for key in tensors if not key.startswith(_TOKEN_PREFIX)}
        return cls.from_peft(state, config, tokens, base)

    def rounded_to_float16(self) -> "StyleAdapter":
        """The adapter with weights that take half the room in a file."""
        factors = {layer: (a.half().float(), b.half().float()) for layer, (a, b) in self.factors.items()}
        return replace(self, factors=factors)

    def same_as(self, other: "StyleAdapter") -> bool:
        return self is other or (self._settings(), save(self._tensors())) == (other._settings(), save(other._tensors()))

    def _settings(self) -> dict[str, Any]:
        """What format 2 adds to the header, as far as it is not the default."""
        settings = {
            "name": self.name, "sampling": self.sampling != "style_guidance" and self.sampling,
            "tempos": dict(self.tempos), "action": self.action and asdict(self.action), "leg_share": self.leg_share,
            "scales": list(self.scales),
        }  # fmt: skip
        return {key: value for key, value in settings.items() if value}

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"{_TOKEN_PREFIX}{style}": token for style, token in self.tokens.items()}
        for layer, (a, b) in self.factors.items():
            tensors |= {f"{_PREFIX}{layer}.lora_A.weight": a, f"{_PREFIX}{layer}.lora_B.weight": b}
        return {key: _compact(_own_copy(tensor)).contiguous() for key, tensor in tensors.items()}

    def save(self, path: Path) -> None:
        """Write the file, in the oldest format that holds the adapter."""
        version = FORMAT_VERSION if (settings := self._settings()) else 1
        own = {"format_version": version, "styles": list(self.tokens), "base_model": dict(self.base), **settings}
        lora = {_PREFIX + key: value for key, value in self.lora_config.items()}
        header = {"format": "pt", _LORA_KEY: json.dumps(lora), _OWN_KEY: json.dumps(own)}
        with atomic_path(path) as draft:
            draft.write_bytes(save(self._tensors(), header))


def _compact(tensor: Tensor) -> Tensor:
    """The tensor in float16, if that loses nothing."""
    return tensor.half() if tensor.half().to(tensor).equal(tensor) else tensor


def _own_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().float().clone()


def describe_base(model: MDMTransformer) -> dict[str, Any]:
    """What an adapter records of the model that it is trained on."""
    return {name: model.config[name] for name in ("name", "fingerprint", *ARCHITECTURE_FIELDS)}


def read_adapter(path: Path) -> tuple[StyleAdapter, LoraConfig]:
    """An adapter file, and the layers that its header says it adapts. Raises `ValueError` with the cause."""
    try:
        with safe_open(path, "pt") as file:
            header, tensors = file.metadata() or {}, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError):
        raise ValueError("it is not a whole safetensors file. Copy or download it again") from None
    if _LORA_KEY not in header:
        raise ValueError("its header has no LoRA config, so its scale is unknown. Save it with save_lora_weights")
    try:
        config = {key.removeprefix(_PREFIX): value for key, value in json.loads(header[_LORA_KEY]).items()}
        own = json.loads(header.get(_OWN_KEY, '{"format_version": 1, "styles": [], "base_model": {}}'))
        if own["format_version"] > FORMAT_VERSION:
            raise ValueError(f"it has format {own['format_version']}. Upgrade mdm-diffusers")
        adapter = StyleAdapter.from_tensors(tensors, config, dict(own["base_model"]))
        tokens = {style: adapter.tokens[style] for style in (*own["styles"], *adapter.tokens)}
        targets = {key: config.get(key) for key in ("exclude_modules", "layers_to_transform", "layers_pattern")}
        settings = {key: own[key] for key in ("name", "sampling", "tempos", "leg_share", "scales") if key in own}
        action = TaughtAction(own["action"]["phrase"], own["action"]["seconds"]) if "action" in own else None
        adapter = replace(adapter, tokens=tokens, action=action, **settings)
        return adapter, LoraConfig(target_modules=config["target_modules"], **targets)
    except (KeyError, TypeError, AttributeError, ZeroDivisionError, json.JSONDecodeError) as error:
        raise ValueError(f"part of it is missing or damaged ({error}). Copy or download it again") from None
