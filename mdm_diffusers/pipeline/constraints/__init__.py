"""Enforcing a request's constraints. A new kind is a `Constraint`, a `Steering`, and a line here."""

from collections.abc import Callable
from typing import Any

from mdm_diffusers.pipeline.constraints.edit import EditSteering
from mdm_diffusers.pipeline.constraints.join import JoinSteering
from mdm_diffusers.pipeline.constraints.pace import PaceSteering
from mdm_diffusers.pipeline.constraints.path import PathSteering
from mdm_diffusers.pipeline.constraints.restyle import RestyleSteering
from mdm_diffusers.pipeline.constraints.steering import Steering
from mdm_diffusers.pipeline.constraints.steps import StepSteering
from mdm_diffusers.pipeline.constraints.targets import TargetSteering
from mdm_diffusers.request import Constraint, Edit, FollowPath, Join, KeepPace, MatchSteps, ReachTargets

STEERINGS: dict[type[Constraint], Callable[[Any, Any], Steering]] = {
    Edit: lambda edit, plan: (RestyleSteering if edit.keeps_nothing else EditSteering)(edit, plan),
    FollowPath: PathSteering,
    Join: JoinSteering,
    KeepPace: PaceSteering,
    MatchSteps: StepSteering,
    ReachTargets: TargetSteering,
}
