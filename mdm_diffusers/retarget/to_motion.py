"""Carrying motion from any humanoid rig to the canonical skeleton.

Limbs keep the direction of their bones. Rigs disagree on where the joints of the trunk, collars and feet lie, so
those bones instead take the source joint's rotation from its T-pose, applied to the canonical T-pose.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations, bent_toes
from mdm_diffusers.motion.kinematics import ANKLES, LIMBS, TOES
from mdm_diffusers.motion.motion import FPS, Motion, on_floor
from mdm_diffusers.motion.rotations import rotate
from mdm_diffusers.retarget.hands import find_hand
from mdm_diffusers.rigs.body import Humanoid, bone, leftward, middle, trunk
from mdm_diffusers.rigs.humanoid import Recognition
from mdm_diffusers.rigs.rig import Rig, RigFrames
from mdm_diffusers.rigs.t_pose import LIMB_BONES

LEG_LENGTH = float(sk.BONE_LENGTHS[[sk.L_KNEE, sk.L_ANKLE, sk.R_KNEE, sk.R_ANKLE]].sum()) / 2
_LEGS = ((sk.L_HIP, sk.L_KNEE, sk.L_FOOT), (sk.R_HIP, sk.R_KNEE, sk.R_FOOT))
# The middles of the two lower spine bones, as a share of the way from the hips to the shoulders.
_SPINE_HEIGHTS = {sk.SPINE1: 0.49, sk.SPINE2: 0.67}
# In metres, once the legs have a person's length. Beyond these, the rig is a cartoon's.
WIDEST_HIPS, _LONGEST_TRUNK = 0.22, 0.75


def to_motion(take: RigFrames, found: Recognition, first: int = 0, fps: float | None = FPS) -> Motion:
    """The take from frame `first` on, on the canonical skeleton, in metres and on the floor.

    Its frame rate is the take's, or a fraction of it that is `fps` or is ample for resampling to `fps`.
    """
    step, rate = _thinning(take.fps, fps)
    hands = [find_hand(take.rig, found, side) for side in range(2)]
    needed = found.body.joints().union(*(hand.from_flat for hand in hands))
    joints = sorted({above for joint in needed for above in take.rig.lineage(joint)})
    frames = range(first, take.num_frames, step)
    rotations, positions = take.select(frames, joints).world()
    body, axes, t_pose = found.body.within(joints), found.axes, found.t_pose[joints]
    scale = LEG_LENGTH / found.leg_length
    positions = scale * positions @ axes
    rotations = axes.T @ rotations @ (t_pose.mT @ axes)  # from the T-pose, in canonical axes

    world = rotations[:, _sources(take.rig.select(joints), body, positions)]
    (left, left_fingers), (right, right_fingers) = (
        hand.read(dict(zip(joints, rotations.unbind(dim=1), strict=True))) for hand in hands
    )
    world[:, sk.L_WRIST], world[:, sk.R_WRIST] = left, right
    bones = rotate(world[:, [sk.PELVIS, *sk.PARENTS[1:]]], sk.T_POSE_BONES)
    bones[:, sk.HEAD] += world[:, sk.HEAD] @ sk.T_POSE_BONES[sk.HEAD]  # the canonical head joint is inside the skull
    for limb, (upper, lower) in zip(body.legs + body.arms, LIMB_BONES, strict=True):
        bones[:, upper] = bone(positions, limb.upper, limb.middle)
        bones[:, lower] = bone(positions, limb.middle, limb.lower)

    # The canonical hips are narrow: with the thighs' directions copied, the knees would pass through each other.
    # So each thigh aims at the source's knee.
    hips = leftward(positions, body.legs)
    hips = normalize(hips, dim=-1) * hips.norm(dim=-1, keepdim=True).clamp(max=WIDEST_HIPS)
    centre = bones[:, [sk.L_HIP, sk.R_HIP]].mean(dim=1)
    for side, (hip, knee, _) in zip((0.5, -0.5), _LEGS, strict=True):
        bones[:, knee] += side * hips - (bones[:, hip] - centre)
    pelvis = middle(positions, body.legs) - centre
    result = sk.bones_to_joints(pelvis, sk.with_canonical_lengths(bones))
    if trunk(positions, body.legs, body.arms).norm(dim=-1).median() > _LONGEST_TRUNK:
        # The height of a cartoon's hips says little about a person's, so follow that of its lowest joint or heel.
        lowest = positions[:, sorted(body.joints()), 1].amin(dim=1)
        for leg in body.legs:
            normal = rotations[:, leg.lower, :, 1]
            drop = (bone(positions, leg.lower, leg.tip) * normal).sum(dim=-1)
            lowest = lowest.minimum(positions[:, leg.lower, 1] + drop * normal[:, 1])
        result[..., 1] += (lowest - result[..., 1].amin(dim=1))[:, None]
    result = on_floor(result)
    if not all(take.rig.children[leg.tip] or take.rig.names[leg.tip] for leg in found.body.legs):  # it has no toes
        world[:, TOES] = bent_toes(world[:, ANKLES], result[:, TOES, 1])
    fingers = None if left_fingers is None or right_fingers is None else torch.stack([left_fingers, right_fingers], 1)
    # A glTF clip ends on its last key, and so does a cycle that closes on its first pose.
    is_closed = take.rig.rotations is not None or torch.allclose(world[0], world[-1], atol=1e-3)
    tail = (take.num_frames - frames[-1] - is_closed) / step
    return Motion(result, rate, rotations=aligned_rotations(result, world), fingers=fingers, tail=tail)


def _thinning(own: float, wanted: float | None) -> tuple[int, float]:
    """The step between the frames to convert, for a take at its `own` rate, and the rate that they have."""
    if wanted is None or not wanted > 0:
        return 1, own
    if (step := round(own / wanted)) and math.isclose(own / step, wanted, rel_tol=1e-4):  # no resampling is needed
        return step, wanted
    step = max(1, int(own / (2 * wanted) + 0.01))
    return step, own / step


def is_canonical_spine(rig: Rig, body: Humanoid) -> bool:
    """Whether a spine matches the canonical one joint for joint: it has four, and the third is high enough."""
    if len(body.spine) != 4:
        return False
    rest = rig.at_rest().world()[1][0]
    points = torch.stack([middle(rest, body.legs), *rest[list(body.spine[1:])], middle(rest, body.arms)])
    lengths = points.diff(dim=0).norm(dim=-1)
    return bool(lengths[:2].sum() > 0.37 * lengths.sum())


def _sources(rig: Rig, body: Humanoid, positions: Tensor) -> list[int]:
    """For each canonical joint, the joint of the rig whose rotation it takes."""
    distances = (positions[:, body.spine] - middle(positions, body.legs)[:, None]).norm(dim=-1).mean(dim=0)
    heights = distances / trunk(positions, body.legs, body.arms).norm(dim=-1).mean()
    sources = {sk.PELVIS: body.pelvis, sk.SPINE3: body.spine[-1], sk.NECK: body.neck, sk.HEAD: body.head}
    for target, height in _SPINE_HEIGHTS.items():
        sources[target] = body.spine[max(0, int((heights <= height).sum()) - 1)]
    if is_canonical_spine(rig, body):
        sources[sk.SPINE1], sources[sk.SPINE2] = body.spine[1:3]
    for targets, limb in zip(LIMBS.tolist(), body.legs + body.arms, strict=True):
        # An upper bone may come in segments, of which the last has all of its roll.
        sources.update(zip(targets, (rig.parents[limb.middle], limb.middle, limb.lower), strict=True))
    sources.update(zip(TOES, (leg.tip for leg in body.legs), strict=True))
    sources.update(zip((sk.L_COLLAR, sk.R_COLLAR), (arm.base for arm in body.arms), strict=True))
    return [sources[joint] for joint in range(sk.NUM_JOINTS)]
