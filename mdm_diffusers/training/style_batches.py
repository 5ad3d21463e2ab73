"""The batches of an adapter's training: examples from the clips, and as many from the prior.

With `anchor`, the prior teaches only the style's change. Let x be an unstyled motion and x' the same motion in the
style, with the same noise added to both. The target for the adapter on noisy x' is then base(noisy x) + x' - x. So it
need not learn each action again from a few samples.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from diffusers import DDPMScheduler
from peft.tuners.lora import LoraLayer
from torch import Tensor

from mdm_diffusers.model.kernels import replaced
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.prompts import token_of, with_styles
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch, paper_length, with_given_trajectory
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.lessons import Lesson
from mdm_diffusers.training.loop import fast_precision
from mdm_diffusers.training.loss import predict
from mdm_diffusers.training.prior import PriorExample

_WEAK_EVERY = 4  # one step in so many trains the adapter at less than its full strength
_WEAK_RANGE = (0.25, 0.7)
_TEXT_NOISE = 0.3  # in standard deviations, so that a style holds for other wordings too
_TEXT_DROPOUT = 0.3  # guidance magnifies the unconditional pass's errors as much as the other's


class StyleBatches:
    """Draws each step's batch, and sets the strength at which the model's one adapter is trained on it."""

    def __init__(
        self,
        config: StyleTrainingConfig,
        pipe: StylizedMotionPipeline,
        scheduler: DDPMScheduler,
        lessons: Mapping[str, Lesson],
        tokens: Mapping[str, Tensor],
    ) -> None:
        self._config, self._model, self._scheduler, self._lessons = config, pipe.transformer, scheduler, lessons
        self._layers = [layer for layer in self._model.modules() if isinstance(layer, LoraLayer)]
        self._states = _TextStates(pipe, {token_of(name): token for name, token in tokens.items()})
        self._composed: dict[tuple[str, int], Tensor] = {}
        self._lowest = 0
        if config.recipe == "fast":  # sampling never visits the lowest timesteps
            spacing = scheduler.config.num_train_timesteps / (pipe.config.num_inference_steps or np.inf)
            self._lowest = int(0.8 * spacing)
            for name, lesson in lessons.items():
                prior = [*lesson.prior, *lesson.replaced]
                worded = [self._worded(example, name) for example in (*lesson.examples, *prior)]
                self._states.encode([caption for example in (*worded, *prior) for caption in example.captions])

    def __call__(self, step: int) -> Batch:
        config, rng = self._config, np.random.default_rng([self._config.seed, step])
        count, names = config.batch_size, list(self._lessons)
        lessons = [(name, self._lessons[name]) for name in rng.choice(names, 2 * count)]
        is_weak = config.anchor and lessons[0][1].composer and step % _WEAK_EVERY == 1
        strength = rng.uniform(*_WEAK_RANGE) if is_weak else 1
        for layer in self._layers:
            layer.set_scale("default", strength)
        shown, plain = [], []
        for name, lesson in lessons[:count]:
            if is_weak:
                plain.append((name, *choose(lesson.replaced or lesson.prior, 1, rng)))
            else:
                shown.append(self._worded(*choose(lesson.examples, 1, rng), name))
        plain += [(name, *choose(lesson.prior, 1, rng)) for name, lesson in lessons[count:] if lesson.prior]
        styled = [self._styled(example, name, strength) for name, example in plain]
        twin = copy.deepcopy(rng)
        batch = self._batch(shown + styled, rng)
        if not (config.anchor and plain):
            return batch
        unstyled = self._batch(shown + [example for _, example in plain], twin)
        return self._anchored(batch, unstyled, torch.arange(len(shown), len(batch.sample)))

    def _worded(self, example: Example, name: str) -> Example:
        if not self._config.token:
            return example
        return replace(example, captions=tuple(with_styles(each, [[token_of(name)]]) for each in example.captions))

    def _styled(self, example: PriorExample, name: str, strength: float) -> Example:
        if (composer := self._lessons[name].composer) is None:
            return example
        if (key := (name, id(example))) not in self._composed:
            self._composed[key] = composer(example.features, example.arms_free)
        return self._worded(replace(example, features=example.features.lerp(self._composed[key], strength)), name)

    def _batch(self, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        config, model, count = self._config, self._model, self._config.batch_size
        crop = min(config.crop_frames, model.config.max_frames)
        frames = [min(crop, paper_length(each, rng)) if config.recipe == "paper" else crop for each in examples]
        timesteps = self._scheduler.config.num_train_timesteps - self._lowest
        batch = make_batch(examples, frames, self._states, model, timesteps, rng)
        halves = len(examples) // count
        weights = halves * torch.tensor([1, config.prior_weight])[:halves].repeat_interleave(count)
        batch = replace(batch, timesteps=self._lowest + batch.timesteps[:count].repeat(halves), weights=weights)
        if config.recipe == "fast":
            batch = replace(batch, drop_text=torch.from_numpy(rng.random(len(examples)) < _TEXT_DROPOUT))
        if config.recipe == "fast" and model.config.pooled_text:
            noise = torch.from_numpy(rng.standard_normal(batch.text.shape, dtype=np.float32))
            batch = replace(batch, text=batch.text + _TEXT_NOISE * model.text_std.cpu() * noise)
        return with_given_trajectory(batch, bool(model.config.known_parts)) if config.trajectory else batch

    @torch.no_grad()
    def _anchored(self, batch: Batch, unstyled: Batch, items: Tensor) -> Batch:
        """The batch with the base's error on `unstyled` added to the targets of the `items`. Their input stays."""
        model, part = self._model, unstyled.take(items, self._model.device)
        unadapted = replaced({layer: layer.base_layer for layer in self._layers})
        with unadapted, fast_precision(model.device, self._config.bfloat16):
            prediction = predict(model.eval(), self._scheduler, part)
        model.train()
        error = torch.zeros_like(batch.sample).index_copy(0, items, (prediction - part.sample).cpu())
        kept = self._scheduler.alphas_cumprod.cpu()[batch.timesteps, None, None]
        noise = batch.noise - (kept / (1 - kept)).sqrt() * error
        return replace(batch, sample=batch.sample + error, noise=noise, known_sample=batch.sample)


class _TextStates(dict[str, Tensor]):
    """Text states by caption, encoded at the latest when drawn: a real prior has more captions than a run ever sees."""

    def __init__(self, pipe: StylizedMotionPipeline, tokens: dict[str, Tensor]) -> None:
        self.pipe, self.tokens = pipe, tokens

    def encode(self, captions: Sequence[str]) -> None:
        if new := [caption for caption in dict.fromkeys(captions) if caption not in self]:
            self.update(zip(new, (each.cpu() for each in self.pipe.encode_prompt(new, self.tokens)), strict=True))

    def __missing__(self, caption: str) -> Tensor:
        self.encode([caption])
        return self[caption]
