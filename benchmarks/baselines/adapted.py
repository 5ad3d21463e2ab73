"""Styles as adapters: LoRA-MDM as published, with its options; and ours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from baselines.bench import CROP_FRAMES, Bench, Method
from mdm_diffusers import Motion, StyleTrainingConfig
from mdm_diffusers.evaluation.assets import digest
from mdm_diffusers.evaluation.systems import adapter_folder, adapter_tempo
from mdm_diffusers.request import Request, Segment
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter
from mdm_diffusers.training.loop import training_run
from mdm_diffusers.training.prior import prior_examples
from mdm_diffusers.training.style import train_adapter


@dataclass(frozen=True)
class Adapted(Method):
    strength: float = 1.0

    def file(self, bench: Bench, style: str) -> Path:
        raise NotImplementedError

    def tempo(self, bench: Bench, style: str) -> float:
        return adapter_tempo(self.file(bench, style).parent, style) ** self.strength

    def generate(
        self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int, **options: Any
    ) -> list[Motion]:
        styles = {read_adapter(self.file(bench, style))[0]: self.strength}
        requests = [Request([Segment(*each, styles)]) for each in zip(prompts, lengths, strict=True)]
        return bench.pipe.generate(requests, torch.Generator().manual_seed(seed), **options).motions


@dataclass(frozen=True)
class Ours(Adapted):
    """The adapters in a folder for each style, by default the bundled ones, at the model's own settings."""

    adapters: str | Path = "bundled"

    def file(self, bench: Bench, style: str) -> Path:
        return adapter_folder(self.adapters, style, bench.model) / WEIGHT_NAME

    def identity(self, bench: Bench) -> object:
        return digest(self.strength, *(self.file(bench, style) for style in bench.styles))


@dataclass(frozen=True, kw_only=True)
class Training:
    """The paper's method, in fewer and smaller steps at a higher rate."""

    steps: int = 80
    learning_rate: float = 1e-3
    batch_size: int = 8
    prior_weight: float = 0.25
    prior: Literal["real", "generated"] = "generated"
    adapt_feed_forward: bool = False

    def __str__(self) -> str:
        parts = [f"{self.steps} steps", f"lambda {self.prior_weight:g}"]
        parts += [f"rate {self.learning_rate:g}"] * (self.learning_rate != Training.learning_rate)
        return ", ".join(parts + ["real prior"] * (self.prior == "real") + ["feed-forward"] * self.adapt_feed_forward)

    def config(self, bench: Bench, style: str, output: Path) -> StyleTrainingConfig:
        (clips,) = bench.assets.source
        return StyleTrainingConfig(
            **vars(self) | {"prior": clips if self.prior == "real" else None},
            data=(clips,),
            name=(style,),
            output=output,
            model=bench.model,
            recipe="paper",
            adapt_output=True,
            crop_frames=CROP_FRAMES,
            checkpoint_every=self.steps,
        )


@dataclass(frozen=True)
class LoraMdm(Adapted):
    """Sampled as in the paper: two passes at every step, with the adapter on in both."""

    training: Training = Training()

    def file(self, bench: Bench, style: str) -> Path:
        return bench.output / "adapters" / digest(self.identity(bench)[1:], bench.fingerprint) / style / WEIGHT_NAME

    def identity(self, bench: Bench) -> tuple[object, ...]:
        return self, self.training, bench.assets.digest

    def generate(
        self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int, **options: Any
    ) -> list[Motion]:
        interval = bench.pipe.config.guidance_interval
        bench.pipe.register_to_config(guidance_interval=None)
        try:
            return super().generate(bench, prompts, lengths, style, seed, style_guidance="paper")
        finally:
            bench.pipe.register_to_config(guidance_interval=interval)

    def train(self, bench: Bench, style: str) -> None:
        path = self.file(bench, style)
        config = self.training.config(bench, style, path.parent)
        prior = bench.prior if config.prior and config.prior_weight else []
        if config.prior_weight and self.training.prior not in bench.read_priors:
            # Its captions are read in one batch, and not one by one as training draws them.
            examples = prior_examples(config, bench.pipe, prior)
            bench.pipe.encode_prompt([caption for each in examples for caption in each.captions], {})
            bench.read_priors.add(self.training.prior)
        with training_run(config) as accelerator:
            train_adapter(config, bench.pipe, {style: bench.takes(style)}, prior, accelerator).save(path)
