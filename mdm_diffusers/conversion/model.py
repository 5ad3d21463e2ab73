"""`convert_model`: an official MDM checkpoint to a pipeline folder."""

import re
from pathlib import Path

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from mdm_diffusers.conversion.checkpoint import BERT_WIDTH, CREDIT, NUM_HEADS, Checkpoint, read_checkpoint
from mdm_diffusers.conversion.files import read_array, reading
from mdm_diffusers.files import PathLike, as_path, check_output_folder
from mdm_diffusers.hub.cards import CARD_NAME
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.features import NUM_FEATURES
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER
from mdm_diffusers.styles.cards import write_pipeline_card

_GUIDANCE_SCALE = 2.5
_RENAMED = {
    "input_process.poseEmbedding": "proj_in",
    "output_process.poseFinal": "proj_out",
    "embed_timestep.time_embed": "time_embed",
    "embed_text": "text_embed",
    "seqTransDecoder.": "",
    "multihead_attn": "cross_attn",
    "out_proj": "to_out",
}


def convert_model(
    checkpoint: PathLike,
    mean: PathLike,
    std: PathLike,
    output: PathLike,
    *,
    name: str | None = None,
    text_encoder: str = DEFAULT_TEXT_ENCODER,
    overwrite: bool = False,
) -> Path:
    """Write a pipeline folder that samples as the original does, and return it.

    Args:
        checkpoint: A file such as model000500000.pt, with its args.json beside it.
        mean: Mean.npy of the data that it was trained on.
        std: Std.npy of that data.
        output: The pipeline's folder.
        name: The model's name, which adapters record. By default, the output folder's.
        text_encoder: Hub id or folder of the DistilBERT that the pipeline loads.
        overwrite: Replace a pipeline in that folder.
    """
    path, output = as_path(checkpoint), as_path(output)
    check_output_folder(output, (StylizedMotionPipeline.config_name, "transformer", "scheduler", CARD_NAME), overwrite)
    official = read_checkpoint(path, lora=False)
    statistics = {
        "feature_mean": _read_statistic(as_path(mean), "Mean"),
        "feature_std": _read_statistic(as_path(std), "Std"),
    }
    with reading(path):
        model, scheduler = _transformer(official, statistics), _scheduler(official)
        if text_encoder == DEFAULT_TEXT_ENCODER and model.config.text_dim != BERT_WIDTH:
            raise ValueError(f"it reads text {model.config.text_dim} wide, unlike DistilBERT. Pass --text-encoder")
    model.register_to_config(name=name or output.resolve().name, fingerprint=model.compute_fingerprint())
    guidance = _GUIDANCE_SCALE if official.setting("cond_mask_prob") else 1.0
    pipe = StylizedMotionPipeline(
        model, scheduler, text_encoder_id=str(text_encoder), guidance_scale=guidance, style_guidance="paper"
    )
    pipe.save_pretrained(output)
    facts = {
        "Source": f"converted from the MDM checkpoint {path.name}",
        "Model": f"{model.config.name}: {model.config.num_layers} layers, {model.config.latent_dim} wide",
        "Fingerprint": model.config.fingerprint,
        "Sampling": f"{scheduler.config.num_train_timesteps} DDPM steps, guidance {guidance:g}",
    }
    write_pipeline_card(output, facts=facts, credit=CREDIT)
    return output


def _read_statistic(path: Path, kind: str) -> Tensor:
    with reading(path):
        values, cure = read_array(path), f"Use HumanML3D's {kind}.npy"
        if values.shape != (NUM_FEATURES,):
            raise ValueError(f"its shape is {tuple(values.shape)}, not ({NUM_FEATURES},). {cure}")
        if not values.isfinite().all():
            raise ValueError(f"it holds a value that is not finite. {cure}")
        if kind == "Std" and values.min() <= 0:
            raise ValueError(f"it holds a deviation that is not above 0. {cure}")
    return values


def _transformer(official: Checkpoint, statistics: dict[str, Tensor]) -> MDMTransformer:
    width, features = official.weight("input_process.poseEmbedding.weight").shape
    layers = {match[1] for key in official.weights if (match := re.match(r"seqTransDecoder\.layers\.(\d+)", key))}
    if features != NUM_FEATURES:
        raise ValueError(f"it has {features} features a frame (KIT has 251). Use a HumanML3D checkpoint")
    with torch.device("meta"):
        model = MDMTransformer(
            latent_dim=width,
            num_layers=len(layers),
            num_heads=NUM_HEADS,
            ff_size=len(official.weight("seqTransDecoder.layers.0.linear1.weight")),
            text_dim=official.weight("embed_text.weight").shape[1],
            mask_frames=bool(official.setting("mask_frames")),
            emb_before_mask=bool(official.setting("emb_before_mask")),
        )
    official.check_agrees(latent_dim=width, layers=len(layers))
    state = _renamed(official.weights) | statistics
    found, wanted = ({(key, value.shape) for key, value in each.items()} for each in (state, model.state_dict()))
    if found != wanted:
        raise ValueError(
            f"its weights are not those of MDM's decoder, starting with {min(found ^ wanted)[0]}. "
            "Use a checkpoint from the unchanged official code"
        )
    model.load_state_dict({key: tensor.clone() for key, tensor in state.items()}, assign=True)
    return model


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights under our names, with Q, K and V apart, and without the position table and the text encoder."""
    state: dict[str, Tensor] = {}
    for key, tensor in weights.items():
        for old, new in _RENAMED.items():
            key = key.replace(old, new)
        if "in_proj_" in key:
            parts = zip("qkv", torch.atleast_1d(tensor).tensor_split(3), strict=True)
            state |= {key.replace("in_proj_", f"to_{letter}."): part for letter, part in parts}
        elif not key.endswith("sequence_pos_encoder.pe") and not key.startswith("clip_model."):
            state[key] = tensor
    return state


def _scheduler(official: Checkpoint) -> DDPMScheduler:
    kind, steps = official.setting("noise_schedule"), official.setting("diffusion_steps")
    if not {"cosine": 0, "linear": 20}.get(kind, steps) < steps <= 100_000:  # a shorter linear one has a beta of 1
        raise ValueError(f"there is no {kind} noise_schedule of {steps} diffusion_steps. Check its args.json")
    betas = {"beta_schedule": kind, "beta_start": 0.1 / steps, "beta_end": 20 / steps} if kind == "linear" else {}
    variance = "fixed_small" if official.setting("sigma_small") else "fixed_large"
    return DDPMScheduler.from_config(cosine_scheduler(steps).config, variance_type=variance, **betas)
