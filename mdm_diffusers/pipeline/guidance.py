"""Guidance: which passes of the transformer make one prediction, and how much each counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Literal

import torch
from torch import Tensor

from mdm_diffusers.limits import MAX_GUIDANCE, MAX_STYLE_GUIDANCE
from mdm_diffusers.motion.features import FEATURE_PARTS, UPPER_BODY
from mdm_diffusers.request.values import in_range, listed
from mdm_diffusers.styles.lora import ActiveStyle
from mdm_diffusers.styles.prompts import check_tokens, keep_tokens, token_of, tokens_in, with_styles

StyleGuidance = float | Sequence[float] | Literal["paper"]
_YIELDING = 6  # in a part of the body, a style with 0.8 of the largest share keeps a quarter of its strength


@dataclass(frozen=True)
class Guidance:
    """How strongly the prompt (`scale`) and the styles (`style`) are followed in one step.

    Attributes:
        overrides: Whether `style` also holds for adapters that ask for the paper's sampling.
        has_started: If not, the styles that would be added to the base's prediction are left out.
    """

    scale: float
    style: StyleGuidance
    overrides: bool = False
    has_started: bool = True

    def __post_init__(self) -> None:
        vars(self)["scale"] = in_range("guidance_scale", self.scale, 0, MAX_GUIDANCE)
        if not (isinstance(self.style, str) and self.style == "paper"):
            name = 'style_guidance, unless it is "paper" or a pair for the upper body and the rest,'
            scales = listed(self.style) if len(listed(self.style)) == 2 else [self.style] * 2
            vars(self)["style"] = tuple(in_range(name, each, 0, MAX_STYLE_GUIDANCE) for each in scales)

    def adds(self, style: ActiveStyle) -> bool:
        """Whether a style is added to the base's prediction, by a pass of its own. Others are on in every pass."""
        is_asked = self.overrides or style.adapter.sampling == "style_guidance"
        return self.style != "paper" and is_asked and not style.adapter.action

    def by_step(self, steps: int, interval: Sequence[float] | None, style_start: float) -> list["Guidance"]:
        """Each step's. The scale is at most 1 in those that start outside the `interval` (Kynkäänniemi et al. 2024)."""
        match interval or (0, 1):
            case [int() | float() as start, int() | float() as end] if 0 <= start <= end <= 1:
                scales = [self.scale if start <= step / steps < end else min(self.scale, 1) for step in range(steps)]
                first = min(int(style_start * steps), steps - 1)
                return [replace(self, scale=scale, has_started=step >= first) for step, scale in enumerate(scales)]
        raise ValueError(f"guidance_interval must be a start and an end from 0 to 1, as in [0, 0.5], not {interval!r}.")


@dataclass(frozen=True)
class Pass:
    """One term of the guided prediction.

    Attributes:
        prompts: One for each motion.
        weight: What its prediction is multiplied by: a number, or a tensor that broadcasts to (motions, 1, features).
        styles: Those that are switched on.
        drop_text: Whether it is unconditional.
        adds_style: Whether its difference from the first pass is one style's.
    """

    prompts: list[str]
    weight: Tensor | float
    styles: tuple[ActiveStyle, ...]
    drop_text: bool = False
    adds_style: bool = False


def plan_passes(
    prompts: Sequence[str], negatives: Sequence[str], styles: Sequence[ActiveStyle], guidance: Guidance
) -> list[Pass]:
    """The passes whose weighted sum is the prediction. `negatives` has a prompt for each motion, or none.

    With c the prediction with the prompt, u the one with none or the negative one, and g the guidance scale, the paper
    takes u + g (c - u), with the adapters on in both. Style guidance takes u and c from the base, which keeps the
    action, and adds strength * s * (c_styled - c) for each style.
    """
    for prompt in (*prompts, *negatives):
        check_tokens(prompt, [token_of(name) for style in styles for name in style.adapter.names])
    styles = [style for style in styles if style.strength]
    tokens = [token for style in styles for token in style.tokens]
    if len(set(tokens)) < len(tokens):
        raise ValueError(f"Two active adapters have the same token, among {', '.join(tokens)}. Use one at a time.")

    def worded(used: Sequence[ActiveStyle]) -> list[str]:
        return [with_styles(prompt, [style.tokens for style in used]) for prompt in prompts]

    shared = tuple(style for style in styles if not guidance.adds(style))
    added = [style for style in styles if style not in shared and guidance.has_started]
    styled = [each for style in added for each in _styled_passes(worded([*shared, style]), style, shared, guidance)]
    # A token is in a prompt or not, so below full strength the prompts with and without it share the weight.
    levels = sorted({0, 1, *(min(1, abs(style.strength)) for style in shared if style.tokens)})
    weight, opposite = guidance.scale - sum(each.weight for each in styled), worded(shared)
    if negatives:  # with the prompt's tokens, or guidance would amplify the style
        pairs = zip(negatives, opposite, strict=True)
        opposite = [with_styles(text, [[token] for token in sorted(tokens_in(own))]) for text, own in pairs]
    passes = [
        *(
            Pass(worded([style for style in shared if abs(style.strength) >= high]), (high - low) * weight, shared)
            for low, high in pairwise(levels)
        ),
        Pass(opposite, 1 - guidance.scale, shared, drop_text=not negatives),
        *styled,
    ]
    if not styled:
        passes = [part for each in passes for part in _by_body_part(each)]
    return [each for each in passes if torch.as_tensor(each.weight).any() or (len(styled) > 1 and each is passes[0])]


def _by_body_part(whole: Pass) -> list[Pass]:
    """In a mix, one pass for the upper body and one for the rest, in which a style yields to one that lies more there.

    An adapter imposes its whole gait, so a zombie's plain legs would otherwise cancel a march's knees.
    """
    legs = {style: share for style in whole.styles if (share := style.adapter.leg_share) and style.strength > 0}
    if len(legs) < 2:
        return [whole]
    passes = []
    for is_upper in (False, True):
        claims = {
            style: style.strength * (1 - share if is_upper else share) ** _YIELDING for style, share in legs.items()
        }
        kept = {style: claim / max(claims.values()) for style, claim in claims.items()}
        styles = tuple(style._replace(strength=style.strength * kept.get(style, 1)) for style in whole.styles)
        passes.append(replace(whole, weight=whole.weight * ((FEATURE_PARTS == UPPER_BODY) == is_upper), styles=styles))
    return passes


def _styled_passes(
    prompts: list[str], style: ActiveStyle, shared: tuple[ActiveStyle, ...], guidance: Guidance
) -> list[Pass]:
    """One for each of the adapter's tokens in a prompt. Given two at once, an adapter follows only one of them."""
    upper, rest = torch.tensor(guidance.style, dtype=torch.float32)
    scales = torch.where(FEATURE_PARTS == UPPER_BODY, upper, rest)
    passes, others = [], {token for each in shared for token in each.tokens}
    for tokens in zip_longest(*(sorted(tokens_in(prompt) - others) or [""] for prompt in prompts)):
        used = torch.tensor([token is not None for token in tokens])[:, None, None]
        worded = [keep_tokens(prompt, [token, *others]) for prompt, token in zip(prompts, tokens, strict=True)]
        styles = (*shared, ActiveStyle(style.adapter, 1.0))
        passes.append(Pass(worded, style.strength * scales * used, styles, adds_style=True))
    return passes


def overshoot(changes: Tensor, counted: Tensor) -> Tensor:
    """What to take off the sum of several styles' `changes` (styles, motions, frames, features).

    Each feature goes mostly to the style that changes it most in the `counted` frames (motions, frames). Simply added,
    two stooping styles would fold the body in half.
    """
    energy = (changes.square() * counted[..., None]).sum(dim=2, keepdim=True) + 1e-20
    return (changes * (1 - energy / energy.sum(dim=0))).sum(dim=0)
