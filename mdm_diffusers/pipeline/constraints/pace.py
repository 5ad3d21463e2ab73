"""Travelling in a straight line, and closing a loop."""

import math

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.track import Track
from mdm_diffusers.pipeline.constraints.steering import SETTLED, STILL, Peek, Steering, bearing, given_trajectory
from mdm_diffusers.request import KeepPace


class PaceSteering(Steering[KeepPace]):
    """With no speed, the body keeps its own: along one of eight directions, on the spot, or in whole circles.

    A loop of one segment that travels is made to start with the left foot ahead.
    """

    def top_speed(self, frames: int | None = None) -> float:
        return (self.constraint.speed or 0) / self.plan.request.size

    def start(self, peek: Peek) -> None:
        if self.constraint.speed is not None:
            steps = self.top_speed() / FPS * np.exp(1j * bearing(peek())) * self.plan.timing.durations()
            self._step = steps.mean()
            self.given = given_trajectory(torch.from_numpy(np.c_[0 * steps.real, steps.imag, steps.real]).float())

    def apply(self, prediction: Tensor, snr: float) -> None:
        if self.given is None and snr < SETTLED:  # it may yet turn out to be a circle
            return
        if self.given is not None and not self.plan.model.config.known_parts:
            prediction[:, ft.TRACK] = self.given[:, ft.TRACK]
        turns, frames = prediction[:, ft.TURN], len(prediction)
        laps = round(turns.sum().item() / math.pi) if self.given is None else 0
        turns -= (turns.sum() - laps * math.pi) / frames
        track = Track.of(prediction)
        facing = np.exp(1j * track.headings[1:].mean())
        step = track.places[-1] / frames / facing
        if self.given is not None:
            step = self._step
        elif laps or abs(step) < STILL:
            step = 0
        else:
            step = abs(step) * np.exp(1j * np.round(np.angle(step) / (np.pi / 4)) * np.pi / 4)
        end = np.array([frames])
        goal = Track(end * step * facing, track.headings[end])
        prediction[:, ft.TRACK] = track.through(end, goal).steps()
        if self.plan.loop and len(self.plan.prompts) == 1 and snr == math.inf and step:
            lead = ft.local_joints(prediction)[:, [sk.L_ANKLE, sk.R_ANKLE], ::2].diff(dim=1)[:, 0]
            prediction[:] = prediction.roll(-int((lead[:, 0] * step.imag + lead[:, 1] * step.real).argmin()), dims=0)

    def origin(self, features: Tensor) -> tuple[complex, float]:
        headings = Track.of(features).headings
        return 0, -headings[1:].mean() if abs(headings[-1]) < math.pi else 0.0
