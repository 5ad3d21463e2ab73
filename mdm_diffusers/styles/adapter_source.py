"""From whatever `load_lora_weights` is given to an adapter that is known to fit the model."""

import glob
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from peft import LoraConfig
from torch import Tensor

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled, locate
from mdm_diffusers.files import PathLike
from mdm_diffusers.hub.fetch import fetch
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, read_adapter
from mdm_diffusers.styles.lora import base_hint, check_fit

AdapterSource = PathLike | Mapping[str, Tensor] | StyleAdapter
_PICKLES = (".bin", ".ckpt", ".pkl", ".pt", ".pth")


def resolve_adapter(
    source: AdapterSource, model: MDMTransformer, subfolder: str | None, weight_name: str | None, **hub_options: Any
) -> StyleAdapter:
    """Raises `ValueError` if the adapter is damaged or does not fit, and warns if its base had other weights."""
    if not isinstance(source, Mapping | StyleAdapter):
        source = locate(source, "adapters", model.config.name) or source
        source = _find(source, Path(subfolder or "", weight_name or WEIGHT_NAME), hub_options)
    subject = f"adapter {source}" if isinstance(source, Path) else "adapter"
    try:
        adapter, targets = _read(source)
        check_fit(model, adapter, targets)
    except ValueError as error:
        raise ValueError(f"Cannot load the {subject}: {error}.") from None
    if adapter.base.get("fingerprint") not in (None, model.config.fingerprint):
        warnings.warn(
            f"The {subject} was trained on {adapter.base.get('name')} ({adapter.base['fingerprint']}), but this model "
            f"is {model.config.name} ({model.config.fingerprint}). The style may come out wrong. Use its own base"
            f"{base_hint(adapter)}.",
            stacklevel=3,
        )
    return adapter


def base_for(styles: Iterable[PathLike]) -> str:
    """The bundled base that these styles were trained on. A name that the default base has a style for says nothing."""
    for style in styles:
        path = _find(locate(style, "adapters") or style, Path(WEIGHT_NAME), {})
        if path.parent not in bundled("adapters").values():
            with suppress(ValueError):  # loading it names the damage
                if (name := read_adapter(path)[0].base.get("name")) in bundled("pipelines"):
                    return name
    return DEFAULT_MODEL


def _find(source: PathLike, inner: Path, hub_options: Mapping[str, Any]) -> Path:
    _refuse_pickle(inner)
    found = fetch(source, "adapters", [glob.escape(inner.as_posix())], **hub_options)
    if found.is_file():
        _refuse_pickle(found)
        return found
    if not (found / inner).is_file():
        raise FileNotFoundError(f"{source} has no {inner.as_posix()}. Check subfolder and weight_name.")
    return found / inner


def _refuse_pickle(path: Path) -> None:
    if path.suffix.lower() in _PICKLES:
        raise ValueError(
            f"{path.name} is a pickle, which can run code. Adapters are safetensors files; `mdm convert lora` makes "
            "one from an official checkpoint."
        )


def _read(source: Path | Mapping[str, Tensor] | StyleAdapter) -> tuple[StyleAdapter, LoraConfig]:
    """The adapter, and the layers that it must have to be whole."""
    if isinstance(source, Path):
        return read_adapter(source)
    if isinstance(source, StyleAdapter):
        return source, LoraConfig(**source.lora_config)
    adapter = StyleAdapter.from_tensors(source, {}, {})
    # No header lists the layers, so a layer that one block adapts is expected in all of them.
    return adapter, LoraConfig(target_modules=[re.sub(r"^layers\.\d+\.", "", layer) for layer in adapter.factors])
