import numpy as np
import pytest
import torch
from bodies import X, Y, Z, bends, length_error, noisy, pose, turned, walk
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cleanup import clean_up
from mdm_diffusers.motion.features import CONTACTS, features_to_joints
from mdm_diffusers.motion.kinematics import ANKLES, TOES


def toe_steps(joints):
    return joints[:, TOES].diff(dim=0).norm(dim=-1)


def drifting(joints, step):
    return joints + torch.arange(len(joints))[:, None, None] * step


@given(st.integers(1, 30), st.sampled_from([0.002, 0.05, 1]), st.floats(-1, 1), st.integers(0, 999))
def test_any_input_gets_canonical_bones_above_the_floor(frames, noise, height, seed):
    joints = noisy(walk(frames)[0], noise, seed) + height * Y
    cleaned = clean_up(joints, torch.rand(frames, 4, generator=torch.Generator().manual_seed(seed)))
    assert length_error(cleaned) < 1e-5
    assert cleaned[..., 1].min() > -1e-5


def test_collapsed_joints_become_a_body():
    assert length_error(clean_up(torch.zeros(5, 22, 3))) < 1e-5


def test_type_is_kept_and_the_input_is_left_alone():
    joints = noisy(walk()[0], 0.002).double()
    before = joints.clone()
    assert clean_up(joints).dtype == torch.float64
    assert torch.equal(joints, before)


@pytest.mark.parametrize("climb", [0, 0.016])
def test_a_clean_walk_barely_changes_on_the_level_or_on_stairs(climb):
    joints, _ = walk(speed=0.03, climb=climb)
    joints = joints - joints[0, :, 1].min() * Y
    assert (clean_up(joints) - joints).norm(dim=-1).mean() < 0.005


@given(st.floats(-180, 180), st.floats(-0.02, 0.05), st.floats(-0.01, 0.01))
def test_sliding_hovering_feet_are_planted_without_pops(heading, hover, slide):
    joints, planted = walk()
    broken = turned(drifting(noisy(joints, 0.001), slide * Z + 0.003 * X) + hover * Y, heading)
    cleaned = clean_up(broken)
    assert toe_steps(cleaned)[planted].mean() < 0.001 < toe_steps(broken)[planted].mean()
    assert cleaned[:-1, TOES, 1][planted].mean() < 0.003
    assert cleaned.diff(n=2, dim=0).norm(dim=-1).max() < 1.5 * broken.diff(n=2, dim=0).norm(dim=-1).max()
    assert bends(cleaned).diff(dim=0).abs().max() < 1.5 * bends(broken).diff(dim=0).abs().max()


def test_a_slow_shuffle_is_not_lifted():
    joints, _ = walk(speed=0.008, lift=0.03)
    assert clean_up(joints)[:, TOES, 1].max() < 0.035


def test_a_dragged_foot_clears_the_floor():
    joints, _ = walk(lift=0)
    assert 0.055 < clean_up(joints)[16, TOES[0], 1] < 0.065


def test_a_step_that_clears_the_floor_is_not_lifted():
    joints, _ = walk(lift=0.1)
    assert clean_up(joints)[:, TOES, 1].max() < 0.105


def test_a_shuffle_is_not_mistaken_for_sliding():
    joints, _ = walk(speed=0.01, lift=0.01)
    assert_close(clean_up(joints)[-1], joints[-1], atol=0.02, rtol=0)


def test_a_drifting_stand_stays_put():
    cleaned = clean_up(drifting(noisy(pose(200), 0.001), 0.005 * X))
    assert (cleaned - cleaned[0]).norm(dim=-1)[:, [sk.PELVIS, *TOES]].max() < 0.03


def test_contacts_plant_a_foot_that_slides_too_fast_to_tell():
    joints = drifting(pose(40), 0.06 * X)
    assert toe_steps(clean_up(joints)).mean() > 0.05
    assert toe_steps(clean_up(joints, torch.ones(40, 4))).mean() < 0.005


@pytest.mark.parametrize("height", [0.08, 0.4])
def test_a_jump_keeps_its_height_though_contacts_fire_at_the_top(height):
    flight = height * (1 - ((torch.arange(40) - 20) / 5) ** 2).clamp(min=0)
    cleaned = clean_up(pose(40) + flight[:, None, None] * Y, torch.ones(40, 4))
    assert_close(cleaned[:, TOES[0], 1], flight, atol=0.01, rtol=0)


def test_a_pivot_on_the_ball_keeps_turning():
    body = pose(30, left_ankle=25 * X, right_knee=90 * X)
    joints = turned(body - body[:, TOES[:1]], torch.linspace(0, 180, 30))
    cleaned = clean_up(drifting(joints, 0.002 * X))
    assert toe_steps(cleaned)[:, 0].max() < 0.001
    heel = [points[:, ANKLES[0]] - points[:, TOES[0]] for points in (cleaned, joints)]
    assert_close(*heel, atol=0.01, rtol=0)


def test_the_pelvis_comes_down_for_a_leg_that_cannot_reach():
    joints = pose(20)
    joints = joints + 0.2 * torch.linspace(0, 1, 20)[:, None, None].sub(0.5).abs() * X
    cleaned = clean_up(joints[:19])
    assert toe_steps(cleaned).max() < 0.001
    assert bends(cleaned)[:, :2].min() > 4


@pytest.mark.parametrize("pitch", [-90, 90])
def test_a_lying_body_rests_on_the_floor(pitch):
    joints = pose(10, pelvis=pitch * X)
    joints = joints - joints[:, :1]
    cleaned = clean_up(joints)
    assert 0.05 < cleaned[0, sk.PELVIS, 1] < 0.15
    assert cleaned[..., 1].max() < 0.25


def test_real_motion_keeps_its_shape_and_slips_less(shared):
    features = torch.from_numpy(np.load(shared / "data/humanml3d/012314_features.npy")).float()
    joints = features_to_joints(features)
    cleaned = clean_up(joints, features[:, CONTACTS])
    assert ((cleaned - cleaned[:, :1]) - (joints - joints[:, :1])).norm(dim=-1).mean() < 0.02
    standing = toe_steps(joints) < 0.01
    assert toe_steps(cleaned)[standing].median() < toe_steps(joints)[standing].median() / 5
