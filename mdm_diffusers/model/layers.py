"""The decoder layer and its attention."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mdm_diffusers.model.kernels import Dropout

# Not cuDNN's, which builds a plan anew for each length of motion or prompt.
_GPU_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """The transformer's fixed position table at `positions` (n,): (n, dim), sines and cosines interleaved."""
    frequencies = torch.exp(torch.arange(0, dim, 2, device=positions.device) * (-math.log(10000.0) / dim))
    angles = positions.float()[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def rotary_table(positions: Tensor, dim: int) -> Tensor:
    """What a head and its swapped halves are multiplied by to turn it by its position's angles: (2, n, dim)."""
    sin, cos = sinusoids(positions, dim).unflatten(1, (-1, 2)).unbind(dim=-1)
    return torch.stack([torch.cat([cos, cos], dim=1), torch.cat([-sin, sin], dim=1)])


def _turn(x: Tensor, table: Tensor) -> Tensor:
    """Rotary positions for heads (..., tokens, dim)."""
    cos, sin = table.to(x.dtype)
    first, second = x.chunk(2, dim=-1)
    return torch.addcmul(x * cos, torch.cat([second, first], dim=-1), sin)


class Attention(nn.Module):
    """Multi-head attention with separate Q, K and V layers, so that PEFT can adapt each."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.to_q, self.to_k, self.to_v, self.to_out = (nn.Linear(dim, dim) for _ in range(4))

    def forward(self, x: Tensor, context: Tensor, key_mask: Tensor | None, rotary: Tensor | None = None) -> Tensor:
        q, k, v = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.to_q(x), self.to_k(context), self.to_v(context))
        )
        if rotary is not None:
            q, k = _turn(q, rotary), _turn(k, rotary)
        mask = None if key_mask is None else key_mask[:, None, None]
        dtype, dropout = v.dtype, self.dropout.p * self.training
        if v.is_cpu:  # there the bfloat16 kernel is several times slower than the float32 one
            q, k, v = q.float(), k.float(), v.float()
        with torch.autocast("cpu", enabled=False) if v.is_cpu else sdpa_kernel(_GPU_KERNELS):
            if dropout and v.is_cpu:  # torch's fused kernel has no dropout there, and its fallback is slow
                scores = (q * q.shape[-1] ** -0.5) @ k.mT
                scores = scores if mask is None else scores + mask.float().log()
                attended = self.dropout(scores.softmax(dim=-1)) @ v
            else:
                attended = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        return self.to_out(attended.transpose(1, 2).flatten(2).to(dtype))


class DecoderLayer(nn.Module):
    """Self-attention, attention to the text, and a feed-forward block, as in `nn.TransformerDecoderLayer`."""

    def __init__(self, dim: int, heads: int, ff_size: int, dropout: float, norm_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.self_attn, self.cross_attn = (Attention(dim, heads, dropout) for _ in range(2))
        self.linear1, self.linear2 = nn.Linear(dim, ff_size), nn.Linear(ff_size, dim)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(dim) for _ in range(3))
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None, text: Tensor, text_mask: Tensor, rotary: Tensor | None) -> Tensor:
        for norm, block in (
            (self.norm1, lambda h: self.self_attn(h, h, mask, rotary)),
            (self.norm2, lambda h: self.cross_attn(h, text, text_mask)),
            (self.norm3, lambda h: self.linear2(self.dropout(F.gelu(self.linear1(h))))),
        ):
            x = x + self.dropout(block(norm(x))) if self.norm_first else norm(x + self.dropout(block(x)))
        return x
