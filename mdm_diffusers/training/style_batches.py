"""The batches of an adapter's training: examples from the clips, and as many from the prior.

With `anchor`, the prior teaches only the style's change. Let x be an unstyled motion and x' the same motion in the
style, with the same noise added to both. The target for the adapter on noisy x' is then base(noisy x) + x' - x. So it
need not learn each action again from a few samples.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from diffusers import DDPMScheduler
from peft.tuners.lora import LoraLayer
from torch import Tensor

from mdm_diffusers.model.kernels import replaced
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.motion import features as ft
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.prompts import token_of, with_styles
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch, paper_length, with_given_trajectory
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.lessons import Lesson
from mdm_diffusers.training.loop import fast_precision
from mdm_diffusers.training.loss import predict
from mdm_diffusers.training.prior import PriorExample
from mdm_diffusers.training.style_walks import CourseExample

# An anchored item is shown with such shares of the style, and asked for whole, so sampling corrects its own errors.
# Or guidance would overdo the posture, and small steps would fade into standing.
_AMOUNT_RANGE, _SWING_RANGE = (0.8, 1.3), (0.4, 1.1)
_TEXT_NOISE = 0.3  # in standard deviations, so that a style holds for other wordings too
_PURE_NOISE = 0.1  # share of the items. Sampling starts there, and only there does the input not give the style away.
_TEXT_DROPOUT = 0.3  # guidance magnifies the unconditional pass's errors as much as the other's


class _Item(NamedTuple):
    """An example as it is `shown`, and the `plain` one whose prediction by the base anchors its target."""

    shown: Example
    plain: Example
    amount: float = 1  # of the style's change that is shown; for strides, of that in each feature's mean
    swing: float = 1  # the share of the strides' movement about that mean

    def target(self, shown: Tensor, plain: Tensor, prediction: Tensor) -> Tensor:
        """From the two examples' samples (frames, 263), and the base's prediction for the plain one."""
        if isinstance(self.plain, PriorExample):
            return prediction + (shown - plain) / self.amount
        if not isinstance(self.plain, CourseExample):
            return shown
        # The two are not in step, so only the turns and the means compare. Guidance would overshoot unanchored ones.
        mean, plain_mean, predicted = (
            each[: len(self.plain.features)].mean(dim=0) for each in (shown, plain, prediction)
        )
        target = predicted + (mean - plain_mean) / self.amount + (shown - mean) / self.swing
        target[:, ft.TURN] = prediction[:, ft.TURN]
        return target


class StyleBatches:
    """Draws each step's batch for the model's one adapter."""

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
        self._device = self._model.device
        self._on_cpu = SimpleNamespace(device=torch.device("cpu"), normalize=self._model.normalize)
        self._composed: dict[tuple[str, int], Tensor] = {}
        self._lowest = 0
        if config.recipe == "fast":  # sampling never visits the lowest timesteps
            spacing = scheduler.config.num_train_timesteps / (pipe.config.num_inference_steps or np.inf)
            self._lowest = int(0.8 * spacing)
            for name, lesson in lessons.items():
                plain = [*lesson.examples, *lesson.prior]
                worded = [self._worded(example, name) for example in plain]
                self._states.encode([caption for example in (*worded, *plain) for caption in example.captions])

    def __call__(self, step: int) -> Batch:
        config, rng = self._config, np.random.default_rng([self._config.seed, step])
        count = config.batch_size
        names = [str(name) for name in rng.choice(list(self._lessons), 2 * count)]
        items = [self._clip_item(name, rng) for name in names[:count]]
        items += [self._prior_item(name, rng) for name in names[count:] if self._lessons[name].prior]
        twin = copy.deepcopy(rng)
        batch = self._batch([item.shown for item in items], rng)
        noise = self._text_noise(batch, rng)
        batch = replace(batch, text=batch.text + noise)
        if not config.anchor:
            return batch
        plain = self._batch([item.plain for item in items], twin)
        tokens = min(batch.text.shape[1], plain.text.shape[1])
        plain.text[count:, :tokens] += noise[count:, :tokens]
        return self._anchored(batch, plain, items)

    def _clip_item(self, name: str, rng: np.random.Generator) -> _Item:
        (example,) = choose(self._lessons[name].examples, 1, rng)
        if not (self._config.anchor and isinstance(example, CourseExample)):
            return _Item(self._worded(example, name), example)
        amount, swing = rng.uniform(*_AMOUNT_RANGE), rng.uniform(*_SWING_RANGE)
        shown = self._worded(example.altered(amount, swing), name)
        # With the guide's own prompt, so that all wordings give the same gait; as often, so that the draws agree.
        prompts = example.guide.captions * len(example.captions)
        return _Item(shown, replace(example, features=example.guide.features, captions=prompts), amount, swing)

    def _prior_item(self, name: str, rng: np.random.Generator) -> _Item:
        (example,) = choose(self._lessons[name].prior, 1, rng)
        if (composer := self._lessons[name].composer) is None:
            return _Item(example, example)
        if (key := (name, id(example))) not in self._composed:
            self._composed[key] = composer(example.features, example.arms_free)
        amount = rng.uniform(*_AMOUNT_RANGE) if self._config.anchor else 1
        shown = replace(example, features=example.features.lerp(self._composed[key], amount))
        return _Item(self._worded(shown, name), example, amount)

    def _worded(self, example: Example, name: str) -> Example:
        if not self._config.token:
            return example
        return replace(example, captions=tuple(with_styles(each, [[token_of(name)]]) for each in example.captions))

    def _batch(self, examples: Sequence[Example], rng: np.random.Generator) -> Batch:
        config, model, count = self._config, self._model, self._config.batch_size
        crop = min(config.crop_frames, model.config.max_frames)
        frames = [min(crop, paper_length(each, rng)) if config.recipe == "paper" else crop for each in examples]
        timesteps = self._scheduler.config.num_train_timesteps - self._lowest
        batch = make_batch(examples, frames, self._states, self._on_cpu, timesteps, rng)
        halves = len(examples) // count
        weights = halves * torch.tensor([1, config.prior_weight])[:halves].repeat_interleave(count)
        batch = replace(batch, timesteps=self._lowest + batch.timesteps[:count].repeat(halves), weights=weights)
        if config.recipe == "fast":  # evenly spread timesteps make so small a batch less noisy
            places = (rng.permutation(count) + rng.random(count)) / count / (1 - _PURE_NOISE)
            spread = torch.from_numpy(places * timesteps).long().clamp(max=timesteps - 1)
            drop_text = torch.from_numpy(rng.random(len(examples)) < _TEXT_DROPOUT)
            batch = replace(batch, timesteps=self._lowest + spread.repeat(halves), drop_text=drop_text)
        return with_given_trajectory(batch, bool(model.config.known_parts)) if config.trajectory else batch

    def _text_noise(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        if not (self._config.recipe == "fast" and self._model.config.pooled_text):
            return torch.zeros_like(batch.text)
        noise = torch.from_numpy(rng.standard_normal(batch.text.shape, dtype=np.float32))
        return _TEXT_NOISE * self._model.text_std.cpu() * noise

    @torch.no_grad()
    def _anchored(self, batch: Batch, plain: Batch, items: Sequence[_Item]) -> Batch:
        """The batch with the same noisy input, and with targets that build on the base's prediction for `plain`."""
        unadapted = replaced({layer: layer.base_layer for layer in self._layers})
        model = self._model
        with unadapted, _without_dropout(model), fast_precision(self._device, self._config.bfloat16):
            predictions = predict(model, self._scheduler, plain.take(torch.arange(len(items)), self._device))
        rows = zip(items, batch.sample, plain.sample, predictions.cpu(), strict=True)
        targets = torch.stack([item.target(*samples) for item, *samples in rows])
        kept = self._scheduler.alphas_cumprod.cpu()[batch.timesteps, None, None]
        noise = batch.noise - (kept / (1 - kept)).sqrt() * (targets - batch.sample)
        return replace(batch, sample=targets, noise=noise, known_sample=batch.sample)


@contextmanager
def _without_dropout(model: MDMTransformer) -> Iterator[None]:
    if model.config.dropout:  # switching every module's mode is slow
        model.eval()
    yield
    if not model.training:
        model.train()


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
