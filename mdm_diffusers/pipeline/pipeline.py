"""`StylizedMotionPipeline`: a sentence and a style to a motion."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from numbers import Integral
from typing import Any, ClassVar, Literal

import torch
from diffusers import SchedulerMixin
from diffusers.utils import BaseOutput
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.denoiser import Denoiser
from mdm_diffusers.pipeline.guidance import Guidance, StyleGuidance, plan_passes
from mdm_diffusers.pipeline.known_actions import natural_seconds
from mdm_diffusers.pipeline.plan import Plan, Plans
from mdm_diffusers.pipeline.schedule import Generators, Sampler
from mdm_diffusers.pipeline.storage import StoredPipeline
from mdm_diffusers.pipeline.text import TextReader, check_readable, encode_prompts, pad, tokenize
from mdm_diffusers.request import Request, Segment, constraints_of
from mdm_diffusers.request.constraints import Waypoints
from mdm_diffusers.request.values import check_prompt, listed, plain
from mdm_diffusers.styles.lora import ActiveStyle
from mdm_diffusers.styles.prompts import is_blank, keep_tokens, with_styles

Callback = Callable[["StylizedMotionPipeline", int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None]
OutputType = Literal["motion", "pt", "np"]
Embeds = Tensor | Sequence[Tensor]


@dataclass
class MotionPipelineOutput(BaseOutput):
    """`motions` is a list of `Motion`, or features (batch, frames, 263), zero past each motion's length."""

    motions: Any


class StylizedMotionPipeline(StoredPipeline):
    """Text to motion with MDM, in the styles of LoRA adapters.

    A setting that is left out is that of the pipeline that the transformer came from, or else the paper's.

    Args:
        transformer: The denoiser. It holds the loaded styles.
        scheduler: A diffusers scheduler that predicts the sample.
        text_encoder: A BERT-like model. If it is left out, `text_encoder_id` is loaded, and is not copied on saving.
        tokenizer: The text encoder's.
        text_encoder_id: Hub id or folder.
        num_inference_steps: The default for calls. The paper takes every step of the schedule.
        guidance_scale: The default for calls.
        style_guidance: The default for adapters that do not ask for the paper's sampling.
        baked_strengths: Strengths of the styles baked into the weights, whose files a saved pipeline keeps.
        guidance_interval: The part of the run in which the prompt's guidance is on, as [0, 0.5] for the first half of
            the steps. The others take one pass fewer. By default it is on throughout.
        style_start: The share of the steps that settle the action before style guidance begins.
        bfloat16: Multiply in bfloat16 on hardware that has it natively. The weights stay in float32.
    """

    _optional_components: ClassVar = ["text_encoder", "tokenizer"]
    model_cpu_offload_seq = "text_encoder->transformer"
    _interrupt = False

    def __init__(
        self,
        transformer: MDMTransformer,
        scheduler: SchedulerMixin,
        text_encoder: PreTrainedModel | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        text_encoder_id: str | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: float | list[float] | str | None = None,
        baked_strengths: list[float] | None = None,
        guidance_interval: list[float] | None = None,
        style_start: float | None = None,
        bfloat16: bool | None = None,
    ) -> None:
        super().__init__()
        self.register_modules(
            transformer=transformer.eval(), scheduler=scheduler, text_encoder=text_encoder, tokenizer=tokenizer
        )
        self._adopt(
            text_encoder_id=text_encoder_id and str(text_encoder_id),
            num_inference_steps=num_inference_steps,
            guidance_scale=guidance_scale,
            style_guidance=style_guidance,
            baked_strengths=baked_strengths,
            guidance_interval=guidance_interval,
            style_start=style_start,
            bfloat16=bfloat16,
        )

    @property
    def interrupt(self) -> bool:
        """A callback sets `_interrupt` to end the run after its step, with the motions as they are predicted then."""
        return self._interrupt

    def encode_prompt(self, prompts: str | Sequence[str], tokens: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        """The text states (tokens, width) of each prompt, given the embeddings of its style `tokens`.

        With no `tokens`, those of the active styles are added to the prompts, as in a call.
        """
        self._load_text_encoder()
        prompts = listed(prompts)
        if tokens is None:
            used = [style.tokens for style in self.active_styles if style.strength]
            prompts = [with_styles(prompt, used) for prompt in prompts] if used else prompts
            tokens = {token: embedding for each in used for token, embedding in each.items()}
        return encode_prompts(prompts, self.text_encoder, self.tokenizer, tokens)

    def check_prompt(self, prompt: str) -> None:
        """Raise the `ValueError` that generating from `prompt` in the active styles would."""
        self._load_text_encoder()
        check_prompt(text := keep_tokens(prompt, ()))
        check_readable(text, self.tokenizer)
        for each in plan_passes([prompt], [], self.active_styles, Guidance(1, "paper")):
            tokens = [token for style in each.styles for token in style.tokens]
            tokenize(each.prompts[0], self.text_encoder, self.tokenizer, tokens)

    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        num_frames: int | Sequence[int] | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: StyleGuidance | None = None,
        num_motions_per_prompt: int = 1,
        generator: Generators = None,
        output_type: OutputType = "motion",
        callback_on_step_end: Callback | None = None,
        return_dict: bool = True,
        *,
        negative_prompt: str | Sequence[str] | None = None,
        tempo: float = 1.0,
        source: Motion | Tensor | Sequence[Motion | Tensor] | None = None,
        keep: str | Tensor | None = None,
        keyframes: Sequence[int] | None = None,
        path: Waypoints | None = None,
        loop: bool = False,
        speed: float | None = None,
        targets: Sequence[Any] | None = None,
        latents: Tensor | None = None,
        prompt_embeds: Embeds | None = None,
        negative_prompt_embeds: Embeds | None = None,
    ) -> Any:
        """Generate motions in the active styles. The other arguments are as in `generate`.

        Args:
            prompt: One sentence, or several. An edit may have none.
            num_frames: Length at 20 fps, for all prompts or for each. By default the source's or the path's, or the
                action's natural one.
            num_motions_per_prompt: Motions of one prompt come next to each other.
            return_dict: If false, return a tuple instead of a `MotionPipelineOutput`.
            negative_prompt: What guidance steers away from, for all prompts or for each.
            tempo: Multiplies the pace. A length that is given stays as it is.
            source: A clip to edit, for all prompts or for each: a `Motion`, or features (frames, 263). With nothing
                to keep, it is restyled along its own path and timing.
            keep: "lower_body", "upper_body", "trajectory", "ends", or booleans that broadcast to (frames, 263).
            keyframes: Frames of the source to keep whole.
            path: Waypoints for the pelvis: (x, z), (x, z, time) or (x, z, time, facing); see `Waypoint`.
            loop: Make a cycle, whose last frame leads into its first.
            speed: Travel in a straight line at this many metres a second.
            targets: Places for hands and feet: (limb, x, y, z, time); see `LimbTarget`.
            prompt_embeds: In place of the prompts, their text states, as from `encode_prompt`.
            negative_prompt_embeds: The same for the negative prompts.
        """
        embeddings: dict[str, Tensor] = {}

        def texts(name: str, text: Any, embeds: Embeds | None) -> list[Any]:
            if embeds is None:
                return listed(text)
            if text is not None:
                raise ValueError(f"Give {name} or {name}_embeds, not both.")
            embeddings.update(named := {f"{name} {index}": states for index, states in enumerate(embeds)})
            return list(named)

        is_several = (isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 3) and len(source)  # type: ignore[arg-type]
        columns = [texts("prompt", prompt, prompt_embeds), listed(num_frames)]
        columns.append(texts("negative_prompt", negative_prompt, negative_prompt_embeds))
        columns.append(list(source) if is_several else [source])  # type: ignore[arg-type]
        counts = [len(column) for column in columns]
        if not {*counts} <= {1, max(counts)}:
            raise ValueError(
                f"Give prompts, and one length, negative prompt and source, or one for each; not {counts}."
            )
        if not isinstance(num_motions_per_prompt, Integral) or num_motions_per_prompt < 1:
            raise ValueError(f"num_motions_per_prompt must be at least 1, not {num_motions_per_prompt}.")
        requests = [
            Request(
                [Segment(text, frames)],
                constraints_of(path, speed, clip, keep, keyframes, targets),
                loop,
                tempo,
                None,
                away,
            )
            for text, frames, away, clip in islice(zip(*map(cycle, columns), strict=True), max(counts))
        ]
        output = self.generate(
            [request for request in requests for _ in range(num_motions_per_prompt)],
            generator,
            num_inference_steps=num_inference_steps,
            guidance_scale=guidance_scale,
            style_guidance=style_guidance,
            output_type=output_type,
            callback_on_step_end=callback_on_step_end,
            latents=latents,
            embeddings=embeddings,
        )
        return output if return_dict else (output.motions,)

    def timeline(
        self,
        segments: Sequence[Segment],
        generator: Generators = None,
        *,
        path: Waypoints | None = None,
        loop: bool = False,
        speed: float | None = None,
        targets: Sequence[Any] | None = None,
        tempo: float = 1.0,
        negative_prompt: str | None = None,
        **options: Any,
    ) -> MotionPipelineOutput:
        """One continuous motion through the segments, exactly as long as they are together.

        If any segment names a style, the others have none; if none does, all have the active ones. The loaded
        adapters are left as they are. The arguments are as in a call of the pipeline, and `options` as in `generate`.
        """
        constraints = constraints_of(path, speed, targets=targets)
        request = Request(segments, constraints, loop, tempo, negative_prompt=negative_prompt)
        return self.generate(request, generator, **options)

    @torch.no_grad()
    def generate(
        self,
        requests: Request | Sequence[Request],
        generator: Generators = None,
        *,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        style_guidance: StyleGuidance | None = None,
        output_type: OutputType = "motion",
        callback_on_step_end: Callback | None = None,
        latents: Tensor | None = None,
        embeddings: Mapping[str, Tensor] | None = None,
    ) -> MotionPipelineOutput:
        """A motion for each request. Settings left at None take the pipeline's defaults.

        Args:
            generator: One for the batch, or one for each motion. By default, the requests' seeds are used.
            num_inference_steps: Denoising steps.
            guidance_scale: How strongly the prompt is followed; 1 is no guidance.
            style_guidance: How strongly a style is added to the base's prediction: one number, or two for the upper
                body and the rest. "paper" samples as LoRA-MDM does, with the adapters on throughout.
            output_type: "motion" for cleaned-up `Motion`s; "pt" or "np" for raw features, which start at the origin.
            callback_on_step_end: Called with the pipeline, step, timestep and {"latents": sample}, which it may return
                changed.
            latents: The starting noise, (batch, frames, 263), with as many frames as the base's own pace needs.
            embeddings: For some of the prompts, text states (tokens, width) to use in place of the encoder's.
        """
        if output_type not in ("motion", "pt", "np"):
            raise ValueError(f'output_type must be "motion", "pt" or "np", not {output_type!r}.')
        requests, config, model, device = listed(requests), self.config, self.transformer, self._execution_device
        reader, width = TextReader(self.encode_prompt, embeddings or {}), model.config.text_dim
        if not all(isinstance(each, Tensor) and each.shape[1:] == (width,) for each in reader.given.values()):
            raise ValueError(f"Give embeddings as encode_prompt does: for each prompt, a tensor (tokens, {width}).")
        with torch.autocast("cpu", enabled=False):  # geometry needs float32
            plans, generator = self._plan(requests, reader), _generators(generator, requests)
        steps = config.num_inference_steps if num_inference_steps is None else plain(num_inference_steps)
        sampler = Sampler(self.scheduler, steps, [plan.frames for plan in plans], generator, device)
        for plan in plans:
            if guidance_scale is None and all(is_blank(each.prompt) for each in plan.request.segments):
                plan.guidance_scale = 1.0 * any(style.strength for style in plan.styles[0])  # for its token
        guidances = Guidance(
            config.guidance_scale if guidance_scale is None else guidance_scale,
            config.style_guidance if style_guidance is None else style_guidance,
            overrides=style_guidance is not None,
        ).by_step(len(sampler.timesteps), config.guidance_interval, config.style_start)
        sees_padding = not (model.config.mask_frames or isinstance(generator, list))
        denoiser = Denoiser(model, reader, plans, device, config.bfloat16, sees_padding)
        denoiser.prepare(guidances[-1])  # first, as it has every style, and so checks all

        noise = torch.empty(len(plans), max(plan.frames for plan in plans), model.config.num_features, device=device)
        if latents is not None and (latents := torch.as_tensor(latents)).shape != noise.shape:
            raise ValueError(f"latents must have the shape {tuple(noise.shape)}, not {tuple(latents.shape)}.")
        noise = sampler.noise_like(noise) if latents is None else latents.to(noise)
        sample, snrs = noise * sampler.init_noise_sigma, sampler.snrs(model.config.signal_scale)
        plans.start(partial(denoiser, noise, sampler.timesteps[0], replace(guidances[-1], scale=1)))
        if (anchors := plans.anchors(device)) is not None:
            unstyled = Denoiser(model, reader, [plan.plain() for plan in plans], device, config.bfloat16, sees_padding)
        self._interrupt, change = False, torch.zeros_like(sample)
        for index, t in enumerate(self.progress_bar(sampler.timesteps)):
            noisy, conditions = sampler.model_input(sample, t), (t, guidances[index], plans.given(device))
            prediction = denoiser(noisy, *conditions)
            if anchors is not None:  # the plain model sees the anchor under the same noise
                prediction += (anchors - unstyled(noisy - sampler.signal(t) * change, *conditions)).nan_to_num()
            prediction, is_last = plans.apply(prediction, snrs[index]), index == len(snrs) - 1
            change = change if anchors is None else (prediction - anchors).nan_to_num()
            sample = prediction if is_last else sampler.step(prediction, t, sample, plans.noiseless(device))
            if callback_on_step_end:
                sample = (callback_on_step_end(self, index, t, {"latents": sample}) or {}).get("latents", sample)
            if self.interrupt and not is_last:
                sample = plans.apply(prediction, snrs[-1])
                break

        self.maybe_free_model_hooks()
        rows = [(plan, row[: plan.frames]) for plan, row in zip(plans, model.denormalize(sample), strict=True)]
        with torch.autocast("cpu", enabled=False):
            if output_type == "motion":
                return MotionPipelineOutput([replace(plan.decode(row.cpu()), is_generated=True) for plan, row in rows])
            features = pad([plan.played_features(row) for plan, row in rows])[0]
        return MotionPipelineOutput(features if output_type == "pt" else features.numpy(force=True))

    def segment_frames(self, request: Request) -> list[int]:
        """How many frames each segment of the request would have, also those that leave their length open."""
        return self._plan([request], TextReader(self.encode_prompt, {}))[0].timing.played_lengths

    def _plan(self, requests: Sequence[Request], reader: TextReader) -> Plans:
        """Settle the styles and lengths, and refuse or warn of prompts that the model does not understand."""
        if not requests or not all(isinstance(each, Request) for each in requests):
            raise ValueError('Give a request or several, such as Request([Segment("a person walks")]).')
        find: Callable[..., ActiveStyle] = cache(self.extra_style)
        active, baked = tuple(self.active_styles), self._styles.baked
        styles = [
            [(*baked, *(find(*pair) for pair in each.strengths.items())) for each in request.segments]
            if any(each.style for each in request.segments)
            else [active] * len(request.segments)
            for request in requests
        ]
        texts = [[keep_tokens(each.prompt or "", ()) for each in request.segments] for request in requests]
        self._load_text_encoder()
        for request, row in zip(requests, texts, strict=True):
            for text in (*row, keep_tokens(request.negative_prompt or "", ())):
                check_readable(text, self.tokenizer)
        asked = [pair for row in zip(texts, styles, strict=True) for pair in zip(*row, strict=True)]
        seconds = natural_seconds(asked, self.repertoire, reader)
        return Plans(
            Plan(request, self.transformer, own, [seconds[pair] for pair in zip(row, own, strict=True)])
            for request, row, own in zip(requests, texts, styles, strict=True)
        )


def _generators(generator: Generators, requests: Sequence[Request]) -> Generators:
    if generator is None and any(request.seed is not None for request in requests):
        seeds = [int(torch.randint(2**62, ())) if each.seed is None else each.seed for each in requests]
        return [torch.Generator().manual_seed(seed) for seed in seeds]
    if generator is None or isinstance(generator, torch.Generator):
        return generator
    generators = listed(generator)
    if len(generators) != len(requests) or not all(isinstance(each, torch.Generator) for each in generators):
        raise ValueError(
            f"Give one generator, as torch.Generator().manual_seed(0), or one for each of the {len(requests)} motions."
        )
    return generators
