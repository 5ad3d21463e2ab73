"""Guidance: which passes of the transformer make one prediction, and how much each counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import Literal

import torch
from torch import Tensor

from mdm_diffusers.motion.features import FEATURE_PARTS, UPPER_BODY
from mdm_diffusers.styles.lora import ActiveStyle
from mdm_diffusers.styles.prompts import check_prompt, keep_tokens, tokens_in, with_styles

StyleGuidance = float | Sequence[float] | Literal["paper"]


@dataclass(frozen=True)
class Guidance:
    """How strongly the prompt (`scale`) and the styles (`style`) are followed.

    Attributes:
        overrides: Whether `style` also holds for adapters that ask for the paper's sampling.
    """

    scale: float
    style: StyleGuidance
    overrides: bool = False

    def adds(self, style: ActiveStyle) -> bool:
        """Whether a style is added to the base's prediction, by a pass of its own. Others are on in every pass."""
        is_asked = self.overrides or style.adapter.sampling == "style_guidance"
        return self.style != "paper" and is_asked and not style.adapter.action


@dataclass(frozen=True)
class Pass:
    """One term of the guided prediction.

    Attributes:
        prompts: One for each motion.
        weight: What its prediction is multiplied by: a number, or a tensor that broadcasts to (motions, 1, features).
        strengths: The styles that are switched on.
        drop_text: Whether it is unconditional.
        adds_style: Whether its difference from the first pass is one style's.
    """

    prompts: list[str]
    weight: Tensor | float
    strengths: dict[ActiveStyle, float] = field(default_factory=dict)
    drop_text: bool = False
    adds_style: bool = False


def plan_passes(prompts: Sequence[str], styles: Sequence[ActiveStyle], guidance: Guidance) -> list[Pass]:
    """The passes whose weighted sum is the prediction.

    With u and c the predictions without and with the prompt, and g the guidance scale, the paper takes u + g (c - u),
    with the adapters on in both. Style guidance takes u and c from the base, which keeps the action, and adds
    strength * s * (c_styled - c) for each style.
    """
    if not math.isfinite(guidance_scale := guidance.scale):
        raise ValueError(f"guidance_scale must be a finite number, not {guidance_scale}.")
    scales = _feature_scales(1 if guidance.style == "paper" else guidance.style)
    for prompt in prompts:
        check_prompt(prompt, [token for style in styles for token in style.tokens])
    styles = [style for style in styles if style.strength]
    tokens = [token for style in styles for token in style.tokens]
    if len(set(tokens)) < len(tokens):
        raise ValueError(f"Two active adapters have the same token, among {', '.join(tokens)}. Use one at a time.")

    def worded(used: Sequence[ActiveStyle]) -> list[str]:
        return [with_styles(prompt, [style.tokens for style in used]) for prompt in prompts]

    shared = {style: style.strength for style in styles if not guidance.adds(style)}
    added = [style for style in styles if style not in shared]
    styled = [each for style in added for each in _styled_passes(worded([*shared, style]), style, scales, shared)]
    # A token is in a prompt or not, so below full strength the prompts with and without it share the weight.
    levels = sorted({0, 1, *(min(1, abs(strength)) for style, strength in shared.items() if style.tokens)})
    weight = guidance_scale - sum(each.weight for each in styled)
    passes = [
        *(
            Pass(worded([style for style in shared if abs(style.strength) >= high]), (high - low) * weight, shared)
            for low, high in pairwise(levels)
        ),
        Pass(worded(list(shared)), 1 - guidance_scale, shared, drop_text=True),
        *styled,
    ]
    return [each for each in passes if torch.as_tensor(each.weight).any() or (len(styled) > 1 and each is passes[0])]


def _styled_passes(
    prompts: list[str], style: ActiveStyle, scales: Tensor, shared: dict[ActiveStyle, float]
) -> list[Pass]:
    """One for each of the adapter's tokens in a prompt. Given two at once, an adapter follows only one of them."""
    passes, others = [], {token for each in shared for token in each.tokens}
    for tokens in zip_longest(*(sorted(tokens_in(prompt) - others) or [""] for prompt in prompts)):
        used = torch.tensor([token is not None for token in tokens])[:, None, None]
        worded = [keep_tokens(prompt, [token, *others]) for prompt, token in zip(prompts, tokens, strict=True)]
        passes.append(Pass(worded, style.strength * scales * used, shared | {style: 1.0}, adds_style=True))
    return passes


def overshoot(changes: Tensor, counted: Tensor) -> Tensor:
    """What to take off the sum of several styles' `changes` (styles, motions, frames, features).

    Each feature goes mostly to the style that changes it most in the `counted` frames (motions, frames). Simply added,
    two stooping styles would fold the body in half.
    """
    energy = (changes.square() * counted[..., None]).sum(dim=2, keepdim=True) + 1e-20
    return (changes * (1 - energy / energy.sum(dim=0))).sum(dim=0)


def step_scales(guidance_scale: float, interval: Sequence[float] | None, steps: int) -> list[float]:
    """Each step's guidance scale: at most 1 if the step starts outside the `interval` (Kynkäänniemi et al. 2024)."""
    match interval:
        case None:
            return [guidance_scale] * steps
        case [int() | float() as start, int() | float() as end] if 0 <= start <= end <= 1:
            return [guidance_scale if start <= step / steps < end else min(guidance_scale, 1) for step in range(steps)]
    raise ValueError(f"guidance_interval must be a start and an end from 0 to 1, as in [0, 0.5], not {interval!r}.")


def _feature_scales(style_guidance: StyleGuidance) -> Tensor:
    try:
        upper, rest = torch.tensor(style_guidance, dtype=torch.float32).expand(2)
    except (TypeError, ValueError, RuntimeError):
        upper = rest = torch.tensor(torch.nan)
    if not (upper + rest).isfinite():
        raise ValueError(f'style_guidance must be a number, (upper body, the rest) or "paper", not {style_guidance!r}.')
    return torch.where(FEATURE_PARTS == UPPER_BODY, upper, rest)
