"""Styles as adapters: LoRA-MDM as published, with its ablations; and ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from baselines.bench import CROP_FRAMES, Bench, Method
from mdm_diffusers import StyleTrainingConfig
from mdm_diffusers.bundled import locate
from mdm_diffusers.evaluation.assets import digest
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME
from mdm_diffusers.training.loop import training_run
from mdm_diffusers.training.style import train_adapter


@dataclass(frozen=True)
class Adapted(Method):
    strength: float = 1.0

    def file(self, bench: Bench, style: str) -> Path:
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """For the pipeline's call."""
        return {}

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        bench.pipe.load_lora_weights(self.file(bench, style))
        bench.pipe.set_adapters(bench.pipe.get_active_adapters(), self.strength)
        return bench.sample(prompts, lengths, seed, **self.options())


@dataclass(frozen=True)
class Ours(Adapted):
    """The adapters in a folder for each style, by default the bundled ones, at the model's own settings."""

    adapters: Path | None = None

    def file(self, bench: Bench, style: str) -> Path:
        return Path(self.adapters / style if self.adapters else str(locate(style, "adapters")), WEIGHT_NAME)

    def identity(self, bench: Bench) -> object:
        settings = sorted(each for each in bench.pipe.config.items() if not each[0].startswith("_"))
        return digest(self.strength, settings, *(self.file(bench, style) for style in bench.styles))


@dataclass(frozen=True, kw_only=True)
class Training:
    """The paper's method, in fewer and smaller steps at a higher rate."""

    steps: int = 360
    learning_rate: float = 1e-3
    batch_size: int = 8
    rank: int = 5
    prior_weight: float = 0.25
    prior: Literal["real", "mixed", "generated"] = "real"
    adapt_q: bool = True
    adapt_feed_forward: bool = False

    def config(self, bench: Bench, style: str, output: Path) -> StyleTrainingConfig:
        options = vars(self) | {"prior": None if self.prior == "generated" else bench.data / "cmu"}
        return StyleTrainingConfig(
            **options,
            data=(bench.folder(style),),
            name=(style,),
            output=output,
            model=bench.model,
            recipe="paper",
            prior_mix=0.5 * (self.prior == "mixed"),
            prior_in_style=False,
            adapt_output=True,
            crop_frames=CROP_FRAMES,
            train_timesteps=1000,
            mirror=False,
        )


@dataclass(frozen=True)
class LoraMdm(Adapted):
    """Sampled as in the paper: two passes at every step, with the adapter on in both."""

    training: Training = Training()
    guidance_scale: float = 2.5

    def file(self, bench: Bench, style: str) -> Path:
        return bench.output / "adapters" / digest(self.identity(bench)[1:], bench.fingerprint) / style / WEIGHT_NAME

    def identity(self, bench: Bench) -> tuple[object, ...]:
        return self, self.training, bench.prior_clips

    def options(self) -> dict[str, Any]:
        return {"style_guidance": "paper", "guidance_scale": self.guidance_scale}

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        interval = bench.pipe.config.guidance_interval
        bench.pipe.register_to_config(guidance_interval=None)
        try:
            return super().generate(bench, prompts, lengths, style, seed)
        finally:
            bench.pipe.register_to_config(guidance_interval=interval)

    def prepare(self, bench: Bench, styles: Sequence[str]) -> None:
        bench.make({self.file(bench, style): partial(self._train, bench, style) for style in styles})

    def _train(self, bench: Bench, style: str) -> None:
        path = self.file(bench, style)
        config = self.training.config(bench, style, path.parent)
        clips = {style: bench.takes(style)}
        prior = bench.prior if config.prior and config.prior_weight else []
        with training_run(config) as accelerator:
            train_adapter(config, bench.pipe, clips, prior, accelerator).save(path)
