"""The pose in which a glTF skin was bound. Many files leave their nodes in a frame of some clip instead."""

import roma
import torch
from torch import Tensor

from mdm_diffusers.rigs.rig import Rig
from mdm_diffusers.rigs.world import from_world


def in_bind_pose(
    rig: Rig, pose: dict[str, Tensor], inverse_binds: dict[int, Tensor], mesh_spaces: list[tuple[Tensor, Tensor]]
) -> Rig:
    """`rig`, which rests in its nodes' own `pose`, resting as its joints' inverse bind matrices (4, 4) have it.

    `mesh_spaces` are the rotation and the position in the scene of each node that shows the skinned mesh.
    """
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
    # A foot that hangs from the root is left wherever a clip had it, so no length vouches for its matrix.
    size = float(binds[joints[0]].double().det())
    joints += [
        joint
        for joint, bind in binds.items()
        if joint not in joints and rig.parents[joint] not in fitting and set(joints).isdisjoint(rig.subtree(joint))
        if bind[:3, 3].any() and abs(float(bind.double().det()) / size - 1) < 0.1
    ]
    bound = torch.stack([binds[joint] for joint in joints])
    bind_rotations = roma.special_procrustes(bound[:, :3, :3] * bound.det().sign()[:, None, None])
    rotations, positions = (values[0] for values in rig.at_rest().world())
    into_scene = rotations[joints] @ bind_rotations.mT
    if (into_scene - into_scene[0]).abs().max() < 0.02:
        return rig

    # The matrices are in the space of the scene, of a node above the skeleton, or of the mesh: whichever fits best.
    lineage = rig.lineage(joints[0])
    volume = pose["scale"][0, lineage].double().prod() / bound[0].double().det()
    points = bound[:, :3, 3] * float(volume.sign() * volume.abs() ** (1 / 3))

    def miss(space: tuple[Tensor, Tensor]) -> float:
        gap = (space[0] @ points[0] + space[1] - positions[joints[0]]).norm()
        return float((space[0] - into_scene[0]).norm() + gap / points.std())

    above = [(rotations[joint], positions[joint]) for joint in lineage[:-1]]
    rotation, origin = min([(torch.eye(3), torch.zeros(3)), *above, *mesh_spaces], key=miss)
    points, bind_rotations = points @ rotation.T + origin, rotation @ bind_rotations
    # It may be none of them, as when a mesh is quantised. Then the figure is put where its nodes stand.
    lowest, floor = points[:, 1].min(), positions[joints, 1].min()
    if min(abs(lowest), abs(lowest - floor)) > 0.25 * (points[:, 1].max() - lowest):
        shift = positions[joints[0]] - points[0]
        shift[1] = floor - lowest
        points += shift
    local = rig.at_rest().rotations[0]
    for joint, parent in enumerate(rig.parents):
        if joint in joints:
            rotations[joint], positions[joint] = bind_rotations[joints.index(joint)], points[joints.index(joint)]
        elif parent >= 0:
            rotations[joint] = rotations[parent] @ local[joint]
            positions[joint] = positions[parent] + rotations[parent] @ rig.offsets[joint]
    rest = from_world(rig, rotations[None], positions[None], sorted(set(joints) - set(fitting)), fps=1)
    return Rig(rig.names, rig.parents, rest.translations[0], rest.rotations[0])
