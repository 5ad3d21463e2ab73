"""Edits keep what a clip is: its strike, its loop, its place on the spot, its rotations and its fingers."""

from dataclasses import replace

import pytest
import torch
from bodies import walk
from tiny import random_adapter, tiny_pipeline

from mdm_diffusers import Motion, StylizedMotionPipeline, load_motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cycles import as_loop, drifting, treadmill_velocity
from mdm_diffusers.motion.fingers import with_hands
from mdm_diffusers.motion.joint_rotations import world_rotations
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.rotations import yaw

AHEAD = torch.tensor([0, 0, 0.8])


def on_the_spot(frames):
    return drifting(Motion(walk(frames)[0]), -AHEAD)


def test_loops_and_treadmills_are_recognised():
    assert as_loop(Motion(walk(40)[0])).cycle == pytest.approx((0, 1.6), abs=0.01)
    closed = as_loop(replace(on_the_spot(21), tail=0))
    assert (closed.cycle, len(closed.joints)) == ((0, 0), 20) and as_loop(on_the_spot(27)).cycle is None
    torch.testing.assert_close(treadmill_velocity(closed), AHEAD, atol=0.01, rtol=0)
    assert not treadmill_velocity(Motion(walk()[0])).any() and not treadmill_velocity(Motion(walk(speed=0)[0])).any()


@pytest.mark.parametrize("options", [{}, {"keep": "lower_body"}, {"keyframes": [3, 9]}])
@pytest.mark.parametrize("travel", [0, 0.8])
def test_an_edit_of_a_loop_is_a_loop(pipe, options, travel):
    source = drifting(replace(on_the_spot(20), cycle=(0, 0)), travel / 0.8 * AHEAD).moved(1, (2, 0, 3))
    result = pipe("a person waves", source=source, **options).motions[0]
    assert len(result.joints) == 20 and result.cycle == pytest.approx(source.cycle, abs=5e-3)
    torch.testing.assert_close(result.joints[[3, 9], 0, ::2], source.joints[[3, 9], 0, ::2], atol=5e-3, rtol=0)


def test_a_style_that_changes_nothing_gives_the_clip_back(pipe):
    adapter, source = random_adapter(pipe.transformer), Motion(walk(30)[0])
    pipe.load_lora_weights(adapter)
    pipe.set_adapters("default", 1e-4)
    assert (pipe(source=source).motions[0].joints - source.joints).norm(dim=-1).mean() < 0.01


@pytest.mark.parametrize("representation", ["humanml3d", "rotations"])
def test_kept_parts_keep_their_rotations_and_fingers(text_encoder, representation):
    pipe, joints = tiny_pipeline(text_encoder, representation=representation), walk(30)[0]
    rotations = world_rotations(joints)
    rotations[:, [sk.HEAD, *WRISTS]] @= yaw(torch.tensor(0.7))
    source = with_hands(Motion(joints, rotations=rotations), "fist")
    for options in ({"keep": "upper_body"}, {}):
        result = pipe(source=source, **options).motions[0]
        torch.testing.assert_close(result.fingers, source.fingers, atol=1e-3, rtol=0)
        assert (result.rotations - rotations)[:, [sk.HEAD, *WRISTS]].abs().mean() < 0.03


def test_a_games_clips_keep_their_swing_and_their_stride(shared):
    pipe = StylizedMotionPipeline.from_pretrained("mdm-cmu")
    pipe.load_lora_weights("old")
    file = shared / "data/characters/quaternius_mannequin.glb"
    sources = [load_motion(file, clip=name) for name in ("Sword_Attack", "Walk_Loop")]
    results = pipe(source=sources, generator=torch.Generator().manual_seed(0)).motions
    swings = [motion.joints[:, WRISTS].diff(dim=0).norm(dim=-1).max() for motion in (sources[0], results[0])]
    assert swings[1] > 0.8 * swings[0] and results[0].cycle is None
    assert results[1].cycle == (0, 0) and treadmill_velocity(results[1])[2] > 0.8 * treadmill_velocity(sources[1])[2]
    for source, result in zip(sources, results, strict=True):
        assert result.joints[:, sk.HEAD, 1].mean() < source.joints[:, sk.HEAD, 1].mean() - 0.1


def test_an_edit_with_no_prompt_is_the_same_in_a_batch(pipe):
    options = {"source": Motion(walk(30)[0]), "keep": "lower_body", "output_type": "pt"}
    together = pipe(["", "a person waves"], generator=[torch.Generator().manual_seed(0) for _ in range(2)], **options)
    for prompt, features in zip(["", "a person waves"], together.motions, strict=True):
        alone = pipe(prompt, generator=[torch.Generator().manual_seed(0)], **options).motions[0]
        torch.testing.assert_close(features, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "loops", "others"),
    [
        ("quaternius_mannequin", ["Dance_Loop", "Sword_Idle"], ["PickUp_Table", "Pistol_Shoot", "Fixing_Kneeling"]),
        ("kaykit_mage", ["Idle", "Walking_A", "Running_A"], ["2H_Melee_Attack_Chop", "Dualwield_Melee_Attack_Chop"]),
    ],
)
def test_a_games_loops_are_told_from_actions_that_end_as_they_began(shared, name, loops, others):
    motions = {clip: load_motion(shared / f"data/characters/{name}.glb", clip=clip) for clip in loops + others}
    assert [clip for clip, motion in motions.items() if as_loop(motion).cycle is not None] == loops
    assert not any(treadmill_velocity(motions[clip]).any() for clip in others)


def test_a_burst_from_a_pose_and_back_is_no_loop():
    phase, joints = torch.linspace(0, 1, 41), sk.T_POSE.repeat(41, 1, 1)
    for rise, is_loop in ((phase * torch.pi).sin().square(), True), ((-(((phase - 0.5) / 0.1) ** 2)).exp(), False):
        moved = joints + 0.3 * rise[:, None, None] * torch.tensor([0, 1, 0])
        assert (as_loop(Motion(moved, tail=0)).cycle is not None) == is_loop
