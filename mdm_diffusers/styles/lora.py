"""Adapters inside the transformer, which alone holds them: PEFT's layers, and a strength for each pass of a batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import check_target_module_exists
from torch import Tensor, nn

from mdm_diffusers.bundled import bundled
from mdm_diffusers.model.kernels import Forward, Linear
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.styles.adapter_file import ARCHITECTURE_FIELDS, StyleAdapter
from mdm_diffusers.styles.prompts import token_of


class ActiveStyle(NamedTuple):
    """An adapter in use."""

    adapter: StyleAdapter
    strength: float

    @property
    def tokens(self) -> dict[str, Tensor]:
        return {token_of(style): embedding for style, embedding in self.adapter.tokens.items()}


@dataclass
class ModelStyles:
    """What a transformer knows of its styles, beside PEFT's layers. Pipelines that share it share these.

    Attributes:
        adapters: By name. Their factors are the weights of PEFT's layers themselves.
        fused: The strengths of those that are merged into the weights until they are unfused.
        unfused_weights: The weights from before that, by layer.
        baked: The styles that are merged for good.
    """

    adapters: dict[str, StyleAdapter] = field(default_factory=dict)
    fused: dict[str, float] = field(default_factory=dict)
    unfused_weights: dict[str, Tensor] = field(default_factory=dict)
    baked: list[ActiveStyle] = field(default_factory=list)

    @property
    def merged(self) -> list[ActiveStyle]:
        return self.baked + [ActiveStyle(self.adapters[name], strength) for name, strength in self.fused.items()]


def styles_of(model: MDMTransformer) -> ModelStyles:
    styles: ModelStyles = model.__dict__.setdefault("styles", ModelStyles())
    for name in [name for name in styles.adapters if peft_name(name) not in vars(model).get("peft_config", ())]:
        if name not in styles.fused:
            del styles.adapters[name]  # it was deleted on the transformer
    return styles


class _PeftFactors(Mapping[str, tuple[Tensor, Tensor]]):
    """An adapter's factors as its PEFT layers hold them now, whatever has trained, cast or moved them."""

    def __init__(self, layers: Mapping[str, Any], key: str) -> None:
        self._modules = {name: (layer.lora_A[key], layer.lora_B[key]) for name, layer in layers.items()}

    def __getitem__(self, name: str) -> tuple[Tensor, Tensor]:
        a, b = self._modules[name]
        return a.weight, b.weight

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


def peft_name(name: str) -> str:
    """PEFT keeps adapters as attributes, so a style such as `train` or `forward` cannot go by its own name there."""
    return f"{name} style".replace(".", " ") if hasattr(nn.ModuleDict(), name) or "." in name else name


def is_disabled(model: nn.Module) -> bool:
    """Whether PEFT's layers are switched off, which they are all together."""
    return next((module.disable_adapters for module in model.modules() if isinstance(module, LoraLayer)), False)


def read_strengths(model: MDMTransformer) -> dict[str, float]:
    """The adapters that PEFT's layers have active, in their order, with their strengths."""
    found = {}
    for name, adapter in styles_of(model).adapters.items():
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
    cure = f"Use the base model that it was trained on{base_hint(adapter)}"
    for name in ARCHITECTURE_FIELDS:
        if (theirs := adapter.base.get(name, model.config[name])) != model.config[name]:
            raise ValueError(f"it is for another architecture ({name} {theirs}, not {model.config[name]}). {cure}")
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


def base_hint(adapter: StyleAdapter) -> str:
    """How to load the adapter's own base, as the end of a sentence."""
    name = adapter.base.get("name")
    if name in bundled("pipelines"):
        return f': StylizedMotionPipeline.from_pretrained("{name}"), or --model {name}'
    return f", {name}" if name else ""


@torch.no_grad()
def inject(model: MDMTransformer, adapter: StyleAdapter, name: str) -> None:
    """Add the adapter to the model as PEFT layers, which from then on hold its weights."""
    key, layers = peft_name(name), {}
    with torch.random.fork_rng([]):  # PEFT draws starting weights, which must not move the caller's seed
        model.add_adapter(LoraConfig(**adapter.lora_config), key)
    for layer_name, (a, b) in adapter.factors.items():
        layer = layers[layer_name] = model.get_submodule(layer_name).train(model.training)
        layer.lora_A[key].weight.copy_(a)
        layer.lora_B[key].weight.copy_(b)
    tokens = {style: token.clone() for style, token in adapter.tokens.items()}
    styles_of(model).adapters[name] = replace(adapter, factors=_PeftFactors(layers, key), tokens=tokens)


def pass_forwards(
    model: MDMTransformer,
    plain: Mapping[nn.Module, Linear],
    passes: Sequence[Sequence[ActiveStyle]],
    device: torch.device,
    merges: bool = False,
) -> dict[nn.Module, Forward]:
    """The `plain` stand-ins of the linear layers, and others that give each of the `passes` its own styles.

    The passes come one after another in one batch, and a low-rank update costs only those that have it. If all have
    the same styles, it `merges` them into a copy of the weights instead. PEFT's own forward runs in the layers that
    also hold an adapter that was not loaded as a style.
    """
    styles, layers = styles_of(model), dict(model.named_modules())
    keys = {adapter: peft_name(name) for name, adapter in styles.adapters.items()}
    forwards: dict[nn.Module, Forward] = dict(plain)
    for layer in layers.values():
        if isinstance(layer, LoraLayer) and (layer.disable_adapters or {*keys.values()} >= {*layer.active_adapters}):
            forwards[layer] = plain.get(layer.base_layer, layer.base_layer)
    bypassed = set(forwards)
    merged, *wanted = (
        {adapter: adapter.scale_at(strength) for adapter, strength in each} for each in (styles.merged, *passes)
    )
    active = [styles.adapters[name] for name in read_strengths(model)]
    for adapter in dict.fromkeys([*merged, *active, *(adapter for each in wanted for adapter in each)]):
        for name, factors in adapter.factors.items():
            layer, key, present = layers[name], keys.get(adapter), merged.get(adapter, 0)
            if key and (key in layer.merged_adapters or (layer not in bypassed and key in layer.active_adapters)):
                present += layer.scaling[key]
            if not any(scales := [each.get(adapter, 0) - present for each in wanted]):
                continue
            a, b = (factor.to(device, model.proj_in.weight.dtype) for factor in factors)
            base = forwards.get(layer, layer.forward)
            if (
                merges
                and isinstance(base, Linear)
                and base.weight.device == a.device
                and base.weight.dtype == torch.float32
            ):
                forwards[layer] = Linear(base.weight.addmm(b, a, alpha=scales[0]), base.bias)
            else:
                forwards[layer] = partial(_updated, base, a.T, b.T, scales)
    return forwards


def _updated(base: Forward, a: Tensor, b: Tensor, scales: Sequence[float], x: Tensor) -> Tensor:
    output = base(x)
    inputs, outputs = x.reshape(len(scales), -1, len(a)), output.view(len(scales), -1, output.shape[-1])
    for index, scale in enumerate(scales):
        if scale:
            outputs[index].addmm_((inputs[index] @ a).to(output.dtype), b.to(output.dtype), alpha=scale)
    return output
