"""A set of named clips for a game: each goes where it is told, and they join and blend."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from mdm_diffusers.files import PathLike
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.load import load_motion
from mdm_diffusers.limits import FPS, MAX_SPEED, MIN_LOOP_SECONDS
from mdm_diffusers.motion.course import movement, net_turn, peak_speed, travel
from mdm_diffusers.motion.cycles import drifting
from mdm_diffusers.motion.fingers import with_hands
from mdm_diffusers.motion.joins import closed, joined, with_room_to_join, without_waiting
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.motion.strides import at_origin, from_left_footfall, stride_frames
from mdm_diffusers.pipeline.performer import size_of
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.request import Edit, Join, KeepPace, MatchSteps, Request, Segment
from mdm_diffusers.request.clips import Clip, Relations, source_file, takes_of
from mdm_diffusers.request.directions import angle_between, asks_to_turn, direction_in
from mdm_diffusers.request.values import strengths_of

_USUAL_FRAMES = 3 * FPS  # of a clip, on a model that knows no natural lengths
_TRIAL_FRAMES = 5 * FPS  # over which a gait's stride is measured
_TRAVELS = 0.3  # metres, or metres a second of a loop, from which a clip is going somewhere
_ASTRAY, _TURNED = 50, 60  # degrees
_LIVELY = 0.2  # metres that some joint moves in any action
_BRISK = 4  # metres a second, of a hand or foot in an action that has surely kept its speed
_ATTEMPTS, _OTHER_SEED = 3, 2**62


class ClipWarning(UserWarning):
    """A clip does not do what its row says."""


def generate_clips(
    pipe: StylizedMotionPipeline,
    clips: Iterable[Clip],
    character: PathLike | None = None,
    *,
    only: Collection[str] | None = None,
    **options: Any,
) -> dict[str, Motion]:
    """A motion for each clip and variant, by name, for `export_clips`.

    Each depends only on its own row and on those that it joins, mirrors or blends with.

    Args:
        character: The one that will perform them, so that speeds hold in its world, whatever the length of its legs.
        only: The names of the takes to make, if not all.
        options: `num_inference_steps`, `guidance_scale`, `style_guidance` and `callback_on_step_end`.
    """
    takes = {take.name: take for take in takes_of(clips)}
    if missing := [name for name in only or () if name not in takes]:
        raise ValueError(f"No clip is named {missing[0]!r}.")
    relations = Relations(list(takes.values()))
    needed = set(takes if only is None else only)
    for name in reversed(relations.order):
        needed.update(relations.needs(name) if name in needed else ())
    maker = _ClipMaker(pipe, relations, character, options)
    for name in tqdm([name for name in relations.order if name in needed], "Clips", disable=None, delay=1):
        try:
            maker.make(takes[name])
        except ValueError as error:
            raise ValueError(f"Cannot make the clip {name!r}: {error}") from None
    return {name: maker.motions[name] for name in takes if only is None or name in only}


class _ClipMaker:
    """Makes takes one at a time, each after those that it needs."""

    def __init__(
        self, pipe: StylizedMotionPipeline, relations: Relations, character: PathLike | None, options: dict[str, Any]
    ) -> None:
        self._pipe, self._relations, self._options = pipe, relations, options
        self._character = None if character is None else load_character(character)
        self._takes: dict[str, Clip] = {}
        self.motions: dict[str, Motion] = {}

    def make(self, take: Clip) -> None:
        relations, self._takes[take.name] = self._relations, take
        start, end = (self._at_20_fps(each.get(take.name)) for each in (relations.starts, relations.ends))
        motion = self._generated(take, start, end) if take.is_new else self._taken(take)
        if take.mirror:
            motion = motion.mirrored()
        if take.is_new or (take.mirror and take.name in relations.originals):
            motion = motion if start else from_left_footfall(motion)
        if take.hands:
            motion = with_hands(motion, take.hands)
        if start or end:
            motion = at_frame_rate(motion, FPS)
            if end and asks_to_turn(take.prompt):
                end = end.moved(np.radians(90 * round(net_turn(motion) / 90)))
            if not (take.seconds or motion.cycle or take.name in relations.originals):
                motion = with_room_to_join(without_waiting(motion, start, end) if take.is_new else motion, start, end)
            motion = joined(motion, start, end, keeps_travel=take.speed is not None)
        own = {name: value for name in ("in_place", "root_motion") if (value := getattr(take, name)) is not None}
        self.motions[take.name] = replace(motion, **own) if own else motion
        if complaint := _complaint(take, motion):
            warnings.warn(f"The clip {take.name!r} {complaint}.", ClipWarning, stacklevel=3)

    def _at_20_fps(self, name: str | None) -> Motion | None:
        return None if name is None else at_frame_rate(self.motions[name], FPS)

    def _generate(self, request: Request) -> Motion:
        return self._pipe.generate(request, **self._options).motions[0]

    def _generated(self, take: Clip, start: Motion | None, end: Motion | None) -> Motion:
        """A new clip, before it is mirrored and before its joins are made exact."""
        request = replace(take.request(), size=size_of(self._character) if take.speed else 1)
        turns = asks_to_turn(take.prompt)
        if lead := self._relations.leads.get(take.name):
            request = self._following(request, take, self._takes[lead])
        elif take.loop and take.seconds is None and take.speed != 0 and not turns:
            request = self._one_stride(request)
        elif not (request.constraints or take.loop or turns):
            request = replace(request, constraints=[KeepPace()])
        if request.segments[0].num_frames is None and self._pipe.repertoire is None:
            request = _paced(request, _USUAL_FRAMES)
        poses = [each and (each.mirrored() if take.mirror else each) for each in (start, None if turns else end)]
        motion = self._best_attempt(request, Join(*poses), turns)
        if take.loop or (speed := peak_speed(motion)) > _BRISK:
            return motion
        styles = [
            self._pipe.extra_style(*each) for each in strengths_of(take.style).items()
        ] or self._pipe.active_styles
        if not any(each.strength for each in styles) or any(each.adapter.action for each in styles):
            return motion
        # A style that holds the arms may leave nothing of a strike. The base's own keeps its speed when it is restyled.
        segment = replace(request.segments[0], style={styles[0].adapter: 0})
        plain = self._best_attempt(
            replace(request, segments=[segment], seed=(request.seed or 0) ^ _OTHER_SEED), Join(), turns
        )
        return self._restyled(plain, take) if peak_speed(plain) > max(2 * speed, _BRISK / 2) else motion

    def _best_attempt(self, request: Request, join: Join, may_turn: bool) -> Motion:
        """The first attempt that does not turn unasked, go astray or stand idle; or else the best of a few."""
        joins, attempts = [join] if join.start or join.end else [], []
        must_move = joins and not request.loop
        for seed in [request.seed, *np.random.default_rng(request.seed).integers(2**62, size=_ATTEMPTS - 1).tolist()]:
            motion = self._generate(replace(request, constraints=[*request.constraints, *joins], seed=seed))
            stillness = _LIVELY / (1e-3 + movement(motion)) if must_move else 0
            if (fault := max(stillness, _fault(motion, request, may_turn))) <= 1:
                return motion
            if stillness > 1:  # told to begin and end at rest, a model may never leave it
                joins = []
            attempts.append((fault, motion))
        return min(attempts, key=lambda attempt: attempt[0])[1]

    def _restyled(self, motion: Motion, take: Clip) -> Motion:
        segment, edit = Segment(take.prompt, None, take.style), Edit(at_frame_rate(motion, FPS))
        restyled = self._generate(Request([segment], [edit], seed=take.seed))
        return closed(restyled) if motion.cycle else restyled

    def _one_stride(self, request: Request) -> Request:
        """The loop at the length of its own stride, and at its own speed, as a longer trial shows them."""
        pace = _pace_of(request)
        trial = self._generate(replace(_paced(request, _TRIAL_FRAMES, pace), loop=False)).cropped(FPS // 2)
        speed = travel(trial)[0] * FPS / (len(trial.joints) - 1)
        if pace.speed is None and speed < _TRAVELS:
            return request
        frames = stride_frames(trial, round(MIN_LOOP_SECONDS * FPS))
        return _paced(request, frames, replace(pace, speed=pace.speed or min(speed, MAX_SPEED)))

    def _following(self, request: Request, take: Clip, lead: Clip) -> Request:
        """The loop at the length and speed of the `lead` of its blend space, and with its footfalls."""
        motion, pace = self.motions[lead.name], _pace_of(request)
        speed = pace.speed or min(travel(motion)[0] / motion.seconds, MAX_SPEED)
        request = _paced(request, len(motion.joints), replace(pace, speed=speed))
        steps = MatchSteps(motion.mirrored() if take.mirror else motion, posture=take.manner == lead.manner)
        return replace(request, constraints=[*request.constraints, steps])

    def _taken(self, take: Clip) -> Motion:
        """A clip that is there already, restyled if the row asks for that."""
        original = self._relations.originals.get(take.name)
        motion = self.motions[original] if original else self._read(take.source)
        if motion.joints[0, PELVIS, ::2].norm() > _TRAVELS:
            motion = at_origin(motion)
        if take.seconds and not motion.cycle:
            motion = motion.cropped(0, max(1, round(take.seconds * motion.fps)))
        if take.loop:
            motion = closed(motion)
        if take.speed is not None and not original:
            motion = _at_speed(motion, take.speed / size_of(self._character), take)
        has_style = take.style or (take.prompt and self._pipe.active_styles and not original)
        return self._restyled(motion, take) if has_style and not isinstance(take.mirror, str) else motion

    def _read(self, source: Any) -> Motion:
        if isinstance(source, Motion):
            return source
        if file := source_file(source):
            return load_motion(file[0], clip=file[1], fps=None)
        if not isinstance(source, str) or self._character is None:
            raise ValueError(f"its source {source!r} is no file or clip of the set, and there is no character.")
        return load_motion(self._character, clip=source, fps=None)


def _pace_of(request: Request) -> KeepPace:
    return next((each for each in request.constraints if isinstance(each, KeepPace)), KeepPace())


def _asked_direction(request: Request) -> float | None:
    direction = _pace_of(request).direction
    return direction_in(request.segments[0].prompt) if direction is None else direction


def _paced(request: Request, frames: int | None, pace: KeepPace | None = None) -> Request:
    segment = replace(request.segments[0], num_frames=frames)
    return replace(request, segments=[segment], constraints=request.constraints if pace is None else [pace])


def _at_speed(motion: Motion, speed: float, take: Clip) -> Motion:
    """The motion with this speed in place of its own travel, as for a cycle that was made on the spot."""
    (metres, own), direction = travel(motion), _asked_direction(take.request())
    direction = own * (metres > _TRAVELS) if direction is None else direction
    change = speed * np.exp(1j * np.radians(direction)) - metres / motion.seconds * np.exp(1j * np.radians(own))
    return drifting(motion, torch.tensor([change.imag, 0, change.real]))


def _fault(motion: Motion, request: Request, may_turn: bool) -> float:
    """How far an attempt turns or strays, as a multiple of what is allowed."""
    (metres, direction), asked = travel(motion), _asked_direction(request)
    astray = 0.0
    if asked is not None and _pace_of(request).speed is None:  # a speed is kept whatever the model does
        astray = max(angle_between(direction, asked) / _ASTRAY, _TRAVELS / (1e-3 + metres))
    return max(astray, 0 if may_turn else abs(net_turn(motion)) / _TURNED)


def _complaint(take: Clip, motion: Motion) -> str | None:
    (metres, direction), named = travel(motion), take.named_direction()
    if take.is_new and not asks_to_turn(take.prompt) and abs(turn := net_turn(motion)) > 2 * _TURNED:
        return f"turns by {abs(turn):.0f} degrees. Try another seed"
    if metres < _TRAVELS:
        has_direction = take.is_new and take.speed is None and (take.direction, named) != (None, None)
        return "hardly travels, though it has a direction. Give it a speed, or another seed" if has_direction else None
    for asked, where in ((named, "prompt"), (take.direction, "direction")):
        if asked is not None and angle_between(direction, asked) > _ASTRAY:
            return f"travels at {direction:.0f} degrees to the left of ahead, but its {where} says {asked:.0f}"
    return None
