"""diffusers' adapter API for styles.

The mixin keeps which adapters are loaded, active and fused, and sets PEFT's layers from that record after each call.
Left to themselves, those layers keep fused styles, stale scales and replacement adapters without a word.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from diffusers.loaders.lora_base import LoraBaseMixin
from torch import Tensor

from mdm_diffusers.files import PathLike
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.pipeline.adapter_file import WEIGHT_NAME, StyleAdapter, describe_base, read_adapter
from mdm_diffusers.pipeline.hub import fetch
from mdm_diffusers.pipeline.lora import ActiveStyle, check_fit, inject, lora_layers, peft_name, plain_linear


class _on_class_or_instance:
    """A method whose `self` is the class when it is called on the class."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type) -> Callable[..., None]:
        return MethodType(self.function, owner if instance is None else instance)


class StyleLoaderMixin(LoraBaseMixin):
    """Loading, weighting, fusing and saving styles. Any change to the adapters undoes a fuse first."""

    _lora_loadable_modules = ("transformer",)
    transformer: MDMTransformer

    def _init_styles(self) -> None:
        self._adapters: dict[str, StyleAdapter] = {}
        self._strengths: dict[str, float] = {}  # of the active adapters
        self._lora_enabled = True
        self._fused: dict[str, float] = {}
        self._unfused_weights: dict[str, Tensor] = {}
        self._baked: list[ActiveStyle] = []

    @property
    def active_styles(self) -> list[ActiveStyle]:
        """Every style that a call would use, baked ones included."""
        if self._fused:
            return self._baked + [ActiveStyle(self._adapters[name], weight) for name, weight in self._fused.items()]
        return self._baked + [
            ActiveStyle(self._adapters[name], weight * self._lora_enabled, peft_name(name))
            for name, weight in self._strengths.items()
        ]

    @property
    def fused_loras(self) -> set[str]:
        return set(self._fused)

    @property
    def num_fused_loras(self) -> int:
        return len(self._fused)

    def get_active_adapters(self) -> list[str]:
        return list(self._strengths)

    def get_list_adapters(self) -> dict[str, list[str]]:
        return {"transformer": list(self._adapters)} if self._adapters else {}

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: PathLike | StyleAdapter,
        adapter_name: str | None = None,
        hotswap: bool = False,
        *,
        subfolder: str | None = None,
        weight_name: str | None = None,
        **hub_options: Any,
    ) -> None:
        """Load a style and make it the only active one, at strength 1.

        Args:
            pretrained_model_name_or_path_or_dict: A folder, a file, a bundled style's name or a Hub id.
            adapter_name: By default the style's own name, numbered if another adapter has it.
            hotswap: Replace the loaded adapter of that name.
            subfolder: Where the file is, in the folder or repo.
            weight_name: The file's name.
            hub_options: `revision`, `token`, `cache_dir`, `force_download` and `local_files_only`.
        """
        source = pretrained_model_name_or_path_or_dict
        if isinstance(source, StyleAdapter):
            adapter = source
        else:
            inner = Path(subfolder or "", weight_name or WEIGHT_NAME)
            path = fetch(source, "adapters", [inner.as_posix()], **hub_options)
            adapter = self._read_adapter(path / inner if path.is_dir() else path)
        name = adapter_name or self._default_name(adapter)
        if adapter_name in self._adapters and not hotswap:
            raise ValueError(f"An adapter named {name!r} is loaded. Choose another name, or pass hotswap=True.")
        if name in self._adapters:
            self.delete_adapters(name)
        self.unfuse_lora()
        with warnings.catch_warnings(action="ignore"):  # PEFT warns of any second adapter
            inject(self.transformer, adapter, peft_name(name))
        self._adapters[name] = adapter
        self._lora_enabled = True
        self.set_adapters(name)

    def set_adapters(
        self, adapter_names: str | Sequence[str], adapter_weights: float | Sequence[float | None] | None = None
    ) -> None:
        """Choose the active styles and their strengths: 1 by default, and 0 gives the base exactly."""
        names = self._known(adapter_names)
        weights = list(adapter_weights) if isinstance(adapter_weights, Sequence) else [adapter_weights] * len(names)
        strengths = [1.0 if weight is None else float(weight) for weight in weights]
        if len(strengths) != len(set(names)) or not all(map(math.isfinite, strengths)):
            raise ValueError(f"Give each of the adapters {names} once, with one finite weight; not {adapter_weights}.")
        self._strengths = dict(zip(names, strengths, strict=True))
        self.unfuse_lora()

    def disable_lora(self) -> None:
        """Generate with the base until `enable_lora`."""
        self._lora_enabled = False
        self.unfuse_lora()

    def enable_lora(self) -> None:
        self._lora_enabled = True
        self.unfuse_lora()

    def delete_adapters(self, adapter_names: str | Sequence[str]) -> None:
        """Remove adapters. No other becomes active in their place."""
        names = set(self._known(adapter_names))
        with warnings.catch_warnings(action="ignore"):  # PEFT announces the replacement that is undone below
            self.transformer.delete_adapters([peft_name(name) for name in names])
        self._adapters = {name: adapter for name, adapter in self._adapters.items() if name not in names}
        self._strengths = {name: weight for name, weight in self._strengths.items() if name not in names}
        self.unfuse_lora()
        if not self._adapters:
            self.unload_lora_weights()

    def unload_lora_weights(self) -> None:
        """Remove every adapter. Fused ones stay baked into the weights for good, with their tokens."""
        baked = [style for style in self.active_styles if not style.peft_name and style.strength]
        self.transformer.unload_lora()
        self._init_styles()
        self._baked = baked

    @torch.no_grad()
    def fuse_lora(
        self,
        components: Sequence[str] = ("transformer",),
        lora_scale: float = 1.0,
        safe_fusing: bool = False,
        adapter_names: str | Sequence[str] | None = None,
    ) -> None:
        """Merge the active adapters, or only `adapter_names`, into the weights at `lora_scale` times their strength.

        The output stays the same. `safe_fusing` is not needed: weights are checked when they are loaded.
        """
        names = list(self._strengths) if adapter_names is None else self._known(adapter_names)
        if not names or not self._lora_enabled or not math.isfinite(lora_scale) or "transformer" not in components:
            raise ValueError("Fusing needs an active adapter in the transformer, and a finite lora_scale.")
        self.set_adapters(names, [*map(self._strengths.get, names)])
        self._fused = {name: strength * lora_scale for name, strength in self._strengths.items()}
        for name, strength in self._fused.items():
            for layer, (a, b) in self._adapters[name].factors.items():
                weight = plain_linear(self.transformer, layer).weight
                self._unfused_weights.setdefault(layer, weight.detach().clone())
                weight += (strength * b @ a).to(weight)
        self._set_layers({})

    @torch.no_grad()
    def unfuse_lora(self, components: Sequence[str] = ("transformer",)) -> None:
        """Restore the weights from before `fuse_lora`, bit for bit."""
        for layer, weight in self._unfused_weights.items():
            plain_linear(self.transformer, layer).weight.copy_(weight)
        self._fused, self._unfused_weights = {}, {}
        self._set_layers(self._strengths if self._lora_enabled else {})

    @_on_class_or_instance
    def save_lora_weights(
        self,
        save_directory: PathLike,
        transformer_lora_layers: Mapping[str, Tensor] | None = None,
        style_tokens: Mapping[str, Tensor] | None = None,
        *,
        transformer_lora_adapter_metadata: Mapping[str, Any] | None = None,
        adapter_name: str | None = None,
        weight_name: str | None = None,
        is_main_process: bool = True,
    ) -> None:
        """Write an adapter file: a loaded adapter, by default the active one, or the layers that are given.

        Args:
            save_directory: The adapter's folder.
            transformer_lora_layers: As from `peft.get_peft_model_state_dict`. With these it also works on the class.
            style_tokens: For those layers, each style's name and its token's embedding.
            transformer_lora_adapter_metadata: Their `LoraConfig` as a dict; needed unless alpha equals the rank.
            adapter_name: Which loaded adapter to save.
            weight_name: The file's name.
            is_main_process: Nothing is written if this is false.
        """
        is_pipeline = not isinstance(self, type)
        if transformer_lora_layers is not None:
            config, base = (
                transformer_lora_adapter_metadata or {},
                describe_base(self.transformer) if is_pipeline else {},
            )
            try:
                adapter = StyleAdapter.from_peft(transformer_lora_layers, config, style_tokens or {}, base)
            except ValueError as error:
                raise ValueError(f"Cannot save the adapter: {error}.") from None
        elif is_pipeline and len(names := self._known(adapter_name or list(self._strengths))) == 1:
            adapter = self._adapters[names[0]]
        else:
            raise ValueError("Say which adapter to save, with adapter_name or transformer_lora_layers.")
        if is_main_process:
            adapter.save(Path(save_directory, weight_name or WEIGHT_NAME))

    def _read_adapter(self, path: Path) -> StyleAdapter:
        if not path.exists():
            raise FileNotFoundError(f"There is no adapter at {path}. Name a folder or repo that holds one.")
        try:
            adapter, targets = read_adapter(path)
            check_fit(self.transformer, adapter, targets)
        except ValueError as error:
            raise ValueError(f"Cannot load the adapter {path}: {error}.") from None
        theirs, ours = adapter.base, describe_base(self.transformer)
        if theirs.get("fingerprint") not in (None, ours["fingerprint"]):
            warnings.warn(
                f"{path} was trained on {theirs.get('name')} ({theirs['fingerprint']}), but this model is "
                f"{ours['name']} ({ours['fingerprint']}). The style may come out wrong.",
                stacklevel=3,
            )
        return adapter

    def _default_name(self, adapter: StyleAdapter) -> str:
        """The style's name, or the first numbered one, that is free or holds this same adapter."""
        stem = "_".join(adapter.tokens) or "default"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(name for name in names if self._adapters.get(name, adapter).same_as(adapter))

    def _known(self, names: str | Sequence[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in self._adapters]:
            raise ValueError(
                f"No adapter named {unknown[0]!r} is loaded. Loaded: {', '.join(self._adapters) or 'none'}."
            )
        return names

    def _set_layers(self, strengths: Mapping[str, float]) -> None:
        scales = {peft_name(name): strength for name, strength in strengths.items()}
        for layer in lora_layers(self.transformer):
            layer.set_adapter(list(scales))
            for name, scale in scales.items():
                layer.set_scale(name, scale)
