"""`StylizedMotionPipeline`: a sentence and a style to a motion."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal

import torch
from diffusers import SchedulerMixin
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.denoiser import Denoiser, Encoder, sharing_plain_states
from mdm_diffusers.pipeline.guidance import Guidance, StyleGuidance, step_scales
from mdm_diffusers.pipeline.requests import Direction, Request, Segment, checked_length, listed, plain
from mdm_diffusers.pipeline.schedule import clarities, start_schedule, step_without_noise
from mdm_diffusers.pipeline.steering import Steering
from mdm_diffusers.pipeline.storage import StoredPipeline
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, encode_prompts, pad, tokenize
from mdm_diffusers.pipeline.windows import Stretch, Window, lay_out
from mdm_diffusers.styles.lora import ActiveStyle
from mdm_diffusers.styles.prompts import check_prompt, is_blank, keep_tokens, with_styles

Generators = torch.Generator | list[torch.Generator] | None
Waypoints = Sequence[Sequence[float | None]]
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
        text_encoder: A BERT-like model. If it is left out, `text_encoder_id` is loaded, and is not copied on saving.
        tokenizer: The text encoder's.
        text_encoder_id: Hub id or folder.
        num_inference_steps: The default for calls. None takes every step of the schedule.
        guidance_scale: The default for calls.
        style_guidance: The default for calls.
        baked_strengths: Strengths of the styles baked into the weights, whose files a saved pipeline keeps.
        guidance_interval: The part of the run in which the prompt's guidance is on, as [0, 0.5] for the first half of
            the steps. The others take one pass fewer. By default it is on throughout.
        style_start: The share of the steps that settle the action before style guidance begins.
        bfloat16: Multiply in bfloat16 on hardware that has it natively. The weights stay in float32.
    """

    _optional_components: ClassVar = ["text_encoder", "tokenizer"]
    model_cpu_offload_seq = "text_encoder->transformer"

    def __init__(
        self,
        transformer: MDMTransformer,
        scheduler: SchedulerMixin,
        text_encoder: PreTrainedModel | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        text_encoder_id: str = DEFAULT_TEXT_ENCODER,
        num_inference_steps: int | None = None,
        guidance_scale: float = 2.5,
        style_guidance: float | list[float] | str = "paper",
        baked_strengths: list[float] | None = None,
        guidance_interval: list[float] | None = None,
        style_start: float = 0.0,
        bfloat16: bool = False,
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
            guidance_interval=guidance_interval,
            style_start=style_start,
            bfloat16=bfloat16,
        )

    def encode_prompt(self, prompts: Sequence[str], tokens: dict[str, Tensor] | None = None) -> list[Tensor]:
        """The text states (tokens, width) of each prompt, given the embeddings of its style `tokens`."""
        self._load_text_encoder()
        return encode_prompts(prompts, self.text_encoder, self.tokenizer, tokens or {}, bfloat16=self.config.bfloat16)

    def check_prompt(self, prompt: str) -> None:
        """Raise the `ValueError` that generating from `prompt` in the active styles would."""
        self._load_text_encoder()
        assert self.text_encoder is not None
        known = [token for style in self.active_styles for token in style.tokens]
        check_prompt(prompt, known)
        worded = with_styles(prompt, [style.tokens for style in self.active_styles if style.strength])
        tokenize(worded, self.tokenizer, known, self.text_encoder.config.max_position_embeddings)

    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        num_frames: int | Sequence[int] | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: StyleGuidance | None = None,
        num_motions_per_prompt: int = 1,
        generator: Generators = None,
        output_type: Literal["motion", "pt"] = "motion",
        callback_on_step_end: Callback | None = None,
        return_dict: bool = True,
        *,
        source: Motion | Tensor | Sequence[Motion | Tensor] | None = None,
        keep: str | Tensor | None = None,
        keyframes: Sequence[int] | None = None,
        path: Waypoints | None = None,
        loop: bool = False,
        speed: float | None = None,
        latents: Tensor | None = None,
    ) -> Any:
        """Generate motions in the active styles. Settings left at None take the pipeline's defaults.

        Args:
            prompt: One sentence, or several. An edit may have none.
            num_frames: Length at 20 fps, for all prompts or for each. By default the source's or the path's, or 120.
            num_inference_steps: Denoising steps.
            guidance_scale: How strongly the prompt is followed; 1 is no guidance.
            style_guidance: How strongly the style is added to the base's prediction: one number, or two for the upper
                body and the rest. "paper" samples as LoRA-MDM does, with the adapters on throughout.
            num_motions_per_prompt: Motions of one prompt come next to each other.
            generator: For repeatable motions: one for the batch, or one for each motion.
            output_type: "motion" for cleaned-up `Motion`s, or "pt" for the raw features, which start at the origin.
            callback_on_step_end: Called with the pipeline, step, timestep and {"latents": sample}, which it may return
                changed.
            return_dict: If false, return a tuple instead of a `MotionPipelineOutput`.
            source: A clip to edit, for all prompts or for each: a `Motion`, or features (frames, 263). With nothing
                to keep, it is restyled along its own path and timing.
            keep: "lower_body", "upper_body", "trajectory", "ends", or booleans that broadcast to (frames, 263).
            keyframes: Frames of the source to keep whole.
            path: Waypoints for the pelvis: (x, z), (x, z, time) or (x, z, time, facing); see `Waypoint`.
            loop: Make a cycle, whose last frame leads into its first.
            speed: Travel in a straight line at this many metres a second.
            latents: The starting noise, (batch, frames, 263).
        """
        direction, styles = Direction(path, loop, speed, source, keep, keyframes), tuple(self.active_styles)
        requests = [
            Request([Stretch(text, frames, styles)], direction.constraint(frames, clip))
            for text, frames, clip in direction.motions(prompt, num_frames, num_motions_per_prompt)
        ]
        if guidance_scale is None and all(map(is_blank, listed(prompt))):  # a style's token still has to be heard
            guidance_scale = float(any(style.strength for style in styles))
        settings = (num_inference_steps, guidance_scale, style_guidance, generator, output_type, callback_on_step_end)
        output = self._generate(requests, direction.loop, *settings, latents)
        return output if return_dict else (output.motions,)

    def timeline(
        self,
        segments: Sequence[Segment],
        generator: Generators = None,
        *,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: StyleGuidance | None = None,
        output_type: Literal["motion", "pt"] = "motion",
        callback_on_step_end: Callback | None = None,
        path: Waypoints | None = None,
        loop: bool = False,
        speed: float | None = None,
    ) -> MotionPipelineOutput:
        """One continuous motion through the segments, exactly as long as they are together.

        If any segment names a style, the others have none; if none does, all have the active ones. The loaded
        adapters are left as they are. The other arguments are as in a call of the pipeline.
        """
        if not isinstance(segments, Sequence) or not segments or not all(isinstance(s, Segment) for s in segments):
            raise ValueError('A timeline is a list of segments, such as [Segment("a person walks", 100)].')
        direction = Direction(path, loop, speed)
        find: Callable[..., ActiveStyle] = cache(self.extra_style)
        active, is_styled = tuple(self.active_styles), any(segment.style for segment in segments)
        stretches = []
        for segment in segments:
            styles = (*self._baked, *(find(*each) for each in segment.strengths.items())) if is_styled else active
            stretches.append(Stretch(segment.prompt, checked_length(segment.num_frames), styles))
        frames = checked_length(sum(each.frames for each in stretches))
        request = Request(stretches, direction.constraint(frames, keeps_start=len(stretches) > 1))
        settings = (num_inference_steps, guidance_scale, style_guidance, generator, output_type, callback_on_step_end)
        return self._generate([request], direction.loop, *settings)

    @torch.no_grad()
    def _generate(
        self,
        requests: Sequence[Request],
        loop: bool,
        steps: int | None,
        guidance_scale: float | None,
        style_guidance: StyleGuidance | None,
        generator: Generators,
        output_type: str,
        callback: Callback | None,
        latents: Tensor | None = None,
    ) -> MotionPipelineOutput:
        """The one denoising loop."""
        if output_type not in ("motion", "pt"):
            raise ValueError(f'output_type must be "motion" or "pt", not {output_type!r}.')
        generator = _checked_generators(generator, len(requests))
        model, device = self.transformer, self._execution_device
        shape = (len(requests), max(request.frames for request in requests), model.config.num_features)
        if latents is not None and (latents := torch.as_tensor(latents).float()).shape != shape:
            raise ValueError(f"latents must have the shape {shape}, not {tuple(latents.shape)}.")
        steps = self.config.num_inference_steps if steps is None else plain(steps)
        scheduler, timesteps = start_schedule(self.scheduler, steps, device)
        step_options = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}
        scale = self.config.guidance_scale if guidance_scale is None else plain(guidance_scale)
        scales = step_scales(scale, self.config.guidance_interval, len(timesteps))
        chosen = (self.config.style_guidance, False) if style_guidance is None else (plain(style_guidance), True)
        encode = sharing_plain_states(self.encode_prompt)
        denoiser = cache(lambda scale, styled: self._denoiser(requests, loop, Guidance(scale, *chosen), styled, encode))
        unstyled = min(int(self.config.style_start * len(scales)), len(scales) - 1)
        denoiser(scales[-1], True)  # first, as it checks the prompts, and reads them for the others
        denoisers = [denoiser(each, index >= unstyled) for index, each in enumerate(scales)]

        noise = randn_tensor(shape, generator, device, torch.float32) if latents is None else latents.to(device)
        sample = noise * scheduler.init_noise_sigma
        steering = Steering(model, requests, device, lambda: denoisers[0](noise, timesteps[0]))
        clarity = clarities(scheduler, timesteps, model.config.signal_scale)
        for index, t in enumerate(self.progress_bar(timesteps)):
            given = steering.given()
            prediction = denoisers[index](scheduler.scale_model_input(sample, t), t, given)
            prediction = steering.apply(prediction, clarity[index])
            if index == len(timesteps) - 1:
                sample = prediction
            else:
                before, sample = sample, scheduler.step(prediction, t, sample, **step_options).prev_sample
                if given is not None and steering.is_trajectory_control:  # PriorMDM adds no noise to the trajectory
                    sample = sample.where(given.isnan(), step_without_noise(scheduler, prediction, t, before, sample))
            if callback:
                sample = (callback(self, index, t, {"latents": sample}) or {}).get("latents", sample)

        self.maybe_free_model_hooks()
        features = [row[: each.frames] for row, each in zip(model.denormalize(sample), requests, strict=True)]
        if output_type == "pt":
            return MotionPipelineOutput(pad(features)[0])
        return MotionPipelineOutput([r.constraint.finish(row.cpu()) for r, row in zip(requests, features, strict=True)])

    def _denoiser(
        self,
        requests: Sequence[Request],
        loop: bool,
        guidance: Guidance,
        styled: bool,
        encode: Encoder,
    ) -> Denoiser:
        config, frames = self.transformer.config, max(request.frames for request in requests)
        windows: list[Window] = []
        for index, request in enumerate(requests):
            stretches = request.stretches
            if not styled:
                stretches = [_before_style_start(each, guidance) for each in stretches]
            if not config.mask_frames and len(stretches) == 1 and not loop:  # such a model also sees the padding
                stretches = [replace(stretches[0], frames=max(request.frames, min(frames, config.max_frames)))]
            windows += lay_out(index, stretches, loop, config.max_frames)
        settings = (guidance, self._execution_device, self.config.bfloat16)
        return Denoiser(self.transformer, encode, windows, frames, self.active_styles, *settings)


def _before_style_start(stretch: Stretch, guidance: Guidance) -> Stretch:
    styles = tuple(style for style in stretch.styles if not guidance.adds(style))
    tokens = [token for style in styles for token in style.tokens]
    return Stretch(keep_tokens(stretch.prompt, tokens), stretch.frames, styles)


def _checked_generators(generator: Generators, motions: int) -> Generators:
    if generator is None or isinstance(generator, torch.Generator):
        return generator
    generators = listed(generator)
    if len(generators) != motions or not all(isinstance(each, torch.Generator) for each in generators):
        raise ValueError(
            f"Give one generator, as torch.Generator().manual_seed(0), or one for each of the {motions} motions."
        )
    return generators
