"""A training step's forward and backward passes as CUDA graphs.

A small model keeps a GPU waiting for Python to launch its kernels. A graph launches them all at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields

import torch
from torch import Tensor
from torch.nn import functional as F

from mdm_diffusers.training.batches import Batch

_ROUNDING = 16  # frames and tokens are padded to multiples of this, so that a few graphs serve every batch


class GraphedBackward:
    """Sets the gradients of `weights` to those of a batch's loss, and returns that loss.

    `loss` must not copy from the CPU, nor wait for a value on the device.
    """

    def __init__(self, loss: Callable[[Batch], Tensor], weights: Sequence[Tensor]) -> None:
        self._loss, self._weights = loss, list(weights)
        self._gradients, self._value = [*map(torch.zeros_like, weights)], weights[0].new_zeros(())
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, dict[str, Tensor]]] = {}
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        inputs = padded(batch)
        if (key := (inputs["sample"].shape, inputs["text"].shape)) not in self._graphs:
            self._graphs[key] = self._capture({name: value.clone() for name, value in inputs.items()})
        graph, static = self._graphs[key]
        for name, value in inputs.items():
            static[name].copy_(value)
        graph.replay()
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient
        return self._value.clone()

    def _capture(self, static: dict[str, Tensor]) -> tuple[torch.cuda.CUDAGraph, dict[str, Tensor]]:
        def run() -> None:
            loss = self._loss(Batch(**static))
            torch._foreach_copy_(self._gradients, torch.autograd.grad(loss, self._weights, materialize_grads=True))
            self._value.copy_(loss.detach())

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # libraries set themselves up in a first run, which cannot be captured
            run()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, self._stream):
            run()
        return graph, static


def padded(batch: Batch) -> dict[str, Tensor]:
    """The batch's tensors by name, with their frames or tokens padded to a multiple of `_ROUNDING`."""
    tensors = {field.name: value for field in fields(batch) if (value := getattr(batch, field.name)) is not None}
    return {
        name: F.pad(value, (0, 0) * (value.ndim - 2) + (0, -value.shape[1] % _ROUNDING)) if value.ndim > 1 else value
        for name, value in tensors.items()
    }
