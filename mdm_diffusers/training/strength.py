"""Making strength even. A deep stoop is nearly whole at a third of its adapter's weights, and a slight one is not."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.training.prior import sampling_steps
from mdm_diffusers.training.style_walks import COURSES, gait_of

_TRIED = (0, 0.1, 0.17, 0.26, 0.4, 0.62, 1)
_STRENGTHS = (0.25, 0.5, 0.75)
_WALKS, _FRAMES = 3, 100  # the longer a motion, the more of the style sampling adds up


def even_scales(pipe: StylizedMotionPipeline, adapter: StyleAdapter) -> tuple[float, ...]:
    """`StyleAdapter.scales`, from the posture of walks. `pipe` has no adapter loaded, and is left so."""
    pipe.load_lora_weights(replace(adapter, tempos={}), adapter_name="tried")
    prompts, poses = [COURSES["walk"].prompt] * _WALKS, []
    for scale in _TRIED:
        pipe.set_adapters("tried", scale)
        with warnings.catch_warnings(action="ignore"):  # the prompts are not the user's
            walks = pipe(
                prompts, _FRAMES, sampling_steps(pipe), generator=torch.Generator().manual_seed(0), output_type="pt"
            )
        poses.append(torch.stack([gait_of([each]).posture for each in walks.motions.cpu()]).mean(dim=0).flatten())
    pipe.unload_lora_weights()
    return scales_for(_TRIED, torch.stack(poses))


def scales_for(tried: Sequence[float], poses: Tensor) -> tuple[float, ...]:
    """The scales at which a pose has come evenly far, given the `poses` (scales, n) at scales from 0 to 1."""
    changes = (poses - poses[0]).double().numpy()
    progress = np.maximum.accumulate((changes @ changes[-1] / (changes[-1] @ changes[-1] + 1e-12)).clip(0, 1))
    return tuple(np.interp(_STRENGTHS, progress, tried).round(3).tolist()) if progress[-1] > 0.5 else ()
