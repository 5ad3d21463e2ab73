"""Loops through resampling and export."""

import math

import numpy as np
import pytest
import torch
from bodies import turned, walk
from characters import character, matrix, play, points, skeleton
from formats.test_export import bvh_joints
from PIL import Image
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.preview.scene import Scene
from mdm_diffusers.retarget.to_motion import LEG_LENGTH

LONG = turned(walk(220)[0], 30)  # a stride of 0.8 m each second
STRIDE = 0.8 * np.array([math.sin(math.pi / 6), 0, math.cos(math.pi / 6)])
LOOP = Motion(LONG[105:125], cycle=tuple(STRIDE[::2]))
MIDDLE = Motion(LONG[5:])  # LOOP is its sixth second
BONES = ["Hips", "Head", "LeftHand", "LeftLeg", "RightLeg", "LeftFoot", "RightFoot"]


def hitch(frames, travel):
    """The acceleration where the last frame leads into the first, over the largest elsewhere."""
    frames = np.asarray(frames)
    sizes = np.linalg.norm(np.diff([*frames, *(frames[:2] + travel)], 2, axis=0), axis=-1).max(axis=1)
    return sizes[-2:].max() / sizes[:-2].max()


@pytest.fixture(scope="module")
def hero(tmp_path_factory):
    joints, armature = skeleton(0.2, 0.3, helpers=True), matrix(Rotation.from_euler("x", -90, degrees=True), scale=0.01)
    return load_character(character(tmp_path_factory.mktemp("hero") / "hero.glb", joints, armature))


@pytest.mark.parametrize("convert", [Motion.resampled, at_frame_rate])
@pytest.mark.parametrize("fps", [12, 20, 30, 120])
def test_a_resampled_loop_is_a_cycle_of_the_endless_motion(convert, fps):
    loop = convert(LOOP, fps)
    assert loop.cycle == LOOP.cycle and loop.fps == fps
    torch.testing.assert_close(loop.joints, convert(MIDDLE, fps).joints[5 * fps : 6 * fps], atol=2e-4, rtol=0)


@pytest.mark.parametrize(("fps", "frames"), [(29.97, 30), (12.4, 12), (20.2, 20)])
def test_a_cycle_takes_whole_frames_and_the_speed_says_so(tmp_path, fps, frames):
    path = export_motion(LOOP, tmp_path / "a.npy", fps, in_place=True)
    assert len(np.load(path)) == frames and hitch(np.load(path), 0) < 1.05
    assert path.speed == pytest.approx(0.8 * fps / frames, rel=1e-5)


def test_mirroring_and_repeating_keep_the_loop():
    assert hitch(LOOP.mirrored().repeated(2).joints, 2 * STRIDE * (-1, 1, 1)) < 1.05
    torch.testing.assert_close(LOOP.repeated(3).joints, LONG[105:165])
    with pytest.raises(ValueError, match="Only a loop"):
        MIDDLE.repeated(2)


@pytest.mark.parametrize("cycle", [1.0, (1, 2, 3), (math.nan, 0), "no"])
def test_a_bad_cycle_is_refused(cycle):
    with pytest.raises(ValueError, match="cycle must be"):
        Motion(LONG, cycle=cycle)


@pytest.mark.parametrize("in_place", [False, True])
def test_bvh_holds_each_frame_once(tmp_path, in_place):
    joints = bvh_joints(export_motion(LOOP, tmp_path / "a.bvh", 30, in_place=in_place))
    expected = at_frame_rate(LOOP, 30).joints.numpy() - in_place * np.arange(30)[:, None, None] / 30 * STRIDE
    assert np.ptp(joints - expected, axis=(0, 1)).max() < 2e-3


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("root_motion", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_glb_holds_a_whole_cycle_of_the_endless_motion(tmp_path, hero, own, root_motion, in_place):
    performer, size = (hero, 0.5 / LEG_LENGTH) if own else (None, 1)
    path = export_motion(LOOP, tmp_path / "a.glb", 30, performer, in_place, root_motion=root_motion)
    found, line = play(path), np.arange(31)[:, None] / 30 * STRIDE * size
    endless = points(play(export_motion(MIDDLE, tmp_path / "b.glb", 30, performer)), BONES)[150:181]
    assert np.ptp(points(found, BONES) + in_place * line[:, None] - endless, axis=(0, 1)).max() < 5e-4
    for name in BONES:
        assert np.abs(found[name][-1] - found[name][0])[:3, : 3 + in_place].max() < 1e-9
    if root_motion:
        root = found["Root"]
        assert np.ptp(root[:, :3, :3], axis=0).max() < 1e-6
        assert np.ptp(root[:, :3, 3] - line * (not in_place), axis=0).max() < 1e-4
    extras = Gltf.read(path).json["animations"][-1]["extras"]
    assert [event["part"] for event in extras.pop("events")] == ["right_foot", "left_foot"]
    assert extras == {"loop": True} | ({"speed": pytest.approx(0.8 * size, rel=1e-3)} if in_place else {})


def test_a_picture_of_a_loop_leads_into_the_first_floor_and_all(tmp_path):
    once, twice = Scene(LOOP, (96, 96)), Scene(LOOP.repeated(2), (96, 96))
    twice._floor = once._floor
    assert (np.abs(np.subtract(once.draw(0), twice.draw(20), dtype=int)) > 12).mean() < 0.003
    with Image.open(export_motion(LOOP, tmp_path / "a.gif", 10)) as gif:
        assert gif.n_frames == 10
