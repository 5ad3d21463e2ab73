"""`StylizedMotionPipeline`: a sentence and a style to a motion."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal

import torch
from diffusers import SchedulerMixin
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor
from transformers import DistilBertModel, PreTrainedTokenizerBase

from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.cleanup import clean_up
from mdm_diffusers.motion.features import CONTACTS, features_to_joints
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.pipeline.guidance import Pass, StyleGuidance, plan_passes
from mdm_diffusers.pipeline.lora import ActiveStyle, row_strengths
from mdm_diffusers.pipeline.schedule import start_schedule
from mdm_diffusers.pipeline.storage import StoredPipeline
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, encode_prompts, pad

Callback = Callable[["StylizedMotionPipeline", int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None]


@dataclass
class MotionPipelineOutput(BaseOutput):
    """`motions` is a list of `Motion`, or features (batch, frames, 263), zero past each motion's length."""

    motions: Any


class StylizedMotionPipeline(StoredPipeline):
    """Text to motion with MDM, in the styles of LoRA adapters.

    Args:
        transformer: The denoiser.
        scheduler: Any diffusers scheduler that predicts the sample.
        text_encoder: DistilBERT. If it is left out, `text_encoder_id` is loaded, and is not copied on saving.
        tokenizer: The text encoder's.
        text_encoder_id: Hub id or folder.
        num_inference_steps: The default for calls. None takes every step of the schedule.
        guidance_scale: The default for calls.
        style_guidance: The default for calls.
        baked_strengths: Strengths of the styles baked into the weights, whose files a saved pipeline keeps.
    """

    _optional_components: ClassVar = ["text_encoder", "tokenizer"]
    model_cpu_offload_seq = "text_encoder->transformer"

    def __init__(
        self,
        transformer: MDMTransformer,
        scheduler: SchedulerMixin,
        text_encoder: DistilBertModel | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        text_encoder_id: str = DEFAULT_TEXT_ENCODER,
        num_inference_steps: int | None = None,
        guidance_scale: float = 2.5,
        style_guidance: float | list[float] | str = "paper",
        baked_strengths: list[float] | None = None,
    ) -> None:
        super().__init__()
        self.register_modules(
            transformer=transformer.eval(), scheduler=scheduler, text_encoder=text_encoder, tokenizer=tokenizer
        )
        self.register_to_config(
            text_encoder_id=str(text_encoder_id),
            num_inference_steps=num_inference_steps,
            guidance_scale=guidance_scale,
            style_guidance=style_guidance,
            baked_strengths=baked_strengths,
        )

    def encode_prompt(self, prompts: Sequence[str], tokens: dict[str, Tensor] | None = None) -> list[Tensor]:
        """The text states (tokens, width) of each prompt, given the embeddings of its style `tokens`."""
        self._load_text_encoder()
        return encode_prompts(prompts, self.text_encoder, self.tokenizer, tokens or {})

    @torch.no_grad()
    def __call__(
        self,
        prompt: str | Sequence[str],
        num_frames: int | Sequence[int] = 120,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: StyleGuidance | None = None,
        num_motions_per_prompt: int = 1,
        generator: torch.Generator | list[torch.Generator] | None = None,
        output_type: Literal["motion", "pt"] = "motion",
        callback_on_step_end: Callback | None = None,
        return_dict: bool = True,
    ) -> Any:
        """Generate motions in the active styles. Settings left at None take the pipeline's defaults.

        Args:
            prompt: One sentence, or several.
            num_frames: Length at 20 fps, for all prompts or for each.
            num_inference_steps: Denoising steps.
            guidance_scale: How strongly the prompt is followed; 1 is no guidance.
            style_guidance: How strongly the style is added to the base's prediction: one number, or two for the upper
                body and the rest. "paper" samples as LoRA-MDM does, with the adapters on throughout.
            num_motions_per_prompt: Motions of one prompt come next to each other.
            generator: For repeatable motions: one for the batch, or one for each motion.
            output_type: "motion" for cleaned-up `Motion`s, or "pt" for the raw features.
            callback_on_step_end: Called with the pipeline, step, timestep and {"latents": sample}, which it may return
                changed.
            return_dict: If false, return a tuple instead of a `MotionPipelineOutput`.
        """
        if output_type not in ("motion", "pt"):
            raise ValueError(f'output_type must be "motion" or "pt", not {output_type!r}.')
        prompts, lengths = self._requests(prompt, num_frames, num_motions_per_prompt)
        if isinstance(generator, list) and len(generator) != len(prompts):
            raise ValueError(f"Give one generator, or one for each of the {len(prompts)} motions.")
        styles = self.active_styles
        passes = plan_passes(
            prompts,
            styles,
            self.config.guidance_scale if guidance_scale is None else guidance_scale,
            self.config.style_guidance if style_guidance is None else style_guidance,
        )
        steps = self.config.num_inference_steps if num_inference_steps is None else num_inference_steps
        sample = self._denoise(passes, styles, lengths, steps, generator, callback_on_step_end)
        features = [row[:length] for row, length in zip(self.transformer.denormalize(sample), lengths, strict=True)]
        motions = pad(features)[0] if output_type == "pt" else [_finish(row.cpu()) for row in features]
        self.maybe_free_model_hooks()
        return MotionPipelineOutput(motions) if return_dict else (motions,)

    def _requests(
        self, prompt: str | Sequence[str], num_frames: int | Sequence[int], repeats: int
    ) -> tuple[list[str], list[int]]:
        """The prompt and length of each motion."""
        prompts = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
        lengths = torch.as_tensor(num_frames).reshape(-1).tolist()
        prompts, lengths = (prompts * len(lengths), lengths) if len(prompts) == 1 else (prompts, lengths)
        lengths = lengths * len(prompts) if len(lengths) == 1 else lengths
        if not prompts or len(prompts) != len(lengths):
            raise ValueError(f"Give prompts, and one length or one for each; not {len(prompts)} and {len(lengths)}.")
        limit = self.transformer.config.max_frames
        if wrong := [length for length in lengths if not isinstance(length, int) or not 1 <= length <= limit]:
            raise ValueError(f"The length must be 1 to {limit} whole frames ({limit / FPS} s), not {wrong[0]}.")
        if not isinstance(repeats, Integral) or repeats < 1:
            raise ValueError(f"num_motions_per_prompt must be at least 1, not {repeats}.")
        return [p for p in prompts for _ in range(repeats)], [n for n in lengths for _ in range(repeats)]

    def _denoise(
        self,
        passes: list[Pass],
        styles: list[ActiveStyle],
        lengths: list[int],
        steps: int | None,
        generator: torch.Generator | list[torch.Generator] | None,
        callback: Callback | None,
    ) -> Tensor:
        """The one denoising loop. Every pass of every motion is a row of the same batch."""
        model, device = self.transformer, self._execution_device
        scheduler, timesteps = start_schedule(self.scheduler, steps, device)
        step_options = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}

        rows = [each for each in passes for _ in lengths]
        tokens = {token: value for style in styles if style.strength for token, value in style.tokens.items()}
        text, text_mask = pad(self.encode_prompt([prompt for each in passes for prompt in each.prompts], tokens))
        drop_text = torch.tensor([row.drop_text for row in rows], device=device)
        row_lengths = torch.tensor(lengths * len(passes), device=device) if len(set(lengths)) > 1 else None
        width = model.config.num_features
        weights = torch.stack([torch.as_tensor(each.weight).float().expand(1, 1, width) for each in passes]).to(device)
        strengths = {style: torch.tensor([row.strengths.get(style, 0.0) for row in rows]) for style in styles}

        shape = (len(lengths), max(lengths), width)
        sample = randn_tensor(shape, generator, device, torch.float32) * scheduler.init_noise_sigma
        with row_strengths(model, strengths):
            for index, t in enumerate(self.progress_bar(timesteps)):
                noisy = scheduler.scale_model_input(sample, t).repeat(len(passes), 1, 1)
                predictions = model(noisy, t, text, text_mask, row_lengths, drop_text)
                prediction = (weights * predictions.unflatten(0, (len(passes), -1))).sum(dim=0)
                is_last = index == len(timesteps) - 1
                sample = prediction if is_last else scheduler.step(prediction, t, sample, **step_options).prev_sample
                if callback:
                    sample = (callback(self, index, t, {"latents": sample}) or {}).get("latents", sample)
        return sample


def _finish(features: Tensor) -> Motion:
    return Motion(clean_up(features_to_joints(features), features[:, CONTACTS]))
