"""Clips from glTF files."""

from dataclasses import replace

import pytest
import torch
from bodies import turned, walk
from characters import character

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import read_armature
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.rigs.humanoid import recognise


@pytest.fixture
def characters(shared):
    return shared / "data/characters"


def test_our_own_glb_comes_back(tmp_path):
    joints = turned(walk(30)[0], 40)
    assert (load_motion(export_motion(Motion(joints), tmp_path / "a.glb")).joints - joints).norm(dim=-1).mean() < 0.01


def test_a_clip_that_has_the_files_name_or_alone_moves_needs_no_choosing(tmp_path):
    hero = character(tmp_path / "hero.glb")  # its one clip holds a pose
    once = export_motion(Motion(walk(30)[0]), tmp_path / "once.glb", character=hero, name="mixamo.com")
    twice = export_motion(Motion(walk(10)[0]), tmp_path / "twice.glb", character=once)
    assert [len(load_motion(path).joints) for path in (once, twice)] == [30, 10]
    with pytest.raises(ValueError, match="3 clips"):
        load_motion(twice.replace(hero))
    with pytest.raises(ValueError, match="twice_2"):
        load_motion(export_motion(Motion(walk(5)[0]), twice, character=hero))


def test_a_clip_is_chosen_by_name(characters, tmp_path):
    path = characters / "quaternius_mannequin.glb"
    with pytest.raises(ValueError, match=r"mannequin\.glb.*46 clips.*Walk_Loop"):
        load_motion(path)
    (tmp_path / "a.toml").write_text('clip = "Death01"')
    assert load_motion(path, mapping=tmp_path / "a.toml").joints[-1, sk.HEAD, 1] < 0.4
    assert load_motion(path, mapping=tmp_path / "a.toml", clip="Walk_Loop").joints[-1, sk.HEAD, 1] > 1.4
    with pytest.raises(ValueError, match="single clip"):
        load_motion(characters.parent / "rigs/cmu_walk.bvh", clip="Walk_Loop")


@pytest.mark.parametrize("name", ["quaternius_mannequin", "kaykit_mage", "RiggedFigure"])
def test_characters_are_recognised_without_their_names(characters, name):
    rig = read_armature(Gltf.read(characters / f"{name}.glb")).rig
    found = recognise(replace(rig, names=("",) * len(rig.names)).at_rest())
    assert found.body == recognise(rig.at_rest()).body
    torch.testing.assert_close(found.axes, torch.eye(3))


def test_a_cartoon_that_gets_up_stands_on_the_floor(characters):
    joints = load_motion(characters / "kaykit_mage.glb", clip="Lie_StandUp").joints[[0, -1]]
    assert joints[0, sk.HEAD, 1] < 0.6 < 1.3 < joints[1, sk.HEAD, 1]
    assert joints[1, :, 1].min().abs() < 0.05


def test_inspect_lists_the_clips_of_a_character(characters, capsys):
    main(["inspect", str(characters / "kaykit_mage.glb")])
    assert {"Walking_A,", "wrist.l", "upperleg.r"} <= set(capsys.readouterr().out.split())
