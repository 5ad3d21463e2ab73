"""Training a base model: on the open corpus, on folders of captioned clips, or as the paper does."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mdm_diffusers.bundled import locate
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.repertoire import Repertoire
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.pipeline.text import encode_prompts, load_text_encoder
from mdm_diffusers.training.base_data import base_examples
from mdm_diffusers.training.batches import Batch
from mdm_diffusers.training.config import BaseTrainingConfig
from mdm_diffusers.training.corpus.pack import Corpus
from mdm_diffusers.training.excerpts import ExcerptSampler, ExcerptTable, mirrored
from mdm_diffusers.training.known_parts import with_known_parts
from mdm_diffusers.training.loop import Job, digest_examples, fast_precision, run, training_run
from mdm_diffusers.training.loss import denoising_loss
from mdm_diffusers.training.muon import StackedMuon

_TIMESTEPS = {"open": 1000, "fast": 1000, "paper": 100}
_FAST_SWITCHES = {
    "dropout": 0.0, "emb_before_mask": True, "frames_per_token": 4, "norm_first": True, "rotary": True,
    "pooled_text": True, "signal_scale": 0.12, "cosine_steps": _TIMESTEPS["fast"], "known_parts": 3,
}  # fmt: skip
_SWITCHES: dict[str, dict[str, Any]] = {
    "open": _FAST_SWITCHES | {"representation": "rotations"}, "fast": _FAST_SWITCHES, "paper": {},
}  # fmt: skip
_SAMPLING: dict[str, dict[str, Any]] = {
    "open": {"num_inference_steps": 6, "guidance_scale": 2.0},
    "fast": {"num_inference_steps": 8, "guidance_scale": 3.0, "style_guidance": [1.6, 1.1], "style_start": 0.25},
    "paper": {},
}
_TEXT_NOISE = 0.8  # at most, in standard deviations; it keeps the model from learning captions by heart
_STEP_WEIGHT = 1.0
_SOFTENING = 0.5  # of the square root that the open recipe takes of each sample's loss


def train_base(config: BaseTrainingConfig) -> Path:
    """Train a model, save it as a pipeline in `config.output`, and return that folder."""
    with training_run(config) as accelerator:
        corpus = Corpus.read(config.data[0]) if config.recipe == "open" else None
        if corpus:
            table, identity = corpus.table, hashlib.sha256(config.data[0].read_bytes()).hexdigest()
            typical = torch.cat([table.features[::8], mirrored(table.features[4::8])])
        else:
            written, geometric = base_examples(config)
            table, identity = ExcerptTable.of(written + geometric), digest_examples(written + geometric)
            typical = torch.cat([example.features[::4] for example in written])
        encoder, tokenizer = load_text_encoder(config.text_encoder)

        def encode(captions: Sequence[str]) -> list[Tensor]:
            with fast_precision(accelerator.device, config.bfloat16):
                return encode_prompts(captions, encoder.to(accelerator.device), tokenizer, {}, batch_size=512)

        captions = table.captions
        states = {caption: state.half() for caption, state in zip(captions, encode(captions), strict=True)}
        model = _new_model(config, typical, list(states.values())).to(accelerator.device)
        run(_job(config, model, table, states, identity), config, accelerator)
        if accelerator.is_main_process:
            save_base(config, model.cpu(), _repertoire(corpus, encode) if corpus else None)
    return config.output


def _repertoire(corpus: Corpus, encode: Callable[[Sequence[str]], list[Tensor]]) -> Repertoire:
    return Repertoire.of(
        corpus.actions, corpus.descriptions, lambda texts: [each.float().numpy(force=True) for each in encode(texts)]
    )


def _new_model(config: BaseTrainingConfig, typical: Tensor, states: Sequence[Tensor]) -> MDMTransformer:
    """`typical` features and the captions' `states` give its statistics."""
    if config.start_from:
        model = MDMTransformer.from_pretrained(locate(config.start_from, "pipelines"), subfolder="transformer")
        if (model.config.representation == "rotations") != (config.recipe == "open"):
            raise ValueError(f"The {config.recipe} recipe's data is not in the representation of {config.start_from}.")
        return model
    sizes = {name: getattr(config, name) for name in ("latent_dim", "num_layers", "num_heads", "ff_size")}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        model = MDMTransformer(**sizes, text_dim=states[0].shape[1], **_SWITCHES[config.recipe])
    std, model.feature_mean = torch.std_mean(typical, dim=0)
    for group in ft.GROUPS:
        model.feature_std[group] = std[group].mean().clamp(min=1e-4)
    if config.recipe != "paper":
        for weight in model.proj_out.parameters():
            nn.init.zeros_(weight)
        std, model.text_mean = torch.std_mean(torch.cat(list(states[:: len(states) // 2000 + 1])).float().cpu(), dim=0)
        model.text_std = std.clamp(min=1e-4)
    elif all((config.data[0] / name).is_file() for name in ("Mean.npy", "Std.npy")):
        model.feature_mean.copy_(torch.from_numpy(np.load(config.data[0] / "Mean.npy")))
        model.feature_std.copy_(torch.from_numpy(np.load(config.data[0] / "Std.npy")))
    return model


def _job(
    config: BaseTrainingConfig, model: MDMTransformer, table: ExcerptTable, states: Mapping[str, Tensor], data_id: str
) -> Job:
    is_paper, timesteps = config.recipe == "paper", _TIMESTEPS[config.recipe]
    sampler, scheduler = ExcerptSampler(table, states, model, is_paper), cosine_scheduler(timesteps)
    weights = torch.ones(ft.NUM_FEATURES, device=model.device)
    if not is_paper:
        weights[: ft.HEIGHT.stop], weights[ft.POSITIONS], weights[ft.CONTACTS] = 5, 2, 1.5

    def draw(step: int) -> Batch:
        batch, edits = sampler.draw(config.seed, step, config.batch_size, timesteps, 0 if is_paper else _TEXT_NOISE)
        return with_known_parts(batch, edits, config.known_share, np.random.default_rng([config.seed, step, 2]))

    def loss(wrapped: nn.Module, batch: Batch) -> Tensor:
        losses = denoising_loss(wrapped, scheduler, batch, weights, 0 if is_paper else _STEP_WEIGHT)
        # A slash's errors are a hundred times an idle's, and would drown them.
        return (losses + _SOFTENING).sqrt() if config.recipe == "open" else losses

    return Job(
        model,
        _optimizers(model, config),
        draw,
        loss,
        rate=lambda step: 1 if is_paper else min(1, (step + 1) / 40, (config.steps - step) / (0.6 * config.steps)),
        identity=config.digest() + data_id,
        max_grad_norm=torch.inf if is_paper else 1,
        graphed=config.recipe == "open",
    )


def _optimizers(model: MDMTransformer, config: BaseTrainingConfig) -> list[torch.optim.Optimizer]:
    if config.recipe == "paper":
        return [torch.optim.AdamW(model.parameters(), config.learning_rate, weight_decay=0, fused=True)]
    matrices = [weight for weight in model.layers.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if all(weight is not matrix for matrix in matrices)]
    return [
        StackedMuon(matrices, config.learning_rate, weight_decay=0.05),
        torch.optim.AdamW(others, config.learning_rate / 2, betas=(0.9, 0.99), fused=True),
    ]


def save_base(config: BaseTrainingConfig, model: MDMTransformer, repertoire: Repertoire | None = None) -> None:
    """Save a pipeline named after its folder. Our recipes' weights are stored in float16, at half the size."""
    if config.recipe != "paper":
        model.half()
    model.register_to_config(name=config.output.resolve().name, fingerprint=model.compute_fingerprint())
    sampling = _SAMPLING[config.recipe]
    scheduler = cosine_scheduler(_TIMESTEPS[config.recipe])
    pipe = StylizedMotionPipeline(model, scheduler, text_encoder_id=config.text_encoder, **sampling)
    pipe.repertoire = repertoire
    pipe.save_pretrained(config.output)
