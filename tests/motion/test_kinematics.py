import pytest
import roma
import torch
from bodies import X, Y, Z, length_error, noisy, pose, turned, walk
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mdm_diffusers.motion import kinematics as kin
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import local_rotations, world_rotations
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.signals import envelope, fit_tracks
from mdm_diffusers.rigs.canonical import RIG, unrolled_animation

seeds = st.integers(0, 9999)


def degrees(first, second):
    return roma.rotmat_geodesic_distance(first, second).rad2deg()


def guessed(joints):
    return local_rotations(world_rotations(joints))


def random_pose(seed, size, frames=4):
    vectors = noisy(torch.zeros(sk.NUM_JOINTS, frames, 3), size, seed)
    return pose(frames, **dict(zip(sk.JOINT_NAMES, vectors, strict=True)))


def test_the_t_pose_has_no_rotation():
    assert degrees(guessed(sk.T_POSE[None]), torch.eye(3)).max() < 0.1


@given(seeds, st.floats(0, 120))
def test_rotations_give_the_positions_back(seed, size):
    joints = random_pose(seed, size)
    assert_close(unrolled_animation(Motion(joints))[0].world()[1][:, :22], joints, atol=1e-3, rtol=0)


@given(seeds, st.floats(-180, 180))
def test_heading_changes_only_the_pelvis(seed, heading):
    joints = random_pose(seed, 20)
    assert degrees(guessed(joints), guessed(turned(joints, heading)))[:, 1:].max() < 0.5


@given(st.floats(-70, 70), st.floats(60, 140))
def test_bent_knees_and_elbows_are_hinges(twist, bend):
    joints = pose(1, left_hip=twist / 2 * Y, left_knee=bend * X, right_shoulder=twist * X, right_elbow=bend * Y)
    turns = roma.rotmat_to_rotvec(guessed(joints))[0].rad2deg()
    assert torch.cosine_similarity(turns[sk.L_KNEE], X, dim=0) > 0.98
    assert torch.cosine_similarity(turns[sk.R_ELBOW], Y, dim=0) > 0.98


SWEEP = torch.linspace(0, 1, 60)[:, None]
FLEX = (SWEEP * 4 * torch.pi).cos()


@pytest.mark.parametrize(
    "joints",
    [
        pytest.param(pose(60, left_shoulder=(200 * SWEEP - 90) * Z), id="arm overhead"),
        pytest.param(pose(60, left_collar=360 * SWEEP * X, left_shoulder=-85 * Z), id="windmill"),
        pytest.param(pose(60, left_shoulder=-150 * SWEEP * Y), id="arm across the chest"),
        pytest.param(pose(60, left_elbow=-(25 + 40 * FLEX) * Y, left_knee=(20 + 35 * FLEX) * X), id="past straight"),
        pytest.param(pose(60, left_shoulder=(150 + 60 * SWEEP) * X, left_elbow=-50 * Y), id="twisted half a turn"),
        pytest.param(pose(60, right_hip=(45 - 200 * SWEEP) * X), id="high kick"),
        pytest.param(pose(60, pelvis=360 * SWEEP * Z) + Y, id="cartwheel"),
    ],
)
def test_nothing_flips(joints):
    rotations = guessed(noisy(joints, 0.001))
    assert degrees(rotations[1:], rotations[:-1]).max() < 20


def test_a_straight_leg_turns_out_with_its_foot():
    joints = pose(5, left_hip=50 * Y)
    assert degrees(guessed(joints)[:, sk.L_ANKLE], torch.eye(3)).max() < 5


def test_soles_and_toes_lie_flat_on_the_floor():
    leaning = pose(1, left_hip=20 * Z, left_knee=20 * X, left_ankle=-20 * X)
    tiptoe = pose(1, left_ankle=40 * X)
    for joints, joint in ((leaning, sk.L_ANKLE), (tiptoe, sk.L_FOOT)):
        up = world_rotations(joints - joints[:, [sk.L_FOOT]])[0, joint, :, 1]
        assert up[1] > 0.985


@pytest.mark.parametrize("angle", [-30, -90, -120])
def test_a_hand_on_the_floor_bends_back(angle):
    joints = pose(1, left_shoulder=angle * Z)
    positions = unrolled_animation(Motion(joints - joints[:, [sk.L_WRIST]] + 0.03 * Y))[0].world()[1]
    assert 0 < positions[0, RIG.parents.index(sk.L_WRIST), 1] < 0.03


@given(seeds)
def test_limbs_reach_their_targets(seed):
    joints, goal = random_pose(seed, 30), random_pose(seed + 1, 40)
    targets = joints[:, kin.LIMB_ROOTS] + goal[:, kin.LIMB_ENDS] - goal[:, kin.LIMB_ROOTS]
    trunk, directions = kin.fit_skeleton(joints)
    reached = kin.reach(joints[:, 0], directions, targets, kin.hinge_axes(directions, trunk))
    assert_close(reached[:, kin.LIMB_ENDS], targets, atol=1e-3, rtol=0)
    assert length_error(reached) < 1e-5


@given(st.integers(2, 12))
def test_higher_frame_rates_keep_the_frames_the_bones_and_the_planted_feet(factor):
    joints, planted = walk(30)
    fine = at_frame_rate(Motion(joints), 20 * factor).joints
    assert_close(fine[::factor], joints, atol=1e-3, rtol=0)
    assert length_error(fine) < 1e-5
    assert fine[:, kin.TOES].diff(dim=0)[: 29 * factor][planted.repeat_interleave(factor, dim=0)].abs().max() < 1e-4
    assert fine[..., 1].min() > -1e-4


@given(seeds, st.integers(1, 12))
def test_fitted_tracks_minimise_their_cost(seed, frames):
    values, weights, stiffness, steps = noisy(torch.zeros(4, frames, 2, 3).double(), 1, seed)
    weights, stiffness, steps = weights[..., :1].exp(), stiffness[1:, :, :1].exp(), steps[1:]
    tracks = fit_tracks(values, weights[..., 0], stiffness[..., 0], steps).requires_grad_()
    ((weights * (tracks - values) ** 2).sum() + (stiffness * (tracks.diff(dim=0) - steps) ** 2).sum()).backward()
    assert tracks.grad.abs().max() < 1e-9


@given(seeds, st.integers(1, 20), st.integers(0, 5))
def test_an_envelope_covers_its_signal(seed, frames, radius):
    values = noisy(torch.zeros(frames), 1, seed)
    assert (envelope(values, radius) >= values - 1e-6).all()
