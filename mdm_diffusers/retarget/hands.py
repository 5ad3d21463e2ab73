"""Finding the palm and the fingers of a rig, and how they lie in its T-pose."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.fingers import FLAT_FINGERS
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.rotations import arc, basis
from mdm_diffusers.rigs.humanoid import Limb, Recognition
from mdm_diffusers.rigs.rig import Rig

_METACARPALS = 0.3  # bones that start within this share of the hand's length lie in the palm
_FORWARD = torch.tensor([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class Hand:
    """One hand of a rig.

    Attributes:
        palm: The joint that aims the hand: the wrist, or a second joint just after it.
        fingers: The joints of the thumb, and then of each finger from the index on; up to three each. A hand that has
            no fingers has no thumb either.
        from_flat: For the palm and each of those joints, the rotation (3, 3) from the flat hand of `motion.fingers`
            to the rig's T-pose, in canonical axes.
    """

    palm: int
    fingers: list[list[int]]
    from_flat: dict[int, Tensor]

    def read(self, rotations: dict[int, Tensor]) -> tuple[Tensor, Tensor | None]:
        """The hand's rotations (frames, 3, 3) and its fingers (frames, 5, 3, 3, 3), as a `Motion` holds them.

        `rotations` are those of the rig's joints from its T-pose. A missing finger or bone copies the one before it.
        """
        own = {joint: rotations[joint] @ rest for joint, rest in self.from_flat.items()}
        if not self.fingers:
            return own[self.palm], None
        chains = (self.fingers + self.fingers[-1:] * 3)[:5]
        bones = torch.stack([own[joint] for chain in chains for joint in (chain + chain[-1:] * 2)[:3]], dim=1)
        return own[self.palm], (own[self.palm].mT[:, None] @ bones).unflatten(1, (5, 3))

    def posed(self, hand: Tensor, fingers: Tensor) -> dict[int, Tensor]:
        """The inverse of `read`."""
        own = {self.palm: hand}
        for finger, chain in enumerate(self.fingers):
            own |= {joint: hand @ fingers[:, finger, bone] for bone, joint in enumerate(chain)}
        return {joint: rotations @ self.from_flat[joint].T for joint, rotations in own.items()}


def find_hand(rig: Rig, found: Recognition, side: int) -> Hand:
    """The left (0) or the right (1) hand."""
    arm = found.body.arms[side]
    points = {arm.lower: torch.zeros(3)}  # in the T-pose, in canonical axes
    for joint in rig.subtree(arm.lower)[1:]:
        parent = rig.parents[joint]
        points[joint] = points[parent] + found.t_pose[parent] @ rig.offsets[joint] @ found.axes
    palm, along = _palm(rig, arm), normalize(sk.T_POSE_BONES[WRISTS[side]], dim=0)
    chains, rest = _finger_chains(rig, palm, points, along), torch.eye(3)
    if len(chains) > 3:  # the knuckles show which way the hand points and its palm faces
        knuckles = torch.stack([points[chain[0]] for chain in chains[1:]])
        rest = basis(knuckles.mean(dim=0), knuckles[0] - knuckles[-1]) @ basis(along, _FORWARD).T
    from_flat, fingers = {palm: rest}, []
    for chain, flat in zip(chains, FLAT_FINGERS[side], strict=False):
        bones = torch.stack([points[joint] for joint in chain]).diff(dim=0)
        fingers.append([joint for joint in chain[:3] if rig.names[joint] or rig.children[joint]])
        from_flat |= dict(zip(fingers[-1], arc(rest @ flat, torch.cat([bones, bones[-1:]])) @ rest, strict=False))
    return Hand(palm, fingers, from_flat)


def _palm(rig: Rig, arm: Limb) -> int:
    """The wrist, unless the rig leaves the bending to a joint on top of it, or to a "hand" after its "wrist"."""
    forearm, children = rig.offsets[arm.lower].norm(), rig.children[arm.lower]
    child = max(children, key=lambda joint: len(rig.subtree(joint)), default=arm.lower)
    carries_all = child != arm.lower and 2 * len(rig.subtree(child)) >= len(rig.subtree(arm.lower))
    is_named = "wrist" in rig.names[arm.lower].lower() and re.search(r"hand[\W_lr]*$", rig.names[child].lower())
    is_on_top = rig.children[child] and rig.offsets[child].norm() < 0.02 * forearm
    return child if carries_all and (is_named or is_on_top) else arm.lower


def _finger_chains(rig: Rig, palm: int, points: dict[int, Tensor], along: Tensor) -> list[list[int]]:
    """The joints of the thumb and of each finger, from the knuckle to the tip. `points` are those of the whole hand."""
    chains = [[joint for joint in rig.lineage(tip) if joint in points] for tip in points if not rig.children[tip]]
    chains = [[j for j in chain if j != palm and sum(j in other for other in chains) == 1] for chain in chains]
    chains = [chain for chain in chains if len(chain) > 1]
    if len(chains) < 2:  # one chain is a mitten, or the socket for a weapon
        return []
    reach = {joint: float(point @ along) for joint, point in points.items()}
    thumb = min(chains, key=lambda chain: ("thumb" not in rig.names[chain[0]].lower(), reach[chain[-1]]))
    length = max(reach[chain[-1]] for chain in chains)
    fingers = [[j for j in chain if reach[j] > _METACARPALS * length] for chain in chains if chain is not thumb]
    fingers = sorted((chain for chain in fingers if len(chain) > 1), key=lambda chain: -reach[chain[0]])[:4]
    if not fingers:
        return []
    knuckles = torch.stack([points[chain[0]] for chain in fingers])
    thumbwards = points[thumb[-1]] - knuckles.mean(dim=0)
    thumbwards -= (thumbwards @ along) * along
    return [thumb, *(fingers[i] for i in (knuckles @ thumbwards).argsort(descending=True))]
