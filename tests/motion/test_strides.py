"""The length and phase of strides."""

from dataclasses import replace

import pytest
import torch
from bodies import noisy, walk

from mdm_diffusers import Motion
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS
from mdm_diffusers.motion.reaching import with_limbs_at
from mdm_diffusers.motion.strides import from_left_footfall, stride_frames, with_legs_apart


@pytest.mark.parametrize("frames", [12, 20, 33])
def test_a_stride_is_two_steps(frames):
    motion = replace(Motion(walk(200)[0]).resampled(frames), fps=20).cropped(0, 80)
    assert stride_frames(Motion(noisy(motion.joints, 0.01)), 8) == frames


def test_stillness_and_noise_have_no_stride():
    still = walk(1)[0].repeat(80, 1, 1)
    assert stride_frames(Motion(noisy(still, 0.002)), 8) is stride_frames(Motion(noisy(still, 0.1)), 8) is None


@pytest.mark.parametrize("first", [3, 12])
def test_a_loop_starts_as_the_left_foot_lands(first):
    joints, planted = walk(60)
    loop = from_left_footfall(Motion(joints[first : first + 20], cycle=(0, 0.8)))
    assert planted[21].all() and not planted[19, 0] and loop.cycle == (0, 0.8)
    torch.testing.assert_close(loop.joints, joints[21:41] - joints[21, 0] * torch.tensor([1, 0, 1]), atol=1e-3, rtol=0)


def test_legs_that_pass_through_each_other_get_lanes_and_planted_feet_stay():
    joints, planted = walk(40)
    assert with_legs_apart(wide := Motion(joints), (0, 1)) is wide
    ends = joints[:, LIMB_ENDS].clone()
    ends[:, :2, 0] = 0
    ankles = with_legs_apart(Motion(with_limbs_at(joints, ends)), (0, 1)).joints[:, ANKLES]
    assert (ankles[:, 0] - ankles[:, 1]).norm(dim=-1).min() > 0.07
    assert ankles.diff(dim=0).norm(dim=-1)[planted].max() < 1e-3
