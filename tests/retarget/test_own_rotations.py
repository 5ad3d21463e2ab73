"""Heads, hands, twist and fingers, from a file and onto a rig."""

from dataclasses import replace

import numpy as np
import pytest
import roma
import torch
from bodies import X, Y, swaying
from characters import FINGERS, character, play, points, skeleton
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_reader import read_clip
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.fingers import with_hands

ENDS = [sk.HEAD, sk.L_WRIST, sk.R_WRIST]


def degrees(first, second):
    """The mean angle at each joint."""
    return roma.rotmat_geodesic_distance(first, second).rad2deg().mean(dim=0)


def t_pose(**rotation_vectors):
    rotations = torch.eye(3).repeat(1, 22, 1, 1)
    for name, vector in rotation_vectors.items():
        rotations[0, sk.JOINT_NAMES.index(name)] = roma.rotvec_to_rotmat(vector.deg2rad())
    return Motion(sk.T_POSE[None], rotations=rotations)


def moved(path, rest, name):
    """A node's rotation from its rest pose, as a vector in degrees."""
    change = (play(path)[name] @ np.linalg.inv(play(rest, rest=True)[name]))[0, :3, :3]
    return Rotation.from_matrix(change).as_rotvec(degrees=True)


@pytest.mark.parametrize(("seed", "droop"), [(0, 0), (1, 45)])
def test_head_hands_and_fingers_come_back_from_any_rig(tmp_path, seed, droop):
    motion = with_hands(swaying(seed).cropped().moved(0, (0, 0.5, 0)), "point,grip")
    hero = character(tmp_path / "hero.glb", skeleton(droop=droop, fingers=True, helpers=True), seed=seed)
    back = load_motion(export_motion(motion, tmp_path / "a.glb", character=hero))
    assert degrees(back.rotations, motion.rotations)[ENDS].max() < 0.5
    assert degrees(back.fingers, motion.fingers).max() < 0.5


def test_the_mannequin_keeps_head_and_hands(tmp_path):
    motion = t_pose(head=50 * Y, left_wrist=70 * X)
    back = load_motion(export_motion(motion, tmp_path / "a.glb"))
    assert degrees(back.rotations, motion.rotations)[ENDS].max() < 0.5


def test_a_forearms_twist_bone_shares_the_hands_roll(tmp_path):
    joints = skeleton()
    joints["LeftForeArmTwist"] = ("LeftForeArm", (joints["LeftForeArm"][1] + joints["LeftHand"][1]) / 2)
    hero = character(tmp_path / "hero.glb", joints)
    path = export_motion(t_pose(left_wrist=80 * X), tmp_path / "a.glb", character=hero)
    rolls = [moved(path, hero, name)[0] for name in ("LeftForeArm", "LeftForeArmTwist", "LeftHand")]
    assert rolls == pytest.approx([0, 40, 80], abs=2)


def test_a_hand_joint_after_the_wrist_does_the_aiming(tmp_path):
    joints = skeleton()
    for side, x in (("Left", 1), ("Right", -1)):
        parent, at = joints.pop(f"{side}Hand")
        joints[f"{side}Wrist"], joints[f"{side}Hand"] = (parent, at), (f"{side}Wrist", at + np.array([0.06 * x, 0, 0]))
    hero = character(tmp_path / "hero.glb", joints)
    motion = t_pose(left_wrist=50 * Y)
    path = export_motion(motion, tmp_path / "a.glb", character=hero)
    assert moved(path, hero, "LeftHand")[1] - moved(path, hero, "LeftWrist")[1] == pytest.approx(50, abs=1)
    assert degrees(load_motion(path).rotations, motion.rotations)[ENDS].max() < 0.5


def test_a_spine_of_four_joints_comes_back_joint_for_joint_however_it_bends(tmp_path):
    joints = skeleton()
    for name, height in ("Spine", 1.02), ("Spine1", 1.13), ("Spine2", 1.28):  # as low as Unreal's
        joints[name] = (joints[name][0], (0, height, 0))
    hero, motion = character(tmp_path / "hero.glb", joints), swaying(0).cropped().moved(0, (0, 0.5, 0))
    back = load_motion(export_motion(motion, tmp_path / "a.glb", character=hero))
    assert degrees(back.rotations, motion.rotations)[[sk.SPINE1, sk.SPINE2, sk.SPINE3]].max() < 0.5


def test_each_hand_takes_its_pose(tmp_path):
    hero = character(tmp_path / "hero.glb", skeleton(fingers=True))
    world = play(export_motion(t_pose(), tmp_path / "a.glb", character=hero, hands="point,fist"))
    for side, x in (("Left", 1), ("Right", -1)):
        for finger in FINGERS:
            _, middle, last = points(world, [f"{side}{finger}{bone}" for bone in range(3)])[0]
            assert (last - middle)[0] * x == pytest.approx(0.03 if side + finger == "LeftIndex" else -0.03, abs=0.003)
    with pytest.warns(UserWarning, match="mannequin has no fingers"):
        export_motion(t_pose(), tmp_path / "b.glb", hands="fist")


def test_a_recording_that_was_changed_is_not_replaced_by_its_take(tmp_path):
    hero = character(tmp_path / "hero.glb")
    motion = load_motion(export_motion(t_pose(), tmp_path / "a.glb", character=hero), fps=None)
    changed = replace(motion, rotations=t_pose(head=50 * Y).rotations)
    motion.rotations[:] = changed.rotations
    for each in motion, changed:
        assert moved(export_motion(each, tmp_path / "b.glb", character=hero), hero, "Head")[1] == pytest.approx(
            50, abs=1
        )


@pytest.mark.parametrize(
    ("name", "clip"), [("quaternius_mannequin", "Sword_Attack"), ("kaykit_mage", "1H_Melee_Attack_Slice_Diagonal")]
)
def test_a_clip_returns_to_its_own_rig_whole(tmp_path, shared, name, clip):
    hero, output = shared / f"data/characters/{name}.glb", tmp_path / "Back.glb"
    main(["export", str(hero), "--clip", clip, "--character", str(hero), "-o", str(output)])
    armature = load_character(output).armature
    old, new = read_clip(armature, clip), read_clip(armature, "Back")
    assert (new.fps, new.num_frames) == (pytest.approx(old.fps), old.num_frames)
    assert degrees(new.rotations, old.rotations).max() < 0.1


def test_a_clip_on_its_own_rig_is_copied_under_root_motion_too(tmp_path, shared):
    hero = shared / "data/characters/kaykit_mage.glb"
    motion = load_motion(hero, clip="Jump_Full_Long", fps=None)
    back = load_character(export_motion(motion, tmp_path / "Back.glb", character=hero, root_motion=True))
    old, new = (read_clip(back.armature, clip).world()[0] for clip in ("Jump_Full_Long", "Back"))
    assert degrees(new, old)[sorted(back.figure.body.joints())].max() < 0.1


def test_large_feet_keep_their_toes_raised(tmp_path, shared):
    hero = shared / "data/characters/kaykit_mage.glb"
    motion = load_motion(hero, clip="Death_A", fps=None).moved()  # which forgets the take
    back = load_character(export_motion(motion, tmp_path / "Back.glb", character=hero))
    old, new = (read_clip(back.armature, clip).world()[0] for clip in ("Death_A", "Back"))
    assert degrees(new, old)[sorted(back.figure.body.joints())].max() < 5


def test_a_clip_is_retargeted_to_its_own_rig_within_5_degrees_and_to_another_within_10(tmp_path, shared):
    hero, other = (shared / f"data/characters/{name}.glb" for name in ("quaternius_mannequin", "kaykit_mage"))
    motion = load_motion(hero, clip="Sword_Attack", fps=None).moved()  # which forgets the take
    armature = load_character(export_motion(motion, tmp_path / "Back.glb", character=hero)).armature
    old, new = (read_clip(armature, clip).world()[0] for clip in ("Sword_Attack", "Back"))
    assert degrees(new, old).max() < 5

    source = play(tmp_path / "Back.glb")
    target = play(export_motion(motion, tmp_path / "a.glb", character=other))
    rests = play(hero, rest=True), play(other, rest=True)  # both are T-poses
    for names in ("DEF-head", "head"), ("DEF-hand.L", "hand.l"), ("DEF-hand.R", "hand.r"):
        changes = zip((source, target), rests, names, strict=True)
        first, second = (torch.tensor(now[name] @ np.linalg.inv(rest[name]))[:, :3, :3] for now, rest, name in changes)
        assert degrees(first, second) < 10
