"""What counts as travel, and where it goes."""

import numpy as np
import pytest
import torch
from bodies import X, Y, Z, pose, turned, walk
from characters import character, play, points

from mdm_diffusers import Motion, export_motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, TOES


def over_the_left_foot(joints):
    return joints - joints[:, [sk.L_FOOT]] + sk.T_POSE[sk.L_FOOT]


BEND = torch.linspace(0, 1, 40)[:, None]
OUT_AND_BACK = (torch.pi * BEND).sin() ** 2
SIT = over_the_left_foot(
    pose(40, **{f"{s}_{j}": a * BEND * X for s in ("left", "right") for j, a in (("hip", -85), ("knee", 85))})
)
KICK = over_the_left_foot(pose(40, pelvis=-25 * OUT_AND_BACK * X, right_hip=-80 * OUT_AND_BACK * X))


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("joints", [SIT, KICK])
def test_in_place_leaves_a_shift_over_a_planted_foot(tmp_path, joints, own):
    hero = character(tmp_path / "hero.glb") if own else None
    path = export_motion(Motion(joints), tmp_path / "a.glb", character=hero, in_place=True)
    hips, foot = points(play(path), ["Hips", "LeftToe" if own else "LeftToeBase"]).swapaxes(0, 1)
    assert np.ptp(foot[:, ::2], axis=0).max() < 0.002 and np.ptp(hips[:, 2]) > 0.25
    assert path.speed < 0.001


def test_in_place_removes_a_walk_and_leaves_the_sit_after_it(tmp_path):
    walking = walk(81)[0]
    joints = torch.cat([walking, torch.cat([SIT[:1]] * 10 + [SIT]) + walking[-1, 0] * Z])
    still = np.load(export_motion(Motion(joints), tmp_path / "a.npy", in_place=True))
    assert np.abs(still[:81, 0, 2]).max() < 0.15
    assert np.ptp(still[90:, TOES], axis=0).max() < 0.005


def test_a_move_that_ends_in_its_first_pose_does_so_in_the_file(tmp_path):
    stance = turned(pose(1), 50)  # askew, as a fighter stands
    dash = turned(pose(40), 50 + 360 * BEND[:, 0]) + (3 * BEND**2 - 2 * BEND**3)[:, None] * Z
    options = {"in_place": True, "root_motion": True}
    idle = play(export_motion(Motion(stance.repeat(20, 1, 1), cycle=(0, 0)), tmp_path / "a.glb", **options))
    move = play(export_motion(Motion(dash), tmp_path / "b.glb", **options))
    for name in "Root", "Hips", "LeftHand":
        assert np.abs(move[name][[0, -1]] - idle[name][0]).max() < 1e-3


def test_vertical_root_motion_follows_a_climb(tmp_path):
    joints = walk(100, speed=0.015, climb=0.01)[0]
    flat, rising = (
        play(export_motion(Motion(joints), tmp_path / "a.glb", root_motion=kind)) for kind in (True, "vertical")
    )
    assert np.abs(flat["Root"][:, 1, 3]).max() < 1e-5
    assert rising["Root"][:, 1, 3] == pytest.approx(0.01 * np.arange(100), abs=0.01)
    assert points(rising, ["Hips"]) == pytest.approx(points(flat, ["Hips"]), abs=1e-4)


def test_a_ladder_loop_rises_as_fast_as_its_holding_foot_sinks(tmp_path):
    joints = walk(60, speed=0.0, lift=0, climb=0.01)[0][20:40].clone()
    joints -= 0.01 * torch.arange(20)[:, None, None] * Y
    swinging = joints[:, ANKLES, 1].diff(dim=0, append=joints[:1, ANKLES, 1]) > 0
    joints[:, ANKLES, 2] -= 0.03 * swinging * swinging.roll(1, dims=0)
    loop = Motion(joints, cycle=(0, 0))
    path = export_motion(loop, tmp_path / "a.glb", root_motion="vertical")
    assert np.ptp(play(path)["Root"][:, 1, 3]) == pytest.approx(0.2, abs=0.01)
    path = export_motion(loop, tmp_path / "a.glb", in_place=True, root_motion="vertical")
    assert path.speed == pytest.approx(0.2, abs=0.01) and np.ptp(play(path)["Root"][:, 1, 3]) < 1e-5
