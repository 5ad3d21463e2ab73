"""What `speed.py` times in Python. `measure.workload` runs each function in another process."""

import gc
import io
import itertools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from large_take import write_take
from measure import Result, Setup, prompts
from peft import LoraConfig
from reference import GUIDANCE, STEPS, ReferenceModel
from torch import Tensor

import mdm_diffusers as mdm
from mdm_diffusers import MDMTransformer, StylizedMotionPipeline
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.motion.joint_rotations import rotations_of
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.training.batches import Example, make_batch
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.loop import Job, run, training_run

TARGETS, RANK = ("to_q", "to_k", "to_v"), 5
ENOUGH_SECONDS = 3  # after which a job is not repeated


@contextmanager
def measured(setup: Setup) -> Iterator[list[int]]:
    """Run a workload silently. On CUDA, the list then holds the most bytes that its tensors took."""
    peak: list[int] = []
    if setup.device == "cuda":
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield peak
    if setup.device == "cuda":
        peak.append(torch.cuda.max_memory_allocated())


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _timed(job: Callable[[], Any], repeats: int = 1) -> Result:
    """The median time, and the last output."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < ENOUGH_SECONDS:
        start, output = _now(), job()
        times.append(_now() - start)
    return Result(statistics.median(times), output=output)


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _pipeline(setup: Setup, adapter: str | None = None) -> StylizedMotionPipeline:
    pipe = StylizedMotionPipeline.from_pretrained(setup.model, bfloat16=setup.bfloat16).to(setup.device)
    pipe.set_progress_bar_config(disable=True)
    if adapter:
        pipe.load_lora_weights(adapter)
    return pipe


def prepare(setup: Setup, folder: Path, frames: int, long_frames: int, action: str) -> Result:
    """Write the inputs of the other jobs. The output describes the machine."""
    short = _pipeline(setup)("a person walks", frames, generator=_seeded()).motions[0]
    short = replace(short, rotations=rotations_of(short))
    there_and_back = (torch.arange(long_frames) % (2 * frames - 2) - frames + 1).abs()
    for name, motion in (("short", short), ("long", short.picked(there_and_back))):
        for extension in ("npy", "bvh", "vrma"):
            mdm.export_motion(motion, folder / f"{name}.{extension}", hands="grip")
    mdm.export_motion(short, folder / "one/0.bvh", fps=60)

    avatar = Gltf.read(folder / "short.vrma")  # a humanoid with fingers, and no mesh
    del avatar.json["animations"]
    nodes, (scene,) = avatar.json["nodes"], avatar.json["scenes"]
    nodes.append({"name": "root", "children": scene["nodes"]})
    scene["nodes"] = [len(nodes) - 1]
    avatar.json["extensions"] = {"VRMC_vrm": avatar.json["extensions"]["VRMC_vrm_animation"]}
    avatar.json["extensionsUsed"] = ["VRMC_vrm"]
    avatar.write(folder / "hero.vrm")

    for output, phrase in ((folder / "styles/style", None), (folder / "action", action)):
        if not output.exists():  # an adapter costs the same however long it was trained
            training(setup, str(folder / "one"), str(output), phrase, 2, prior_weight=0, preview=False, tempo=1)
    device = torch.cuda.get_device_name() if setup.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    precision = "bfloat16" if setup.bfloat16 else "float32"
    return Result(0, output=f"`{Path(setup.model).name}` on {device}, in {precision}, with torch {torch.__version__}.")


def generation(
    setup: Setup, adapter: str, lengths: list[int], action: str | None = None, options: dict[str, Any] | None = None
) -> Result:
    """From prompts that are new each time to cleaned-up `Motion`s."""
    pipe, starts, options = _pipeline(setup, adapter), itertools.count(step=len(lengths)), options or {}
    if "keep" in options:
        options["source"] = pipe("a person walks forward", lengths[0]).motions[0]

    def job(lengths: list[int]) -> None:
        pipe(prompts(len(lengths), next(starts), action), lengths, generator=_seeded(), **options)

    job(lengths if setup.device == "cuda" else lengths[:4])
    return _timed(partial(job, lengths), setup.repeats)


def style_loading(setup: Setup, adapter: str) -> Result:
    return _timed(partial(_pipeline(setup, adapter).load_lora_weights, adapter), min(3, setup.repeats))


def clip_set(setup: Setup, adapter: str, manifest: str, character: str, output: str) -> Result:
    """From the manifest to the file. The output is the number of clips."""
    pipe = _pipeline(setup, adapter)
    pipe("a person walks", 40)

    def job() -> int:
        motions = mdm.generate_clips(pipe, mdm.read_manifest(manifest), character)
        mdm.export_clips(motions, output, character=character, overwrite=True)
        return len(motions)

    return _timed(job, setup.repeats)


def conversion(setup: Setup, source: str, output: str, character: str | None) -> Result:
    def job() -> None:
        mdm.export_motion(mdm.load_motion(source, fps=None), output, character=character, overwrite=True)

    return _timed(job, setup.repeats)


def take_import(setup: Setup, path: str, minutes: float) -> Result:
    write_take(Path(path), minutes)
    return _timed(lambda: len(mdm.load_motion(path).joints), setup.repeats)


def training(setup: Setup, data: str, output: str, action: str | None, steps: int | None, **options: Any) -> Result:
    options |= {"model": setup.model, "action": action, "steps": steps, "overwrite": True}
    config = StyleTrainingConfig(data=(Path(data),), name=(Path(output).name,), output=Path(output), **options)
    return Result(_timed(partial(mdm.train_style, config)).seconds)


def _paper_weights() -> tuple[MDMTransformer, StyleAdapter]:
    """Random, and the same in every process."""
    torch.manual_seed(0)
    model, width = MDMTransformer(), 512
    names = [name for name, _ in model.named_modules() if name.endswith(TARGETS)]
    factors = {name: (torch.randn(RANK, width) / 20, torch.randn(width, RANK) / 20) for name in names}
    return model, StyleAdapter(factors)


def reference_generation(setup: Setup, count: int, frames: int, steps: int) -> Result:
    model = ReferenceModel(*_paper_weights()).to(setup.device)
    model.generate(prompts(count, start=count), frames, 1, _seeded())
    return _timed(lambda: model.generate(prompts(count), frames, steps, _seeded()).numpy(force=True))


def paper_generation(setup: Setup, count: int, frames: int, steps: int) -> Result:
    model, adapter = _paper_weights()
    pipe = StylizedMotionPipeline(model, cosine_scheduler(STEPS), guidance_scale=GUIDANCE, bfloat16=setup.bfloat16)
    pipe.to(setup.device).set_progress_bar_config(disable=True)
    pipe.load_lora_weights(adapter)
    pipe(prompts(count, start=count), frames, 1, output_type="np")
    return _timed(lambda: pipe(prompts(count), frames, steps, generator=_seeded(), output_type="np").motions)


def _training_motions(count: int, frames: int) -> Tensor:
    return torch.randn(count, frames, 263, generator=_seeded())


def reference_training(setup: Setup, count: int, frames: int) -> Result:
    model = ReferenceModel(*_paper_weights()).to(setup.device)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5)
    step = partial(model.train_step, optimizer, _training_motions(count, frames).to(setup.device), prompts(count))
    step()
    return _timed(step, setup.repeats)


def paper_training(setup: Setup, count: int, frames: int) -> Result:
    """Steps of the training loop after the first, from drawing the batch to the optimiser's update."""
    model, scheduler, texts = _paper_weights()[0], cosine_scheduler(STEPS), prompts(count)
    states = dict(zip(texts, StylizedMotionPipeline(model, scheduler).encode_prompt(texts), strict=True))
    examples = [Example(motion, (text,)) for motion, text in zip(_training_motions(count, frames), texts, strict=True)]
    model.requires_grad_(False).add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=list(TARGETS)))
    job = Job(
        model,
        [torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-5, foreach=True)],
        lambda step: make_batch(examples, [frames] * count, states, model, STEPS, np.random.default_rng(step)),
        lambda wrapped, batch: mdm.denoising_loss(wrapped, scheduler, batch),
        rate=lambda step: 1,
        identity="speed",
    )
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        config = StyleTrainingConfig(
            data=(Path(folder),), name=("speed",), output=Path(folder, "style"), steps=1 + min(3, setup.repeats),
            bfloat16=setup.bfloat16, on_step=lambda *_: ends.append(_now()),
        )  # fmt: skip
        with training_run(config) as accelerator:
            run(job, config, accelerator)
    return Result(float(np.median(np.diff(ends))))
