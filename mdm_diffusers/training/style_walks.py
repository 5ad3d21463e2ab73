"""A style's locomotion: the steady stretches in its clips, their tempo, and walks along other paths made from them.

Clips mostly show one straight walk. Bent along the base's own turns and circles, and played in reverse, it gives
examples of those too, with the style's real legs.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import find_objects, label
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.gait import Gait, measure_gait, step_starts
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_HINGES
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.representations import Representation
from mdm_diffusers.motion.signals import blur
from mdm_diffusers.training.batches import Example, with_total_frequency
from mdm_diffusers.training.clips import MIN_FRAMES, Span, Take
from mdm_diffusers.training.style_data import performed_spans
from mdm_diffusers.training.wording import mirror_caption, sentences


@dataclass(frozen=True)
class Course:
    """A way to travel: the kind of `Stride` that it is made from, how often it is drawn, and its phrases."""

    stride: str
    frequency: float
    phrases: str

    @property
    def prompt(self) -> str:
        return "a person " + self.phrases.split("|")[0].replace("*", "s")

    @property
    def captions(self) -> tuple[str, ...]:
        keywords = self.phrases.replace("*", "").split("|")
        clip_names = [f"{keyword} {ending}" for keyword in keywords[:2] for ending in ("cycle", "loop", "animation")]
        return (*sentences(self.phrases, 6, varied=True), *keywords, *clip_names)


def _both_sides(name: str, course: Course) -> dict[str, Course]:
    mirrored = Course(mirror_caption(course.stride), course.frequency, mirror_caption(course.phrases))
    return {name: course, mirror_caption(name): mirrored}


COURSES = {
    "walk": Course(
        "walk",
        6,
        "walk* forward|walk*|walk* straight ahead|walk* along|go* for a walk|take* steps forward|move* forward"
        "|walk* in a straight line|walk* on|stroll*",
    ),
    **_both_sides("turn left", Course("walk", 1, "walk* and turn* left|walk* forward, then turn* to the left")),
    **_both_sides("circle clockwise", Course("walk", 1, "walk* in a clockwise circle|walk* around clockwise")),
    "walk backwards": Course("walk backwards", 1.5, "walk* backwards|walk* backward|step* backwards|back* away"),
    **_both_sides("walk left", Course("walk left", 0.7, "walk* sideways to the left|strafe* left|sidestep* left")),
    "run": Course("run", 1.5, "run*|run* forward|jog*|run* straight ahead"),
}
_DIRECTIONS = {"": 0, " left": 90, " right": -90, " backwards": 180}  # degrees to the left of ahead
_ONLY_TRAVELS = re.compile(r"(?!.*(,|\band\b|\bthen\b|\bwhile\b)).*\b(walk|run|jog|sprint)", re.I)
_RUNS = re.compile(r"\b(run|jog|sprint)", re.I)
_RUNNING, _CAPTIONED_RUNNING = 2.3, 1.75  # m/s
_MAX_TURNING = math.radians(70)  # a second
# Limbs that move twice as fast in a walk move about 1.75 times as fast in the same performer's other actions.
_TEMPO_EXPONENT, _TEMPO_RANGE = 0.8, (0.5, 1.5)
_MAX_CADENCE = 3.6  # steps a second that a model at 20 fps can still learn
_WINDOWS = 48  # for each course


@dataclass(frozen=True)
class Stride:
    """Steady travel. Its `kind` is "walk" or "run", and then "backwards", "left" or "right" if not forwards."""

    kind: str
    motion: Motion


@dataclass(frozen=True, kw_only=True)
class CourseExample(Example):
    """A style's strides, made to turn as the `guide` does: the base's motion on the same course, with its prompt."""

    guide: Example

    def altered(self, amount: float, swing: float) -> "CourseExample":
        """With each feature's mean that `amount` of the way from the guide's, and its movement scaled by `swing`."""
        mean = self.features.mean(dim=0)
        features = self.guide.features.mean(dim=0).lerp(mean, amount) + swing * (self.features - mean)
        features[:, ft.TURN] = self.guide.features[:, ft.TURN]
        return replace(self, features=features)


def split_strides(takes: Sequence[Take]) -> tuple[list[Stride], list[tuple[Take, Span]]]:
    """The steady travel in the takes, and the spans that mostly show something else.

    Steps in those, as on the way to pick something up, count only if no span is mostly travel.
    """
    travel, passing, others = [], [], []
    for take in takes:
        for span in performed_spans(take):
            strides = _strides(take, span)
            is_travel = sum(len(stride.motion.joints) for stride in strides) >= 0.4 * (span.stop - span.start)
            if is_travel and (not span.captions or any(map(_ONLY_TRAVELS.match, span.captions))):
                travel += strides
            else:
                passing += strides
                others.append((take, span))
    return travel or passing, others


def _strides(take: Take, span: Span) -> list[Stride]:
    features = take.features[span.start : span.stop]
    turning, sideways, forward = (FPS * blur(features[:, ft.TRACK], FPS // 2)).T
    speed, angle = sideways.hypot(forward), sideways.atan2(forward)
    steady = (speed > max(0.15, 0.4 * speed.quantile(0.8))) & (2 * turning.abs() < _MAX_TURNING)
    steady &= features[:, ft.HEIGHT.start] > 0.45
    running = _CAPTIONED_RUNNING if _RUNS.search(" ".join(span.captions)) else _RUNNING
    strides = []
    for direction, degrees in _DIRECTIONS.items():
        heads_there = steady & ((angle - math.radians(degrees)).cos() > math.cos(math.radians(45)))
        for (frames,) in find_objects(label(heads_there.numpy())[0]):
            if frames.stop - frames.start >= min(FPS, max(MIN_FRAMES, 0.8 * len(features))):
                kind = ("run" if speed[frames].mean() > running else "walk") + direction
                strides.append(Stride(kind, take.motion.cropped(span.start + frames.start, span.start + frames.stop)))
    return strides


def main_strides(strides: Sequence[Stride]) -> tuple[str, list[Motion]]:
    """The first of `COURSES` that the strides show, and those strides: what a styled gait is compared with."""
    for name in ("walk", "run", *COURSES):
        if motions := [stride.motion for stride in strides if stride.kind == name]:
            return name, motions
    return "walk", []


def measure_tempo(style: Gait, base: Gait) -> float:
    """The pace of a style as a multiple of the base's, from how fast the limbs move in the same kind of travel."""
    tempo = max((style.vigour / max(base.vigour, 1e-3)) ** _TEMPO_EXPONENT, min(1, style.cadence / _MAX_CADENCE))
    return round(float(np.clip(tempo, *_TEMPO_RANGE)), 2)


def leg_share(style: Sequence[Tensor], base: Sequence[Tensor]) -> float:
    """How much of the difference between two sets of walks, as features, lies in the legs and not the upper body."""
    joints = [ft.local_joints(torch.cat(list(each))) for each in (style, base)]
    (std, mean), (base_std, base_mean) = (torch.std_mean(each - each[:, :1], dim=0) for each in joints)
    gaps = (mean - base_mean).norm(dim=-1) + 2 * (std - base_std).norm(dim=-1)
    legs, upper = gaps[[*LIMB_HINGES[:2], *ANKLES]].mean(), gaps[sk.NECK :].mean()
    return round((legs / (legs + upper + 1e-9)).clamp(0.01, 0.99).item(), 2)


def gait_of(features: Sequence[Tensor]) -> Gait:
    return measure_gait([Motion(ft.features_to_joints(each)) for each in features])


def retimed(motion: Motion, tempo: float) -> Motion:
    """The motion at the pace from which playing it at `tempo` gives it back."""
    return replace(motion, fps=FPS / tempo).resampled(FPS)


def course_examples(
    strides: Sequence[Stride], base: Mapping[str, Sequence[Tensor]], representation: Representation
) -> dict[str, list[CourseExample]]:
    """Examples for each course that the strides can serve.

    They turn as the `base`'s features for that course do, which are those of its first captions.
    """
    rng, examples = np.random.default_rng(0), {}
    if not any(stride.kind == "walk backwards" for stride in strides):
        strides = [*strides, *(Stride("walk backwards", _reversed(s.motion)) for s in strides if s.kind == "walk")]
    frames = len(base["walk"][0])
    repeated = [(s.kind, len(s.motion.joints), _repeated(s.motion, representation, frames)) for s in strides]
    for name, course in COURSES.items():
        if pool := [(length, each) for kind, length, each in repeated if kind == course.stride and each is not None]:
            lengths, captions, windows = np.array([length for length, _ in pool]), course.captions, []
            for number, index in enumerate(rng.choice(len(pool), _WINDOWS, p=lengths / lengths.sum())):
                features, which = pool[index][1], number % len(base[name])
                window = features[rng.integers(len(features) - frames + 1) :][:frames].clone()
                window[:, ft.TURN] = base[name][which][:, ft.TURN]
                windows.append(CourseExample(window, captions, guide=Example(base[name][which], (captions[which],))))
            examples[name] = with_total_frequency(windows, course.frequency)
    return examples


def _reversed(motion: Motion) -> Motion:
    return motion.at(torch.arange(len(motion.joints) - 1, -1, -1, dtype=torch.float64))


def _repeated(motion: Motion, representation: Representation, frames: int) -> Tensor | None:
    """At least `frames` features. Too few are looped between the two frames, far enough apart, that are most alike.

    Without a step of each foot there are none, as the loop would glide along in one stance.
    """
    features, steps = representation.encode(motion), step_starts(motion.joints).cumsum(dim=0)
    if len(features) >= frames:
        return features
    is_cycle = (steps - steps[:, None] >= 2).triu(len(features) // 2)
    if not is_cycle.any():
        return None
    states = torch.cat([features[:, ft.POSITIONS], 3 * features[:, ft.VELOCITIES]], dim=1)
    first, last = divmod(int(torch.cdist(states, states).where(is_cycle, math.inf).argmin()), len(states))
    progress = torch.arange(last - first)[:, None] / (last - first)
    cycle = features[first:last] - (features[last] - features[first]) * progress
    return cycle[torch.arange(frames + len(cycle)) % len(cycle)]
