"""Bringing hands and feet to places in the world."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.limits import FPS
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.reaching import TIPS, Goal, reached
from mdm_diffusers.motion.waypoints import Waypoint
from mdm_diffusers.pipeline.constraints.steering import Peek, Steering
from mdm_diffusers.request import FollowPath, ReachTargets
from mdm_diffusers.request.constraints import LIMBS, LimbTarget, check_in_time

TOLERANCE = 0.03  # metres
_NEAR, _FAR = 0.45, 0.75  # metres from the pelvis: where a body stops for a target, and how far it reaches from there
_TURN_RATE = 2.0  # radians a second
_ARRIVAL = 0.3  # seconds before a target's time at which the body is there


class TargetWarning(UserWarning):
    """A hand or foot cannot get to its target."""


def goals_of(targets: Sequence[LimbTarget], frames: int, size: float = 1) -> list[Goal]:
    """A goal for each frame of each target, on a body that is `size` times smaller than its performer."""
    goals = []
    for limb, x, y, z, time, until in targets:
        check_in_time(until or time, frames)
        first, last = (min(round(each * FPS), frames - 1) for each in (time, until or time))
        goals += [Goal(frame, LIMBS.index(limb), torch.tensor([x, y, z]) / size) for frame in range(first, last + 1)]
    return goals


def warn_of_miss(goals: Sequence[Goal], misses: Tensor) -> None:
    """`misses` are in metres, one for each goal."""
    if misses.max() > TOLERANCE:
        worst = goals[int(misses.argmax())]
        warnings.warn(
            f"The {LIMBS[worst.limb].replace('_', ' ')} misses its target at {worst.frame / FPS:g} s by "
            f"{100 * misses.max():.0f} cm. It is out of reach: lower it, or lead the path nearer to it.",
            TargetWarning,
            stacklevel=2,
        )


def approach(reach: ReachTargets, size: float) -> FollowPath:
    """A path from the origin on which the body stands within reach of each target at its time."""
    place, facing, busy = 0j, 1 + 0j, 0.0
    waypoints = [Waypoint(0, 0, 0, 0)]

    def stand(time: float) -> None:
        if time > (waypoints[-1].time or 0):
            waypoints.append(Waypoint(size * place.imag, size * place.real, time, math.degrees(np.angle(facing))))

    for target in reach.targets:
        together = [each for each in reach.targets if abs(each.time - target.time) < 2 * _ARRIVAL]
        offset = complex(np.mean([complex(each.z, each.x) for each in together])) / size - place
        is_behind = (offset / facing).real < -0.2
        if (abs(offset) > _FAR or is_behind) and target.time > busy + _ARRIVAL:
            stand(busy)
            arrival, way = max(target.time - _ARRIVAL, (busy + target.time) / 2), max(0, abs(offset) - _NEAR)
            share = min(abs(np.angle(offset / facing)) / _TURN_RATE / (arrival - busy), 0.5)  # it turns as it sets off
            facing = offset / abs(offset)
            if share > 0.1:
                place, way = place + facing * way * share / 2, way * (1 - share / 2)
                stand(busy + share * (arrival - busy))
            place += facing * way
            stand(arrival)
        busy = max(busy, (target.until or target.time) + _ARRIVAL)
    stand(max(reach.targets[-1].time, 1 / FPS))
    return FollowPath(waypoints)


class TargetSteering(Steering[ReachTargets]):
    """At each step the predicted body is bent to its targets, so that the model makes the reach part of the action."""

    def least_frames(self) -> int:
        return round(FPS * (1 + self.constraint.last_time))

    def start(self, peek: Peek) -> None:
        timing = self.plan.timing
        self._played = goals_of(self.constraint.targets, timing.played_frames, self.plan.request.size)
        self._goals = [goal._replace(frame=timing.pin(goal.frame)) for goal in self._played]

    def apply(self, prediction: Tensor, snr: float) -> None:
        if snr == math.inf:
            return
        representation, (place, heading) = self.plan.model.representation, self.plan.origin(prediction)
        plain = representation.decode(prediction).moved(heading, (place.imag, 0, place.real))
        bent = reached(plain, self._goals)
        before, after = (self.encoded(each, heading + ft.headings(prediction)) for each in (plain, bent))
        change = after - before
        change[:, ft.TRACK] = change[:, ft.CONTACTS] = 0
        prediction += change

    def finish_played(self, motion: Motion) -> Motion:
        motion = reached(motion, self._played)
        if self.plan.request.size == 1:  # a character's own limbs decide whether it misses
            tips = torch.stack([motion.joints[frame, TIPS[limb]] - place for frame, limb, place in self._played])
            warn_of_miss(self._played, tips.norm(dim=-1))
        return motion
