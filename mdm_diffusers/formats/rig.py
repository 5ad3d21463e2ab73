"""Any skeleton and its animation, as files hold them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdm_diffusers.motion.rotations import rotate


@dataclass(frozen=True, eq=False)
class Rig:
    """A tree of joints, parents before children.

    Attributes:
        names: One per joint; any may be empty. BVH's End Site is a joint with no name; glTF's leaves have none.
        parents: Index of each joint's parent; -1 for the root.
        offsets: (joints, 3) rest position in the parent's frame, in the file's units.
        rotations: (joints, 3, 3) rest rotation relative to the parent, as in glTF. BVH has none.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    offsets: Tensor
    rotations: Tensor | None = None

    def lineage(self, joint: int) -> list[int]:
        """The joints from the root down to `joint`."""
        chain = [joint]
        while self.parents[chain[-1]] >= 0:
            chain.append(self.parents[chain[-1]])
        return chain[::-1]

    def at_rest(self) -> "Animation":
        """One frame in the rest pose."""
        rotations = torch.eye(3).expand(len(self.names), 3, 3) if self.rotations is None else self.rotations
        return Animation(self, rotations[None], self.offsets[None], fps=1)


@dataclass(frozen=True, eq=False)
class Animation:
    """A rig in motion.

    Attributes:
        rotations: (frames, joints, 3, 3) relative to the parent.
        translations: (frames, joints, 3) position in the parent's frame, which replaces the rig's offset.
    """

    rig: Rig
    rotations: Tensor
    translations: Tensor
    fps: float

    def world(self) -> tuple[Tensor, Tensor]:
        """World rotations (frames, joints, 3, 3) and positions (frames, joints, 3)."""
        rotations, positions = [self.rotations[:, 0]], [self.translations[:, 0]]
        for joint, parent in enumerate(self.rig.parents[1:], start=1):
            rotations.append(rotations[parent] @ self.rotations[:, joint])
            positions.append(positions[parent] + rotate(rotations[parent], self.translations[:, joint]))
        return torch.stack(rotations, dim=1), torch.stack(positions, dim=1)
