"""What a run leaves: the adapter, a preview, and a card that compares the result with the clips."""

import statistics
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from mdm_diffusers.formats.video import write_video
from mdm_diffusers.hub.cards import PREVIEW_NAME
from mdm_diffusers.motion.gait import measure_gait, share_closed
from mdm_diffusers.motion.kinematics import LIMB_ENDS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.representations import REPRESENTATIONS
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, TaughtAction
from mdm_diffusers.styles.cards import write_style_card
from mdm_diffusers.styles.prompts import token_of, with_styles
from mdm_diffusers.training.action_data import performances
from mdm_diffusers.training.clips import Take
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.prior import sampling_steps
from mdm_diffusers.training.style_data import performed_spans, travelling
from mdm_diffusers.training.style_walks import COURSES, main_strides, split_strides

_SAMPLES, _FRAMES = 6, 80
_ALIKE = 0.25  # the distance between two gaits, below which a share of it is noise
_TRAITS = {  # the factor from metres, and the format
    "speed": (1, "{:.2f} m/s"), "cadence": (1, "{:.1f} steps/s"), "arm_swing": (100, "{:.0f} cm"),
    "foot_lift": (100, "{:.0f} cm"), "bounce": (100, "{:.1f} cm"), "head_height": (1, "{:.2f} m"),
}  # fmt: skip


@dataclass(frozen=True)
class _Comparison:
    """The rows for a card, and one motion each from the base, the adapter and the clips."""

    facts: dict[str, str]
    views: tuple[Motion, Motion, Motion]


def write_result(
    config: StyleTrainingConfig,
    pipe: StylizedMotionPipeline,
    adapter: StyleAdapter,
    takes: Mapping[str, Sequence[Take]],
) -> None:
    """Write the preview, the card and last the adapter, and print the comparison. `pipe` has no adapter loaded."""
    measured: dict[str, str] = {}
    views: list[tuple[str, Motion]] = []
    for name, clips in takes.items():
        if adapter.action:
            comparison = _compare_action(pipe, adapter, adapter.action, clips)
        else:
            comparison = _compare_style(pipe, adapter, name, clips)
        measured |= {f"{name}: {key}" if len(takes) > 1 else key: value for key, value in comparison.facts.items()}
        views += list(zip(("base", name, "clip"), comparison.views, strict=True))[bool(views) :]
    config.check_output()
    if config.preview:
        write_video(views, config.output / PREVIEW_NAME, fps=10, size=(128, 160))
    else:  # one from an overwritten run shows another style, and other clips
        (config.output / PREVIEW_NAME).unlink(missing_ok=True)
    facts = measured | _settings(config, takes)
    write_style_card(
        config.output, adapter, model=config.model, license=config.license, facts=facts, credit=config.credit
    )
    adapter.save(config.output / WEIGHT_NAME)
    width = max(map(len, measured))
    print(*(f"{label:{width}}  {value}" for label, value in measured.items()), sep="\n", file=sys.stderr)


def _settings(config: StyleTrainingConfig, takes: Mapping[str, Sequence[Take]]) -> dict[str, str]:
    frames = sum(span.stop - span.start for each in takes.values() for take in each for span in performed_spans(take))
    prior = "generated" if config.prior is None else "mixed" if config.prior_mix else "real"
    return {
        "Clips": f"{frames / FPS:.1f} s" + ", and mirrored" * config.mirror,
        "Recipe": f"{config.recipe}: {config.steps} steps of {config.batch_size} windows at {config.learning_rate:g}",
        "Prior": f"{prior}, weight {config.prior_weight:g}" if config.prior_weight else "none",
    }


def _compare_style(
    pipe: StylizedMotionPipeline, adapter: StyleAdapter, name: str, takes: Sequence[Take]
) -> _Comparison:
    takes = [travelling(take) for take in takes]
    course, strides = main_strides(split_strides(takes)[0])
    prompt = COURSES[course].prompt
    plain, styled = _without_and_with(pipe, adapter, prompt, name, _FRAMES)
    facts = {"Tempo": f"{adapter.tempos.get(name, 1):g} times the base's"}
    if strides:
        base, result, clips = (measure_gait(motions) for motions in (plain, styled, strides))
        closed = f"{max(0, share_closed([(base, result, clips)])):.0%} of the way from the base to the clips"
        summary = closed if base.distance(clips) > _ALIKE else "the clips' is nearly the base's own"
        facts["Gait"] = f'{summary}: "{prompt}"'
        for trait, (factor, form) in _TRAITS.items():
            values = (form.format(factor * getattr(gait, trait)) for gait in (result, clips, base))
            facts[trait.replace("_", " ").capitalize()] = "{} (clips {}, base {})".format(*values)
    else:
        facts["Gait"] = "not compared: the clips show no steady walk"
    reference = max(strides or [take.motion for take in takes], key=lambda motion: len(motion.joints))
    return _Comparison(facts, (plain[0], styled[0], _from_the_origin(reference.cropped(0, _FRAMES))))


def _compare_action(
    pipe: StylizedMotionPipeline, adapter: StyleAdapter, action: TaughtAction, takes: Sequence[Take]
) -> _Comparison:
    clips = performances(takes)
    plain, taught = _without_and_with(pipe, adapter, action.phrase, "", round(action.seconds * FPS))
    speeds = (statistics.mean(map(_peak_speed, motions)) for motions in (taught, clips, plain))
    facts = {
        "Action": f'"{action.phrase}", {action.seconds:.1f} s, from {len(clips)} performance(s)',
        "Peak hand or foot speed": "{:.1f} m/s (clips {:.1f} m/s, base {:.1f} m/s)".format(*speeds),
    }
    return _Comparison(facts, (plain[0], taught[0], _from_the_origin(clips[0])))


def _without_and_with(
    pipe: StylizedMotionPipeline, adapter: StyleAdapter, prompt: str, style: str, frames: int
) -> tuple[list[Motion], list[Motion]]:
    steps = sampling_steps(pipe)

    def generate(text: str) -> list[Motion]:
        with warnings.catch_warnings(action="ignore"):  # the base does not know an action that it is being taught
            return pipe([text] * _SAMPLES, frames, steps, generator=torch.Generator().manual_seed(0)).motions

    plain = generate(prompt)
    pipe.load_lora_weights(adapter)
    adapted = generate(with_styles(prompt, [[token_of(style)]]) if adapter.tokens else prompt)
    pipe.unload_lora_weights()
    return plain, adapted


def _peak_speed(motion: Motion) -> float:
    return FPS * motion.joints[:, LIMB_ENDS].diff(dim=0).norm(dim=-1).max().item()


def _from_the_origin(motion: Motion) -> Motion:
    representation = REPRESENTATIONS["rotations"]
    return representation.decode(representation.encode(motion))
