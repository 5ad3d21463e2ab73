from dataclasses import replace

import numpy as np
import pytest
import torch
import tyro
from bodies import X, Y, Z, pose, turned, walk
from tiny import tiny_pipeline

from mdm_diffusers import Motion, StyleTrainingConfig, denoising_loss, export_clips, train_style
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.gait import measure_gait
from mdm_diffusers.motion.joint_rotations import world_rotations
from mdm_diffusers.motion.motion import on_floor
from mdm_diffusers.motion.representations import REPRESENTATIONS
from mdm_diffusers.motion.rotations import yaw
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter
from mdm_diffusers.training.action_data import performances
from mdm_diffusers.training.clips import Span, Take, read_takes, take_features
from mdm_diffusers.training.compose import Composer
from mdm_diffusers.training.strength import scales_for
from mdm_diffusers.training.style_data import travelling
from mdm_diffusers.training.style_walks import COURSES, Stride, course_examples, measure_tempo, retimed, split_strides

PLAIN, ROTATIONS = REPRESENTATIONS["humanml3d"], REPRESENTATIONS["rotations"]
HANGING = {"left_shoulder": -80 * Z, "right_shoulder": 80 * Z}


def take(joints, *captions):
    motion = Motion(joints)
    return Take(None, take_features(motion), (Span(0, len(joints), captions, is_cut=False),), motion)


def strikes(*starts, frames=200, size=1.0):
    """Standing, with the right arm thrown up and down again in 0.5 s from each of the frames `starts`."""
    lift = sum(size * torch.sin((torch.arange(frames) - start).clamp(0, 10) * torch.pi / 10) for start in starts)
    return on_floor(pose(frames, **HANGING | {"right_shoulder": (80 - 150 * lift[:, None]) * Z}))


@pytest.fixture
def train(tiny_model, tmp_path):
    def run(joints=None, **options):
        if joints is not None:
            np.save(tmp_path / "clip.npy", joints)
        fixed = {"data": tmp_path / "clip.npy", "name": "odd", "model": tiny_model, "steps": 3, "batch_size": 2}
        config = StyleTrainingConfig(output=tmp_path / "out", preview=False, bfloat16=False, **fixed | options)
        return read_adapter(train_style(config) / WEIGHT_NAME)[0], (config.output / "README.md").read_text()

    return run


@pytest.mark.parametrize("representation", [PLAIN, ROTATIONS])
@pytest.mark.parametrize("arms_free", [False, True])
def test_a_composed_motion_takes_the_styles_stoop_and_idle_arms_but_keeps_its_steps(representation, arms_free):
    style = representation.encode(Motion(on_floor(pose(40, spine1=30 * X))))  # stooped, with the arms out
    own = representation.encode(Motion(on_floor(pose(40, **HANGING | {"right_shoulder": -70 * Z}))))  # one arm up
    compose = Composer([style], [own], representation)
    before, wanted, after = (ft.local_joints(each[20]) for each in (own, style, compose(own, arms_free)))
    assert (after - wanted)[sk.HEAD].norm() < 0.03 < (before - wanted)[sk.HEAD].norm() / 4
    assert (after - wanted)[sk.L_WRIST].norm() < 0.05
    assert (after[sk.R_WRIST, 1] > after[sk.HEAD, 1]) != arms_free
    steps = representation.encode(Motion(walk(60)[0]))
    moved = ft.features_to_joints(compose(steps, arms_free)) - ft.features_to_joints(steps)
    assert moved[5:-5, [sk.L_ANKLE, sk.R_ANKLE]].diff(dim=0).norm(dim=-1).mean() < 0.01


def test_a_composed_motion_takes_the_styles_head_and_idle_hands_wherever_it_faces():
    joints = on_floor(pose(60, **HANGING))
    plain = world_rotations(joints)
    styled = plain.clone()
    styled[:, [sk.HEAD, sk.L_WRIST]] @= yaw(torch.tensor(0.7))
    own = ROTATIONS.encode(Motion(turned(joints, torch.linspace(0, 120, 60))))
    composed = Composer([ROTATIONS.encode(Motion(joints, rotations=styled))], [own], ROTATIONS)(own, arms_free=True)
    rotations = ROTATIONS.decode(composed).rotations
    torch.testing.assert_close((rotations[:, :1].mT @ rotations)[40], styled[0], atol=0.06, rtol=0)


def test_a_strike_keeps_its_speed_in_a_style():
    own, style = PLAIN.encode(Motion(strikes(20, frames=50))), PLAIN.encode(Motion(on_floor(pose(40, spine1=30 * X))))
    speeds = [
        ft.features_to_joints(each)[:, sk.R_WRIST].diff(dim=0).norm(dim=-1).max().item()
        for each in (own, Composer([style], [own], PLAIN)(own, arms_free=False))
    ]
    assert speeds[1] == pytest.approx(speeds[0], rel=0.1)


def test_strides_are_found_by_direction_without_the_waiting():
    forward = walk(100)[0]
    waiting = torch.cat([forward[:1].expand(60, -1, -1), forward])
    strides, others = split_strides([take(waiting), take(walk(100, -0.04)[0]), take(forward, "walks and then drinks")])
    assert [(each.kind, len(each.motion.joints)) for each in strides] == [
        ("walk", pytest.approx(100, abs=8)),
        ("walk backwards", 100),
    ]
    assert [span.captions for _, span in others] == [("walks and then drinks",)]


def test_a_walk_on_the_spot_gets_its_travel():
    joints = walk(41)[0]
    on_the_spot = take(joints - joints[:, :1] * Z)
    assert not split_strides([on_the_spot])[0]
    (stride,), _ = split_strides([travelling(on_the_spot)])
    assert (stride.kind, measure_gait([stride.motion]).speed) == ("walk", pytest.approx(0.8, abs=0.05))


def test_one_short_straight_walk_gives_long_turning_and_backward_ones():
    turning = torch.zeros(64, ft.NUM_FEATURES)
    turning[:, ft.TURN] = -0.01
    base = {name: [turning * (name == "turn left")] for name in COURSES}
    examples = course_examples(split_strides([take(walk(30)[0])])[0], base, PLAIN)
    assert set(COURSES) - set(examples) == {"walk left", "walk right", "run"}
    for name, heading, speed in (("walk", 0, 0.04), ("turn left", 1.26, 0.04), ("walk backwards", 0, -0.04)):
        features = examples[name][0].features
        assert ft.headings(features)[-1] == pytest.approx(heading, abs=0.05)
        assert features[:, 2].mean() == pytest.approx(speed, abs=0.003)


def test_a_stride_with_no_whole_cycle_is_not_looped():
    base = {name: [torch.zeros(64, ft.NUM_FEATURES)] for name in COURSES}
    whole, one_step = (Stride("walk", Motion(walk(frames)[0])) for frames in (100, 14))
    assert not course_examples([one_step], base, PLAIN)
    for example in course_examples([whole, *[one_step] * 7], base, PLAIN)["walk"]:
        lead = ft.local_joints(example.features)[:, sk.L_ANKLE, 2] - ft.local_joints(example.features)[:, sk.R_ANKLE, 2]
        assert lead.min() < -0.2 < 0.2 < lead.max()


def test_one_cycle_of_a_game_has_its_own_cadence(shared):
    (cycle,) = read_takes(shared / "data/characters/quaternius_mannequin.glb", clips=["Walk_Loop"])
    (stride,), _ = split_strides([travelling(cycle)])
    assert measure_gait([stride.motion]).cadence == pytest.approx(1.5, abs=0.2)


def test_scales_undo_a_posture_that_comes_early():
    tried = torch.linspace(0, 1, 101)
    poses = 3 + tried.sqrt()[:, None] * torch.tensor([1, -2])
    assert scales_for(tried.tolist(), poses) == pytest.approx([0.25**2, 0.5**2, 0.75**2], abs=0.002)
    assert scales_for(tried.tolist(), 0 * poses) == ()


def test_a_slow_walk_has_a_slow_tempo_and_is_learned_faster():
    base = Motion(walk(200)[0])
    slow = replace(base, fps=12).resampled(20)
    tempo = measure_tempo(measure_gait([slow]), measure_gait([base]))
    assert tempo == pytest.approx(0.6**0.8, abs=0.02)
    assert measure_gait([retimed(slow, tempo)]).speed == pytest.approx(0.8 * 0.6 / tempo, abs=0.03)


def test_a_long_take_is_cut_into_its_strikes_and_a_short_one_is_kept():
    joints = strikes(30, 90, 150)
    joints[110:140] = strikes(120, size=0.2)[110:140]  # a twitch
    found = performances([take(joints)])
    assert [len(each.joints) for each in found] == pytest.approx([22] * 3, abs=2)
    assert all(each.joints[:, sk.R_WRIST, 1].argmax() == pytest.approx(10, abs=2) for each in found)
    assert [len(each.joints) for each in performances([take(strikes(30, frames=60))])] == [60]


def test_an_untrained_adapter_has_nothing_to_learn_from_an_anchored_prior(train):
    def loss(model, scheduler, batch):
        losses.append(denoising_loss(model, scheduler, batch))
        return losses[-1]

    losses = []
    adapter, card = train(strikes(30, 90, 150), action="arm throw", loss=loss)
    assert losses[0][2:].max() < 1e-6 < 0.1 < losses[0][:2].min()
    assert (adapter.action.phrase, adapter.action.seconds) == ("arm throw", pytest.approx(1.1, abs=0.1))
    assert (adapter.names, adapter.tokens, adapter.tempos) == (["odd"], {}, {})
    assert "3 performance(s)" in card


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_a_style_records_its_tempo_and_shows_its_gait(train, text_encoder, tmp_path, capsys, representation):
    tiny_pipeline(text_encoder, representation=representation).save_pretrained(tmp_path / "base")
    adapter, card = train(walk(100)[0], model=tmp_path / "base", tempo=0.8, mirror=True)
    assert (adapter.tempos, adapter.sampling, adapter.tokens) == ({"odd": 0.8}, "paper", {})
    assert len(adapter.scales) == 3
    assert "(clips 0.81 m/s, base" in card
    assert "(clips 0.81 m/s, base" in capsys.readouterr().err


def test_a_clip_of_a_file_is_chosen_by_name(train, tmp_path):
    export_clips({"Idle": Motion(pose(40, spine1=5 * Y)), "Swing": Motion(strikes(5, frames=25))}, tmp_path / "a.glb")
    adapter, _ = train(data=tmp_path / "a.glb", clip="Swing", action="swing")
    assert adapter.action.seconds == pytest.approx(1.25, abs=0.06)


def test_a_switch_that_the_recipe_sets_takes_a_value_or_none():
    words = "--data a --name a --output b --recipe paper --adapt-output --token False --prior-in-style True"
    config = tyro.cli(StyleTrainingConfig, args=words.split())
    assert (config.adapt_output, config.token, config.prior_in_style, config.anchor) == (True, False, True, False)
