"""Edits, paths, loops and timelines, on random models: what they promise has to hold whatever the model predicts."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from bodies import turned, walk
from hypothesis import given
from hypothesis import strategies as st
from tiny import random_adapter, sample, tiny_pipeline

from mdm_diffusers import Motion, Segment, Waypoint
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.motion.track import Track
from mdm_diffusers.motion.waypoints import Route
from mdm_diffusers.pipeline.guidance import overshoot
from mdm_diffusers.pipeline.windows import lay_out

PAPER = {"frames_per_token": 1, "known_parts": 0, "signal_scale": 1.0, "cosine_steps": None, "rotary": False}
UPPER = [joint for joint in range(22) if joint not in sk.LOWER_BODY]


@pytest.fixture(params=[{}, PAPER | {"mask_frames": False}], ids=["bundled", "converted"])
def any_pipe(request, text_encoder):
    pipe = tiny_pipeline(text_encoder, **request.param)
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    return pipe


def seeded():
    return torch.Generator().manual_seed(0)


def curved_walk(frames=60):
    return Motion(turned(walk(frames)[0], 130 + 0.5 * torch.arange(frames)) + torch.tensor([3.0, 0, -2]))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"keep": "lower_body"}, np.s_[:, list(sk.LOWER_BODY)]),
        ({"keep": "upper_body"}, np.s_[:, UPPER]),
        ({"keep": "trajectory"}, np.s_[:, 0, ::2]),
        ({"keep": "ends"}, np.r_[:15, 45:60]),
        ({"keyframes": [7, 30, -1]}, np.r_[7, 30, 59]),
        ({"keep": (torch.arange(60) >= 50)[:, None]}, np.s_[50:]),
        ({}, np.s_[:, 0, ::2]),
    ],
)
def test_kept_parts_come_back_in_the_sources_world(any_pipe, options, kept):
    source = curved_walk()
    error = (
        any_pipe("a person waves", source=source, generator=seeded(), **options).motions[0].joints - source.joints
    ).abs()
    assert error[kept].max() < 0.005
    assert error.max() > 0.05


def test_a_source_may_be_long_or_at_another_rate(pipe):
    source = curved_walk(450)
    result = pipe(source=source.resampled(60), keep="ends").motions[0]
    assert (result.joints - source.joints)[-100:].abs().max() < 0.02


def test_each_prompt_may_have_its_own_source(pipe):
    sources = [sample(pipe, num_frames=frames, seed=frames)[0] for frames in (12, 20)]
    for row, source in zip(
        sample(pipe, ["walks", "runs"], None, source=sources, keep="lower_body"), sources, strict=True
    ):
        torch.testing.assert_close(row[: len(source), :4], source[:, :4])


def test_a_style_is_not_skipped_in_an_edit_with_no_prompt(any_pipe):
    def edits():
        return [sample(any_pipe, None, None, source=curved_walk(), **each) for each in ({}, {"keep": "ends"})]

    styled = edits()
    any_pipe.unload_lora_weights()
    assert all((a - b).abs().max() > 0.01 for a, b in zip(styled, edits(), strict=True))


def test_the_pelvis_meets_each_waypoint_on_time(any_pipe):
    path = [(1, 1), Waypoint(1, 4, time=2), (4, 4), (4, 4), (-2, 0, 12)]
    pelvis = any_pipe("a person walks", path=path, generator=seeded()).motions[0].joints[:, 0, ::2]
    assert len(pelvis) == 241
    torch.testing.assert_close(pelvis[[0, 40, 240]], torch.tensor([[1.0, 1], [1, 4], [-2, 0]]), atol=1e-3, rtol=0)
    assert (pelvis - 4).norm(dim=1).min() < 1e-3


def test_a_route_faces_along_itself_unless_told():
    def facings(path, bearing=0):
        return np.degrees(Route(path).follow(80, bearing)[0].headings[[0, 40, 79]]) % 360

    np.testing.assert_allclose(facings([(0, 0), (3, 0)]), 90)
    np.testing.assert_allclose(facings([(0, 0), (3, 0)], math.pi), 270)
    np.testing.assert_allclose(facings([(0, 0, 0, 350), (3, 0, None, 30)]), [350, 10, 30], atol=0.5)


@given(st.lists(st.tuples(*[st.integers(-20, 20).map(lambda n: n / 4)] * 2), min_size=1, max_size=8))
def test_a_route_is_smooth_and_meets_its_waypoints(points):
    route = Route(points)
    track, _ = route.follow(route.natural_frames)
    assert max(np.abs(track.places - complex(z, x)).min() for x, z in points) < 0.05
    assert np.abs(np.diff(track.places)).max() < 0.15
    assert np.abs(np.diff(track.headings)).max() < 0.5


@given(st.integers(0, 1000))
def test_a_track_is_what_features_decode_to(seed):
    features = 0.1 * torch.randn(30, 263, generator=torch.Generator().manual_seed(seed))
    track, pelvis = Track.of(features), features_to_joints(features)[:, 0]
    np.testing.assert_allclose(track.places[:-1], torch.complex(pelvis[:, 2], pelvis[:, 0]), atol=1e-5)
    torch.testing.assert_close(track.steps(), features[:, :3])


@given(st.lists(st.integers(1, 700), min_size=1, max_size=4), st.booleans(), st.sampled_from([24, 196]))
def test_windows_fit_the_model_and_cover_every_frame(lengths, loop, limit):
    windows = list(lay_out(0, lengths, loop, limit))
    assert all(0 < len(window.frames) <= limit and window.weights.min() > 0 for window in windows)
    assert all((window.frames.diff() % sum(lengths) == 1 % sum(lengths)).all() for window in windows)
    assert torch.cat([window.frames for window in windows]).unique().tolist() == list(range(sum(lengths)))


def test_a_loop_travels_straight_at_its_speed_without_turning(any_pipe):
    features = sample(any_pipe, num_frames=30, loop=True, speed=1.5)[0]
    assert features[:, 0].sum().abs() < 1e-4
    cycle = any_pipe("a person walks", 30, loop=True, speed=1.5).motions[0].cycle
    assert sorted(map(abs, cycle)) == pytest.approx([0, 1.5 * 30 / 20], abs=1e-3)


def test_a_loop_has_no_ends(pipe):
    """Rolling the noise rolls the motion, near enough."""
    noise = torch.randn(1, 40, 263, generator=seeded())

    def mismatch(**options):
        first, second = (
            sample(pipe, "walks", 40, num_inference_steps=1, latents=noise.roll(n, 1), **options) for n in (0, 20)
        )
        return (first.roll(20, 1) - second)[..., 3:].abs().max()

    assert mismatch(loop=True, speed=0) < 0.25 * mismatch(speed=0)


def timeline(pipe, *segments):
    return pipe.timeline(segments, seeded(), output_type="pt").motions[0]


def test_each_segment_has_its_own_prompt_and_style_and_the_adapters_stay(any_pipe):
    other = random_adapter(any_pipe.transformer, "even", seed=1)
    first, before = Segment("a person walks", 300, "odd"), sample(any_pipe)
    plain = timeline(any_pipe, first, Segment("a person walks", 251))
    assert len(plain) == 551
    for second in (Segment("a person sits", 251), Segment("a person walks", 251, {other: 0.5})):
        change = (timeline(any_pipe, first, second) - plain).abs()
        assert change[:100].mean() < 0.05 * change[-100:].mean()
    assert any_pipe.get_list_adapters() == {"transformer": ["odd"]}
    assert torch.equal(sample(any_pipe), before)


def test_one_segment_is_a_plain_call(any_pipe):
    styled, by_name = sample(any_pipe, num_frames=20)[0], Segment("a person walks", 20, "odd")
    torch.testing.assert_close(timeline(any_pipe, Segment("a person walks", 20)), styled)
    any_pipe.set_adapters([])
    torch.testing.assert_close(timeline(any_pipe, by_name), styled)


@pytest.mark.parametrize("style_guidance", ["paper", 1.0])
def test_strength_runs_smoothly_from_the_base(any_pipe, style_guidance):
    def at(strength):
        any_pipe.set_adapters("odd", strength)
        return sample(any_pipe, style_guidance=style_guidance)

    whole = (at(1) - at(0)).norm()
    assert (at(0.001) - at(0)).norm() < 0.005 * whole
    assert (at(1) - at(0.999)).norm() < 0.005 * whole


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": [(0, 0), (0, 60)], "num_frames": 121}, r"10\.0 m/s"),
        ({"path": [(0, 0), (0, 9, 1), (0, 10)]}, r"9\.0 m/s"),
        ({"path": [(0, 0, 2), (0, 1, 1)]}, "must rise"),
        ({"path": [(0, 0), (0, 1, 9)], "num_frames": 100}, "lasts 9 s"),
        ({"path": []}, "waypoints"),
        ({"path": [(0, math.nan)]}, "finite"),
        ({"path": [(0, 1, 2, 3, 4)]}, "waypoints"),
        ({"path": [(0, 1)], "loop": True}, "only one"),
        ({"speed": 20}, "not 20"),
        ({"loop": True, "num_frames": 3}, "at least 8"),
        ({"keep": "ends"}, "need a source"),
        ({"source": "walk.bvh"}, "load_motion"),
        ({"source": torch.zeros(9, 263), "keep": "legs"}, "lower_body"),
        ({"source": torch.zeros(9, 263), "keep": torch.ones(5).bool()}, "broadcast"),
        ({"source": torch.zeros(9, 263), "keep": [0, 8]}, "keyframes"),
        ({"source": torch.zeros(9, 263), "keyframes": [9]}, "0 to 8"),
        ({"source": torch.zeros(9, 263), "num_frames": 10}, "has 9 frames"),
    ],
)
def test_bad_directions_are_refused(pipe, arguments, message):
    with pytest.raises(ValueError, match=message):
        pipe("a person walks", **arguments)


@pytest.mark.parametrize("segments", [[], ["walks"], [Segment("walks", 40_000)] * 2, [Segment("walks", 9, "chikcen")]])
def test_bad_timelines_are_refused(pipe, segments):
    with pytest.raises(ValueError, match=r"segments|length|chicken"):
        pipe.timeline(segments)


def test_two_tokens_of_one_adapter_mix_as_two_adapters_do(pipe):
    both = random_adapter(pipe.transformer, "a", "b")
    for name in "ab":
        pipe.load_lora_weights(replace(both, tokens={name: both.tokens[name]}))
    pipe.set_adapters(["a", "b"])
    apart = sample(pipe)
    pipe.set_adapters(["a", "b"], [1, 1e-3])
    nearly_alone = sample(pipe)
    pipe.load_lora_weights(both)
    torch.testing.assert_close(sample(pipe, "a person walks in <a> style and in <b> style."), apart, atol=1e-4, rtol=0)
    torch.testing.assert_close(sample(pipe, "a person walks in <a> style."), nearly_alone, atol=1e-3, rtol=0)


def test_styles_that_agree_do_not_add_up_and_styles_of_different_features_do():
    changes = torch.tensor([[1.0, 1, 0], [1, 0, 2]])[:, None, None]
    torch.testing.assert_close(changes.sum(0) - overshoot(changes, torch.ones(1, 1)), torch.tensor([[[1.0, 1, 2]]]))


def test_the_segments_of_a_loop_come_when_they_were_asked_for(pipe):
    segments, seen = [Segment("a person walks", 60), Segment("a person sits", 60)], []
    hook = pipe.transformer.register_forward_hook(lambda _, inputs, output: seen.append(output))
    options = {"num_inference_steps": 1, "guidance_scale": 1, "output_type": "pt", "loop": True, "speed": 1}
    features = pipe.timeline(segments, seeded(), **options).motions[0]
    hook.remove()
    first_window = pipe.transformer.denormalize(seen[-1][0])  # it starts 15 frames before the seam
    torch.testing.assert_close(features[15:45, 3:], first_window[30:60, 3:])


def test_a_model_with_no_frame_mask_keeps_the_loops_of_a_batch_apart(text_encoder):
    pipe, noise = tiny_pipeline(text_encoder, **PAPER, mask_frames=False), torch.randn(2, 60, 263, generator=seeded())
    options = {"loop": True, "num_inference_steps": 1}
    together = sample(pipe, "walks", [60, 50], latents=noise, **options)
    torch.testing.assert_close(together[1:, :50], sample(pipe, "walks", 50, latents=noise[1:, :50], **options))


def test_an_empty_prompt_edits_alike_alone_and_in_a_list(any_pipe):
    assert torch.equal(*(sample(any_pipe, prompt, None, source=curved_walk(20)) for prompt in ("", [""])))


def test_a_segment_takes_a_list_of_styles(any_pipe):
    other = random_adapter(any_pipe.transformer, "even", seed=1)
    mixes = (["odd", other], {"odd": 1, other: 1})
    assert torch.equal(*(timeline(any_pipe, Segment("walks", 20, mix)) for mix in mixes))
