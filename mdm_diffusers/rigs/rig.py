"""Any skeleton and its animation, as files hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from mdm_diffusers.motion.rotations import rotate

MAX_JOINTS = 1000
MAX_DEPTH = 200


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

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.parents]
        for joint, parent in enumerate(self.parents[1:], start=1):
            children[parent].append(joint)
        return children

    def subtree(self, joint: int) -> list[int]:
        """`joint` and all below it, nearest first."""
        joints = [joint]
        for parent in joints:
            joints.extend(self.children[parent])
        return joints

    def fork(self, first: int, second: int) -> int:
        """The last joint above both."""
        return max(set(self.lineage(first)) & set(self.lineage(second)))

    def select(self, joints: list[int]) -> "Rig":
        """The rig with only `joints`, which are in order and include their parents."""
        index = {joint: number for number, joint in enumerate(joints)} | {-1: -1}
        names, parents = tuple(self.names[j] for j in joints), tuple(index[self.parents[j]] for j in joints)
        return Rig(names, parents, self.offsets[joints], None if self.rotations is None else self.rotations[joints])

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

    @property
    def num_frames(self) -> int:
        return len(self.rotations)

    def select(self, frames: Sequence[int], joints: list[int] | None = None) -> "Animation":
        """Only these frames, and only these joints (see `Rig.select`). `fps` is left as it is."""
        joints = joints or list(range(len(self.rig.names)))
        index = torch.tensor(frames)[:, None], torch.tensor(joints)
        return Animation(self.rig.select(joints), self.rotations[index], self.translations[index], self.fps)

    def cropped(self, frames: slice) -> "Animation":
        return Animation(self.rig, self.rotations[frames], self.translations[frames], self.fps)

    def world(self) -> tuple[Tensor, Tensor]:
        """World rotations (frames, joints, 3, 3) and positions (frames, joints, 3)."""
        rotations, positions = [self.rotations[:, 0]], [self.translations[:, 0]]
        for joint, parent in enumerate(self.rig.parents[1:], start=1):
            rotations.append(rotations[parent] @ self.rotations[:, joint])
            positions.append(positions[parent] + rotate(rotations[parent], self.translations[:, joint]))
        return torch.stack(rotations, dim=1), torch.stack(positions, dim=1)


class RigFrames(Protocol):
    """Frames of a rig's motion: an `Animation`, or a file that converts only the frames and joints asked for."""

    @property
    def rig(self) -> Rig: ...
    @property
    def fps(self) -> float: ...
    @property
    def num_frames(self) -> int: ...
    def select(self, frames: Sequence[int], joints: list[int] | None = None) -> Animation: ...


def spread(frames: range, count: int) -> range:
    """At most `count` of the frames, evenly spaced."""
    return frames[:: -(-len(frames) // count)]
