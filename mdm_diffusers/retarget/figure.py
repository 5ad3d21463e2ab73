"""The measurements of a user's rig, for posing it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import TOES
from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.retarget.hands import Hand, find_hand
from mdm_diffusers.retarget.to_motion import LEG_LENGTH
from mdm_diffusers.rigs.body import limb_length, middle
from mdm_diffusers.rigs.humanoid import Humanoid, Recognition
from mdm_diffusers.rigs.rig import Animation, Rig

_NEAR = 0.25  # metres, on a person


@dataclass(frozen=True, eq=False)
class Figure:
    """A recognised rig. Lengths are in its own units, and vectors in canonical axes: +X left, +Y up, +Z forward.

    Attributes:
        bones: The joints that may carry a skin, as opposed to the scene's nodes above them.
        placed: Whether the rest pose says where the figure stands, as in glTF. If not, it stands at the origin.
    """

    rig: Rig
    recognition: Recognition
    bones: frozenset[int]
    placed: bool

    @property
    def body(self) -> Humanoid:
        return self.recognition.body

    @cached_property
    def rest(self) -> Tensor:
        """Positions (joints, 3) in the rest pose."""
        return self.rig.at_rest().world()[1][0] @ self.recognition.axes

    @cached_property
    def loose(self) -> dict[int, int]:
        """Parts of the body that do not hang from the hips, as in Rigify, each with the joint that must carry it."""
        rig, body = self.rig, self.body
        above, inside = rig.lineage(body.spine[0]), rig.subtree(body.spine[0])
        limbs = {leg.upper: body.spine[0] for leg in body.legs if leg.upper not in inside}
        limbs |= {arm.upper: arm.base for arm in body.arms if arm.base not in rig.lineage(arm.upper)}
        limbs |= {arm.base: body.spine[-1] for arm in body.arms if arm.base not in inside}
        if not limbs or not limbs.keys().isdisjoint(above):
            return {}
        trunk = [*body.spine, body.head]
        others = [child for joint in above[:-1] for child in rig.children[joint] if child not in above]
        gaps, nearest = torch.cdist(self.rest, self.rest[trunk]).min(dim=1)
        return {joint: trunk[nearest[joint]] for joint in others if gaps[joint] < _NEAR * self.scale} | limbs

    @cached_property
    def tree(self) -> Rig:
        """The rig with its `loose` parts in their places. It serves only to find what is below or above a joint."""
        return replace(self.rig, parents=tuple(self.loose.get(*pair) for pair in enumerate(self.rig.parents)))

    def positions(self, rotations: Tensor, pose: Tensor) -> Tensor:
        """Positions (frames, joints, 3), given each joint's world rotation (frames, joints, 3, 3) from `pose`."""
        parents = [0, *self.tree.parents[1:]]
        positions = rotate(rotations[:, parents], pose - pose[parents])
        for joint in self.tree.subtree(0):
            positions[:, joint] += positions[:, parents[joint]]
        return positions

    @cached_property
    def t_pose(self) -> Tensor:
        """Positions (joints, 3) in the T-pose, relative to the first joint."""
        axes, rest = self.recognition.axes, self.rig.at_rest().world()[0]
        return self.positions(axes.T @ self.recognition.t_pose @ rest.mT @ axes, self.rest)[0]

    @cached_property
    def limbs(self) -> Tensor:
        """The joints (4, 3) of the limbs, as in `kinematics.LIMBS`."""
        return torch.tensor([[limb.upper, limb.middle, limb.lower] for limb in self.body.legs + self.body.arms])

    @cached_property
    def hands(self) -> list[Hand]:
        return [find_hand(self.rig, self.recognition, side) for side in range(2)]

    @cached_property
    def scale(self) -> float:
        """Units for each metre of the motion: the ratio of the legs' lengths."""
        return limb_length(self.rest, self.body.legs) / LEG_LENGTH

    @cached_property
    def hips(self) -> int:
        """The joint that carries the whole body. A Biped's is above the joint where its legs leave the spine."""
        *above, hips = self.rig.lineage(self.body.spine[0])
        near = (self.t_pose - self.t_pose[hips]).norm(dim=-1) < _NEAR * self.scale
        while above and above[-1] in self.bones and near[above[-1]]:
            hips = above.pop()
        return hips

    @cached_property
    def feet(self) -> Tensor:
        """From each ankle to the ball of its foot, (2, 3)."""
        feet = torch.stack([self.t_pose[leg.tip] - self.t_pose[leg.lower] for leg in self.body.legs])
        return torch.where(feet[:, 2:] > 0.02 * self.scale, feet, self.scale * sk.T_POSE_BONES[TOES])

    @cached_property
    def ankle_height(self) -> float:
        """Above the floor, with the sole flat. It is the rest pose's if that stands on the scene's floor."""
        ankle = self.body.legs[0].lower
        depth = max(
            float(self.t_pose[ankle, 1] - self.t_pose[self.rig.subtree(ankle), 1].min()), -float(self.feet[0, 1])
        )
        at_rest = min(float(self.rest[leg.lower, 1]) for leg in self.body.legs)
        return at_rest if self.placed and -0.03 < (at_rest - depth) / self.scale < 0.2 else depth

    @cached_property
    def origin(self) -> Tensor:
        """The point of the floor on which the figure stands, (3,)."""
        origin = self.rest[[leg.upper for leg in self.body.legs]].mean(dim=0)
        origin[1] = self.rest[[leg.lower for leg in self.body.legs], 1].min() - self.ankle_height
        return origin * self.placed

    def track(self, animation: Animation) -> Tensor:
        """The point between the hip joints in each frame of an animation of the rig, (frames, 3), from `origin`."""
        return middle(animation.world()[1], self.body.legs) @ self.recognition.axes - self.origin

    @cached_property
    def roots(self) -> list[int]:
        """The joints on the floor from which the hips hang, the nearest first."""
        above = self.rig.lineage(self.hips)[-2::-1]
        return [joint for joint in above if abs(self.rest[joint, 1] - self.origin[1]) < _NEAR * self.scale]

    def root(self) -> int:
        """The joint that takes root motion. Raises `ValueError` if there is none."""
        if not self.roots:
            raise ValueError(
                "The character has no root bone on the floor. Add one above its hips, or omit root motion."
            )
        return self.roots[0]
