"""What the methods share: one pipeline, the clips, and an output folder that several processes may work in."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from diffusers import SchedulerMixin
from filelock import FileLock, Timeout
from torch import Tensor

from mdm_diffusers import Motion, StylizedMotionPipeline
from mdm_diffusers.evaluation.assets import Assets, digest, load_record, save_record
from mdm_diffusers.evaluation.protocol import MAX_FRAMES, Protocol
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.training.batches import choose
from mdm_diffusers.training.clips import Span, Take, is_validation, read_takes
from mdm_diffusers.training.style_data import clip_examples

CROP_FRAMES = 80


class Bench:
    """Each thing is loaded once, when it is first needed.

    Args:
        data: The folder with cmu and styles in it, and optionally 100STYLE.
        prior_clips: How many of cmu's captioned training clips are the real prior.
    """

    def __init__(self, data: Path, model: str, output: Path, styles: Sequence[str], prior_clips: int) -> None:
        self.data, self.model, self.output = data, model, output
        self.styles, self.prior_clips = tuple(styles), prior_clips
        self.takes = cache(lambda style: read_takes(self.folder(style), style=style))
        self.pipe = StylizedMotionPipeline.from_pretrained(model, bfloat16=True).to(PartialState().device)
        self.pipe.set_progress_bar_config(disable=True)
        self.pipe.encode_prompt = _remembering(self.pipe.encode_prompt)  # type: ignore[method-assign]
        self.fingerprint = self.pipe.transformer.compute_fingerprint()
        config, scheduler = self.pipe.config, self.pipe.scheduler
        settings = sorted(each for each in scheduler.config.items() if not each[0].startswith("_"))
        guidance = (config.guidance_scale, config.guidance_interval)
        self.sampler = (type(scheduler).__name__, settings, config.num_inference_steps, guidance)

    def folder(self, style: str) -> Path:
        return own if (own := self.data / "styles" / style).is_dir() else self.data / "100STYLE"

    @cached_property
    def prior(self) -> list[Take]:
        """Clips with one caption each, which is already encoded. The data set is read by one process, once."""
        path = self.output / f"prior-{self.prior_clips}.safetensors"
        self.make({path: lambda: self._write_prior(path)})
        clips, facts = load_record(path)
        self.pipe.encode_prompt(facts["captions"])
        named = [(clips[str(index)], caption) for index, caption in enumerate(facts["captions"])]
        return [
            Take(path, clip, (Span(0, len(clip), (caption,), True),), Motion(features_to_joints(clip)))
            for clip, caption in named
        ]

    def _write_prior(self, path: Path) -> None:
        takes = [take for take in read_takes(self.data / "cmu", lenient=True) if not is_validation(take)]
        examples, rng = clip_examples(takes, CROP_FRAMES), np.random.default_rng(0)
        chosen = [examples[index] for index in rng.permutation(len(examples))[: self.prior_clips]]
        clips = {str(index): each.features for index, each in enumerate(chosen)}
        save_record(path, clips, {"captions": [str(rng.choice(each.captions)) for each in chosen]})

    def reference(self, style: str, frames: int, seed: int) -> tuple[Tensor, str]:
        """A random stretch (1, frames, 263) of the style in the model's space, and its caption. Short clips repeat."""
        rng, model = np.random.default_rng(seed), self.pipe.transformer
        (example,) = choose(clip_examples(self.takes(style), MAX_FRAMES), 1, rng)
        start = int(rng.integers(max(1, len(example.features) - frames + 1)))
        features = example.features[(start + torch.arange(frames)) % len(example.features)]
        return model.normalize(features.to(model.device))[None], example.captions[0]

    def sample(self, prompts: list[str], lengths: list[int], seed: int, **options: Any) -> Tensor:
        """Raw features. Every method draws the same noise from a seed."""
        generator = torch.Generator().manual_seed(seed)
        return self.pipe(prompts, lengths, generator=generator, output_type="pt", **options).motions

    @contextmanager
    def scheduled(self, scheduler: SchedulerMixin) -> Iterator[None]:
        own, self.pipe.scheduler = self.pipe.scheduler, scheduler
        try:
            yield
        finally:
            self.pipe.scheduler = own

    def lock(self, name: str, wait: bool) -> FileLock:
        """The system releases it if its process dies."""
        return FileLock(self.output / "locks" / digest(name), timeout=-1 if wait else 0)

    def share(self, jobs: Mapping[str, Callable[[], object]]) -> None:
        """Do each job in order, but leave those that another process is doing for last. Jobs skip finished work."""
        waiting = dict(jobs)
        for wait in (False, True):
            for name, job in list(waiting.items()):
                with suppress(Timeout), self.lock(name, wait):
                    job()
                    del waiting[name]

    def make(self, files: Mapping[Path, Callable[[], object]]) -> None:
        """Share out the jobs that write those of the `files` that are missing."""

        def unless_there(path: Path) -> Callable[[], object]:
            return lambda: path.exists() or files[path]()

        self.share({path.relative_to(self.output).as_posix(): unless_there(path) for path in files})


@dataclass(frozen=True)
class Method:
    """A system to score. Its `repr` identifies it among those of a bench."""

    def identity(self, bench: Bench) -> object:
        """What its motions depend on, beside the base model."""
        return self

    def prepare(self, bench: Bench, styles: Sequence[str]) -> None:
        """Train what it needs, unless that is done."""

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class OnBench:
    """A method as the system that the package's evaluation takes."""

    method: Method
    bench: Bench

    def key(self, assets: Assets, protocol: Protocol) -> str:
        return digest(self.method.identity(self.bench), self.bench.fingerprint, self.bench.sampler)

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        try:
            return self.method.generate(self.bench, prompts, lengths, style, seed)
        finally:
            self.bench.pipe.unload_lora_weights()


@dataclass(frozen=True)
class Plain(Method):
    """The base, with an `ending` such as " in {style} style." on each prompt if one is given."""

    ending: str = ""

    def generate(self, bench: Bench, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        ending = self.ending.format(style=style.replace("_", " "))
        return bench.sample([each.rstrip(". ") + ending if ending else each for each in prompts], lengths, seed)


def _remembering(encode: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """`encode_prompt`, reading each prompt once."""
    states: dict[Hashable, Tensor] = {}

    def remembered(prompts: Sequence[str], tokens: dict[str, Tensor] | None = None) -> list[Tensor]:
        marks = {token: digest(embedding.float().cpu()) for token, embedding in (tokens or {}).items()}
        keys = {prompt: (prompt, *(marks[token] for token in marks if token in prompt)) for prompt in prompts}
        if new := [prompt for prompt, key in keys.items() if key not in states]:
            states.update(zip(map(keys.get, new), encode(new, tokens), strict=True))
        return [states[keys[prompt]] for prompt in prompts]

    return remembered
