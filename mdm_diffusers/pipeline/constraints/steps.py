"""Giving a loop the footfalls of another, so that the two can be blended."""

import math

import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.rotations import yaw
from mdm_diffusers.pipeline.constraints.steering import Peek, Steering
from mdm_diffusers.request import MatchSteps

_LEGS = [sk.L_KNEE, sk.R_KNEE, *ft.CONTACT_JOINTS]
_POSTURE = (ft.FEATURE_PARTS == ft.UPPER_BODY) & (torch.arange(ft.NUM_FEATURES) < ft.POSITIONS.stop)
_POSTURE[ft.HEIGHT] = True
_HOLD = 0.8  # the signal-to-noise ratio from which the model is left to make the steps its own


class StepSteering(Steering[MatchSteps]):
    """For all but the last steps, the legs swing as the lead's do, but along this loop's own direction."""

    def start(self, peek: Peek) -> None:
        lead, frames = self.constraint.lead, self.plan.frames
        times = torch.arange(3 * frames) * len(lead.joints) / frames
        self._lead = self.plan.model.representation.encode(lead.repeated(4).at(times))[frames : 2 * frames]

    def apply(self, prediction: Tensor, snr: float) -> None:
        if snr < _HOLD:
            own, theirs = (math.atan2(*each[:, ft.STEP].mean(dim=0).tolist()) for each in (prediction, self._lead))
            rotation = yaw(torch.tensor(own - theirs))
            for columns, first in ((ft.POSITIONS, 1), (ft.VELOCITIES, 0)):
                legs = [joint - first for joint in _LEGS]
                ours, leads = (each[:, columns].unflatten(1, (-1, 3)) for each in (prediction, self._lead))
                ours[:, legs] = ours[:, legs].mean(dim=0) + (leads - leads.mean(dim=0))[:, legs] @ rotation.T
            prediction[:, ft.CONTACTS] = self._lead[:, ft.CONTACTS]
            if self.constraint.posture:
                prediction[:, _POSTURE] += (self._lead - prediction)[:, _POSTURE].mean(dim=0)
