from dataclasses import replace

import pytest
import torch
from bodies import turned, walk

from mdm_diffusers import Motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.gait import measure_gait, share_closed, vigour


def test_a_known_walk_has_its_known_traits():
    gait = measure_gait([Motion(walk(400, speed=0.04, lift=0.2)[0])])
    assert gait.speed == pytest.approx(0.8, abs=0.03)
    assert gait.cadence == pytest.approx(2, abs=0.1)
    assert gait.foot_lift - sk.T_POSE[sk.L_ANKLE, 1] == pytest.approx(0.19, abs=0.02)
    assert gait.bounce < 1e-4 < 0.02 < gait.arm_swing


def test_heading_frame_rate_and_waiting_make_no_difference():
    joints = walk(200)[0]
    gait = measure_gait([Motion(joints)])
    waiting = torch.cat([joints[:1].expand(100, -1, -1), joints])
    for other in (Motion(turned(joints, 130)), Motion(joints).resampled(60), Motion(waiting)):
        assert measure_gait([other]).distance(gait) < 0.03


def test_playing_faster_raises_speed_cadence_and_vigour_alike():
    slow, fast = Motion(walk(200)[0]), Motion(walk(200)[0], fps=30)
    before, after = measure_gait([slow]), measure_gait([fast])
    ratios = [getattr(after, name) / getattr(before, name) for name in ("speed", "cadence", "vigour")]
    assert [*ratios, vigour([fast]) / vigour([slow])] == pytest.approx([1.5] * 4, abs=0.08)


def test_the_share_closed_is_summed_over_styles_with_posture_twice():
    base = measure_gait([Motion(walk()[0])])
    faster, stooped = (
        replace(base, speed=base.speed + 0.3),
        replace(base, posture=base.posture + 0.08 * torch.eye(3)[2]),
    )
    assert (base.distance(faster), base.distance(stooped)) == pytest.approx((1 / 8, 2 / 8), abs=1e-5)
    assert share_closed([(base, base, faster), (base, stooped, stooped)]) == pytest.approx(2 / 3, abs=1e-4)


def test_a_single_pose_has_a_gait_of_rest():
    gait = measure_gait([Motion(sk.T_POSE[None])])
    assert (gait.speed, gait.cadence, gait.vigour) == (0, 0, 0)
