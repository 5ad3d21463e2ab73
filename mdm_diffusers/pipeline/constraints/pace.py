"""Travelling in a straight line, and closing a loop."""

import math

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.signals import blur
from mdm_diffusers.motion.strides import left_lead, with_legs_apart
from mdm_diffusers.motion.track import Track
from mdm_diffusers.pipeline.constraints.steering import (
    SETTLED,
    STILL,
    Peek,
    Steering,
    bearing,
    given_trajectory,
    named_bearing,
    replanted,
)
from mdm_diffusers.request import Join, KeepPace

_SLOWEST_GAIT = 0.5 / FPS  # metres a frame, for a loop that has a direction and no speed
_ASTRAY = math.radians(25)  # a body that heads further than this from its direction has to be told the way


class PaceSteering(Steering[KeepPace]):
    """A loop with no speed or direction keeps its own: along one of eight directions, on the spot, or in whole circles.

    A loop of one segment that travels is made to start as the left foot lands.
    """

    _step: complex | None = None  # the mean travel in a frame, as in a `Track`, if that is decided beforehand

    def top_speed(self, frames: int | None = None) -> float:
        return (self.constraint.speed or 0) / self.plan.request.size

    def start(self, peek: Peek) -> None:
        plan, direction = self.plan, self.constraint.direction
        self._bearing = named_bearing(plan.prompts) if direction is None else math.radians(direction)
        if self.constraint.speed is not None:
            distances = self.top_speed() / FPS * plan.timing.durations()
        elif plan.loop and self._bearing:  # straight ahead, the model needs no telling and finds its own pace
            distances = np.full(plan.frames, max(peek()[:, ft.STEP].mean(dim=0).norm().item(), _SLOWEST_GAIT))
        else:
            return
        if self._bearing is None:
            self._bearing = bearing(plan.prompts, peek) if distances.any() else 0
        self._tell(steps := distances * np.exp(1j * self._bearing))
        self._step = steps.mean()

    def _tell(self, steps: np.ndarray) -> None:
        self.given = given_trajectory(torch.from_numpy(np.c_[0 * steps.real, steps.imag, steps.real]).float())

    def apply(self, prediction: Tensor, snr: float) -> None:
        if self._step is None and not self.plan.loop:
            return self._aim(prediction, snr)
        if self.given is None and snr < SETTLED:  # it may yet turn out to be a circle
            return
        if self.given is not None and not self.plan.model.config.known_parts:
            prediction[:, ft.TRACK] = self.given[:, ft.TRACK]
        turns, frames = prediction[:, ft.TURN], len(prediction)
        laps = round(turns.sum().item() / math.pi) if self._bearing is None else 0
        turns -= (turns.sum() - laps * math.pi) / frames
        track = Track.of(prediction)
        facing = np.exp(1j * track.headings[1:].mean())
        step = track.places[-1] / frames / facing
        if self._step is not None:
            step = self._step
        elif self._bearing == 0:
            step = max(step.real, _SLOWEST_GAIT)
        elif laps or abs(step) < STILL:
            step = 0
        else:
            step = abs(step) * np.exp(1j * np.round(np.angle(step) / (np.pi / 4)) * np.pi / 4)
        end = np.array([frames])
        goal = Track(end * step * facing, track.headings[end])
        prediction[:, ft.TRACK] = track.through(end, goal).steps()
        is_joined = any(isinstance(each, Join) for each in self.plan.request.constraints)
        if self.plan.loop and len(self.plan.prompts) == 1 and snr == math.inf and step and not is_joined:
            lead = left_lead(ft.local_joints(prediction), (step.imag, step.real))
            prediction[:] = prediction.roll(-int(lead.argmax()), dims=0)

    def _aim(self, prediction: Tensor, snr: float) -> None:
        """Keep the action's own starts and stops, but take out its turn, and swing its travel onto the direction."""
        turns = prediction[:, ft.TURN]
        turns -= turns.mean() if snr >= SETTLED else turns.clone()
        steps = torch.complex(*prediction[:, ft.STEP].flip(1).T)
        travel = Track.of(prediction).places[-1]
        if self._bearing is None or abs(travel) < STILL * FPS:
            return
        swing = np.exp(1j * self._bearing) * abs(travel) / travel
        prediction[:, ft.STEP] = torch.view_as_real(steps * complex(swing)).flip(1)
        if snr < SETTLED and abs(np.angle(swing)) > _ASTRAY:
            self._tell(blur(steps, 6).numpy() * swing)

    def origin(self, features: Tensor) -> tuple[complex, float]:
        headings = Track.of(features).headings
        is_steady = self.plan.loop or self._step is not None
        return 0, -headings[1:].mean() if is_steady and abs(headings[-1]) < math.pi else 0.0

    def finish(self, motion: Motion) -> Motion:
        if not (step := self._step):
            return motion
        is_sideways = abs(step.imag) > abs(step) / 2
        return replanted(with_legs_apart(motion, (step.imag, step.real)) if is_sideways else motion)
