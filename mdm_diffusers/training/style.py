"""`train_style`: a folder of clips to an adapter, with LoRA-MDM's loss L_style + lambda * L_prior."""

import copy
import hashlib
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model_state_dict
from torch import Tensor

from mdm_diffusers.hub.publish import check_can_push
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.schedule import training_scheduler
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, describe_base
from mdm_diffusers.styles.prompts import token_of, with_styles
from mdm_diffusers.styles.publishing import push_style
from mdm_diffusers.training.batches import (
    Batch,
    Example,
    choose,
    make_batch,
    paper_length,
    with_given_trajectory,
    with_total_frequency,
)
from mdm_diffusers.training.clips import Take, read_takes
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.loop import Job, digest_examples, run, training_run
from mdm_diffusers.training.loss import denoising_loss
from mdm_diffusers.training.prior import prior_examples, styled_prior
from mdm_diffusers.training.style_data import clip_examples
from mdm_diffusers.training.style_report import write_report


def train_style(config: StyleTrainingConfig) -> Path:
    """Train an adapter, write it with its card and preview to `config.output`, and return that folder."""
    repo_id = check_can_push(config.hub_model_id or "_".join(config.name)) if config.push_to_hub else None
    with training_run(config) as accelerator:
        clips, prior_takes = _read_clips(config)
        pipe = StylizedMotionPipeline.from_pretrained(config.model).to(accelerator.device)
        pipe.set_progress_bar_config(disable=True)
        adapter = train_adapter(config, pipe, clips, prior_takes, accelerator)
        if accelerator.is_main_process:
            pipe.load_lora_weights(adapter)
            write_report(config, pipe, adapter, clips)
            adapter.save(config.output / WEIGHT_NAME)
    if accelerator.is_main_process:
        print(f"Wrote the style to {config.output}", file=sys.stderr)
        if repo_id:
            print(f"Pushed it to {push_style(config.output, repo_id, private=not config.public)}", file=sys.stderr)
    return config.output


def _read_clips(config: StyleTrainingConfig) -> tuple[dict[str, list[Example]], list[Take]]:
    """Each style's examples, and the takes of a real prior. One error lists the bad clips of them all."""
    folders = config.data * len(config.name) if len(config.data) == 1 else config.data
    takes, problems = {}, []
    for name, folder in zip(config.name, folders, strict=True):
        try:
            takes[name] = read_takes(folder, style=name)
        except ValueError as error:
            problems.append(str(error))
    try:
        prior = read_takes(config.prior, lenient=True) if config.prior and config.prior_weight else []
    except ValueError as error:
        problems.append(str(error))
    if problems:
        raise ValueError("\n".join(dict.fromkeys(problems)))
    if len({tuple(take.path for take in style) for style in takes.values()}) < len(takes):
        raise ValueError("Several styles would learn from the same clips. Give each name its own data folder.")
    return {name: clip_examples(style, config.crop_frames, config.mirror) for name, style in takes.items()}, prior


def train_adapter(
    config: StyleTrainingConfig,
    pipe: StylizedMotionPipeline,
    clips: Mapping[str, list[Example]],
    prior_takes: Sequence[Take],
    accelerator: Accelerator,
) -> StyleAdapter:
    """The training alone, on each style's `clips` and a pipeline with no adapter, which is left as it was."""
    model, is_paper = pipe.transformer, config.recipe == "paper"
    assert pipe.text_encoder is not None
    tokens = {name: _new_token(name, pipe.text_encoder.get_input_embeddings().weight) for name in clips}
    styled = [each for name in clips for each in _with_token(clips[name], name)]
    with accelerator.main_process_first():
        prior = prior_examples(config, pipe, prior_takes)
    if prior and config.prior_in_style:
        prior = [each for name in clips for each in _with_token(styled_prior(clips[name], prior), name)]
    states = _LazyStates(pipe, {token_of(name): token for name, token in tokens.items()})
    scheduler = training_scheduler(pipe.scheduler, config.train_timesteps)
    crop = min(config.crop_frames, model.config.max_frames)
    count = config.batch_size

    def draw(step: int) -> Batch:
        rng = np.random.default_rng([config.seed, step])
        chosen = choose(styled, count, rng) + (choose(prior, count, rng) if prior else [])
        frames = [min(crop, paper_length(example, rng)) if is_paper else crop for example in chosen]
        batch = make_batch(chosen, frames, states, model, scheduler.config.num_train_timesteps, rng)
        if config.trajectory:
            batch = with_given_trajectory(batch, bool(model.config.known_parts))
        if not prior:
            return batch
        weights = 2 * torch.tensor([1, config.prior_weight]).repeat_interleave(count)
        return replace(batch, timesteps=batch.timesteps[:count].repeat(2), weights=weights)

    lora = _add_lora(model, config)
    loss = config.loss or denoising_loss
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    # The untrained adapter is in the model's fingerprint, which so covers a LoRA config of the caller's.
    identity = (config.digest(), digest_examples(styled + prior), model.compute_fingerprint(), lora.lora_alpha)
    job = Job(
        model,
        [torch.optim.AdamW(trained, config.learning_rate, weight_decay=0, foreach=True)],
        draw,
        lambda wrapped, batch: loss(wrapped, scheduler, batch),
        rate=lambda step: 1 if is_paper else min(1, (step + 1) / 10, (config.steps - step) / (0.3 * config.steps)),
        identity=hashlib.sha256(repr(identity).encode()).hexdigest(),
        max_grad_norm=torch.inf if is_paper else 1,
    )
    run(job, config, accelerator)
    adapter = _as_adapter(model, lora, tokens)
    model.unload_lora()
    return adapter


def _with_token(examples: Sequence[Example], style: str) -> list[Example]:
    """The examples captioned as in a style, and together drawn as often as any other style's."""
    return [
        replace(example, captions=tuple(with_styles(caption, [[token_of(style)]]) for caption in example.captions))
        for example in with_total_frequency(examples, 1)
    ]


class _LazyStates(dict[str, Tensor]):
    """Text states by caption, encoded when first drawn: a real prior has far more captions than a run ever sees."""

    def __init__(self, pipe: StylizedMotionPipeline, tokens: dict[str, Tensor]) -> None:
        self.pipe, self.tokens = pipe, tokens

    def __missing__(self, caption: str) -> Tensor:
        return self.setdefault(caption, self.pipe.encode_prompt([caption], self.tokens)[0].cpu())


def _new_token(name: str, vocabulary: Tensor) -> Tensor:
    """A frozen embedding that looks like a word's but means nothing yet. The name decides it."""
    std, mean = torch.std_mean(vocabulary[::16].detach().float().cpu(), dim=0)
    return mean + std * torch.randn(len(mean), generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


@torch.no_grad()
def _add_lora(model: MDMTransformer, config: StyleTrainingConfig) -> LoraConfig:
    targets = ["to_k", "to_v"] + ["to_q"] * config.adapt_q + ["to_out"] * config.adapt_output
    targets += ["linear1", "linear2"] * config.adapt_feed_forward
    lora = copy.deepcopy(config.lora_config) or LoraConfig(
        r=config.rank, lora_alpha=config.rank, target_modules=targets
    )
    if not isinstance(lora, LoraConfig) or lora.init_lora_weights not in (True, False, "gaussian", "orthogonal"):
        raise ValueError("lora_config must be a peft.LoraConfig whose initialisation leaves the base weights alone.")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        model.requires_grad_(False).add_adapter(lora)
        if config.recipe == "paper" and not config.lora_config:
            _initialise_as_the_paper(model)
    _as_adapter(model, lora, {})  # refuses now what could not be saved later
    return lora


def _initialise_as_the_paper(model: MDMTransformer) -> None:
    """The official attention factors start wider than PEFT's, and for Q, K and V it is A that starts at zero."""
    for name, layer in model.named_modules():
        if name.endswith(("to_q", "to_k", "to_v", "to_out")) and hasattr(layer, "lora_A"):
            a, b = layer.lora_A.default.weight, layer.lora_B.default.weight
            bound = (6 / ((1 + 1 / len(a) ** 2) * a.shape[1])) ** 0.5
            random, zero = (a, b) if name.endswith("to_out") else (b, a)
            random.copy_(torch.empty(random.shape).uniform_(-bound, bound))
            zero.zero_()


def _as_adapter(model: MDMTransformer, lora: LoraConfig, tokens: Mapping[str, Tensor]) -> StyleAdapter:
    try:
        return StyleAdapter.from_peft(get_peft_model_state_dict(model), lora.to_dict(), tokens, describe_base(model))
    except ValueError as error:
        raise ValueError(f"This adapter cannot be saved: {error}.") from None
