"""Which way is up, forward and left in a rig's world."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mdm_diffusers.motion.rotations import basis
from mdm_diffusers.rigs.body import Humanoid, leftward, limb_length, rise, stands, trunk
from mdm_diffusers.rigs.mapping import AXES

DIRECTIONS = torch.cat([torch.eye(3), -torch.eye(3)])  # in the order of AXES


def axis_name(direction: Tensor) -> str:
    return AXES[int((DIRECTIONS @ direction).argmax())]


def rest_axes(rest: Tensor, positions: Tensor, body: Humanoid) -> Tensor | None:
    """Left, up and their cross product as columns, if the rest pose is a standing person and not bones on one axis."""
    hips, shoulders = leftward(rest, body.legs), leftward(rest, body.arms)
    broad = shoulders.norm() > 0.6 * leftward(positions, body.arms).norm(dim=-1).median()
    if not (stands(rest, body.legs, body.arms) and cosine_similarity(hips, shoulders, dim=0) > 0.85 and broad):
        return None
    up = _snapped(trunk(rest, body.legs, body.arms) + rise(rest, body.legs), 0.95)
    return basis(normalize(torch.linalg.cross(up, torch.linalg.cross(_snapped(hips, 0.99), up)), dim=0), up)


def _snapped(vector: Tensor, cosine: float) -> Tensor:
    """The direction of `vector`, or the world axis that is this near to it."""
    nearness, axis = (DIRECTIONS @ normalize(vector, dim=0)).max(dim=0)
    return DIRECTIONS[axis] if nearness > cosine else normalize(vector, dim=0)


def find_up(positions: Tensor, body: Humanoid, at_rest: Tensor | None, declares_y: bool) -> Tensor:
    """The world axis with the most signs of being up. No one sign will do: a person who lies looks upright.

    Args:
        at_rest: The result of `rest_axes`.
        declares_y: The format says that Y is up, which most of its files obey.
    """
    heights = positions[:, sorted(body.joints())] @ DIRECTIONS.T / limb_length(positions, body.legs)  # in legs
    lowest = heights.amin(dim=1)
    stature = normalize(trunk(positions, body.legs, body.arms) + rise(positions, body.legs), dim=-1)
    upright = ((stature @ DIRECTIONS.T).clamp(min=0) ** 4).mean(dim=0)
    unevenness = (lowest - lowest.median(dim=0).values).abs()
    level_floor, contact = ((unevenness < limit).float().mean(dim=0) for limit in (0.25, 0.025))
    sinkage = 0.2 if at_rest is None else 0.08  # lenient where there is less else to go by
    floor_at_zero = (torch.minimum(lowest + sinkage, 0.22 - lowest) / 0.05).clamp(0, 1).mean(dim=0)
    as_at_rest = 0 if at_rest is None else (DIRECTIONS @ at_rest[:, 1]).clamp(min=0)
    custom = torch.tensor([0, 0.2 + declares_y, 0.1, 0, 0, 0])
    return DIRECTIONS[(upright + 0.45 * contact + level_floor + floor_at_zero + 1.1 * as_at_rest + custom).argmax()]
