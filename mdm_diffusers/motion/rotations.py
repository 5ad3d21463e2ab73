"""Rotation matrices from directions. All functions are batched over leading dimensions."""

import roma
import torch
from torch import Tensor
from torch.linalg import cross, vecdot
from torch.nn.functional import normalize

MIRROR = torch.tensor([-1.0, 1.0, 1.0])  # multiplies a vector to swap left and right


def rotate(rotation: Tensor, vectors: Tensor) -> Tensor:
    """Apply rotations (..., 3, 3) to vectors (..., 3), with broadcasting."""
    return (rotation * vectors[..., None, :]).sum(dim=-1)


def arc(source: Tensor, target: Tensor) -> Tensor:
    """The shortest rotation from one direction (..., 3) to another; some half turn between opposite ones."""
    source, target = torch.broadcast_tensors(normalize(source, dim=-1), normalize(target, dim=-1))
    halfway = source + target
    across = cross(source, torch.eye(3).to(source)[source.abs().argmin(dim=-1)])
    halfway = normalize(torch.where(halfway.norm(dim=-1, keepdim=True) < 1e-6, across, halfway), dim=-1)
    quaternion = torch.cat([cross(source, halfway), (source * halfway).sum(-1, keepdim=True)], dim=-1)
    return roma.unitquat_to_rotmat(quaternion)


def yaw(angle: Tensor) -> Tensor:
    """Rotations about +Y by angles (...) in radians. A positive angle turns the body to its left."""
    return roma.rotvec_to_rotmat(angle[..., None] * angle.new_tensor([0, 1, 0]))


def mirrored(rotations: Tensor) -> Tensor:
    """Rotations (..., 3, 3) as a mirror that swaps left and right shows them."""
    return rotations * MIRROR.outer(MIRROR).to(rotations)


def slerp(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """The rotations (..., 3, 3) that lie a `share` (...) of the shortest way from `start` to `end`."""
    return start @ roma.rotvec_to_rotmat(roma.rotmat_to_rotvec(start.mT @ end) * torch.as_tensor(share)[..., None])


def basis(first: Tensor, second: Tensor) -> Tensor:
    """The rotation that takes +X to `first`, and +Y as near to `second` as it can. Both are (..., 3)."""
    x = normalize(first, dim=-1)
    z = normalize(cross(x, second.expand_as(x)), dim=-1)
    return torch.stack([x, cross(z, x), z], dim=-1)


def angle_about(axis: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The signed angle from `start` to `end`, as seen along the unit vector `axis`."""
    return torch.atan2(vecdot(cross(start, end), axis), vecdot(cross(start, axis), cross(end, axis)))
