"""A clip's length, the T-pose, and where a set can be written."""

from dataclasses import replace

import numpy as np
import pytest
from bodies import walk
from characters import character, play, points, skeleton
from PIL import Image
from readers import read_bvh

from mdm_diffusers import Motion, export_clips, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names, read_clip

WALK = Motion(walk(80)[0])
SET = {"walk": WALK, "short": WALK.cropped(0, 20)}


def seconds_of(path):
    document = Gltf.read(path)
    return max(document.array(sampler["input"]).max() for sampler in document.json["animations"][-1]["samplers"])


@pytest.mark.parametrize("fps", [12, 20, 24, 29.97, 30, 60])
def test_four_seconds_last_four_seconds(tmp_path, fps):
    motion = replace(WALK, is_generated=True)
    assert read_bvh(export_motion(motion, tmp_path / "a.bvh", fps)).num_frames == round(4 * fps)
    assert seconds_of(export_motion(motion, tmp_path / "a.glb", fps)) == pytest.approx(round(4 * fps) / fps)
    assert load_motion(export_motion(motion, tmp_path / "a.npy", fps)).seconds == pytest.approx(4, abs=0.005)


def test_a_generated_motion_lasts_as_long_as_was_asked(tmp_path, pipe):
    motion = pipe("a person walks", num_frames=20, num_inference_steps=1).motions[0]
    assert seconds_of(export_motion(motion, tmp_path / "a.glb")) == 1


@pytest.mark.parametrize("kind", [".bvh", ".glb"])
def test_the_export_command_keeps_the_rate_and_the_length(tmp_path, kind):
    source = export_motion(replace(WALK.cropped(0, 47), fps=30), tmp_path / f"source{kind}")
    for name in "a.glb", "a.npy":
        main(["export", str(source), "-o", str(tmp_path / name)])
    back = load_motion(tmp_path / "a.glb", fps=None)
    assert (back.fps, len(back.joints)) == (pytest.approx(30), 47)
    assert len(np.load(tmp_path / "a.npy")) == 31  # at 20 fps, which its readers assume


def test_the_t_pose_is_a_clip_or_a_first_frame(tmp_path):
    hero = character(tmp_path / "hero.glb", skeleton(droop=45))
    path = export_motion(WALK, tmp_path / "a.glb", character=hero, t_pose=True)
    armature = load_character(path).armature
    assert clip_names(armature.document) == ["Idle", "T-Pose", "a"]
    bvh = export_motion(WALK, tmp_path / "a.bvh", character=hero, t_pose=True)
    for take, metre in (read_clip(armature, "T-Pose"), 1), (read_bvh(bvh), 100):
        shoulder, wrist = take.world()[1][0, [take.rig.names.index(name) for name in ("LeftArm", "LeftHand")]] / metre
        assert (wrist - shoulder).tolist() == pytest.approx([0.56, 0, 0], abs=0.04)
    assert len(load_motion(bvh).joints) == 80
    with pytest.raises(ValueError, match="T-pose needs"):
        export_motion(WALK, tmp_path / "a.gif", t_pose=True)


def test_each_clip_may_treat_its_travel_its_own_way(tmp_path):
    motions = {
        "still": WALK,
        "hips": replace(WALK, in_place=False),
        "root": replace(WALK, in_place=False, root_motion=True),
    }
    path = export_clips(motions, tmp_path / "a.glb", in_place=True)
    assert path.speeds == {"still": pytest.approx(0.8, abs=0.01), "hips": None, "root": None}
    armature = load_character(path).armature
    joints = [armature.rig.names.index(name) for name in ("Root", "Hips")]
    for name, travel in {"still": [0, 0], "hips": [0, 3.16], "root": [3.16, 3.16]}.items():
        assert read_clip(armature, name).world()[1][-1, joints, 2].tolist() == pytest.approx(travel, abs=0.03)


def test_a_clips_own_root_motion_stays_on_the_hips_of_a_skeleton_with_no_root(tmp_path):
    rootless = export_motion(WALK, tmp_path / "skeleton.bvh")
    with pytest.warns(UserWarning, match="no root bone, so the travel of climb is on the hips"):
        folder = export_clips({"climb": replace(WALK, root_motion=True)}, tmp_path / "set", character=rootless)
    assert load_motion(folder / "climb.bvh").joints[-1, 0, 2].item() == pytest.approx(3.16, abs=0.05)


def test_a_folder_gets_a_file_for_each_clip(tmp_path):
    hero = character(tmp_path / "hero.glb")
    for _ in range(2):
        folder = export_clips(SET, tmp_path / "set", character=hero)
    export_clips(SET, folder, character=hero, format="BVH")
    assert sorted(file.name for file in folder.iterdir()) == ["short.bvh", "short.glb", "walk.bvh", "walk.glb"]
    assert clip_names(Gltf.read(folder / "short.glb")) == ["short"]
    assert read_bvh(folder / "short.bvh").num_frames == len(points(play(folder / "short.glb"), ["Hips"])) == 20


def test_a_folder_is_checked_before_any_file_is_written(tmp_path):
    character(tmp_path / "short.glb")
    cases = [(SET, None, "another program"), (SET, "dae", "extension"), ({"../a": WALK}, None, "file's name")]
    for motions, format, message in [*cases, ({"a": WALK, "A": WALK}, None, "letter case")]:
        with pytest.raises(ValueError, match=message):
            export_clips(motions, tmp_path, format=format)
    with pytest.raises(ValueError, match="name a folder"):
        export_clips(SET, tmp_path / "a.bvh")
    assert [file.name for file in tmp_path.iterdir()] == ["short.glb"]


def test_a_sheet_has_a_row_for_each_clip(tmp_path):
    one, two = export_motion(WALK, tmp_path / "a.png"), export_clips(SET, tmp_path / "b.png")
    with Image.open(one) as first, Image.open(two) as second:
        assert second.height == 2 * first.height
