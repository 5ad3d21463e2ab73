"""Scoring a system: any function from prompts and their lengths to motions."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from mdm_diffusers.evaluation.actions import ACTIONS, Body
from mdm_diffusers.evaluation.judge import Judge
from mdm_diffusers.evaluation.metrics import foot_skating, jerk, posture_gap, r_precision
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.training.clips import take_features

System = Callable[[Sequence[str], Sequence[int]], list[Motion]]
Split = Literal["validation", "test"]


def action_results(
    system: System, split: Split, repeats: int, frames: int = 120
) -> list[tuple[str, str, Motion, bool]]:
    """The action, prompt, motion and verdict of `repeats` motions for each prompt of the action tests."""
    cases = [(name, prompt) for name, action in ACTIONS.items() for prompt in getattr(action, split)] * repeats
    motions = system([prompt for _, prompt in cases], [frames] * len(cases))
    return [
        (name, prompt, motion, bool(ACTIONS[name].passes(Body(motion))))
        for (name, prompt), motion in zip(cases, motions, strict=True)
    ]


def motion_scores(judge: Judge, captions: Sequence[str], motions: Sequence[Motion]) -> dict[str, float]:
    """R-precision (top 3 of 32, over 50 groupings), foot skating and jerk of one motion for each caption."""
    texts, embedded = judge.embed(captions, [take_features(motion) for motion in motions])
    orders = [torch.randperm(len(texts), generator=torch.Generator().manual_seed(seed)) for seed in range(50)]
    return {
        "R-precision": fmean(r_precision(texts[order], embedded[order]) for order in orders),
        "Foot skating": fmean(foot_skating(motion.joints) for motion in motions),
        "Jerk": fmean(jerk(motion.joints) for motion in motions),
    }


def walk_gap(system: System, reference: Sequence[Tensor], count: int = 8) -> float:
    """The gap in mean posture, in metres, between a system's walks and a style's clips."""
    walks = system(["a person walks forward"] * count, [120] * count)
    return posture_gap([take_features(motion) for motion in walks], reference)
