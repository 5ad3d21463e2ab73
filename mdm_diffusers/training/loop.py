"""The one training loop, on accelerate, with checkpoints that resume exactly."""

import hashlib
import io
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from mdm_diffusers.files import SCRATCH_PREFIX, atomic_path
from mdm_diffusers.model.kernels import fast_forwards, has_bfloat16, replaced
from mdm_diffusers.model.transformer import MDMTransformer
from mdm_diffusers.training.batches import Batch, Example
from mdm_diffusers.training.config import CHECKPOINT_NAME, LoopConfig
from mdm_diffusers.training.graphs import GraphedBackward

CHECKPOINT_VERSION = 1
_CPU_TOKENS = 1600  # in one pass of the transformer: more take more memory, and are no faster


@dataclass(frozen=True)
class Job:
    """What a recipe gives the loop.

    Attributes:
        model: Its parameters that require gradients are trained and checkpointed.
        optimizers: Each at its peak learning rate.
        draw: The whole batch of a step, the same on every process.
        loss: Each item's loss, (batch,).
        rate: The share of the peak learning rate at a step.
        identity: A digest of the settings and data. A checkpoint resumes only the run that has the same one.
        max_grad_norm: Where gradients are clipped.
        graphed: Batches come on the device, and the loss can be run as a CUDA graph (see `GraphedBackward`).
    """

    model: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    draw: Callable[[int], Batch]
    loss: Callable[[nn.Module, Batch], Tensor]
    rate: Callable[[int], float]
    identity: str
    max_grad_norm: float = 1.0
    graphed: bool = False


def fast_precision(device: torch.device, wanted: bool) -> AbstractContextManager[object]:
    """bfloat16 autocast, if `wanted` and the device has it natively: emulated, it is slower than float32."""
    return torch.autocast(device.type, torch.bfloat16) if wanted and has_bfloat16(device) else nullcontext()


def digest_examples(examples: Sequence[Example]) -> str:
    """Identifies a data set, for `Job.identity`. The rounding lets a run resume on another machine."""
    facts = [(len(each.features), round(each.features[:, 3].mean().item(), 2), each.captions[:3]) for each in examples]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@contextmanager
def training_run(config: LoopConfig) -> Iterator[Accelerator]:
    """Check the paths and start accelerate. When the block has saved its result, the checkpoint is removed."""
    config.check_paths()
    accelerator = Accelerator(log_with=list(config.report_to) or None, project_dir=config.output / "logs")
    if len(accelerator.log_with) < len(config.report_to):
        raise ValueError(f"A tracker among {', '.join(config.report_to)} is not installed. Install it with pip.")
    accelerator.wait_for_everyone()
    yield accelerator
    if accelerator.is_main_process:
        (config.output / CHECKPOINT_NAME).unlink(missing_ok=True)
        for leftover in config.output.glob(f"{SCRATCH_PREFIX}*"):  # of a run that was killed while it wrote
            shutil.rmtree(leftover)
    accelerator.wait_for_everyone()


def run(job: Job, config: LoopConfig, accelerator: Accelerator) -> None:
    """Train `job.model` in place, from the checkpoint in the output folder if there is one."""
    peaks = [[group["lr"] for group in optimizer.param_groups] for optimizer in job.optimizers]
    model, *_ = accelerator.prepare(job.model.train(), *job.optimizers)
    checkpoint = config.output / CHECKPOINT_NAME
    scaler = accelerator.scaler or torch.amp.GradScaler(enabled=False)  # only float16 has one
    first = _resume(job, scaler, checkpoint) if checkpoint.exists() else 0
    accelerator.wait_for_everyone()  # with no step left, the checkpoint is about to be removed
    accelerator.init_trackers("mdm-diffusers")
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    forwards = (
        fast_forwards(job.model, _lowers_precision(config, accelerator)) if accelerator.device.type == "cpu" else {}
    )
    backward = _graphed(job, trained, config, accelerator) or (
        lambda batch: _backward(job, model, batch, config, accelerator)
    )
    hidden = None if accelerator.is_main_process else True
    progress = tqdm(range(first, config.steps), "Training", config.steps, initial=first, disable=hidden)
    for step in progress:
        for optimizer, rates in zip(job.optimizers, peaks, strict=True):
            for group, peak in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = peak * job.rate(step)
        with torch.random.fork_rng([accelerator.device] if accelerator.device.type == "cuda" else []):
            torch.manual_seed(hash((config.seed, step, accelerator.process_index)))  # for dropout
            try:
                with replaced(forwards):
                    loss = backward(job.draw(step))
            except torch.OutOfMemoryError:
                raise ValueError("The batch does not fit the device's memory. Raise gradient_accumulation.") from None
        norm = accelerator.clip_grad_norm_(trained, job.max_grad_norm)
        # In float16 an overflowing gradient is routine: the scaler skips that step and lowers its scale.
        if not loss.isfinite() or not (norm.isfinite() or scaler.is_enabled()):
            cure = f"Delete {checkpoint}, and lower" if checkpoint.exists() else "Lower"
            raise ValueError(
                f"The loss is not finite at step {step + 1}; no result was saved. {cure} the learning rate."
            )
        # accelerate's wrappers each update the scaler, after which a second optimiser would be unscaled twice.
        for optimizer in job.optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
        accelerator.log({"loss": loss.item()}, step=step)
        if accelerator.is_main_process and ((step + 1) % config.checkpoint_every == 0 or step + 1 == config.steps):
            _save(job, scaler, checkpoint, step + 1)
        if config.on_step:
            config.on_step(step + 1, loss.item())
    accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
    for tracker in accelerator.trackers:
        tracker.finish()
    if accelerator.is_main_process:
        config.check_output()  # something may have been put there since the run began


def _lowers_precision(config: LoopConfig, accelerator: Accelerator) -> bool:
    return config.bfloat16 and accelerator.mixed_precision == "no"


def _graphed(job: Job, trained: list[Any], config: LoopConfig, accelerator: Accelerator) -> GraphedBackward | None:
    """The step as CUDA graphs, where it is one plain pass on one GPU."""
    is_plain = accelerator.num_processes == config.gradient_accumulation == 1 and accelerator.mixed_precision == "no"
    if not (job.graphed and is_plain and accelerator.device.type == "cuda"):
        return None

    def loss(batch: Batch) -> Tensor:
        is_lowered = config.bfloat16 and has_bfloat16(accelerator.device)
        with torch.autocast("cuda", torch.bfloat16, is_lowered, cache_enabled=False):
            return (job.loss(job.model, batch) * batch.weights).mean()

    return GraphedBackward(loss, trained)


def _backward(job: Job, model: nn.Module, batch: Batch, config: LoopConfig, accelerator: Accelerator) -> Tensor:
    """Accumulate the gradient of the batch's mean loss from this process's share of it, and return that mean."""
    count, processes = len(batch.sample), accelerator.num_processes
    if count < processes * config.gradient_accumulation:
        raise ValueError(f"A batch of {count} is too small to share between the processes and passes. Raise its size.")
    share, num_passes = torch.arange(count)[accelerator.process_index :: processes], config.gradient_accumulation
    if accelerator.device.type == "cpu" and isinstance(job.model, MDMTransformer):
        fitting = max(1, _CPU_TOKENS * job.model.config.frames_per_token // batch.sample.shape[1])
        num_passes = max(num_passes, math.ceil(len(share) / fitting))
    passes = share.tensor_split(num_passes)
    total = torch.zeros((), device=accelerator.device)
    for index, items in enumerate(passes):
        part = batch.take(items, accelerator.device)
        with accelerator.no_sync(model) if index < len(passes) - 1 else nullcontext():
            with fast_precision(accelerator.device, _lowers_precision(config, accelerator)):
                loss = (job.loss(model, part) * part.weights).sum() * processes / count
            accelerator.backward(loss)
        total += loss.detach()
    return accelerator.reduce(total, "mean")


def _save(job: Job, scaler: torch.amp.GradScaler, path: Path, step: int) -> None:
    state = {
        "version": CHECKPOINT_VERSION,
        "identity": job.identity,
        "step": step,
        "weights": {name: weight.data for name, weight in job.model.named_parameters() if weight.requires_grad},
        "optimizers": [optimizer.state_dict() for optimizer in job.optimizers],
        "scaler": scaler.state_dict(),
    }
    buffer = io.BytesIO()  # torch would report a full disk as an internal error
    torch.save(state, buffer)
    with atomic_path(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def _resume(job: Job, scaler: torch.amp.GradScaler, path: Path) -> int:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        fits = state["version"] == CHECKPOINT_VERSION and state["identity"] == job.identity
    except Exception as error:  # a damaged archive can fail in any of torch's readers
        raise ValueError(f"{path} is not a readable checkpoint. Delete it to start again.") from error
    if not fits:
        raise ValueError(f"{path} is from a run with other settings or clips. Delete it, or choose another output.")
    job.model.load_state_dict(state["weights"], strict=False)
    for optimizer, saved in zip(job.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    if state.get("scaler"):
        scaler.load_state_dict(state["scaler"])
    return state["step"]
