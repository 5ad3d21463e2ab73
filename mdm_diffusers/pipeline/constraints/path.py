"""Following waypoints."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.track import Track
from mdm_diffusers.motion.waypoints import Route
from mdm_diffusers.pipeline.constraints.steering import Peek, Steering, bearing, given_trajectory, replanted
from mdm_diffusers.request import FollowPath


class PathSteering(Steering[FollowPath]):
    """A model that was trained on paths adds a gait's sway; any other gets the path as it is, as in PriorMDM."""

    @cached_property
    def _route(self) -> Route:
        return Route(self.constraint.waypoints, self.plan.request.size)

    def natural_frames(self, tempo: float) -> int:
        return self._route.frames_at(tempo)

    def top_speed(self, frames: int | None) -> float:
        return np.abs(np.diff(self._route.follow(frames)[0].places)).max() * FPS if frames else 0

    def start(self, peek: Peek) -> None:
        timing, frames = self.plan.timing, self.plan.frames
        world, arrivals = self._route.follow(timing.played_frames, bearing(self.plan.prompts, peek))
        arrivals = np.array([timing.pin(frame) for frame in arrivals])
        times, played = timing.played(np.arange(frames + 1)), np.arange(len(world.places))
        self._world = Track(np.interp(times, played, world.places), np.interp(times, played, world.headings))
        between = np.arange(0, frames, FPS)
        is_clear = np.searchsorted(arrivals, between - FPS // 2) == np.searchsorted(arrivals, between + FPS // 2)
        self._pins = np.union1d(arrivals, between[is_clear])
        self.given = given_trajectory(self._world.steps())

    def apply(self, prediction: Tensor, snr: float) -> None:
        track = self._world.moved(0, 0)
        if self.plan.model.config.known_parts:
            track = Track.of(prediction).through(self._pins, track[self._pins])
        prediction[:, ft.TRACK] = track.steps()

    def origin(self, features: Tensor) -> tuple[complex, float]:
        return self._world.places[0], self._world.headings[0]

    def finish(self, motion: Motion) -> Motion:
        return replanted(motion)

    def finish_played(self, motion: Motion) -> Motion:
        """If the path decided the length, the motion ends on its last frame, and does not run on past the end."""
        return replace(motion, tail=0) if [each.num_frames for each in self.plan.request.segments] == [None] else motion
