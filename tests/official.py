"""Checkpoints in the official formats, and the official method on torch's own decoder, to check conversions against."""

import copy
import itertools
import json
import math

import torch
from tiny import TEXT_DIM
from torch import nn

WIDTH, LAYERS, FF_SIZE = 16, 3, 24
ARGS = {"arch": "trans_dec", "text_encoder_type": "bert", "diffusion_steps": 6, "mask_frames": True}


def save(folder, content, args):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "args.json").write_text(json.dumps(args))
    torch.save(content, folder / "model000000001.pt")
    return folder / "model000000001.pt"


class OfficialMDM(nn.Module):
    def __init__(self, seed=0, features=263, text_dim=TEXT_DIM):
        super().__init__()
        torch.manual_seed(seed)
        time = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        layer = nn.TransformerDecoderLayer(WIDTH, 4, FF_SIZE, activation="gelu", batch_first=True)
        self.input_process = nn.ModuleDict({"poseEmbedding": nn.Linear(features, WIDTH)})
        self.embed_timestep = nn.ModuleDict({"time_embed": time})
        self.embed_text = nn.Linear(text_dim, WIDTH)
        self.seqTransDecoder = nn.TransformerDecoder(layer, LAYERS)
        self.output_process = nn.ModuleDict({"poseFinal": nn.Linear(WIDTH, features)})
        self.sequence_pos_encoder = self.embed_timestep["sequence_pos_encoder"] = nn.Module()
        angles = torch.arange(1000)[:, None, None] / 10000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.sequence_pos_encoder.register_buffer("pe", torch.stack([angles.sin(), angles.cos()], -1).flatten(2))
        for weight in self.eval().requires_grad_(False).parameters():  # or the layers and the norms are all alike
            weight += 0.05 * torch.randn_like(weight)

    def forward(self, x, t, text, lengths, args, conditional):
        table, kept = self.sequence_pos_encoder.pe[:, 0], float(conditional)
        text = self.embed_text(text) * kept if args.get("emb_before_mask") else self.embed_text(text * kept)
        padding = torch.arange(x.shape[1]) >= torch.tensor(lengths)[:, None] if args.get("mask_frames") else None
        x = self.input_process.poseEmbedding(x) + table[: x.shape[1]]
        x = self.seqTransDecoder(x, text + self.embed_timestep.time_embed(table[t]), tgt_key_padding_mask=padding)
        return self.output_process.poseFinal(x)

    def sample(self, text, lengths, args):
        """Normalised motions for one prompt's states, by Ho et al.'s equations, with the noise of seed 0."""
        steps, generator = args.get("diffusion_steps", 1000), torch.Generator().manual_seed(0)
        if args.get("noise_schedule") == "linear":
            betas = torch.linspace(1e-4, 0.02, steps, dtype=torch.float64) * 1000 / steps
        else:
            curve = ((torch.arange(steps + 1).double() / steps + 0.008) / 1.008 * math.pi / 2).cos().square()
            betas = (1 - curve[1:] / curve[:-1]).clamp(max=0.999)
        bars, text = [1, *(1 - betas).cumprod(0).tolist()], text.expand(len(lengths), -1, -1)
        x = torch.randn(len(lengths), max(lengths), 263, generator=generator)
        for t, beta in reversed(list(enumerate(betas.tolist()))):
            before, now = bars[t], bars[t + 1]
            cond, uncond = (self(x, t, text, lengths, args, conditional) for conditional in (True, False))
            clean = cond if args.get("cond_mask_prob") == 0 else uncond + 2.5 * (cond - uncond)
            x = (before**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - before) * x) / (1 - now)
            variance = beta * (1 - before) / (1 - now) if args.get("sigma_small", True) else beta
            if t:
                x += variance**0.5 * torch.randn(x.shape, generator=generator)
        return x

    def with_lora(self, lora_rank=5, lora_layer=-100, no_lora_q=False, lora_ff=False):
        """A random adapter's state dict, and a copy of the model with that adapter merged in."""
        torch.manual_seed(1)
        merged, state = copy.deepcopy(self), {}
        for index in range(LAYERS) if lora_layer < 0 else [lora_layer]:
            layer = merged.seqTransDecoder.layers[index]
            prefix = "seqTransDecoder." + (f"module.layers.{index}" if lora_layer < 0 else f"layers.{index}.module")
            for name, part in itertools.product(("self_attn", "multihead_attn"), "qkvo"):
                attention, key = getattr(layer, name), f"{prefix}.{name}.lora_module.{part}"
                if part == "q" and no_lora_q:
                    state[f"{key}_zero"] = torch.zeros(WIDTH, WIDTH)
                    continue
                down, up = 0.2 * torch.randn(lora_rank, WIDTH), 0.2 * torch.randn(WIDTH, lora_rank)
                state |= {f"{key}_in.weight": down, f"{key}_out.weight": up}
                if part == "o":
                    attention.out_proj.weight += up @ down
                else:
                    attention.in_proj_weight.chunk(3)["qkv".index(part)].add_((up @ down).T)
            for name in ("linear1", "linear2") * lora_ff:
                weight, key = getattr(layer, name).weight, f"{prefix}.{name}.lora_module"
                down, up = 0.2 * torch.randn(weight.shape[1], lora_rank), 0.2 * torch.randn(lora_rank, len(weight))
                state |= {f"{key}.in_proj": down, f"{key}.out_proj": up}
                weight += (down @ up).T
        return state, merged
