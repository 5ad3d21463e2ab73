"""What an adapter is to learn from one style's or action's takes: its examples, and the prior that goes with them."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.gait import measure_gait
from mdm_diffusers.motion.joint_rotations import with_standard_arms
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.repertoire import embed
from mdm_diffusers.styles.adapter_file import TaughtAction
from mdm_diffusers.training import action_data
from mdm_diffusers.training.batches import Example, with_total_frequency
from mdm_diffusers.training.clips import Take
from mdm_diffusers.training.compose import Composer
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.prior import PriorExample, generated
from mdm_diffusers.training.style_data import captioned, clip_examples, performed_spans, travelling
from mdm_diffusers.training.style_walks import (
    COURSES,
    course_examples,
    gait_of,
    leg_share,
    main_strides,
    measure_tempo,
    retimed,
    split_strides,
)

_BASE_WALKS = 5  # for a course of frequency 1
_OTHER_SHARE = 0.15  # of the examples, for clips that show something else than locomotion
_LACKING_SHARE = 0.2  # of the prior, for the courses that the clips do not show
_SAME_WORDS = 0.85  # the cosine between two phrases
_RIVALRY = 30  # an action is drawn this to the power of that cosine times as often
_SAME_GAIT = 0.5  # the distance between two gaits


@dataclass(frozen=True)
class Lesson:
    """One style or action.

    Attributes:
        examples: From its clips.
        prior: Unstyled motion, without the actions that the examples show.
        composer: Gives unstyled motion the style, if the prior is to have it.
        tempo: The examples have been retimed so that playing them at this tempo gives the clips.
        leg_share: As `StyleAdapter` has it.
        action: Set if it is a move and not a manner.
    """

    examples: list[Example]
    prior: list[PriorExample]
    composer: Composer | None = None
    tempo: float = 1.0
    leg_share: float | None = None
    action: TaughtAction | None = None


def plan_lesson(
    config: StyleTrainingConfig, pipe: StylizedMotionPipeline, takes: Sequence[Take], prior: list[PriorExample]
) -> Lesson:
    """The lesson that the config's recipe makes of the takes."""
    takes = [take if config.action else travelling(take) for take in takes]
    takes = [*takes, *(take.mirrored() for take in takes if config.mirror)]
    takes = in_representation([replace(take, motion=with_standard_arms(take.motion)) for take in takes], pipe)
    if config.action:
        return _action_lesson(config.action, pipe, takes, prior)
    if config.recipe == "paper" and config.tempo == 1:
        lesson = Lesson(clip_examples(takes, config.crop_frames), prior)
    else:
        lesson = _style_lesson(config, pipe, takes, prior)
    if not (prior and config.prior_in_style):
        return lesson
    representation = pipe.transformer.representation
    motions = [take.motion.cropped(span.start, span.stop) for take in takes for span in performed_spans(take)]
    style = [representation.encode(retimed(motion, lesson.tempo)) for motion in motions]
    return replace(lesson, composer=Composer(style, [example.features for example in prior], representation))


def in_representation(takes: Sequence[Take], pipe: StylizedMotionPipeline) -> list[Take]:
    """The takes with the model's features. HumanML3D's are kept as they were read, since a file may hold them."""
    model = pipe.transformer
    is_read = model.config.representation == "humanml3d"
    return [take if is_read else take.encoded(model.representation.encode) for take in takes]


def _style_lesson(
    config: StyleTrainingConfig, pipe: StylizedMotionPipeline, takes: Sequence[Take], prior: list[PriorExample]
) -> Lesson:
    representation, base = pipe.transformer.representation, _base_courses(pipe, config.crop_frames)
    strides, others = split_strides(takes)
    course, motions = main_strides(strides)
    tempo = config.tempo or (measure_tempo(measure_gait(motions), gait_of(base[course])) if motions else 1.0)
    courses = course_examples([replace(s, motion=retimed(s.motion, tempo)) for s in strides], base, representation)
    examples = with_total_frequency([example for each in courses.values() for example in each], 1 - _OTHER_SHARE)
    if not courses:
        others = [(take, span) for take in takes for span in performed_spans(take)]
    rest: list[Example] = []
    for take, span in others:
        features = representation.encode(retimed(take.motion.cropped(span.start, span.stop), tempo))
        rest += captioned(features, span.captions, config.crop_frames)

    lacking = [
        PriorExample(features, each.captions, each.frequency, arms_free=True)
        for name, each in COURSES.items()
        if name not in courses
        for features in base[name]
    ]
    kept = _unlike(prior, [base[name] for name in courses if name == COURSES[name].stride])
    if prior:  # a run or a side step is so like a walk that it takes many examples to keep them apart
        prior = with_total_frequency(kept, 1 - _LACKING_SHARE) + with_total_frequency(lacking, _LACKING_SHARE)
    legs = leg_share([example.features for example in courses[course]], base[course]) if course in courses else None
    return Lesson(examples + with_total_frequency(rest, _OTHER_SHARE), prior, tempo=tempo, leg_share=legs)


def _base_courses(pipe: StylizedMotionPipeline, frames: int) -> dict[str, list[Tensor]]:
    counts = {name: round(_BASE_WALKS * max(1, course.frequency)) for name, course in COURSES.items()}
    prompts = [prompt for name, count in counts.items() for prompt in COURSES[name].captions[:count]]
    motions = iter(generated(pipe, prompts, [frames] * len(prompts)))
    return {name: [next(motions) for _ in range(count)] for name, count in counts.items()}


def _unlike(prior: Sequence[PriorExample], walks: Sequence[Sequence[Tensor]]) -> list[PriorExample]:
    """The prior without the actions that look like one of the `walks`: their plain legs would dilute the style's."""
    shown, by_action, kept = [(gait_of(each), _direction(each)) for each in walks], defaultdict(list), []
    for example in prior:
        by_action[example.captions].append(example)
    for group in by_action.values():
        own = [example.features for example in group]
        alike = [gait for gait, direction in shown if group[0].arms_free and direction @ _direction(own) > 0.9]
        if not any(gait.distance(gait_of(own)) < _SAME_GAIT for gait in alike):
            kept += group
    return kept


def _direction(motions: Sequence[Tensor]) -> Tensor:
    """The mean direction of travel (2,), as the body sees it. It is shorter than 1 if the direction varies."""
    steps = torch.cat(list(motions))[:, ft.STEP]
    return steps.sum(dim=0) / steps.norm(dim=1).sum().clamp(min=1e-6)


def _action_lesson(
    phrase: str, pipe: StylizedMotionPipeline, takes: Sequence[Take], prior: list[PriorExample]
) -> Lesson:
    encode, motions = pipe.transformer.representation.encode, action_data.performances(takes)
    written = [caption for take in takes for span in take.spans for caption in span.captions]
    captions = (*action_data.wordings(phrase), *written)
    examples = [Example(encode(motion), captions, 2) for motion in motions]
    examples += [Example(encode(action_data.held(motion)), captions) for motion in motions]
    frames = min(statistics.median(len(motion.joints) for motion in motions), pipe.transformer.config.max_frames)
    return Lesson(examples, prior and _rivals(phrase, pipe, prior), action=TaughtAction(phrase, frames / FPS))


def _rivals(phrase: str, pipe: StylizedMotionPipeline, prior: Sequence[PriorExample]) -> list[PriorExample]:
    """The prior without the action that is being taught, and with most weight on those whose words are like its own."""
    names = [example.captions[0] for example in prior]
    vectors = embed([phrase, *names], lambda texts: [each.float().cpu().numpy() for each in pipe.encode_prompt(texts)])
    centred = normalize(torch.from_numpy(vectors - vectors.mean(axis=0)), dim=1)
    rivals = []
    for example, name, cosine in zip(prior, names, (centred[1:] @ centred[0]).tolist(), strict=True):
        if cosine < _SAME_WORDS:
            captions = (*example.captions, *action_data.wordings(name)[2:7:2])
            rivals.append(replace(example, captions=captions, frequency=example.frequency * _RIVALRY**cosine))
    return rivals or list(prior)
