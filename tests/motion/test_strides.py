"""The length and phase of strides."""

from dataclasses import replace

import pytest
import torch
from bodies import noisy, walk

from mdm_diffusers import Motion
from mdm_diffusers.motion.strides import from_left_footfall, stride_frames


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
    assert planted[20, 0] and not planted[19, 0] and loop.cycle == (0, 0.8)
    torch.testing.assert_close(loop.joints, joints[20:40] - joints[20, 0] * torch.tensor([1, 0, 1]), atol=1e-3, rtol=0)
