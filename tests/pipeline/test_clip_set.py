"""A manifest's clips, and the one file that holds them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bodies import walk
from characters import character, findings, play, points, skeleton
from formats.test_export import distances
from formats.test_fbx import blender  # noqa: F401
from formats.test_loops import BONES, LOOP
from tiny import random_adapter

from mdm_diffusers import Clip, Motion, export_clips, export_motion, generate_clips
from mdm_diffusers.formats.fbx import read_fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names, read_armature, read_clip

WALK = Clip("walk", "a person walks", seconds=1, loop=True, speed=1.5)
MOTIONS = {"007": LOOP, "Idle": Motion(walk(12, speed=0)[0]), "é walk": Motion(walk(15)[0]).mirrored()}


def joints_of(document, clip):
    animation = read_clip(read_armature(document), clip)
    return animation.world()[1][:, [animation.rig.names.index(name) for name in BONES]]


def test_a_clip_is_the_same_whatever_the_others(pipe):
    styled = Clip("kick", "a person kicks", {random_adapter(pipe.transformer, "odd"): 0.7}, seconds=0.5)
    alone = generate_clips(pipe, [WALK]) | generate_clips(pipe, [styled])
    together = generate_clips(pipe, [styled, replace(WALK, name="other"), replace(WALK, variants=2)])
    assert list(together) == ["kick", "other", "walk", "walk_2"] and not pipe.get_list_adapters()
    assert all(torch.equal(alone[name].joints, together[name].joints) for name in alone)
    assert not any(torch.equal(together["walk"].joints, together[name].joints) for name in ("other", "walk_2"))
    assert not torch.equal(generate_clips(pipe, [replace(styled, style=None)])["kick"].joints, alone["kick"].joints)


@pytest.mark.parametrize("bone", [0.15, 0.42, 0.9])
def test_any_character_moves_at_the_speed_and_for_the_time_asked(pipe, tmp_path, bone):
    hero = character(tmp_path / "hero.glb", skeleton(bone, bone))
    motions = generate_clips(pipe, [WALK], hero)
    root = points(play(export_clips(motions, tmp_path / "a.glb", 30, hero, root_motion=True)), ["Root"])[:, 0]
    assert len(root) == 31 and np.allclose(30 * distances(root[1:], root[:-1]), 1.5, atol=2e-3)
    assert export_clips(motions, tmp_path / "a.glb", 30, hero, True).speeds == {"walk": pytest.approx(1.5, abs=1e-3)}


def test_a_speed_beyond_short_legs_is_refused(pipe, tmp_path):
    with pytest.raises(ValueError, match=r"'walk'.*With legs 0\.37 times.*Lower the speed"):
        generate_clips(pipe, [replace(WALK, speed=6)], character(tmp_path / "hero.glb", skeleton(0.15, 0.15)))


def test_each_clip_is_as_it_would_be_alone_and_the_file_is_valid(tmp_path):
    hero = character(tmp_path / "hero.glb")
    with pytest.warns(UserWarning, match="replace the character's own Idle"):
        path = export_clips(MOTIONS, tmp_path / "all.glb", 30, hero, root_motion=True)
    assert clip_names(Gltf.read(path)) == list(MOTIONS) and clip_names(Gltf.read(hero)) == ["Idle"]
    for name, motion in MOTIONS.items():
        alone = export_motion(motion, tmp_path / "one.glb", 30, hero, root_motion=True)
        assert torch.equal(joints_of(Gltf.read(path), name), joints_of(Gltf.read(alone), "one"))
    assert findings(path) == findings(hero) and not findings(export_clips(MOTIONS, tmp_path / "mannequin.glb"))


@pytest.mark.usefixtures("blender")
def test_fbx_has_a_take_for_each_clip(tmp_path):
    expected = Gltf.read(export_clips(MOTIONS, tmp_path / "a.glb", 30, root_motion=True))
    found = read_fbx(export_clips(MOTIONS, tmp_path / "a.fbx", 30, root_motion=True))
    assert sorted(clip_names(found)) == sorted(MOTIONS)
    for name in MOTIONS:
        torch.testing.assert_close(joints_of(found, name), joints_of(expected, name), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("motions", "name", "message"),
    [
        (MOTIONS, "a.bvh", "several clips"),
        ({}, "a.glb", "names"),
        ([LOOP], "a.glb", "names"),
        ({1: LOOP}, "a.glb", "names"),
    ],
)
def test_bad_sets_are_refused(tmp_path, motions, name, message):
    with pytest.raises(ValueError, match=message):
        export_clips(motions, tmp_path / name)
    assert not list(tmp_path.iterdir())
