"""The measurements of a user's rig, for posing it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mdm_diffusers.formats.humanoid import Humanoid, Recognition
from mdm_diffusers.formats.rig import Animation, Rig
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_HINGES, TOES

_CANONICAL_LEG = float(sk.BONE_LENGTHS[LIMB_HINGES[:2] + ANKLES].sum()) / 2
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
    def stance(self) -> Tensor:
        """World rotations (joints, 3, 3) in the T-pose. A modelled figure's soles are flat at rest, and stay so."""
        world = self.recognition.t_pose.clone()
        if self.placed and self.recognition.stands_at_rest:
            feet = [joint for leg in self.body.legs for joint in self.rig.subtree(leg.lower)]
            world[feet] = self.rig.at_rest().world()[0][0, feet]
        return world

    @cached_property
    def t_pose(self) -> Tensor:
        """Positions (joints, 3) in the T-pose."""
        world = self.stance
        local = torch.cat([world[:1], world[list(self.rig.parents[1:])].mT @ world[1:]])
        return Animation(self.rig, local[None], self.rig.offsets[None], fps=1).world()[1][0] @ self.recognition.axes

    @cached_property
    def scale(self) -> float:
        """Units for each metre of the motion: the ratio of the legs' lengths."""
        legs = self.t_pose[torch.tensor([[leg.upper, leg.middle, leg.lower] for leg in self.body.legs])]
        return float(legs.diff(dim=1).norm(dim=-1).sum()) / 2 / _CANONICAL_LEG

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

    def root(self) -> int:
        """The joint on the floor from which the hips hang. Raises `ValueError` if there is none."""
        for joint in self.rig.lineage(self.hips)[-2::-1]:
            if abs(self.rest[joint, 1] - self.origin[1]) < _NEAR * self.scale:
                return joint
        raise ValueError("The character has no root bone on the floor. Add one above its hips, or omit root motion.")
