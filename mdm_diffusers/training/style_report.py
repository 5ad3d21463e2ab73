"""What a style run leaves beside its weights: a preview and a card."""

from collections.abc import Mapping

import torch

from mdm_diffusers.formats.video import write_video
from mdm_diffusers.hub.cards import PREVIEW_NAME
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.cards import write_style_card
from mdm_diffusers.styles.prompts import token_of, with_styles
from mdm_diffusers.training.batches import Example
from mdm_diffusers.training.config import StyleTrainingConfig

_PROMPT, _FRAMES, _MAX_STEPS = "a person walks forward", 80, 20


def write_report(
    config: StyleTrainingConfig, pipe: StylizedMotionPipeline, adapter: StyleAdapter, clips: Mapping[str, list[Example]]
) -> None:
    """`pipe` has the adapter loaded; making the preview unloads it."""
    if config.preview:
        _write_preview(config, pipe, clips)
    else:  # one from an overwritten run shows another style, and other clips
        (config.output / PREVIEW_NAME).unlink(missing_ok=True)
    prior = "generated" if config.prior is None else "mixed" if config.prior_mix else "real"
    seconds = sum(example.frequency for examples in clips.values() for example in examples) / FPS
    facts = {
        "Clips": f"{seconds / 2:.0f} s, and mirrored" if config.mirror else f"{seconds:.0f} s",
        "Recipe": f"{config.recipe}: {config.steps} steps of {config.batch_size} windows at {config.learning_rate:g}",
        "Prior": f"{prior}, weight {config.prior_weight:g}" if config.prior_weight else "none",
    }
    write_style_card(
        config.output, adapter, model=config.model, license=config.license, facts=facts, credit=config.credit
    )


def _write_preview(
    config: StyleTrainingConfig, pipe: StylizedMotionPipeline, clips: Mapping[str, list[Example]]
) -> None:
    steps = min(pipe.config.num_inference_steps or _MAX_STEPS, pipe.scheduler.config.num_train_timesteps)
    frames = min(_FRAMES, pipe.transformer.config.max_frames)

    def generate(prompt: str) -> Motion:
        return pipe(prompt, frames, steps, generator=torch.Generator().manual_seed(0)).motions[0]

    styled = {name: generate(with_styles(_PROMPT, [[token_of(name)]])) for name in clips}
    pipe.unload_lora_weights()
    views = [("unstyled", generate(_PROMPT))]
    for name, examples in clips.items():
        views += [(name, styled[name]), ("reference", _most_travelled(examples, frames))]
    write_video(views, config.output / PREVIEW_NAME, fps=10, size=(160, 200))


def _most_travelled(examples: list[Example], frames: int) -> Motion:
    """The window of the clips that goes furthest forward, to stand beside a generated walk."""
    windows = [
        example.features[start : start + frames]
        for example in examples
        for start in range(0, max(1, len(example.features) - frames + 1), frames // 4 + 1)
    ]
    return Motion(features_to_joints(max(windows, key=lambda window: window[:, 2].sum().item())))
