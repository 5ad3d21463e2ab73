"""The pose in which a glTF skin was bound. Many files leave their nodes in a frame of some clip instead."""

import roma
import torch
from torch import Tensor

from mdm_diffusers.rigs.rig import Rig
from mdm_diffusers.rigs.world import from_world


def in_bind_pose(rig: Rig, pose: dict[str, Tensor], inverse_binds: dict[int, Tensor]) -> Rig:
    """`rig`, which rests in its nodes' own `pose`, resting as its joints' inverse bind matrices (4, 4) have it."""
    binds = {joint: matrix.inverse() for joint, matrix in inverse_binds.items() if matrix.double().det().abs() > 1e-20}
    # Exporters write any matrix for a joint that has no weights. Those that agree on a bone's length are real.
    fitting = []
    for joint, parent in enumerate(rig.parents):
        if joint in binds and parent in binds:
            bone, own = (inverse_binds[parent] @ binds[joint])[:3, 3], pose["translation"][0, joint]
            fitting += [joint] * bool((bone - own).norm() < 0.02 * own.norm())
    joints = sorted({*fitting, *(rig.parents[joint] for joint in fitting)})
    if not joints:
        return rig
    bound = torch.stack([binds[joint] for joint in joints])
    turns = roma.special_procrustes(bound[:, :3, :3] * bound.det().sign()[:, None, None])
    rotations, positions = (values[0] for values in rig.at_rest().world())
    into_scene = rotations[joints] @ turns.mT
    if (into_scene - into_scene[0]).abs().max() < 0.02:
        return rig

    # The matrices are in the mesh's space. That is the scene's, or a node's above the skeleton: whichever fits best.
    lineage = rig.lineage(joints[0])
    volume = pose["scale"][0, lineage].double().prod() / bound[0].double().det()
    points = bound[:, :3, 3] * float(volume.sign() * volume.abs() ** (1 / 3))
    spaces = [(torch.eye(3), torch.zeros(3)), *((rotations[joint], positions[joint]) for joint in lineage[:-1])]
    misses = [
        float((turn - into_scene[0]).norm() + (turn @ points[0] + origin - positions[joints[0]]).norm() / points.std())
        for turn, origin in spaces
    ]
    turn, origin = spaces[misses.index(min(misses))]
    local = rig.at_rest().rotations[0]
    for joint, parent in enumerate(rig.parents):
        if joint in joints:
            rotations[joint] = turn @ turns[joints.index(joint)]
            positions[joint] = turn @ points[joints.index(joint)] + origin
        elif parent >= 0:
            rotations[joint] = rotations[parent] @ local[joint]
            positions[joint] = positions[parent] + rotations[parent] @ rig.offsets[joint]
    rest = from_world(rig, rotations[None], positions[None], sorted(set(joints) - set(fitting)), fps=1)
    return Rig(rig.names, rig.parents, rest.translations[0], rest.rotations[0])
