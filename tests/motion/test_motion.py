from dataclasses import replace

import pytest
import roma
import torch
from bodies import X, joints_of, swaying, walk

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cleanup import cleaned
from mdm_diffusers.motion.fingers import with_hands
from mdm_diffusers.motion.hand_poses import read_hands
from mdm_diffusers.motion.joint_rotations import aligned_rotations, with_standard_arms, world_rotations
from mdm_diffusers.motion.kinematics import ANKLES
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.splicing import with_kept_rotations


@pytest.mark.parametrize(
    "change",
    [
        lambda motion: motion.mirrored(),
        lambda motion: motion.resampled(33),
        lambda motion: motion.cropped(3, -2).resampled(33),
        lambda motion: motion.repeated(3),
        lambda motion: motion.unrolled(30)[0],
        lambda motion: motion.moved(2.0, (1, 0, -3)),
        lambda motion: at_frame_rate(motion, 30),
        lambda motion: cleaned(motion.cropped()),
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


def about(degrees):
    return roma.rotvec_to_rotmat(degrees.deg2rad())


def test_clean_up_levels_planted_soles_and_keeps_the_head():
    joints, planted = walk(40)
    rotations = world_rotations(joints)
    rotations[:, sk.HEAD] = about(40 * X)
    rotations[:, ANKLES] @= about(20 * torch.nn.functional.normalize(sk.T_POSE_BONES[[sk.L_FOOT, sk.R_FOOT]]))
    result = cleaned(Motion(joints, rotations=rotations)).rotations
    assert result[1:, ANKLES, 1, 1][planted].min() > 0.999
    assert torch.equal(result[:, sk.HEAD], rotations[:, sk.HEAD])


def test_a_rigs_roll_of_the_arms_is_removed():
    joints = walk(40)[0]
    rotations = world_rotations(joints)
    rolled, arm = rotations.clone(), [sk.L_SHOULDER, sk.L_ELBOW, sk.L_WRIST]
    rolled[:, arm] @= about(30 * torch.nn.functional.normalize(sk.T_POSE_BONES[[sk.L_ELBOW, sk.L_WRIST, sk.L_WRIST]]))
    standard = with_standard_arms(Motion(joints, rotations=rolled)).rotations
    assert roma.rotmat_geodesic_distance(standard, rotations)[:, arm].rad2deg().max() < 2


@pytest.mark.parametrize("part", [sk.LOWER_BODY, sorted(set(range(22)) - set(sk.LOWER_BODY))])
def test_kept_parts_of_an_edit_keep_their_rotations_and_fingers_wherever_the_source_stands(part):
    source, kept = with_hands(swaying(3), "fist"), torch.zeros(40, 22)
    kept[:, part] = 1
    edited = with_kept_rotations(Motion(source.joints), source.moved(1.0, (2, 0, 0)), kept)
    errors = roma.rotmat_geodesic_distance(edited.rotations, source.rotations).mean(dim=0).rad2deg()
    assert errors[list(part)].max() < 0.1 < errors.max()
    if sk.L_WRIST in part:
        torch.testing.assert_close(edited.fingers, source.fingers, atol=1e-4, rtol=0)
    else:
        assert edited.fingers is None


def test_a_mirror_swaps_the_hands():
    motion = swaying(0)
    torch.testing.assert_close(
        with_hands(motion, "open,grip").mirrored().fingers, with_hands(motion, "grip,open").fingers
    )


@pytest.mark.parametrize(
    ("text", "poses"),
    [
        ("Fist", ("fist", "fist")),
        ("open, grip", ("open", "grip")),
        ("right:point", (None, "point")),
        ("right=grip left=open", ("open", "grip")),
    ],
)
def test_hands_are_read_as_people_write_them(text, poses):
    assert read_hands(text) == poses


@pytest.mark.parametrize("text", ["", "claw", "left", "fist,fist,fist", "left:fist left:open", 3])
def test_other_hands_are_refused(text):
    with pytest.raises(ValueError, match="hands must be"):
        read_hands(text)


@pytest.mark.parametrize(("own", "frames"), [(30, 47), (120, 344), (24, 25)])
def test_a_clip_keeps_its_length_through_20_fps(own, frames):
    motion = Motion(walk(frames)[0], own)
    assert len(motion.resampled(20).resampled(own).joints) == frames
