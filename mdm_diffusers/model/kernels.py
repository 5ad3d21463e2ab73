"""Faster forms of torch's operators, and a way to put them under a model's layers for a while."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Forward = Callable[[Tensor], Tensor]
# Torch multiplies float32 with MKL, which leaves half of AVX-512 unused on AMD. oneDNN uses all of it everywhere.
# The operator is the one that torch.compile emits. The public way, `to_mkldnn`, copies every input and output.
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_ONEDNN_PRODUCTS = 2_000_000  # in fewer, setting it up costs more than it saves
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
        product = _OneDNNLinear.apply if torch.is_grad_enabled() else _OneDNNLinear.forward
        return product(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


class _OneDNNLinear(torch.autograd.Function):
    """`F.linear` for a matrix. The input is kept for the backward pass only if the weight is trained."""

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0] if ctx.needs_input_grad[1] else None, inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            linear(gradient, weight.T, None) if of_x else None,
            linear(gradient.T, x.T, None) if of_weight else None,
            gradient.sum(dim=0) if of_bias else None,
        )


class Dropout(nn.Dropout):
    """On the CPU it takes 16 random bits for each value, which is five times as fast as torch's draw of a double."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        words = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: input.numel()].view(input.shape)
        return input * draws.float().ge_(self.p * 2**16 - 2**15).to(input.dtype).div_(1 - self.p)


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
