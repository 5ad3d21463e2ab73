"""Our reimplementation of SMooDi (Zhong et al. 2024), which takes a style from a reference clip.

A style encoder feeds a ControlNet-like copy of the denoiser. With u and c the base's predictions without and with the
prompt, and s that with the copy attached, the prediction is u + g (c - u) + w (s - c). It is then moved down the
gradient of its distance from the reference, as the encoder sees them.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.bench import CROP_FRAMES, Bench, Method
from mdm_diffusers import MDMTransformer, denoising_loss
from mdm_diffusers.evaluation.assets import digest
from mdm_diffusers.evaluation.judge import StyleClassifier
from mdm_diffusers.files import atomic_path
from mdm_diffusers.model.kernels import replaced
from mdm_diffusers.pipeline.schedule import training_scheduler
from mdm_diffusers.training.batches import Batch, Example, choose, make_batch, with_total_frequency
from mdm_diffusers.training.config import LoopConfig
from mdm_diffusers.training.lessons import in_representation
from mdm_diffusers.training.loop import Job, fast_precision, run, training_run
from mdm_diffusers.training.style_data import clip_examples

_GUIDANCE_STEPS = 3


class StyleEncoder(StyleClassifier):
    """A classifier of the bench's styles and the prior. It is trained here, and shares nothing with the scoring one."""

    def __init__(self, classes: int, signal_scale: float) -> None:
        super().__init__(classes, all_features=True)
        self.signal_scale = signal_scale

    def embed(self, sample: Tensor, lengths: Tensor) -> Tensor:
        """The mean and spread over time of the last features, (batch, 2 * width), of samples in the base's space."""
        steps = self.conv(sample.mT / self.signal_scale).float()
        weights = (4 * torch.arange(steps.shape[-1], device=steps.device) < lengths[:, None, None]).float()
        weights = weights / weights.sum(dim=-1, keepdim=True)
        mean = (steps * weights).sum(dim=-1)
        return torch.cat([mean, (((steps - mean[..., None]).square() * weights).sum(dim=-1) + 1e-5).sqrt()], dim=1)

    def forward(self, sample: Tensor, lengths: Tensor) -> Tensor:
        return self.linear(self.embed(sample, lengths)[:, : self.linear.in_features])

    def pull(self, sample: Tensor, lengths: Tensor, target: Tensor, size: float) -> Tensor:
        """The samples moved towards the embedding `target`, by up to `size` standard deviations of the features."""
        for _ in range(_GUIDANCE_STEPS):
            with torch.enable_grad():
                sample = sample.detach().requires_grad_()
                (slope,) = torch.autograd.grad((self.embed(sample, lengths) - target).abs().sum(), sample)
            typical = (slope.square().mean(dim=2).sum(dim=1) / lengths).sqrt().clamp(min=1e-12)[:, None, None]
            sample = sample.detach() - size / _GUIDANCE_STEPS * self.signal_scale * slope / typical
        return sample


class StyleAdaptor(nn.Module):
    """A copy of the base's layers that also sees the style. It adds to each layer's output, at first nothing."""

    def __init__(self, base: MDMTransformer, style_width: int) -> None:
        super().__init__()
        width = base.config.latent_dim
        self.layers = copy.deepcopy(base.layers).requires_grad_()
        self.style_in = nn.Sequential(nn.LayerNorm(style_width), nn.Linear(style_width, width))
        self.links = nn.ModuleList(nn.Linear(width, width) for _ in base.layers)
        for weight in self.links.parameters():
            nn.init.zeros_(weight)

    @contextmanager
    def attached(self, base: MDMTransformer, style: Tensor) -> Iterator[None]:
        """`style` is an embedding for each row, or one for all."""
        state = torch.empty(0)

        def after(index: int, _: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
            nonlocal state
            state = self.layers[index](state if index else arguments[0] + self.style_in(style)[:, None], *arguments[1:])
            return output + self.links[index](F.layer_norm(state, state.shape[-1:]))

        with ExitStack() as undo:
            for index, layer in enumerate(base.layers):
                undo.enter_context(layer.register_forward_hook(partial(after, index)))
            yield


class _Config(LoopConfig):
    RECIPES = {"fast": {}}  # noqa: RUF012
    RESULTS = ("weights.safetensors",)


@dataclass(frozen=True)
class SMooDi(Method):
    """One encoder and one adaptor for all the bench's styles.

    Attributes:
        steps: Training steps of each.
        style_scale: w.
        pull: How far the encoder moves each prediction; see `StyleEncoder.pull`.
        pull_below: The share of the noise schedule, from its clean end, in which it does.
    """

    steps: int = 600
    style_scale: float = 1.5
    pull: float = 1.0
    pull_below: float = 0.3

    def identity(self, bench: Bench) -> object:
        return self, self._folder(bench).name

    def _folder(self, bench: Bench) -> Path:
        return bench.output / "smoodi" / digest(self.steps, bench.styles, bench.assets.digest, bench.fingerprint)

    def file(self, bench: Bench, style: str) -> Path:
        return self._folder(bench) / "adaptor" / _Config.RESULTS[0]

    def train(self, bench: Bench, style: str) -> None:
        _networks(bench, self._folder(bench), self.steps)

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        (encoder, adaptor), base = _networks(bench, self._folder(bench), self.steps), bench.pipe.transformer
        frames = torch.tensor(lengths, device=base.device)
        target = encoder.embed(bench.reference(style, max(lengths), seed)[0], frames.max()[None])
        # The pipeline keeps these layers' outputs for its own rows, which the extra pass does not have.
        afresh: dict[nn.Module, Any] = {layer: layer.forward for layer in base.step_invariant_layers()}

        def add_style(_: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
            """The passes' weights add up to 1, so what is added to all of them is added to the prediction."""
            sample, t, *conditions, drop_text = arguments
            prompted = [each if each is None else each[~drop_text] for each in (sample, *conditions)]
            with adaptor.attached(base, target), replaced(afresh), fast_precision(base.device, True):
                change = base.forward(prompted[0], t, *prompted[1:]) - output[~drop_text]
            return output + self.style_scale * change.repeat(len(output) // len(change), 1, 1)

        own: Any = type(bench.pipe.scheduler)

        @wraps(own.step)
        def step(scheduler: Any, clean: Tensor, t: Tensor, *others: Any, **options: Any) -> Any:
            if self.pull and t < self.pull_below * scheduler.config.num_train_timesteps:
                clean = encoder.pull(clean, frames, target, self.pull)
            return own.step(scheduler, clean, t, *others, **options)

        guided: Any = type("Guided", (own,), {"step": step})
        with bench.scheduled(guided.from_config(bench.pipe.scheduler.config)), base.register_forward_hook(add_style):
            return bench.sample(prompts, lengths, seed)


@cache
def _networks(bench: Bench, folder: Path, steps: int) -> tuple[StyleEncoder, StyleAdaptor]:
    """Those in `folder`, which are trained first if they are not there."""
    base = bench.pipe.transformer.requires_grad_(False)
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        encoder = StyleEncoder(len(bench.styles) + 1, base.config.signal_scale)
        adaptor = StyleAdaptor(base, 2 * encoder.linear.in_features)
    scheduler = training_scheduler(bench.pipe.scheduler, None)

    def groups() -> list[list[Example]]:
        takes = (*map(bench.encoded, bench.styles), in_representation(bench.prior, bench.pipe))
        return [with_total_frequency(clip_examples(each, CROP_FRAMES), 1) for each in takes]

    def labelled() -> tuple[list[Example], Mapping[str, Tensor]]:
        named = [Example(e.features, (str(n),), e.frequency) for n, group in enumerate(groups()) for e in group]
        return named, {str(label): row[None] for label, row in enumerate(torch.eye(encoder.linear.out_features))}

    def captioned() -> tuple[list[Example], Mapping[str, Tensor]]:
        *styled, prior = groups()
        examples = [each for group in (*styled, with_total_frequency(prior, len(styled))) for each in group]
        captions = [caption for each in examples for caption in each.captions]
        return examples, dict(zip(captions, bench.pipe.encode_prompt(captions, {}), strict=True))

    def classify(network: nn.Module, batch: Batch) -> Tensor:
        logits = network(batch.sample + 0.2 * base.config.signal_scale * batch.noise, batch.lengths)
        return F.cross_entropy(logits, batch.text[:, 0], reduction="none", label_smoothing=0.1)

    def denoise(_: nn.Module, batch: Batch) -> Tensor:
        with adaptor.attached(base, encoder.embed(batch.sample, batch.lengths)):  # each clip is its own reference
            return denoising_loss(base, scheduler, batch)

    common: dict[str, Any] = {"data": bench.assets.source, "steps": steps, "checkpoint_every": 300}
    for network, name, load, loss, size, rate in (
        (encoder, "encoder", labelled, classify, 48, 3e-3),
        (adaptor, "adaptor", captioned, denoise, 16, 1e-3),
    ):
        config = _Config(output=folder / name, batch_size=size, learning_rate=rate, **common)
        if not (path := config.output / config.RESULTS[0]).exists():
            _train(bench, network, *load(), loss, config)
        network.to(base.device).requires_grad_(False).eval().load_state_dict(load_file(path))
    return encoder, adaptor


def _train(
    bench: Bench,
    network: nn.Module,
    examples: Sequence[Example],
    states: Mapping[str, Tensor],
    loss: Callable[[nn.Module, Batch], Tensor],
    config: LoopConfig,
) -> None:
    base, timesteps = bench.pipe.transformer, bench.pipe.scheduler.config.num_train_timesteps

    def draw(step: int) -> Batch:
        rng, count = np.random.default_rng([config.seed, step]), config.batch_size
        return make_batch(choose(examples, count, rng), [CROP_FRAMES] * count, states, base, timesteps, rng)

    optimizer = torch.optim.AdamW(network.to(base.device).parameters(), config.learning_rate, fused=True)
    job = Job(network, [optimizer], draw, loss, lambda n: min((n + 1) / 20, 1 - n / config.steps), config.digest())
    with training_run(config) as accelerator:
        run(job, config, accelerator)
        with atomic_path(config.output / config.RESULTS[0]) as draft:
            save_file(network.state_dict(), draft)
