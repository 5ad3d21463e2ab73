"""The noise schedule, and a run of it."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence

import torch
from diffusers import DDPMScheduler, SchedulerMixin
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

Generators = torch.Generator | list[torch.Generator] | None
_SCHEDULERS: tuple[str, ...]
_SCHEDULERS = ("DDPM", "DDPMParallel", "DDIM", "DDIMParallel", "EulerDiscrete", "LMSDiscrete", "LCM", "TCD", "SASolver")
_SCHEDULERS += ("DEISMultistep", "DPMSolverMultistep", "DPMSolverSinglestep", "UniPCMultistep")


def cosine_scheduler(num_train_timesteps: int) -> DDPMScheduler:
    """MDM's own scheduler."""
    return DDPMScheduler(
        num_train_timesteps=num_train_timesteps,
        beta_schedule="squaredcos_cap_v2",
        prediction_type="sample",
        clip_sample=False,
        timestep_spacing="trailing",
    )


def training_scheduler(template: SchedulerMixin, steps: int | None) -> DDPMScheduler:
    """A model's noise schedule, whichever sampler it has, spread over `steps` steps; by default its own number."""
    own = template.config
    stretch = own.num_train_timesteps / (steps or own.num_train_timesteps)
    betas = {name: own[name] * stretch for name in ("beta_start", "beta_end")}  # only a linear schedule reads them
    return DDPMScheduler.from_config(own, num_train_timesteps=steps or own.num_train_timesteps, **betas)


def start_schedule(template: SchedulerMixin, steps: int | None, device: torch.device) -> tuple[SchedulerMixin, Tensor]:
    """A copy of a scheduler that is set for one run of `steps` steps, by default all of them, and its timesteps."""
    config = template.config
    if not {kind.__name__.removesuffix("Scheduler") for kind in type(template).__mro__} & {*_SCHEDULERS}:
        raise ValueError(
            f"{type(template).__name__} does not suit this model, which needs steps of one clean prediction each, "
            f"along its own betas. Use one of {', '.join(_SCHEDULERS)}."
        )
    if config.get("prediction_type") != "sample" or config.get("clip_sample") or config.get("thresholding"):
        raise ValueError(
            "The scheduler must predict the sample, unclipped. Make it with from_config(pipe.scheduler.config)."
        )
    steps = config.num_train_timesteps if steps is None else steps
    if not isinstance(steps, int) or not 1 <= steps <= config.num_train_timesteps:
        raise ValueError(f"The number of steps must be from 1 to {config.num_train_timesteps}, not {steps}.")
    scheduler = copy.deepcopy(template)
    scheduler.set_timesteps(steps, device=device)
    # For some step counts, rounding makes "trailing" spacing end with an extra timestep of -1.
    return scheduler, scheduler.timesteps[scheduler.timesteps >= 0]


class Sampler:
    """One run of a scheduler over a batch of motions of these `lengths`.

    With a generator for each, a motion draws just the noise that it would alone, and none for the batch's padding.
    """

    def __init__(
        self,
        template: SchedulerMixin,
        steps: int | None,
        lengths: Sequence[int],
        generator: Generators,
        device: torch.device,
    ) -> None:
        self._scheduler, self.timesteps = start_schedule(template, steps, device)
        self._groups: list[tuple[tuple[list[int] | slice, slice], SchedulerMixin, Generators]] = []
        if isinstance(generator, list):
            for length in set(lengths):
                rows = [row for row, each in enumerate(lengths) if each == length]
                scheduler = copy.deepcopy(self._scheduler)
                self._groups.append(((rows, slice(length)), scheduler, [generator[row] for row in rows]))
        else:
            self._groups.append(((slice(None), slice(None)), self._scheduler, generator))
        self._is_random = "generator" in inspect.signature(template.step).parameters
        self.init_noise_sigma = self._scheduler.init_noise_sigma

    def _by_group(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        result = torch.zeros_like(batches[0])
        for index, scheduler, generator in self._groups:
            result[index] = function(scheduler, generator, *(each[index] for each in batches))
        return result

    def noise_like(self, sample: Tensor) -> Tensor:
        return self._by_group(lambda _, generator, x: randn_tensor(x.shape, generator, x.device, x.dtype), sample)

    def model_input(self, sample: Tensor, t: Tensor) -> Tensor:
        return self._by_group(lambda scheduler, _, x: scheduler.scale_model_input(x, t), sample)

    def step(self, clean: Tensor, t: Tensor, sample: Tensor, noiseless: Tensor | None = None) -> Tensor:
        """The next sample. Where `noiseless` is true, a DDPM step gives its mean."""

        def step(scheduler: SchedulerMixin, generator: Generators, clean: Tensor, sample: Tensor) -> Tensor:
            return scheduler.step(clean, t, sample, **{"generator": generator} if self._is_random else {}).prev_sample

        result, scheduler = self._by_group(step, clean, sample), self._scheduler
        if noiseless is None or not isinstance(scheduler, DDPMScheduler):
            return result
        now, then = (scheduler.alphas_cumprod[int(each)].item() for each in (t, scheduler.previous_timestep(t)))
        mean = (then**0.5 * (1 - now / then) * clean + (now / then) ** 0.5 * (1 - then) * sample) / (1 - now)
        return mean.where(noiseless, result)

    def signal(self, t: Tensor) -> float:
        """What the clean motion is multiplied by in the model's input."""
        return self._scheduler.alphas_cumprod[int(t)].sqrt().item()

    def snrs(self, signal_scale: float) -> list[float]:
        """The signal-to-noise ratio, in amplitude, after each step."""
        kept = self._scheduler.alphas_cumprod[self.timesteps[1:].long().cpu()]
        return [*(signal_scale * (kept / (1 - kept)).sqrt()).tolist(), math.inf]
