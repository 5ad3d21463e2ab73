"""The reference recipe, written plainly: the paper-size model on `nn.TransformerDecoder`.

As in the official code, it works in float32, and each of its two passes a step encodes the text and applies the
adapter anew.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from mdm_diffusers.model.layers import sinusoids
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, load_text_encoder
from mdm_diffusers.styles.adapter_file import StyleAdapter

WIDTH, STEPS, GUIDANCE = 512, 100, 2.5


class LowRankUpdate(nn.Module):
    """A LoRA on the stacked Q, K and V weights."""

    def __init__(self, factors: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.a, self.b = (nn.Parameter(torch.stack(each)) for each in zip(*factors, strict=True))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.b @ self.a).flatten(0, 1)


class ReferenceModel(nn.Module):
    """Has the weights of a paper-size `model`, frozen, and those of an `adapter`, to be trained."""

    def __init__(self, model: MDMTransformer, adapter: StyleAdapter) -> None:
        super().__init__()
        self.bert, self.tokenizer = load_text_encoder(DEFAULT_TEXT_ENCODER)
        self.table, self.scheduler = nn.Buffer(sinusoids(torch.arange(5000), WIDTH)), cosine_scheduler(STEPS)
        self.time, self.text, self.pose_in, self.pose_out = (
            model.time_embed,
            model.text_embed,
            model.proj_in,
            model.proj_out,
        )
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, 4, 1024, activation="gelu"), 8)
        self.requires_grad_(False)
        for index, layer in enumerate(self.decoder.layers):
            weights = model.layers[index].state_dict()
            layer.load_state_dict(weights, strict=False)  # the norms and the feed-forward block
            for attention, name in ((layer.self_attn, "self_attn"), (layer.multihead_attn, "cross_attn")):
                for kind in ("weight", "bias"):
                    getattr(attention, f"in_proj_{kind}").copy_(
                        torch.cat([weights[f"{name}.to_{x}.{kind}"] for x in "qkv"])
                    )
                    getattr(attention.out_proj, kind).copy_(weights[f"{name}.to_out.{kind}"])
                update = LowRankUpdate([adapter.factors[f"layers.{index}.{name}.to_{x}"] for x in "qkv"])
                parametrize.register_parametrization(attention, "in_proj_weight", update)

    def forward(self, x: Tensor, t: Tensor, prompts: list[str], conditional: bool = True) -> Tensor:
        inputs = self.tokenizer(prompts, return_tensors="pt", padding=True).to(x.device)
        states = self.bert(inputs.input_ids, inputs.attention_mask).last_hidden_state * conditional
        memory = self.text(states).transpose(0, 1) + self.time(self.table[t])
        hidden = (self.pose_in(x) + self.table[: x.shape[1]]).transpose(0, 1)
        hidden = self.decoder(hidden, memory, memory_key_padding_mask=inputs.attention_mask == 0)
        return self.pose_out(hidden).transpose(0, 1)

    @torch.no_grad()
    def generate(self, prompts: list[str], frames: int, steps: int, generator: torch.Generator) -> Tensor:
        self.eval().scheduler.set_timesteps(steps)
        x = torch.randn(len(prompts), frames, 263, generator=generator).to(self.table.device)
        for t in self.scheduler.timesteps:
            unconditional, conditional = (self(x, t, prompts, flag) for flag in (False, True))
            guided = unconditional + GUIDANCE * (conditional - unconditional)
            x = self.scheduler.step(guided, t, x, generator).prev_sample
        return x

    def train_step(self, optimizer: torch.optim.Optimizer, motions: Tensor, prompts: list[str]) -> None:
        """The first half of the batch is the style's, and the second the prior's."""
        self.train()
        half = len(motions) // 2
        t, losses = torch.randint(STEPS, (half,), device=motions.device), []
        for part in (slice(half), slice(half, None)):
            noisy = self.scheduler.add_noise(motions[part], torch.randn_like(motions[part]), t)
            losses.append((self(noisy, t, prompts[part]) - motions[part]).square().mean())
        torch.stack(losses).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
