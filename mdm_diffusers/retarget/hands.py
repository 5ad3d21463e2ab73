"""A relaxed pose for fingers, which a `Motion` does not have."""

import math

import roma
import torch
from torch import Tensor
from torch.linalg import cross
from torch.nn.functional import normalize

from mdm_diffusers.motion.rotations import arc
from mdm_diffusers.retarget.figure import Figure

_CURLS = (18, 45, 62)  # degrees from the line of the hand, for the bones from the knuckle on
_PALM = 0.3  # bones that start within this share of the hand's length are metacarpals
_CLOSING = 0.5  # the share of their spread that fingers lose


def relaxed_fingers(figure: Figure, side: int) -> dict[int, Tensor]:
    """The turn (3, 3) from the T-pose of each finger joint of the left (0) or right (1) hand."""
    arm, rig = figure.body.arms[side], figure.rig
    points = figure.t_pose - figure.t_pose[arm.lower]
    along = normalize(-points[arm.middle], dim=0)
    chains = [rig.lineage(joint) for joint in rig.subtree(arm.lower) if not rig.children[joint]]
    chains = [chain[chain.index(arm.lower) + 1 :] for chain in chains]
    chains = [[joint for joint in chain if sum(joint in other for other in chains) == 1] for chain in chains]
    chains = sorted((chain for chain in chains if len(chain) > 1), key=lambda chain: float(points[chain[-1]] @ along))
    if len(chains) < 2:  # one chain is a mitten, or the socket for a weapon
        return {}
    thumb, *fingers = chains
    length = points[fingers[-1][-1]] @ along
    fingers = [[joint for joint in chain if points[joint] @ along > _PALM * length] for chain in fingers]
    fingers = [chain for chain in fingers if len(chain) > 1]
    palm = torch.tensor([0.0, -1, 0])
    if len(fingers) > 2:  # the knuckles show which way the palm faces
        knuckles = sorted(
            (points[chain[0]] for chain in fingers), key=lambda at: float((at - points[thumb[-1]]).norm())
        )
        palm = normalize(cross(along, knuckles[0] - knuckles[-1]), dim=0) * (-1 if side else 1)

    reach = normalize(points[thumb[-1]] - points[thumb[0]], dim=0)
    turns = {thumb[0]: arc(reach, torch.lerp(reach, along + 0.4 * palm, _CLOSING))}
    for chain in fingers:
        bones = normalize(points[chain].diff(dim=0), dim=-1)
        flat = normalize(bones[0] - (bones[0] @ palm) * palm, dim=0)
        closed, hinge = arc(flat, torch.lerp(flat, along, _CLOSING)), cross(flat, palm)
        for joint, bone, curl in zip(chain, [*bones, bones[-1]], _CURLS, strict=False):
            missing = math.radians(curl) - torch.atan2(bone @ palm, bone @ flat)
            turns[joint] = closed @ roma.rotvec_to_rotmat(hinge * missing.clamp(min=0))
    return turns
