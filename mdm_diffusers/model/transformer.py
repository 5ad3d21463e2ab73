"""`MDMTransformer`: the denoiser of the Motion Diffusion Model (Tevet et al. 2023)."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.loaders import PeftAdapterMixin
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn
from torch.nn import functional as F

from mdm_diffusers.model.kernels import Dropout
from mdm_diffusers.model.layers import DecoderLayer, rotary_table, sinusoids
from mdm_diffusers.motion.representations import REPRESENTATIONS


class MDMTransformer(ModelMixin, ConfigMixin, PeftAdapterMixin):
    """Predicts a clean motion from a noisy one and a text. The default config is the paper's model.

    Args:
        num_features: Features in a frame.
        latent_dim: Width of the transformer.
        num_layers: Decoder layers.
        num_heads: Attention heads.
        ff_size: Width of the feed-forward blocks.
        dropout: Dropout in training.
        text_dim: Width of the text encoder's states.
        max_frames: The longest motion that the model was trained on.
        mask_frames: Whether padded frames are hidden from self-attention.
        emb_before_mask: Whether the text is dropped after its embedding instead of before.
        frames_per_token: Frames that one token reads. Above 1, each writes twice as many, and they are cross-faded.
        norm_first: Pre-norm layers with a final norm, instead of post-norm.
        rotary: Rotary positions in self-attention, instead of a table added to the input.
        pooled_text: Standardise the text states, embed them with an MLP, and add their mean and the timestep's
            embedding to every motion token.
        signal_scale: What the normalised features are multiplied by for diffusion. Below 1, more of the noise
            schedule is spent where the action is decided.
        cosine_steps: Length of the cosine noise schedule, if the input is to be brought to unit variance.
        known_parts: Body parts that can be marked as given, frame by frame, for editing and paths.
        representation: What the features hold: "humanml3d", or "rotations" for true joint rotations.
        name: The model's name, which adapters record.
        fingerprint: Identifies the trained weights; casting and fusing leave it alone.
    """

    _keep_in_fp32_modules: ClassVar = ["feature_mean", "feature_std"]  # diffusers ignores a tuple
    feature_mean: Tensor
    feature_std: Tensor
    text_mean: Tensor
    text_std: Tensor

    @register_to_config
    def __init__(
        self,
        num_features: int = 263,
        latent_dim: int = 512,
        num_layers: int = 8,
        num_heads: int = 4,
        ff_size: int = 1024,
        dropout: float = 0.1,
        text_dim: int = 768,
        max_frames: int = 196,
        mask_frames: bool = True,
        emb_before_mask: bool = False,
        frames_per_token: int = 1,
        norm_first: bool = False,
        rotary: bool = False,
        pooled_text: bool = False,
        signal_scale: float = 1.0,
        cosine_steps: int | None = None,
        known_parts: int = 0,
        name: str | None = None,
        fingerprint: str | None = None,
        representation: str = "humanml3d",
    ) -> None:
        super().__init__()
        if representation not in REPRESENTATIONS:
            known = ", ".join(REPRESENTATIONS)
            raise ValueError(f"The representation {representation!r} is none of {known}. Upgrade mdm-diffusers.")
        self.representation = REPRESENTATIONS[representation]
        self.register_buffer("feature_mean", torch.zeros(num_features))
        self.register_buffer("feature_std", torch.ones(num_features))
        self.time_embed = _mlp(latent_dim, latent_dim)
        self.text_embed = _mlp(text_dim, latent_dim) if pooled_text else nn.Linear(text_dim, latent_dim)
        if pooled_text:
            self.register_buffer("text_mean", torch.zeros(text_dim))
            self.register_buffer("text_std", torch.ones(text_dim))
        self.proj_in = nn.Linear(frames_per_token * (num_features + known_parts), latent_dim)
        self.dropout_in = Dropout(dropout)
        self.layers = nn.ModuleList(
            DecoderLayer(latent_dim, num_heads, ff_size, dropout, norm_first) for _ in range(num_layers)
        )
        self.norm_out = nn.LayerNorm(latent_dim) if norm_first else nn.Identity()
        self.proj_out = nn.Linear(latent_dim, num_features * (2 * frames_per_token if frames_per_token > 1 else 1))

    def normalize(self, features: Tensor) -> Tensor:
        """Features (..., 263) in the space that is diffused."""
        mean, std = self._statistics(features.device)
        return (features - mean) / std * self.config.signal_scale

    def denormalize(self, sample: Tensor) -> Tensor:
        """The inverse of `normalize`."""
        mean, std = self._statistics(sample.device)
        return sample / self.config.signal_scale * std + mean

    def _statistics(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """An offloaded model is on the device of its samples only while it runs."""
        return self.feature_mean.to(device), self.feature_std.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "MDMTransformer":
        """Casting the model leaves the feature statistics in float32: bfloat16 would shift joints by millimetres."""
        mean, std = self.feature_mean, self.feature_std
        super()._apply(fn, recurse)
        if not mean.is_meta:
            self.feature_mean, self.feature_std = mean.to(self.feature_mean.device), std.to(self.feature_std.device)
        return self

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        variant: str | None = None,  # a pipeline passes on only the options that are named here
        **options: Any,
    ) -> None:
        """As in diffusers, but never with PEFT's layers in place, whose key names would reload as random weights."""
        if getattr(self, "peft_config", None):
            raise ValueError(
                "An adapter is loaded. Call unload_lora_weights() to save the base, after fuse_lora() to bake the "
                "style in; or save the adapter alone with save_lora_weights()."
            )
        super().save_pretrained(save_directory, safe_serialization=safe_serialization, variant=variant, **options)
        if options.get("is_main_process", True):  # safetensors leaves its files readable by the owner alone
            for path in Path(save_directory).glob("diffusion_pytorch_model*.safetensors"):
                shutil.copymode(path.with_name(self.config_name), path)

    def compute_fingerprint(self) -> str:
        """A short hash of the weights as they are now."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.float().numpy(force=True).tobytes())
        return digest.hexdigest()[:16]

    def forward(
        self,
        sample: Tensor,
        timestep: Tensor,
        encoder_hidden_states: Tensor,
        encoder_attention_mask: Tensor,
        lengths: Tensor | None = None,
        drop_text: Tensor | None = None,
        known: Tensor | None = None,
        known_sample: Tensor | None = None,
    ) -> Tensor:
        """Predict the clean sample, (batch, frames, features).

        Args:
            sample: (batch, frames, features), noisy, in the space of `normalize`.
            timestep: (batch,) or one for all.
            encoder_hidden_states: (batch, tokens, text_dim).
            encoder_attention_mask: (batch, tokens), true for real tokens.
            lengths: (batch,) frames before the padding.
            drop_text: (batch,) true where the prediction is to be unconditional.
            known: (batch, frames, known_parts), true for the parts that are given.
            known_sample: (batch, frames, features), clean values of the given features, and NaN elsewhere.
        """
        config, (batch, frames, _) = self.config, sample.shape
        dtype = self.proj_in.weight.dtype
        timestep = timestep.to(sample.device).expand(batch)
        time = self.time_embed(sinusoids(timestep, config.latent_dim).to(dtype))[:, None]
        text_mask = encoder_attention_mask.bool()
        text = self._embed_text(encoder_hidden_states.to(dtype), drop_text)

        x = sample
        if config.cosine_steps:
            noise = torch.sin(timestep / config.cosine_steps * torch.pi / 2)[:, None, None].square()
            x = x * (noise + (1 - noise) * config.signal_scale**2).rsqrt()
        if known_sample is not None:
            x = torch.where(known_sample.isnan(), x, known_sample / config.signal_scale)
        if config.known_parts:
            x = F.pad(x, (0, config.known_parts)) if known is None else torch.cat([x, known.to(x)], dim=-1)
        mask = None
        if lengths is not None and config.mask_frames:
            mask = torch.arange(frames, device=x.device) < lengths[:, None]
            x, mask = x * mask[..., None], mask[:, :: config.frames_per_token]
        x = F.pad(x, (0, 0, 0, -frames % config.frames_per_token))
        x = self.proj_in(x.reshape(batch, -1, self.proj_in.in_features).to(dtype))

        positions = torch.arange(x.shape[1], device=x.device)
        rotary = rotary_table(positions, config.latent_dim // config.num_heads) if config.rotary else None
        if not config.rotary:
            x = x + sinusoids(positions, config.latent_dim).to(dtype)
        if config.pooled_text:
            x = x + time + (text * text_mask[..., None]).sum(1, keepdim=True) / text_mask.sum(1)[:, None, None]
        x, text = self.dropout_in(x).to(dtype), text + time
        for layer in self.layers:
            x = layer(x, mask, text, text_mask, rotary)
        x = self.proj_out(self.norm_out(x)).to(sample.dtype)
        if config.frames_per_token > 1:
            x = _overlap_add(x.unflatten(-1, (-1, config.num_features)), mask)[:, :frames]
        return x * config.signal_scale

    def step_invariant_layers(self) -> list[nn.Module]:
        """Layers whose output for a text serves at every timestep.

        The timestep's embedding does reach the keys of cross-attention, but all alike, so the softmax cancels it.
        """
        return [self.text_embed, *(layer.get_submodule("cross_attn.to_k") for layer in self.layers)]

    def _embed_text(self, states: Tensor, drop_text: Tensor | None) -> Tensor:
        keep = 1 if drop_text is None else ~drop_text[:, None, None]
        if self.config.pooled_text:
            states = (states - self.text_mean) / self.text_std
        return self.text_embed(states) * keep if self.config.emb_before_mask else self.text_embed(states * keep)


def _mlp(inputs: int, dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, dim), nn.SiLU(), nn.Linear(dim, dim))


def _overlap_add(windows: Tensor, mask: Tensor | None) -> Tensor:
    """Cross-fade each token's frames (batch, tokens, size, features) with its neighbours' under a Hann window."""
    batch, tokens, size, _ = windows.shape
    hop = size // 2
    frames = torch.arange(size, device=windows.device, dtype=windows.dtype)
    weights = torch.sin((frames + 0.5) / size * torch.pi).square().expand(batch, tokens, size)
    weights = weights[..., None] if mask is None else weights[..., None] * mask[..., None, None]

    def add(parts: Tensor) -> Tensor:
        first, second = (half.flatten(1, 2) for half in parts.chunk(2, dim=2))
        return (F.pad(first, (0, 0, 0, hop)) + F.pad(second, (0, 0, hop, 0)))[:, hop // 2 :]

    return add(windows * weights) / add(weights).clamp(min=1e-6)


# `model_index.json` records this, so the class can move between files without breaking saved pipelines.
MDMTransformer.__module__ = "mdm_diffusers"
