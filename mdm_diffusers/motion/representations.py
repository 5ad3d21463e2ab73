"""How a model sees motion. Its config names one of `REPRESENTATIONS`; both have HumanML3D's layout of 263 features."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import aligned_rotations, world_rotations
from mdm_diffusers.motion.kinematics import fit_skeleton
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import basis


class Representation:
    """HumanML3D's own features. Their rotations only repeat the bones' directions, so a motion decodes without any."""

    def encode(self, motion: Motion) -> Tensor:
        """Features (frames, 263) of a 20 fps motion on the canonical skeleton. They may be cut at any frame."""
        # The official features drop the last frame, and do not smooth the facing of the first.
        return ft.joints_to_features(_extended(motion.joints, before=1), keep_floor=True)[1:]

    def decode(self, features: Tensor) -> Motion:
        """The motion in features (frames, 263), from the origin and with no clean-up."""
        return Motion(ft.features_to_joints(features))


class TrueRotations(Representation):
    """The rotation features hold each joint's rotation relative to its parent.

    Positions still decide where the bones point. Rotations add their twist, and the head, hands and toes.
    """

    def encode(self, motion: Motion, heading: Tensor | None = None) -> Tensor:
        """`heading` (frames,) is the direction that counts as ahead. By default it is `facing` of the motion."""
        joints = motion.joints.detach().cpu().float()
        world = world_rotations(joints) if motion.rotations is None else motion.rotations.detach().cpu().float()
        heading = facing(world) if heading is None else heading
        local = world[:, sk.PARENTS[1:]].mT @ world[:, 1:]
        heading = torch.cat([heading, 2 * heading[-1:] - heading[-2:][:1]])
        return ft.lay_out_features(_extended(joints, before=0).float(), heading, torch.cat([local, local[-1:]]))

    def decode(self, features: Tensor) -> Motion:
        features = features.detach().cpu().float()
        joints = ft.features_to_joints(features)
        columns = features[:, ft.ROTATIONS].unflatten(1, (sk.NUM_JOINTS - 1, 2, 3))
        local = basis(*(columns + 1e-6 * torch.eye(3)[:2]).unbind(dim=2))
        pelvis, chest = fit_skeleton(joints)[0].unbind(dim=1)
        world = [pelvis]
        for joint in range(1, sk.NUM_JOINTS):
            world.append(chest if joint == sk.SPINE3 else world[sk.PARENTS[joint]] @ local[:, joint - 1])
        return Motion(joints, rotations=aligned_rotations(joints, torch.stack(world, dim=1)))


REPRESENTATIONS = {"humanml3d": Representation(), "rotations": TrueRotations()}


def facing(rotations: Tensor) -> Tensor:
    """Where a body with these world rotations (frames, 22, 3, 3) faces, without its sway: radians to the left of +Z.

    The angle is that of the trunk's rotation about the vertical, so it holds through lying down, rolls and flips.
    """
    trunk = rotations[:, [sk.PELVIS, sk.SPINE3]].sum(dim=1).numpy()
    sine, cosine = trunk[:, 0, 2] - trunk[:, 2, 0], trunk[:, 0, 0] + trunk[:, 2, 2]
    angles = np.unwrap(np.arctan2(*gaussian_filter1d([sine, cosine], 4, mode="nearest")))
    return torch.from_numpy(gaussian_filter1d(angles, 8, mode="nearest")).float()


def _extended(joints: Tensor, before: int) -> Tensor:
    """Joints with one more frame after the last, and `before` more before the first, in which they move on evenly."""
    padding = [(before, 1), (0, 0), (0, 0)]
    joints = torch.from_numpy(np.pad(joints.double().numpy(force=True), padding, "reflect", reflect_type="odd"))
    return sk.bones_to_joints(joints[:, sk.PELVIS], sk.with_canonical_lengths(sk.joints_to_bones(joints)))
