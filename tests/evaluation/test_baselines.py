import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from diffusers import DDIMScheduler
from evaluation.test_evaluation_tables import data, folder  # noqa: F401
from tiny import random_adapter

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

import compare
from baselines import smoodi
from baselines.adapted import LoraMdm, Training
from baselines.bench import Bench, Plain
from baselines.findings import style_at
from baselines.momo import MoMo, invert

from mdm_diffusers.evaluation.assets import OurAssets
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME

STYLES = ("old", "proud")
PROMPTS, LENGTHS = ["a person walks", "a person sits"], [16, 24]


@pytest.fixture
def bench(folder, tiny_model, tmp_path):  # noqa: F811
    return Bench(OurAssets(folder), str(tiny_model), tmp_path, STYLES)


def generate(method, bench, style="old"):
    if (path := method.file(bench, style)) and not path.exists():
        method.train(bench, style)
    return method.generate(bench, PROMPTS, LENGTHS, style, 0)


def as_ddim(bench):
    return bench.scheduled(DDIMScheduler.from_config(bench.pipe.scheduler.config))


def test_inversion_finds_the_noise_that_remakes_a_clip(bench):
    bench.pipe.register_to_config(num_inference_steps=10)
    clip, caption = bench.reference("old", 16, 0)
    bench.pipe.transformer.register_forward_hook(lambda _, arguments, __: 0.1 * arguments[0] + 0.5 * clip)
    noise, seen = invert(bench, clip, caption, 0), []
    with as_ddim(bench):
        options = {"latents": noise, "callback_on_step_end": lambda *state: seen.append(state[-1]["latents"])}
        bench.sample([caption], [16], 0, guidance_scale=1, **options)
    drawn = torch.randn(clip.shape, generator=torch.Generator().manual_seed(1))
    start = bench.pipe.scheduler.add_noise(clip, drawn, torch.tensor([9]))
    assert (seen[-2] - start).std() < 0.25 * start.std() < 0.25 * (noise - start).std()


def test_momo_takes_queries_from_the_leader_and_keys_and_values_from_the_follower(bench):
    attention, seen = bench.pipe.transformer.layers[1].self_attn, {"to_q": [], "to_k": [], "to_v": []}
    for name, outputs in seen.items():
        getattr(attention, name).register_forward_hook(lambda _, __, output, kept=outputs: kept.append(output))
    generate(MoMo(layers=(0.5, 1), times=(0, 1), own_prompt=True), bench)
    for step in range(3):  # three steps of inversion, in reverse; then of the leader; then of the output
        assert torch.equal(seen["to_q"][6 + step], seen["to_q"][3 + step])
        for name in ("to_k", "to_v"):
            assert torch.allclose(seen[name][6 + step], seen[name][2 - step].expand(4, -1, -1), atol=0.02)
            assert not torch.allclose(seen[name][6 + step], seen[name][3 + step], atol=0.02)


def test_momo_without_mixing_is_the_leader_and_leaves_the_pipeline_alone(bench):
    before = generate(Plain(), bench)
    with as_ddim(bench):
        leader = generate(Plain(), bench)
    assert torch.equal(generate(MoMo(layers=(0, 0), own_prompt=True), bench), leader)
    assert not torch.allclose(generate(MoMo(), bench, "old"), generate(MoMo(), bench, "proud"))
    assert torch.equal(generate(Plain(), bench), before)


def test_smoodi_adds_the_adaptors_change_and_never_trains_the_base(bench):
    bench.pipe.register_to_config(num_inference_steps=1)
    method, base = smoodi.SMooDi(steps=8, pull=0), generate(Plain(), bench)
    changes = [generate(replace(method, style_scale=scale), bench) - base for scale in (0, 1, 2)]
    assert not changes[0].any() and changes[1].abs().max() > 1e-4
    assert torch.allclose(changes[2], 2 * changes[1], atol=1e-5)
    assert not torch.equal(generate(method, bench, "old"), generate(method, bench, "proud"))
    assert bench.pipe.transformer.compute_fingerprint() == bench.fingerprint
    assert torch.equal(generate(Plain(), bench), base)


def test_smoodi_pulls_towards_the_reference_and_only_in_the_late_steps(bench):
    torch.manual_seed(0)
    encoder, sample, lengths = smoodi.StyleEncoder(3, 0.12), 0.12 * torch.randn(2, 24, 263), torch.tensor(LENGTHS)
    target = encoder.embed(bench.reference("old", 24, 0)[0], lengths[1:]).detach()
    pulled = encoder.pull(sample, lengths, target, 0.1)
    before, after = ((encoder.embed(each, lengths) - target).abs().sum(dim=1) for each in (sample, pulled))
    assert (after < before).all()
    unguided = generate(smoodi.SMooDi(steps=2, pull=0), bench)
    assert torch.equal(generate(smoodi.SMooDi(steps=2, pull=1, pull_below=0.5), bench), unguided)
    assert not torch.equal(generate(smoodi.SMooDi(steps=2, pull=1, pull_below=0.7), bench), unguided)


def test_each_setting_trains_its_own_adapter_and_strengths_share_one(bench):
    usual = LoraMdm(training=Training(steps=1, batch_size=2))
    changed = LoraMdm(training=replace(usual.training, prior="real", adapt_feed_forward=True))
    assert usual.file(bench, "old") == replace(usual, strength=0.5).file(bench, "old") != changed.file(bench, "old")
    for method, layers in ((usual, "to_q"), (changed, "to_q linear1 linear2")):
        method.train(bench, "old")
        adapter = bench.pipe.extra_style(method.file(bench, "old")).adapter
        assert {name.split(".")[-1] for name in adapter.factors} == {"to_k", "to_v", "to_out", *layers.split()}
        assert adapter.rank == 5 and [*adapter.tokens] == ["old"] and not adapter.tempos


def test_style_at_equal_text_follows_the_best_points_and_is_level_beyond_them():
    points = [(0.5, 0.6), (0.7, 0.1), (0.9, 0.2), (0.4, 0.3)]
    assert style_at(points, 0.7) == pytest.approx(0.4)
    assert style_at(points, 0.45) == 0.6
    assert style_at(points, 0.95) == 0.2 and style_at(points, 0.3) == 0.6


def test_the_command_tunes_then_compares_and_does_nothing_twice(bench, folder, tmp_path, monkeypatch):  # noqa: F811
    for style in STYLES:
        random_adapter(bench.pipe.transformer, style).save(tmp_path / "ours" / style / WEIGHT_NAME)
    monkeypatch.setattr("mdm_diffusers.evaluation.report.write_sheet", lambda row, path: None)
    monkeypatch.setattr("baselines.findings.write_side_by_side", lambda rows, folder: None)
    monkeypatch.setattr(compare, "SEARCH", [Training(steps=1, batch_size=2, prior_weight=each) for each in (0, 1)])
    monkeypatch.setattr("baselines.rows._STRENGTHS", [1.0])
    monkeypatch.setattr(OurAssets, "items", lambda self, split, items=OurAssets.items: items(self, "test"))
    protocol = Protocol(styles=STYLES, captions=32, action_repeats=0, walks=1, seeds=1)
    arguments = (folder, tmp_path, bench.model, str(tmp_path / "ours"), 1, protocol, STYLES[:1], 1, 1)
    compare.main(*arguments)
    search, rows = (json.loads((tmp_path / name / "results.json").read_text()) for name in ("search", "comparison"))
    assert search["protocol"]["split"] == "validation" and len(search["rows"]) == 3
    series = [row["series"] for row in rows["rows"][3:]]
    assert series[:3] == ["Base", "Ours", "Ours"] and len(series) == 9 and series[3].startswith("LoRA-MDM (1 steps")
    assert "| LoRA-MDM |" in (tmp_path / "comparison/findings.md").read_text()
    monkeypatch.setattr(Bench, "sample", lambda *_: pytest.fail("sampled again"))
    monkeypatch.setattr(LoraMdm, "train", lambda *_: pytest.fail("trained again"))
    compare.main(*arguments)
