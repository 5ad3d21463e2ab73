"""Clips that begin and end in another's first pose."""

import pytest
import torch
from bodies import X, Y, length_error, pose, walk

from mdm_diffusers import Motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.fingers import fingers_of, with_hands
from mdm_diffusers.motion.joins import gap, joined, with_room_to_join, with_rotations, without_waiting
from mdm_diffusers.motion.kinematics import ANKLES, TOES, WRISTS
from mdm_diffusers.motion.reaching import with_limbs_at
from mdm_diffusers.motion.signals import ramp

IDLE = Motion(walk(1, speed=0, lift=0)[0].repeat(20, 1, 1), cycle=(0, 0))
WALK = Motion(walk(20)[0], cycle=(0, 0.8))


def swipe(stance=0.0):
    """From a T-pose, with the feet so much wider, the right arm swings forward in four frames."""
    angle = 90 * ramp(torch.arange(40.0), 18, 22)[:, None]
    joints = pose(40, right_shoulder=angle * Y) + (IDLE.joints[0, 0] - pose(1)[0, 0])
    ankles = (IDLE.joints[:1, ANKLES] + stance * torch.stack([X, -X])).expand(40, 2, 3)
    return Motion(with_limbs_at(joints, torch.cat([ankles, joints[:, WRISTS]], dim=1)))


def speeds(motion):
    return motion.joints.diff(dim=0).norm(dim=-1)


@pytest.mark.parametrize("other", [IDLE, WALK], ids=["idle", "walk"])
def test_both_ends_meet_the_pose_and_its_velocity_and_the_action_keeps_its_speed(other):
    result = joined(swipe(), other, other)
    assert gap(swipe().joints[0], other.joints[0]) > 0.4
    assert max(gap(result.joints[frame], other.joints[0]) for frame in (0, -1)) < 0.002
    assert (result.rotations[[0, -1]] - with_rotations(other).rotations[0]).abs().max() < 0.02
    theirs, ours = other.repeated(2).joints.diff(dim=0), result.joints.diff(dim=0)
    assert max((ours[0] - theirs[0]).norm(dim=-1).max(), (ours[-1] - theirs[19]).norm(dim=-1).max()) < 0.002
    assert speeds(result)[:, sk.R_WRIST].max() > 0.95 * speeds(swipe())[:, sk.R_WRIST].max()
    assert length_error(result.joints) < 1e-4 and result.tail == (other is IDLE)


def test_feet_that_have_to_move_take_a_step():
    result = joined(swipe(stance=0.15), IDLE, None)
    toes = result.joints[:, TOES]
    is_down = (toes[1:, :, 1].maximum(toes[:-1, :, 1]) - toes[0, :, 1]) < 0.01
    assert (toes[-1] - toes[0]).norm(dim=-1).min() > 0.12
    assert (speeds(result)[:, TOES] * is_down).sum(dim=0).max() < 0.015


def test_feet_that_stand_alike_at_both_ends_never_move():
    assert speeds(joined(swipe(stance=0.06), IDLE, IDLE))[:, TOES].max() < 0.002


def test_a_clip_that_ends_nearly_where_it_began_ends_exactly_there():
    drifting = Motion(swipe().joints + torch.linspace(0, 0.06, 40)[:, None, None] * X)
    assert (joined(drifting, IDLE, IDLE).joints[-1] - IDLE.joints[0]).abs().max() < 0.002


def test_a_loop_stays_a_loop_and_fingers_ease_over():
    result = joined(with_hands(WALK, "fist"), IDLE, None)
    assert result.cycle == WALK.cycle and len(result.joints) == 20
    assert gap(result.joints[0], IDLE.joints[0]) < 0.002
    torch.testing.assert_close(result.fingers[0], fingers_of(IDLE)[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(result.fingers[10], with_hands(WALK, "fist").fingers[10])


def test_a_distant_pose_gets_time_and_a_near_one_does_not():
    assert len(with_room_to_join(swipe(), IDLE, None).joints) > 45
    assert len(with_room_to_join(IDLE.cropped(), IDLE, IDLE).joints) == 20


@pytest.mark.parametrize("frames", [1, 2, 3, 7])
def test_the_shortest_clips_join(frames):
    result = joined(swipe().cropped(0, frames), IDLE, IDLE.cropped(0, 1))
    assert max(gap(result.joints[frame], IDLE.joints[0]) for frame in (0, -1)) < 0.002


def test_waiting_is_cut_only_at_a_join():
    assert [len(without_waiting(swipe(), *ends).joints) for ends in ((None, None), (IDLE, None))] == [40, 25]
    assert len(without_waiting(swipe(), IDLE, IDLE).joints) == 11
