"""The fastest matrix multiplication that the hardware has, put under a model's linear layers for a while."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Forward = Callable[[Tensor], Tensor]
# Torch multiplies float32 with MKL, which leaves half of AVX-512 unused on AMD. oneDNN uses all of it everywhere.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_PRODUCTS = 2_000_000  # in fewer, handing the tensors over costs more than it saves
_locks: WeakKeyDictionary[nn.Module, AbstractContextManager[object]] = WeakKeyDictionary()


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, computed in the weight's precision and returned in the input's, unless autocast decides both."""
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    if weight.dtype != x.dtype:
        return F.linear(x.to(weight.dtype), weight, bias).to(x.dtype)
    is_large = x.numel() * len(weight) > _ONEDNN_PRODUCTS
    if _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and is_large and not torch.compiler.is_compiling():
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()
    return F.linear(x, weight, bias)


@dataclass(frozen=True, eq=False)
class Linear:
    """A stand-in for a linear layer's forward."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def fast_forwards(model: nn.Module, bfloat16: bool = False) -> dict[nn.Module, Linear]:
    """A stand-in for each plain linear layer.

    With `bfloat16`, on hardware that has it, those of float32 layers hold a rounded copy of the weights as they are,
    unless these are being trained.
    """
    forwards: dict[nn.Module, Linear] = {}
    for layer in model.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer):  # as it is where accelerate offloads the weights
            weight, bias = cast(Tensor, layer.weight), cast(Tensor | None, layer.bias)
            is_trained = torch.is_grad_enabled() and any(each.requires_grad for each in layer.parameters())
            if bfloat16 and not is_trained and weight.dtype == torch.float32 and has_bfloat16(weight.device):
                weight, bias = weight.bfloat16(), None if bias is None else bias.bfloat16()
            forwards[layer] = Linear(weight, bias)
    return forwards


def lock_of(model: nn.Module) -> AbstractContextManager[object]:
    """To be held while stand-ins are made or in place, since another thread would take them for the model's own."""
    return _locks.setdefault(model, threading.RLock())


@contextmanager
def replaced(forwards: Mapping[nn.Module, Forward]) -> Iterator[None]:
    """Run modules through other functions. Their weights and hooks stay as they are."""
    own = {module: vars(module)["forward"] for module in forwards if "forward" in vars(module)}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)
        for module, forward in own.items():
            vars(module)["forward"] = forward
