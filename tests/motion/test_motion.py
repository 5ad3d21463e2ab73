from dataclasses import replace

import pytest
import roma
import torch

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import aligned_rotations
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import rotate


def joints_of(rotations, pelvis):
    return sk.bones_to_joints(pelvis, rotate(rotations[:, [0, *sk.PARENTS[1:]]], sk.T_POSE_BONES))


def swaying(seed, frames=40):
    """A loop in which every joint swings about an axis of its own."""
    generator = torch.Generator().manual_seed(seed)
    axes, phases = torch.randn(22, 3, generator=generator) * 0.4, torch.rand(22, generator=generator)
    waves = torch.sin(2 * torch.pi * (torch.arange(frames)[:, None] / frames + phases))
    rotations = roma.rotvec_to_rotmat(waves[..., None] * axes)
    pelvis = torch.tensor([0, 1.0, 0]) + torch.arange(frames)[:, None] / frames * torch.tensor([0.5, 0, 1])
    return Motion(joints_of(rotations, pelvis), cycle=(0.5, 1), rotations=rotations)


@pytest.mark.parametrize(
    "change",
    [
        lambda motion: motion.mirrored(),
        lambda motion: motion.resampled(33),
        lambda motion: motion.cropped(3, -2).resampled(33),
        lambda motion: motion.repeated(3),
        lambda motion: motion.unrolled(30)[0],
        lambda motion: motion.moved(2.0, (1, 0, -3)),
    ],
)
def test_rotations_still_agree_with_positions(change):
    motion = change(swaying(0))
    given, implied = (
        sk.joints_to_bones(motion.joints),
        sk.joints_to_bones(joints_of(motion.rotations, motion.joints[:, 0])),
    )
    assert torch.cosine_similarity(given[:, 1:], implied[:, 1:], dim=-1).min() > 0.9999


def test_a_moved_loop_travels_the_new_way():
    assert swaying(0).moved(torch.pi / 2).cycle == pytest.approx((1, -0.5), abs=1e-6)


def test_alignment_keeps_rotations_that_agree_and_mends_others():
    motion, other = swaying(1), swaying(2)
    torch.testing.assert_close(aligned_rotations(motion.joints, motion.rotations), motion.rotations, atol=1e-4, rtol=0)
    aligned = aligned_rotations(motion.joints, other.rotations)
    torch.testing.assert_close(joints_of(aligned, motion.joints[:, 0]), motion.joints, atol=1e-4, rtol=0)
    assert torch.equal(aligned[:, [sk.HEAD, sk.L_WRIST]], other.rotations[:, [sk.HEAD, sk.L_WRIST]])


def test_rotations_of_another_length_are_refused():
    motion = swaying(0)
    with pytest.raises(ValueError, match="rotations must"):
        replace(motion, joints=motion.joints[:5])
