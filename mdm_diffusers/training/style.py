"""`train_style`: a folder of clips to an adapter, with LoRA-MDM's loss L_style + lambda * L_prior."""

import copy
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from diffusers import DDPMScheduler
from peft import LoraConfig, get_peft_model_state_dict
from torch import Tensor, nn

from mdm_diffusers.hub.publish import check_can_push
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.schedule import training_scheduler
from mdm_diffusers.styles.adapter_file import StyleAdapter, describe_base
from mdm_diffusers.styles.publishing import push_style
from mdm_diffusers.training.batches import Batch
from mdm_diffusers.training.clips import Take, read_takes
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.lessons import in_representation, plan_lesson
from mdm_diffusers.training.loop import Job, digest_examples, run, training_run
from mdm_diffusers.training.loss import denoising_loss
from mdm_diffusers.training.prior import prior_examples
from mdm_diffusers.training.strength import even_scales
from mdm_diffusers.training.style_batches import StyleBatches
from mdm_diffusers.training.style_checkpoint import continuing, run_identity
from mdm_diffusers.training.style_report import write_result

_MAX_RANK, _MAX_BYTES = 8, 850_000
_SMALL_LOSS = 0.01


def train_style(config: StyleTrainingConfig, takes: Mapping[str, Sequence[Take]] | None = None) -> Path:
    """Train an adapter, write it with its card and preview to `config.output`, and return that folder.

    `takes`, by the style's name, stand in for the clips in `config.data`.
    """
    config = continuing(config)
    repo_id = check_can_push(config.hub_model_id or "_".join(config.name)) if config.push_to_hub else None
    with training_run(config) as accelerator:
        takes, prior_takes = _read_clips(config, takes)
        pipe = StylizedMotionPipeline.from_pretrained(config.model).to(accelerator.device)
        pipe.set_progress_bar_config(disable=True)
        adapter = train_adapter(config, pipe, takes, prior_takes, accelerator)
        if accelerator.is_main_process:
            write_result(config, pipe, adapter, takes)
    if accelerator.is_main_process:
        print(f"Wrote the {'action' if config.action else 'style'} to {config.output}", file=sys.stderr)
        if repo_id:
            print(f"Pushed it to {push_style(config.output, repo_id, private=not config.public)}", file=sys.stderr)
    return config.output


def _read_clips(
    config: StyleTrainingConfig, given: Mapping[str, Sequence[Take]] | None
) -> tuple[Mapping[str, Sequence[Take]], list[Take]]:
    """Each style's takes, and those of a real prior. One error lists the bad clips of them all."""
    folders = config.data * len(config.name) if len(config.data) == 1 else config.data
    takes, problems = {}, []
    for name, folder in zip(config.name, folders, strict=True):
        try:
            takes[name] = given[name] if given else read_takes(folder, style=name, clips=config.clip)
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
    return takes, prior


def train_adapter(
    config: StyleTrainingConfig,
    pipe: StylizedMotionPipeline,
    takes: Mapping[str, Sequence[Take]],
    prior_takes: Sequence[Take],
    accelerator: Accelerator,
) -> StyleAdapter:
    """The training alone, on each style's `takes` and a pipeline with no adapter, which is left as it was."""
    model, is_paper = pipe.transformer, config.recipe == "paper"
    with accelerator.main_process_first():
        prior = prior_examples(config, pipe, in_representation(prior_takes, pipe))
        lessons = {name: plan_lesson(config, pipe, each, prior) for name, each in takes.items()}
    assert pipe.text_encoder is not None
    vocabulary = pipe.text_encoder.get_input_embeddings().weight
    tokens = {name: _new_token(name, vocabulary) for name in lessons if config.token}
    scheduler = training_scheduler(pipe.scheduler, config.train_timesteps)
    lora = _add_lora(model, config)
    batches = StyleBatches(config, pipe, scheduler, lessons, tokens)
    loss = config.loss or (denoising_loss if is_paper else _balanced_loss)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    examples = [example for lesson in lessons.values() for example in (*lesson.examples, *lesson.prior)]
    # The untrained adapter is in the model's fingerprint, which so covers a LoRA config of the caller's.
    identity = (config.digest(), digest_examples(examples), model.compute_fingerprint(), lora.lora_alpha)
    job = Job(
        model,
        [_optimizer(trained, config)],
        batches,
        lambda wrapped, batch: loss(wrapped, scheduler, batch),
        rate=lambda step: 1 if is_paper else min(1, (step + 1) / 10, (config.steps - step) / (0.7 * config.steps)),
        identity=run_identity(config, identity),
        max_grad_norm=torch.inf if is_paper else 1,
    )
    run(job, config, accelerator)
    adapter = replace(
        _as_adapter(model, lora, tokens),
        name=None if tokens else config.name[0],
        sampling="paper" if config.anchor or is_paper else "style_guidance",
        tempos={name: lesson.tempo for name, lesson in lessons.items() if lesson.tempo != 1},
        leg_share=lessons[config.name[0]].leg_share if len(lessons) == 1 else None,
        action=lessons[config.name[0]].action,
    )
    model.unload_lora()
    if is_paper:
        return adapter
    adapter = adapter.rounded_to_float16()
    is_even = tokens or adapter.action or adapter.sampling != "paper"  # a token or a pass of its own is weighted
    return adapter if is_even else replace(adapter, scales=even_scales(pipe, adapter))


def _optimizer(weights: Sequence[Tensor], config: StyleTrainingConfig) -> torch.optim.Optimizer:
    if config.anchor and config.recipe == "fast":
        options: dict[str, Any] = {"momentum": 0.85, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}
        return torch.optim.Muon(weights, config.learning_rate, weight_decay=0, **options)
    return torch.optim.AdamW(weights, config.learning_rate, weight_decay=0, foreach=True)


def _balanced_loss(model: nn.Module, scheduler: DDPMScheduler, batch: Batch) -> Tensor:
    """The root of each item's loss. Or the noisiest items would drown those in which small steps are settled."""
    return (denoising_loss(model, scheduler, batch, _feature_weights()) + _SMALL_LOSS).sqrt()


@cache
def _feature_weights() -> Tensor:
    """The root decides path and pace, and would be lost among the rest. Small steps would blur into a dragged foot."""
    weights, is_leg = torch.ones(ft.NUM_FEATURES), ft.FEATURE_PARTS == ft.LOWER_BODY
    weights[ft.POSITIONS], weights[ft.ROTATIONS] = torch.where(is_leg[ft.POSITIONS], 12, 2), 0.5
    weights[ft.VELOCITIES], weights[ft.CONTACTS] = torch.where(is_leg[ft.VELOCITIES], 10, 1), 8
    weights[ft.TURN], weights[ft.STEP], weights[ft.HEIGHT] = 60, 15, 10
    return weights


def _new_token(name: str, vocabulary: Tensor) -> Tensor:
    """A frozen embedding that looks like a word's but means nothing yet. The name decides it."""
    std, mean = torch.std_mean(vocabulary[::16].detach().float().cpu(), dim=0)
    return mean + std * torch.randn(len(mean), generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


@torch.no_grad()
def _add_lora(model: MDMTransformer, config: StyleTrainingConfig) -> LoraConfig:
    targets = ["to_k", "to_v"] + ["to_q"] * config.adapt_q + ["to_out"] * config.adapt_output
    targets = targets if config.adapt_cross_attention else [f"self_attn.{name}" for name in targets]
    targets += ["linear1", "linear2"] * config.adapt_feed_forward + ["proj_in", "proj_out"] * config.adapt_frames
    width = sum(sum(layer.weight.shape) for name, layer in model.named_modules() if name.endswith(tuple(targets)))
    rank = config.rank or max(1, min(_MAX_RANK, _MAX_BYTES // (2 * width)))  # two bytes a weight
    lora = copy.deepcopy(config.lora_config) or LoraConfig(r=rank, lora_alpha=rank, target_modules=targets)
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
