"""A manifest's clips, and the one file that holds them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bodies import turned, walk
from characters import character, findings, play, points, skeleton
from formats.test_export import distances
from formats.test_fbx import blender  # noqa: F401
from formats.test_loops import BONES, LOOP
from tiny import random_adapter

from mdm_diffusers import Clip, Motion, export_clips, export_motion, generate_clips, load_motion
from mdm_diffusers.formats.fbx import read_fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names, read_armature, read_clip
from mdm_diffusers.motion.course import travel
from mdm_diffusers.motion.joins import gap, joined
from mdm_diffusers.motion.strides import from_left_footfall
from mdm_diffusers.pipeline.clip_set import ClipWarning
from mdm_diffusers.request import Edit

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


IDLE = Clip("idle", source=Motion(walk(1, speed=0, lift=0)[0].repeat(20, 1, 1)), loop=True)


@pytest.mark.filterwarnings("ignore::mdm_diffusers.pipeline.clip_set.ClipWarning")
def test_clips_of_every_kind_begin_and_end_in_the_pose(pipe):
    joins = {"start": "idle", "end": "idle"}
    clips = [
        Clip("kick", "a person kicks", seconds=1.5, speed=0, hands="fist", in_place=True, **joins),
        Clip("other_kick", mirror="kick"),
        Clip("wave", "a person waves", seconds=1, mirror=True, **joins),
        Clip("taken", source=Motion(walk(30)[0] + torch.tensor([4.0, 0, 0]), 30), **joins),
        Clip("talk", "a person talks", seconds=1, loop=True, speed=0, start="idle"),
    ]
    motions = generate_clips(pipe, [*clips, IDLE])
    pose = motions.pop("idle").joints[0]
    for motion in motions.values():
        assert (motion.joints[0] - pose).abs().max() < 0.005 and (motion.cycle or gap(motion.joints[-1], pose) < 0.005)
    assert (motions["kick"].joints[-1] - pose).abs().max() < 0.005 and motions["kick"].seconds == 1.5
    assert motions["other_kick"].in_place and motions["other_kick"].fingers is not None
    only = generate_clips(pipe, [*clips, IDLE], only=["other_kick"])
    assert list(only) == ["other_kick"] and torch.equal(only["other_kick"].joints, motions["other_kick"].joints)


@pytest.mark.filterwarnings("ignore:The clip .* turns by")
def test_a_blend_space_has_one_length_and_speed_and_each_loop_goes_its_way(pipe):
    clips = [Clip(str(each), "a person walks", loop=True, speed=1.2, direction=each) for each in (90, 0, -135, 30)]
    motions = generate_clips(pipe, [*clips, Clip("-90", mirror="90")])
    assert len({len(motion.joints) for motion in motions.values()}) == 1
    for name, motion in motions.items():
        assert travel(motion) == pytest.approx((1.2 * motion.seconds, int(name)), abs=0.01)
        torch.testing.assert_close(from_left_footfall(motion).joints, motion.joints)


@pytest.mark.filterwarnings("ignore:The clip .* turns by")
@pytest.mark.parametrize("speed", [None, 1])
def test_a_prompts_direction_holds_or_is_overruled_aloud(pipe, speed):
    assert travel(pipe("strafe right", 20, loop=True, speed=speed).motions[0])[1] == pytest.approx(-90, abs=0.1)
    with pytest.warns(ClipWarning, match="'a' travels at 90 degrees .* its prompt says -90"):
        generate_clips(pipe, [Clip("a", "strafe right", seconds=1, loop=True, speed=speed, direction=90)])


def test_a_source_is_taken_as_it_is_unless_the_row_has_a_style(pipe, tmp_path):
    hero = export_motion(LOOP, tmp_path / "hero.glb", 30, in_place=True, name="Walk")
    style = random_adapter(pipe.transformer, "odd")
    clips = [Clip("own", source="Walk"), Clip("file", source=f"{hero}#Walk", loop=True, speed=1, direction=180)]
    motions = generate_clips(pipe, [*clips, Clip("odd", source="own", style=style)], hero)
    original = load_motion(hero, fps=None)
    assert motions["own"].fps == 30 and torch.equal(motions["own"].joints, original.joints)
    assert motions["file"].seconds == pytest.approx(LOOP.seconds)
    assert motions["file"].cycle == pytest.approx((0, -LOOP.seconds), abs=0.01)
    assert gap(motions["odd"].joints[0], original.joints[0]) > 0.01
    with pytest.raises(ValueError, match=r"'own'.*no character"):
        generate_clips(pipe, clips)


@pytest.mark.parametrize("options", [{}, {"in_place": True}, {"root_motion": True}], ids=str)
def test_joins_hold_on_a_character_of_other_proportions_in_a_folder_too(tmp_path, options):
    hero, idle = character(tmp_path / "hero.glb", skeleton(0.15, 0.3)), IDLE.source
    stamping = Motion(
        walk(40, speed=0)[0] + torch.linspace(0, 6.3, 40).sin()[:, None, None] * torch.tensor([0.1, 0, 0])
    )
    motions = {"stamp": joined(stamping, idle, idle), "idle": replace(idle, cycle=(0, 0))}
    export_clips(motions, tmp_path / "set", 30, hero, **options)
    stamp, idle = (
        read_clip(read_armature(Gltf.read(tmp_path / f"set/{name}.glb")), name).world()[1] for name in motions
    )
    assert (stamp[[0, -1]] - idle[0]).norm(dim=-1).max() < 1e-4


def test_a_take_that_spins_is_drawn_again_and_one_that_keeps_spinning_is_reported(pipe, monkeypatch):
    standing, seeds = walk(1)[0].repeat(30, 1, 1), []
    spinning = Motion(turned(standing, torch.linspace(0, 360, 30)))

    def generate(request):
        seeds.append(request.seed)
        return SimpleNamespace(motions=[Motion(standing) if len(seeds) == 2 else spinning])

    monkeypatch.setattr(pipe, "generate", generate)
    assert torch.equal(generate_clips(pipe, [Clip("a", "jump", seed=7)])["a"].joints, standing)
    assert generate_clips(pipe, [Clip("a", "spin jump", seed=7)])["a"] is spinning
    with pytest.warns(ClipWarning, match=r"'a' turns by 3.. degrees"):
        generate_clips(pipe, [Clip("a", "jump", seed=7)])
    assert len(seeds) == 6 and seeds[:2] == seeds[3:5] and seeds[0] == 7 != seeds[1]


def test_an_action_that_its_style_stifles_is_restyled_from_the_bases_own(pipe, monkeypatch):
    style, requests = random_adapter(pipe.transformer, "odd"), []
    still, brisk = Motion(walk(1)[0].repeat(30, 1, 1)), Motion(walk(30, speed=0, lift=0.5)[0])

    def generate(request):
        requests.append(request)
        is_styled = request.segments[0].strengths[style] and not isinstance(request.constraints[0], Edit)
        return SimpleNamespace(motions=[still if is_styled else brisk])

    monkeypatch.setattr(pipe, "generate", generate)
    assert generate_clips(pipe, [Clip("a", "kick", style)])["a"] is brisk
    assert [each.segments[0].strengths[style] for each in requests] == [1, 0, 1]
