"""Tempo: generated at the base's pace, and played at another."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bodies import walk
from hypothesis import given
from hypothesis import strategies as st
from tiny import random_adapter

from mdm_diffusers import Motion, Segment
from mdm_diffusers.pipeline.timing import Timing


def paced(pipe, **tempos):
    """An adapter that changes nothing but the tempo."""
    adapter = random_adapter(pipe.transformer, *tempos if len(tempos) > 1 else ())
    factors = {name: (a, 0 * b) for name, (a, b) in adapter.factors.items()}
    return replace(adapter, factors=factors, name=next(iter(tempos)), tempos=tempos, sampling="paper")


def generated_frames(pipe, *segments, **options):
    seen = []
    motion = pipe.timeline(segments, callback_on_step_end=lambda *a: seen.append(a[3]["latents"]), **options).motions[0]
    assert len(motion.joints) == sum(segment.num_frames for segment in segments)
    return seen[0].shape[1]


def test_tempos_multiply_and_scale_with_strength(pipe):
    slow, slower, quick = paced(pipe, slow=0.64), paced(pipe, slower=0.5), paced(pipe, quick=1.5)

    def frames(style, prompt="walks", **options):
        return generated_frames(pipe, Segment(prompt, 100, style), **options)

    assert [frames(None, tempo=0.7), frames(slow), frames({slow: 0.5}), frames(slow, tempo=2)] == [70, 64, 80, 128]
    assert [frames([slow, slower]), frames([slower, quick]), frames({slow: 0})] == [50, 75, 100]
    assert frames(paced(pipe, a=0.5, b=1.5), "walks in <b> style") == 150
    assert generated_frames(pipe, Segment("walks", 40, slower), Segment("runs", 40, quick)) == 20 + 60


def test_a_length_that_is_not_given_follows_the_tempo(pipe):
    assert len(pipe("walks", tempo=2).motions[0].joints) == 60
    assert len(pipe("walks", tempo=0.5, path=[(0, 1.1)]).motions[0].joints) == 41
    assert len(pipe("walks", tempo=0.5, source=Motion(walk(15)[0]), keep="lower_body").motions[0].joints) == 30
    assert len(pipe("walks", tempo=1.7, source=Motion(walk(30)[0])).motions[0].joints) == 18


def test_an_edit_keeps_its_sources_timing_in_any_style(pipe):
    pipe.load_lora_weights(paced(pipe, slow=0.5))
    source = Motion(walk(30)[0])
    torch.testing.assert_close(
        pipe(source=source, keep="ends").motions[0].joints[:5], source.joints[:5], atol=5e-3, rtol=0
    )


@pytest.mark.parametrize("tempo", [0.55, 1.7])
def test_speeds_and_waypoints_hold(pipe, tempo):
    pipe.load_lora_weights(paced(pipe, odd=tempo))
    loop = pipe("walks", 31, loop=True, speed=1.2).motions[0]
    assert len(loop.joints) == 31 and np.hypot(*loop.cycle) == pytest.approx(1.2 * 31 / 20, abs=1e-3)
    pelvis = pipe("walks", 41, speed=1.2).motions[0].joints[:, 0, ::2]
    assert (pelvis[-1] - pelvis[0]).norm() == pytest.approx(2.4, abs=0.4)  # a random model's last step is large
    pelvis = pipe("walks", path=[(1, 1), (1, 3, 2.05), (3, 3, 5)]).motions[0].joints[:, 0, ::2]
    torch.testing.assert_close(pelvis[[0, 41, 100]], torch.tensor([[1.0, 1], [1, 3], [3, 3]]), atol=1e-3, rtol=0)
    assert pipe("walks", 30, output_type="pt").motions.shape == (1, 30, 263)


def test_a_slow_style_hurries_to_a_speed_that_a_slow_tempo_cannot_reach(pipe):
    assert generated_frames(pipe, Segment("runs", 70, paced(pipe, slow=0.5)), speed=6) == 60
    with pytest.raises(ValueError, match=r"at tempo 0\.5, that is like 12\.0 m/s"):
        pipe("runs", speed=6, tempo=0.5)


def test_half_the_tempo_plays_each_frame_twice_as_late():
    joints = walk(20)[0]
    slow = Timing([20], [40], loop=True).play(Motion(joints, cycle=(0, 0.8)))
    torch.testing.assert_close(slow.joints[::2], joints, atol=2e-3, rtol=0)


@pytest.mark.parametrize("played", [40, 120])
def test_a_jump_keeps_gravity(played):
    joints, seconds = walk(60, speed=0, lift=0)[0], torch.arange(-30, 30) / 20
    joints[..., 1] += (0.44 - 9.81 / 2 * seconds**2).clamp(min=0)[:, None]
    heights = Timing([60], [played], loop=False).play(Motion(joints)).joints[:, 0, 1]
    top = int(heights.argmax())
    assert len(heights) == played and heights[top - 3 : top + 4].diff(n=2).mean() * 400 == pytest.approx(
        -9.81, rel=0.05
    )


@given(
    st.lists(st.tuples(st.integers(1, 12), st.sampled_from([0.25, 0.6, 1, 1.3, 4])), min_size=1, max_size=3),
    st.booleans(),
)
def test_any_lengths_are_played_whole(segments, loop):
    played = [frames for frames, _ in segments]
    generated = [max(2, round(frames * tempo)) if frames > 1 else 1 for frames, tempo in segments]
    timing, motion = Timing(generated, played, loop), Motion(walk(sum(generated))[0], cycle=(0, 1) if loop else None)
    assert len(timing.durations()) == sum(generated) and len(timing.play(motion).joints) == sum(played)
