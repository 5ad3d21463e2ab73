"""The reference recipe, written plainly: the paper-size model on `nn.TransformerDecoder`, with random weights.

As in the official code, it takes 100 steps in float32, and each of its two passes a step encodes the text and applies
the adapter anew.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from mdm_diffusers.model.layers import sinusoids
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, load_text_encoder

WIDTH, RANK, STEPS, GUIDANCE = 512, 5, 100, 2.5


class LowRankUpdate(nn.Module):
    """A LoRA on the stacked Q, K and V weights."""

    def __init__(self) -> None:
        super().__init__()
        self.a, self.b = nn.Parameter(torch.randn(3, RANK, WIDTH) / 50), nn.Parameter(torch.randn(3, WIDTH, RANK) / 50)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.b @ self.a).flatten(0, 1)


class ReferenceModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert, self.tokenizer = load_text_encoder(DEFAULT_TEXT_ENCODER)
        self.table = sinusoids(torch.arange(5000), WIDTH)
        self.time = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.text, self.pose_in, self.pose_out = nn.Linear(768, WIDTH), nn.Linear(263, WIDTH), nn.Linear(WIDTH, 263)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, 4, 1024, activation="gelu"), 8)
        for attention in [module for module in self.decoder.modules() if isinstance(module, nn.MultiheadAttention)]:
            parametrize.register_parametrization(attention, "in_proj_weight", LowRankUpdate())

    def forward(self, x: Tensor, t: Tensor, prompts: list[str], conditional: bool) -> Tensor:
        inputs = self.tokenizer(prompts, return_tensors="pt", padding=True)
        states = self.bert(inputs.input_ids, inputs.attention_mask).last_hidden_state * conditional
        memory = self.text(states).transpose(0, 1) + self.time(self.table[t])
        hidden = (self.pose_in(x) + self.table[: x.shape[1]]).transpose(0, 1)
        hidden = self.decoder(hidden, memory, memory_key_padding_mask=inputs.attention_mask == 0)
        return self.pose_out(hidden).transpose(0, 1)

    @torch.no_grad()
    def generate(self, prompts: list[str], frames: int) -> Tensor:
        scheduler = cosine_scheduler(STEPS)
        scheduler.set_timesteps(STEPS)
        x = torch.randn(len(prompts), frames, 263)
        for t in scheduler.timesteps:
            unconditional, conditional = (self(x, t, prompts, flag) for flag in (False, True))
            x = scheduler.step(unconditional + GUIDANCE * (conditional - unconditional), t, x).prev_sample
        return features_to_joints(x)
