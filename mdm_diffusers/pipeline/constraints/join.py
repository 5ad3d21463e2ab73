"""Starting from another clip's first pose, and ending in one."""

import math

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.joins import gap, lead_in, lead_out
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.track import Track
from mdm_diffusers.pipeline.constraints.steering import Peek, Steering
from mdm_diffusers.request import Join

_GIVEN_FRAMES = 3
_DRIFT = 0.35  # metres. A clip that travels less from a pose to the same pose is brought back to where it began.
_SECONDS = 0.15  # that it takes to get from a pose into an action, or back


class JoinSteering(Steering[Join]):
    """The model is given the first and last frames."""

    @property
    def extra_seconds(self) -> float:  # type: ignore[override]
        return _SECONDS * sum(each is not None for each in (self.constraint.start, self.constraint.end))

    def start(self, peek: Peek) -> None:
        self.given = torch.full((self.plan.frames, ft.NUM_FEATURES), math.nan)
        start, end = self.constraint.start, self.constraint.end
        is_round_trip = start is not None and end is not None and gap(start.joints[0], end.joints[0]) < 0.02
        self._comes_back = is_round_trip and not self.plan.loop and self.plan.frames > 1
        count = min(_GIVEN_FRAMES, (self.plan.frames + 1) // 2)
        if end is not None and not self.plan.loop:
            self.given[-count:] = self._features(lead_in(end, 2 * count))[-count:]
        if start is not None:
            self.given[:count] = self._features(lead_out(start, 2 * count))[:count]

    def _features(self, motion: Motion) -> Tensor:
        """Features that are seen from +Z, as an action's are, even if the body stands side-on."""
        return self.encoded(motion, torch.zeros(len(motion.joints)))

    def apply(self, prediction: Tensor, snr: float) -> None:
        assert self.given is not None
        if self._comes_back and abs((track := Track.of(prediction[:-1])).places[-1]) < _DRIFT:
            end = np.array([len(prediction) - 1])
            prediction[:-1, ft.TRACK] = track.through(end, Track(np.zeros(1), track.headings[end])).steps()
        if snr < math.inf:
            poses = self.given.isfinite() & (ft.FEATURE_PARTS != ft.TRAJECTORY)
            prediction[poses] = self.given[poses]
