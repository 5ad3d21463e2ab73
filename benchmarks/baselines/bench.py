"""What the methods share: one pipeline, the clips, and a folder for what is trained."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from diffusers import SchedulerMixin
from torch import Tensor

from mdm_diffusers import Motion, StylizedMotionPipeline
from mdm_diffusers.evaluation.assets import Assets, OurAssets, digest
from mdm_diffusers.evaluation.protocol import MAX_FRAMES, Protocol
from mdm_diffusers.motion.cleanup import cleaned
from mdm_diffusers.motion.features import CONTACTS
from mdm_diffusers.training.batches import choose
from mdm_diffusers.training.clips import Take
from mdm_diffusers.training.lessons import in_representation
from mdm_diffusers.training.style_data import clip_examples

CROP_FRAMES = 80


class Bench:
    """Each thing is loaded once, when it is first needed."""

    def __init__(self, assets: OurAssets, model: str, output: Path, styles: Sequence[str]) -> None:
        self.assets, self.model, self.output, self.styles = assets, model, output, tuple(styles)
        self.read_priors: set[str] = set()
        self.takes = cache(lambda style: assets.takes(f"styles.{style}"))
        self.encoded = cache(lambda style: in_representation(self.takes(style), self.pipe))
        self.pipe = StylizedMotionPipeline.from_pretrained(model, bfloat16=True).to(PartialState().device)
        self.pipe.set_progress_bar_config(disable=True)
        self.pipe.encode_prompt = _remembering(self.pipe.encode_prompt)  # type: ignore[method-assign]
        self.fingerprint = self.pipe.transformer.compute_fingerprint()
        config, scheduler = self.pipe.config, self.pipe.scheduler
        settings = sorted(each for each in scheduler.config.items() if not each[0].startswith("_"))
        guidance = (config.guidance_scale, config.guidance_interval)
        self.sampler = (type(scheduler).__name__, settings, config.num_inference_steps, guidance)

    @cached_property
    def prior(self) -> list[Take]:
        """Real, unstyled takes."""
        return self.assets.takes("prior")

    def reference(self, style: str, frames: int, seed: int) -> tuple[Tensor, str]:
        """A random stretch (1, frames, 263) of the style in the model's space, and its caption. Short clips repeat."""
        rng, model = np.random.default_rng(seed), self.pipe.transformer
        (example,) = choose(clip_examples(self.encoded(style), MAX_FRAMES), 1, rng)
        start = int(rng.integers(max(1, len(example.features) - frames + 1)))
        features = example.features[(start + torch.arange(frames)) % len(example.features)]
        return model.normalize(features.to(model.device))[None], example.captions[0]

    def sample(self, prompts: list[str], lengths: list[int], seed: int, **options: Any) -> Tensor:
        """Raw features. Every method draws the same noise from a seed."""
        generator = torch.Generator().manual_seed(seed)
        return self.pipe(prompts, lengths, generator=generator, output_type="pt", **options).motions

    def finished(self, features: Tensor) -> Motion:
        """Raw features (frames, 263) as the pipeline would hand them to a user."""
        return cleaned(self.pipe.transformer.representation.decode(features), features[:, CONTACTS])

    @contextmanager
    def scheduled(self, scheduler: SchedulerMixin) -> Iterator[None]:
        own, self.pipe.scheduler = self.pipe.scheduler, scheduler
        try:
            yield
        finally:
            self.pipe.scheduler = own


@dataclass(frozen=True)
class Method:
    """A system to score. Its `repr` identifies it among those of a bench."""

    def identity(self, bench: Bench) -> object:
        """What its motions depend on, beside the base model."""
        return self

    def file(self, bench: Bench, style: str) -> Path | None:
        """The weights that it needs for a style, if any."""
        return None

    def train(self, bench: Bench, style: str) -> None:
        """Write that file."""
        raise FileNotFoundError(f"There is no file {self.file(bench, style)}.")

    def tempo(self, bench: Bench, style: str) -> float:
        return 1.0

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Any:
        """Motions, or raw features in the base's representation."""
        raise NotImplementedError


@dataclass(frozen=True)
class OnBench:
    """A method as the system that the package's evaluation takes."""

    method: Method
    bench: Bench

    def key(self, assets: Assets, protocol: Protocol) -> str:
        return digest(self.method.identity(self.bench), self.bench.fingerprint, self.bench.sampler)

    def tempo(self, style: str) -> float:
        return self.method.tempo(self.bench, style)

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> list[Motion]:
        output = self.method.generate(self.bench, prompts, lengths, style, seed)
        if isinstance(output, Tensor):
            return [self.bench.finished(row[:length]) for row, length in zip(output.cpu(), lengths, strict=True)]
        return output


@dataclass(frozen=True)
class Plain(Method):
    """The base, with an `ending` such as " in {style} style." on each prompt if one is given."""

    ending: str = ""

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        ending = self.ending.format(style=style.replace("_", " "))
        return bench.sample([each.rstrip(". ") + ending if ending else each for each in prompts], lengths, seed)


def _remembering(encode: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """`encode_prompt`, reading each prompt once. The states are kept on the CPU."""
    states: dict[Hashable, Tensor] = {}

    def remembered(prompts: Sequence[str], tokens: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        if tokens is None:  # they depend on the active styles
            return encode(prompts)
        marks = {token: digest(embedding.float().cpu()) for token, embedding in tokens.items()}
        keys = {prompt: (prompt, *(marks[token] for token in marks if token in prompt)) for prompt in prompts}
        if new := [prompt for prompt, key in keys.items() if key not in states]:
            read = encode(new, tokens)
            states.update(zip(map(keys.get, new), torch.cat(read).cpu().split([*map(len, read)]), strict=True))
        return [states[keys[prompt]] for prompt in prompts]

    return remembered
