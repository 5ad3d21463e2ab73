"""The recipe for a base model that trains in an hour on two cores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from accelerate import Accelerator
from diffusers import DDPMScheduler
from torch import Tensor, nn

from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.pipeline.text import encode_prompts, load_text_encoder
from mdm_diffusers.training.base_data import captioned_examples, draw_known_parts, geometric_examples
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch
from mdm_diffusers.training.clips import is_validation, read_takes
from mdm_diffusers.training.config import BaseTrainingConfig
from mdm_diffusers.training.loop import Job, fast_precision, run
from mdm_diffusers.training.loss import denoising_loss

TIMESTEPS = 1000
_POOLED_STEPS = 6  # this many batches are drawn together and shared out by length, to spare padding


def train_base(config: BaseTrainingConfig) -> None:
    accelerator = Accelerator()
    takes = [take for folder in config.data for take in read_takes(folder) if not is_validation(take.path.name)]
    written = captioned_examples(takes)
    share = config.geometric_share
    examples = written + geometric_examples(takes, len(written) * share / (1 - share))
    encoder, tokenizer = load_text_encoder(config.text_encoder)
    captions = sorted({caption for example in examples for caption in example.captions})
    with fast_precision(accelerator.device, config.bfloat16):
        encoded = encode_prompts(captions, encoder.to(accelerator.device), tokenizer, {})
    states = {caption: state.to("cpu", torch.float16) for caption, state in zip(captions, encoded, strict=True)}
    del encoded
    model = _new_model(config, written, list(states.values())).to(accelerator.device)
    scheduler = DDPMScheduler(
        num_train_timesteps=TIMESTEPS,
        beta_schedule="squaredcos_cap_v2",
        prediction_type="sample",
        clip_sample=False,
        timestep_spacing="trailing",
    )

    def draw(step: int) -> Batch:
        pool_index, turn = divmod(step, _POOLED_STEPS)
        rng = np.random.default_rng([config.seed, pool_index, 0])
        pool = sorted(choose(examples, config.batch_size * _POOLED_STEPS, rng), key=lambda item: len(item.features))
        chosen = pool[rng.permutation(_POOLED_STEPS)[turn] * config.batch_size :][: config.batch_size]
        rng = np.random.default_rng([config.seed, step, 1])
        frames = [min(len(item.features), model.config.max_frames) for item in chosen]
        frames = [length - rng.integers(length // 10 + 1) for length in frames]
        batch = make_batch(chosen, frames, states, model, TIMESTEPS, rng)
        return replace(batch, known=draw_known_parts(batch.lengths, config.known_share, rng))

    job = Job(
        model,
        _optimizers(model, config.learning_rate),
        draw,
        partial(_loss, scheduler, _feature_weights()),
        rate=lambda step: min(1, (step + 1) / 40, (config.steps - step) / (0.6 * config.steps)),
        identity="base",
    )
    model.save_config(config.output)
    run(job, config, accelerator)
    model.save_pretrained(config.output / "transformer")


def _new_model(config: BaseTrainingConfig, examples: Sequence[Example], states: Sequence[Tensor]) -> MDMTransformer:
    with torch.random.fork_rng([]):
        torch.manual_seed(config.seed)
        model = MDMTransformer(
            latent_dim=config.latent_dim,
            num_layers=config.num_layers,
            num_heads=config.latent_dim // 64,
            ff_size=config.ff_size,
            dropout=0.0,
            text_dim=states[0].shape[1],
            emb_before_mask=True,
            frames_per_token=4,
            norm_first=True,
            rotary=True,
            pooled_text=True,
            signal_scale=0.12,
            cosine_steps=TIMESTEPS,
            known_parts=3,
        )
    for weight in model.proj_out.parameters():
        nn.init.zeros_(weight)
    std, model.feature_mean = torch.std_mean(torch.cat([example.features[::4] for example in examples]), dim=0)
    for group in ft.GROUPS:
        model.feature_std[group] = std[group].mean().clamp(min=1e-4)
    std, model.text_mean = torch.std_mean(torch.cat(list(states[:: len(states) // 2000 + 1])).float(), dim=0)
    model.text_std = std.clamp(min=1e-4)
    return model


def _optimizers(model: MDMTransformer, rate: float) -> list[torch.optim.Optimizer]:
    matrices = [weight for weight in model.layers.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if all(weight is not matrix for matrix in matrices)]
    return [
        torch.optim.Muon(matrices, rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate / 2, betas=(0.9, 0.99), fused=True),
    ]


def _feature_weights() -> Tensor:
    weights = torch.ones(ft.NUM_FEATURES)
    weights[: ft.HEIGHT.stop], weights[ft.POSITIONS], weights[ft.CONTACTS] = 5, 2, 1.5
    return weights


def _loss(scheduler: DDPMScheduler, weights: Tensor, model: nn.Module, batch: Batch) -> Tensor:
    return denoising_loss(model, scheduler, batch, weights)
