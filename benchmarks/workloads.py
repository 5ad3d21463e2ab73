"""What `speed.py` times in Python. Each function runs in a process of its own, so that the peak memory is its own."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import UniPCMultistepScheduler
from large_take import write_take
from measure import Result, prompts
from peft import LoraConfig
from reference import GUIDANCE, STEPS, ReferenceModel
from torch import Tensor, nn

from mdm_diffusers import MDMTransformer, StylizedMotionPipeline, denoising_loss, export_motion, load_motion
from mdm_diffusers.bundled import DEFAULT_MODEL, bundled
from mdm_diffusers.model.kernels import has_bfloat16, linear
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.training.batches import Example, make_batch
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.loop import Job, run, training_run

TARGETS, RANK = ("to_q", "to_k", "to_v"), 5


def _median(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _warm_median(job: Callable[[], object], repeats: int) -> float:
    job()
    return _median(job, repeats)


@contextmanager
def _counting(*models: Any) -> Iterator[list[int]]:
    """The floating-point operations of each call of a linear layer. Attention's own products are not counted."""
    counts: list[int] = []

    def count(layer: nn.Linear, inputs: tuple[Tensor], _: Tensor) -> None:
        counts.append(2 * inputs[0].numel() * layer.out_features)

    layers = [layer for model in models for layer in model.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    yield counts
    for hook in hooks:
        hook.remove()


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def machine(size: int) -> Result:
    """Its output is the torch version, the threads, and the best rate of multiplying matrices in each precision."""
    rates = {}
    for name in ("float32", "bfloat16")[: 1 + has_bfloat16(torch.device("cpu"))]:
        x = torch.randn(size, size, dtype=getattr(torch, name))
        jobs = [partial(multiply, x, x, None) for multiply in (linear, nn.functional.linear)]
        rates[name] = 2 * size**3 / min(_median(job, 1) for job in jobs * 8)
    return Result(0, output=(str(torch.__version__), torch.get_num_threads(), rates))


def _paper_weights() -> tuple[MDMTransformer, StyleAdapter]:
    """Random, and the same in every process."""
    torch.manual_seed(0)
    model, width = MDMTransformer(), 512
    names = [name for name, _ in model.named_modules() if name.endswith(TARGETS)]
    factors = {name: (torch.randn(RANK, width) / 20, torch.randn(width, RANK) / 20) for name in names}
    return model, StyleAdapter(factors)


def reference_generation(count: int, frames: int, steps: int) -> Result:
    model, texts, outputs = ReferenceModel(*_paper_weights()), prompts(count), []
    model.generate(texts, frames, 1, _seeded())
    seconds = _median(lambda: outputs.append(model.generate(texts, frames, steps, _seeded())), 1)
    return Result(seconds, output=outputs[0].numpy())


def paper_generation(count: int, frames: int, steps: int, precision: str, unipc: bool = False) -> Result:
    model, adapter = _paper_weights()
    scheduler = cosine_scheduler(STEPS)
    scheduler = UniPCMultistepScheduler.from_config(scheduler.config) if unipc else scheduler
    pipe = StylizedMotionPipeline(model, scheduler, guidance_scale=GUIDANCE, bfloat16=precision == "bfloat16")
    pipe.set_progress_bar_config(disable=True)
    pipe.load_lora_weights(adapter)
    pipe(prompts(count, start=count), frames, 1, output_type="pt")
    texts, outputs = prompts(count), []
    with _counting(model, pipe.text_encoder) as counts:
        call = partial(pipe, texts, frames, steps, generator=_seeded(), output_type="pt")
        seconds = _median(lambda: outputs.append(call().motions), 1)
    return Result(seconds, sum(counts), output=outputs[0].numpy())


def _training_motions(count: int, frames: int) -> Tensor:
    return torch.randn(count, frames, 263, generator=_seeded())


def reference_training(count: int, frames: int, repeats: int) -> Result:
    model = ReferenceModel(*_paper_weights())
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5)
    return Result(
        _warm_median(partial(model.train_step, optimizer, _training_motions(count, frames), prompts(count)), repeats)
    )


def paper_training(count: int, frames: int, repeats: int, precision: str) -> Result:
    """Steps of the training loop, from drawing the batch to the optimiser's update."""
    model, scheduler, texts = _paper_weights()[0], cosine_scheduler(STEPS), prompts(count)
    states = dict(zip(texts, StylizedMotionPipeline(model, scheduler).encode_prompt(texts), strict=True))
    examples = [Example(motion, (text,)) for motion, text in zip(_training_motions(count, frames), texts, strict=True)]
    model.requires_grad_(False).add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=list(TARGETS)))
    job = Job(
        model,
        [torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5, foreach=True)],
        lambda step: make_batch(examples, [frames] * count, states, model, STEPS, np.random.default_rng(step)),
        lambda wrapped, batch: denoising_loss(wrapped, scheduler, batch),
        rate=lambda step: 1,
        identity="speed",
    )
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as folder, _counting(model) as counts:
        config = StyleTrainingConfig(
            data=(Path(folder),), name=("speed",), output=Path(folder, "style"), steps=repeats + 1,
            bfloat16=precision == "bfloat16", on_step=lambda *_: ends.append(time.perf_counter()),
        )  # fmt: skip
        with training_run(config) as accelerator:
            run(job, config, accelerator)
    return Result(float(np.median(np.diff(ends))), 2 * sum(counts) / len(ends))  # frozen layers: once more backwards


def _bundled(precision: str = "", style: str | None = None) -> StylizedMotionPipeline:
    pipe = StylizedMotionPipeline.from_pretrained(DEFAULT_MODEL)
    if precision:
        pipe.register_to_config(bfloat16=precision == "bfloat16")
    pipe.set_progress_bar_config(disable=True)
    if style:
        pipe.load_lora_weights(style)
    return pipe


def bundled_generation(lengths: list[int], repeats: int, precision: str, style: str | None, task: str = "") -> Result:
    """The time for each motion, from a prompt that is new each time to a cleaned-up `Motion`."""
    pipe, starts = _bundled(precision, style), itertools.count(step=len(lengths))
    metres = lengths[0] / 50
    options: Any = {"": {}, "loop": {"loop": True}, "path": {"path": [(0, 0), (0, metres), (metres, metres)]}}.get(task)
    if task == "edit":
        options = {"source": pipe("a person walks forward", lengths[0]).motions[0], "keep": "lower_body"}

    def job() -> None:
        pipe(prompts(len(lengths), next(starts)), lengths, **options)

    with _counting(pipe.transformer, pipe.text_encoder) as counts:
        job()
    return Result(_median(job, repeats) / len(lengths), sum(counts) / len(lengths))


def adapter_change(loaded: int, repeats: int, is_switch: bool) -> Result:
    """With `loaded` styles in the pipeline at first, switch between two, or load new ones from their files."""
    pipe, names = _bundled(), iter(bundled("adapters"))
    present = [*itertools.islice(names, loaded)]
    for name in present:
        pipe.load_lora_weights(name)
    turns = itertools.cycle(present)
    return Result(
        _median(lambda: pipe.set_adapters(next(turns)) if is_switch else pipe.load_lora_weights(next(names)), repeats)
    )


def export(frames: int, repeats: int, extension: str, on_character: bool) -> Result:
    """The character is the mannequin's own GLB, read from its file each time as any other would be."""
    motion = _bundled()("a person dances", frames, 2).motions[0]
    with tempfile.TemporaryDirectory() as folder:
        character = export_motion(motion, Path(folder, "hero.glb")) if on_character else None
        job = partial(export_motion, motion, Path(folder, f"dance{extension}"), character=character)
        return Result(_warm_median(job, repeats))


def take_import(minutes: float) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        write_take(path := Path(folder, "take.bvh"), minutes)
        return Result(_median(partial(load_motion, path), 1))
