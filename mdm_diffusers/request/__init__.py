"""What is asked for. Nothing here imports torch, so a command can refuse a bad request at once."""

from mdm_diffusers.request.constraints import (
    Constraint,
    Edit,
    FollowPath,
    Join,
    KeepPace,
    MatchSteps,
    ReachTargets,
    constraints_of,
)
from mdm_diffusers.request.request import Request, Segment

__all__ = [
    "Constraint",
    "Edit",
    "FollowPath",
    "Join",
    "KeepPace",
    "MatchSteps",
    "ReachTargets",
    "Request",
    "Segment",
    "constraints_of",
]
