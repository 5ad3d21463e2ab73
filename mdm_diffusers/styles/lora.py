"""Adapters inside the transformer: PEFT's layers, and a strength for each pass of a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import check_target_module_exists
from torch import Tensor, nn

from mdm_diffusers.model.kernels import Forward
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.styles.adapter_file import ARCHITECTURE_FIELDS, StyleAdapter
from mdm_diffusers.styles.prompts import token_of


@dataclass(frozen=True)
class ActiveStyle:
    """An adapter in use.

    It is in PEFT's layers under `peft_name`; or else merged into the weights at this strength; or else, if it
    `is_extra`, not in the model at all.
    """

    adapter: StyleAdapter
    strength: float
    peft_name: str | None = None
    is_extra: bool = False

    @property
    def tokens(self) -> dict[str, Tensor]:
        return {token_of(style): embedding for style, embedding in self.adapter.tokens.items()}


def peft_name(name: str) -> str:
    """PEFT keeps adapters as attributes, so a style such as `train` or `forward` cannot go by its own name there."""
    return f"{name} style".replace(".", " ") if hasattr(nn.ModuleDict(), name) or "." in name else name


def is_disabled(model: nn.Module) -> bool:
    """Whether PEFT's layers are switched off, which they are all together."""
    return next((module.disable_adapters for module in model.modules() if isinstance(module, LoraLayer)), False)


def read_strengths(model: nn.Module, adapters: Mapping[str, StyleAdapter]) -> dict[str, float]:
    """Those of the `adapters` that PEFT's layers have active, in their order, with their strengths."""
    found = {}
    for name, adapter in adapters.items():
        layer, key = model.get_submodule(next(iter(adapter.factors))), peft_name(name)
        if isinstance(layer, LoraLayer) and key in layer.active_adapters:
            found[layer.active_adapters.index(key), name] = layer.scaling[key]
    return {name: strength for (_, name), strength in sorted(found.items())}


def plain_linear(model: nn.Module, name: str) -> nn.Linear:
    """The linear layer of that name, from under PEFT's wrapper if it has one."""
    layer: Any = model.get_submodule(name)
    return layer.get_base_layer() if isinstance(layer, LoraLayer) else layer


def check_fit(model: MDMTransformer, adapter: StyleAdapter, targets: LoraConfig) -> None:
    """Raise `ValueError` unless the adapter is whole, with all its `targets`, and was made for this architecture."""
    cure = "Use the base model that it was trained on"
    for field in ARCHITECTURE_FIELDS:
        if (theirs := adapter.base.get(field, model.config[field])) != model.config[field]:
            raise ValueError(f"it is for another architecture ({field} {theirs}, not {model.config[field]}). {cure}")
    shapes = {
        name.removesuffix(".base_layer"): (layer.out_features, layer.in_features)
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and ".lora_" not in name
    }
    for name, (a, b) in adapter.factors.items():
        if shapes.get(name) != (len(b), a.shape[1]):
            raise ValueError(f"it is for another architecture: its layer {name} does not fit. {cure}")
    if any(token.shape != (model.config.text_dim,) for token in adapter.tokens.values()):
        raise ValueError(f"its style tokens are for another text encoder. {cure}")
    if missing := [
        name for name in shapes if name not in adapter.factors and check_target_module_exists(targets, name)
    ]:
        raise ValueError(f"the weights of {missing[0]} are missing. Copy or download it again")


@torch.no_grad()
def inject(model: MDMTransformer, adapter: StyleAdapter, name: str) -> None:
    """Add the adapter to the model as PEFT layers."""
    with torch.random.fork_rng([]):  # PEFT draws starting weights, which must not move the caller's seed
        model.add_adapter(LoraConfig(**adapter.lora_config), name)
    for layer_name, (a, b) in adapter.factors.items():
        layer = model.get_submodule(layer_name).train(model.training)
        layer.lora_A[name].weight.copy_(a)
        layer.lora_B[name].weight.copy_(b)


def pass_forwards(
    model: MDMTransformer,
    plain: Mapping[nn.Module, Forward],
    strengths: Mapping[ActiveStyle, Sequence[float]],
    device: torch.device,
) -> dict[nn.Module, Forward]:
    """The `plain` stand-ins of the linear layers, and others that give each style its own strength in each pass.

    So styled and plain passes share one batch, in which they come one after another. An update costs only the passes
    that have it, and PEFT's forward runs only in layers that hold an adapter that is none of these styles.
    """
    layers, forwards = dict(model.named_modules()), dict(plain)
    names, dtype = {style.peft_name for style in strengths}, model.proj_in.weight.dtype
    for layer in layers.values():
        if isinstance(layer, LoraLayer) and (layer.disable_adapters or names.issuperset(layer.active_adapters)):
            forwards[layer] = layer.base_layer
    bypassed = set(forwards)
    for style, wanted in strengths.items():
        for name, (a, b) in style.adapter.factors.items():
            layer, key, present = layers[name], style.peft_name, 0 if style.is_extra else style.strength
            if key:
                a, b = layer.lora_A[key].weight, layer.lora_B[key].weight
                present *= layer not in bypassed or key in layer.merged_adapters
            a, b = a.to(device, dtype), b.to(device, dtype)
            if scales := [(index, each - present) for index, each in enumerate(wanted) if each != present]:
                forwards[layer] = partial(_updated, forwards.get(layer, layer.forward), a.T, b.T, scales, len(wanted))
    return forwards


def _updated(
    base: Forward, a: Tensor, b: Tensor, scales: Sequence[tuple[int, float]], passes: int, x: Tensor
) -> Tensor:
    output = base(x)
    inputs, outputs = x.reshape(passes, -1, len(a)), output.view(passes, -1, output.shape[-1])
    for index, scale in scales:
        outputs[index].addmm_((inputs[index] @ a).to(output.dtype), b.to(output.dtype), alpha=scale)
    return output
