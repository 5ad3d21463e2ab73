"""diffusers' adapter API for styles.

PEFT's layers hold which adapters are active and how strongly. Left to themselves, they keep fused styles, stale
scales and replacement adapters without a word, so every change here unfuses and then sets them all afresh.
"""

import itertools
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
from mdm_diffusers.request.values import checked_strength
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, describe_base
from mdm_diffusers.styles.adapter_source import AdapterSource, resolve_adapter
from mdm_diffusers.styles.lora import (
    ActiveStyle,
    ModelStyles,
    inject,
    is_disabled,
    peft_name,
    plain_linear,
    read_strengths,
    styles_of,
)

Weight = float | Mapping[str, float | None] | None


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

    @property
    def _styles(self) -> ModelStyles:
        return styles_of(self.transformer)

    @property
    def _adapters(self) -> dict[str, StyleAdapter]:
        return self._styles.adapters

    @property
    def _strengths(self) -> dict[str, float]:
        return read_strengths(self.transformer)

    @property
    def _lora_enabled(self) -> bool:
        """Fusing switches the layers off, but not the styles."""
        return bool(self._styles.fused) or not is_disabled(self.transformer)

    @property
    def active_styles(self) -> list[ActiveStyle]:
        """Every style that a call would use, baked ones included."""
        strengths, is_enabled = {} if self._styles.fused else self._strengths, self._lora_enabled
        return self._styles.merged + [
            ActiveStyle(self._adapters[name], s * is_enabled) for name, s in strengths.items()
        ]

    @property
    def fused_loras(self) -> set[str]:
        return set(self._styles.fused)

    @property
    def num_fused_loras(self) -> int:
        return len(self._styles.fused)

    def get_active_adapters(self) -> list[str]:
        return list(self._strengths)

    def get_list_adapters(self) -> dict[str, list[str]]:
        return {"transformer": list(self._adapters)} if self._adapters else {}

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: AdapterSource,
        adapter_name: str | None = None,
        hotswap: bool = False,
        *,
        subfolder: str | None = None,
        weight_name: str | None = None,
        **hub_options: Any,
    ) -> None:
        """Load a style and make it the only active one, at strength 1.

        Args:
            pretrained_model_name_or_path_or_dict: A folder, a file, a bundled style's name, a Hub id, or a state dict
                whose alpha equals its rank.
            adapter_name: By default the style's own name, numbered if another adapter has it.
            hotswap: Replace the loaded adapter of that name.
            subfolder: Where the file is, in the folder or repo.
            weight_name: The file's name.
            hub_options: `revision`, `token`, `cache_dir`, `force_download` and `local_files_only`.
        """
        source = pretrained_model_name_or_path_or_dict
        adapter = resolve_adapter(source, self.transformer, subfolder, weight_name, **hub_options)
        stem = "_".join(adapter.names) or "default"
        if hotswap:
            (name,) = self._known(adapter_name or stem)
        elif adapter_name in self._adapters:
            raise ValueError(f"An adapter named {adapter_name!r} is loaded. Choose another name, or pass hotswap=True.")
        else:
            name = adapter_name or self._free_name(stem, adapter)
        if name in self._adapters:
            self.delete_adapters(name)
        self.unfuse_lora()
        with warnings.catch_warnings(action="ignore"):  # PEFT warns of any second adapter
            inject(self.transformer, adapter, name)
        self.set_adapters(name)
        if not self._lora_enabled:
            self.enable_lora()

    def extra_style(self, source: AdapterSource, strength: float = 1.0) -> ActiveStyle:
        """A style for one call, by a loaded adapter's name or from any source. The model is left as it is."""
        if isinstance(source, str) and source in self._adapters:
            source = self._adapters[source]
        if not (isinstance(source, StyleAdapter) and source in self._adapters.values()):
            source = resolve_adapter(source, self.transformer, None, None)
        return ActiveStyle(source, _strength(strength))

    def set_adapters(
        self, adapter_names: str | Sequence[str], adapter_weights: Weight | Sequence[Weight] = None
    ) -> None:
        """Choose the active styles and their strengths: 1 by default, and 0 gives the base exactly."""
        names = self._known(adapter_names)
        weights: Any = adapter_weights
        is_several = isinstance(weights, Sequence) or getattr(weights, "ndim", 0) == 1
        strengths = [*map(_strength, weights if is_several else [weights] * len(names))]
        if not len(strengths) == len(names) == len(set(names)):
            raise ValueError(f"Give each of the adapters {names} once, with one weight; not {adapter_weights}.")
        self.unfuse_lora()
        self.transformer.set_adapters([*map(peft_name, names)], strengths)

    def disable_lora(self) -> None:
        """Generate with the base until `enable_lora`, or until an adapter is loaded."""
        self.unfuse_lora()
        self.transformer.disable_lora()

    def enable_lora(self) -> None:
        self.unfuse_lora()
        self.transformer.enable_lora()

    def delete_adapters(self, adapter_names: str | Sequence[str]) -> None:
        """Remove adapters. No other becomes active in their place."""
        names = set(self._known(adapter_names))
        kept = {name: strength for name, strength in self._strengths.items() if name not in names}
        self.unfuse_lora()
        with warnings.catch_warnings(action="ignore"):  # PEFT announces the replacement that is undone below
            self.transformer.delete_adapters([*map(peft_name, names)])
        self.set_adapters(list(kept), list(kept.values()))
        if not self._adapters:
            self.unload_lora_weights()

    def unload_lora_weights(self) -> None:
        """Remove every adapter. Fused ones stay baked into the weights for good, with their tokens."""
        baked = [style for style in self._styles.merged if style.strength]
        self.transformer.unload_lora()
        self.transformer.styles = ModelStyles(baked=baked)

    @torch.no_grad()
    def fuse_lora(
        self,
        components: Sequence[str] | None = None,
        lora_scale: float = 1.0,
        safe_fusing: bool = False,
        adapter_names: str | Sequence[str] | None = None,
    ) -> None:
        """Merge the active adapters, or only `adapter_names`, into the weights at `lora_scale` times their strength.

        The output stays the same. `safe_fusing` is not needed: weights are checked when they are loaded.
        """
        names = list(self._strengths) if adapter_names is None else self._known(adapter_names)
        is_asked = components is None or "transformer" in components
        if not (names and is_asked and self._lora_enabled):
            raise ValueError("Fusing needs an active adapter in the transformer.")
        fused = {name: checked_strength(self._strengths.get(name, 1) * lora_scale) for name in names}
        self.set_adapters(names, [*map(self._strengths.get, names)])
        styles = self._styles
        styles.fused = fused
        for name, strength in styles.fused.items():
            for layer, (a, b) in styles.adapters[name].factors.items():
                weight = plain_linear(self.transformer, layer).weight
                styles.unfused_weights.setdefault(layer, weight.detach().clone())
                weight += (styles.adapters[name].scale_at(strength) * b @ a).to(weight)
        self.transformer.disable_lora()

    @torch.no_grad()
    def unfuse_lora(self, components: Sequence[str] | None = None) -> None:
        """Restore the weights from before `fuse_lora`, bit for bit."""
        styles = self._styles
        for layer, weight in styles.unfused_weights.items():
            plain_linear(self.transformer, layer).weight.copy_(weight)
        if styles.fused:
            self.transformer.enable_lora()
        styles.fused, styles.unfused_weights = {}, {}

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
            config = transformer_lora_adapter_metadata or {}
            base = describe_base(self.transformer) if is_pipeline else {}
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

    def _free_name(self, stem: str, adapter: StyleAdapter) -> str:
        """`stem`, or the first numbered name, that is free or holds this same adapter."""
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(name for name in names if self._adapters.get(name, adapter).same_as(adapter))

    def _known(self, names: str | Sequence[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in self._adapters]:
            raise ValueError(
                f"No adapter named {unknown[0]!r} is loaded. Loaded: {', '.join(self._adapters) or 'none'}."
            )
        return names


def _strength(weight: Any) -> float:
    if isinstance(weight, Mapping) and set(weight) <= {"transformer"}:
        weight = weight.get("transformer")
    return checked_strength(1 if weight is None else weight)
