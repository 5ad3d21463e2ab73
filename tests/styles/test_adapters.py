"""Loading, weighting, fusing and saving styles."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import load_file
from tiny import random_adapter, sample, tiny_pipeline
from torch.testing import assert_close

from mdm_diffusers import StylizedMotionPipeline
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter

both_guidances = pytest.mark.parametrize("guidance", ["paper", [1.3, 0.4]], ids=["paper", "style guidance"])


def assert_same(actual, expected):
    assert_close(actual, expected, atol=1e-4, rtol=0)


def assert_differs(actual, expected):
    assert (actual - expected).abs().max() > 1e-2


@pytest.fixture
def old(pipe):
    return random_adapter(pipe.transformer, "old", seed=1)


@pytest.fixture
def drunk(pipe):
    return random_adapter(pipe.transformer, "drunk", seed=2, targets=("to_v", "linear1"), rank=3)


@pytest.fixture
def alone(text_encoder):
    """The output of a fresh pipeline with one adapter."""

    def output(adapter, strength=1.0):
        pipe = tiny_pipeline(text_encoder)
        pipe.load_lora_weights(adapter, "only")
        pipe.set_adapters("only", strength)
        return sample(pipe)

    return output


def test_an_adapter_adds_its_product_to_the_weights(pipe, old):
    by_hand = copy.deepcopy(pipe)
    for layer, (a, b) in old.factors.items():
        by_hand.transformer.get_submodule(layer).weight.data += 0.7 * b @ a
    plain = sample(pipe, style_guidance="paper")
    pipe.load_lora_weights(StyleAdapter(old.factors))
    pipe.set_adapters("default", 0.7)
    assert_same(sample(pipe, style_guidance="paper"), sample(by_hand, style_guidance="paper"))
    assert_differs(sample(pipe, style_guidance="paper"), plain)


@both_guidances
def test_the_base_comes_back_bit_for_bit(pipe, old, guidance):
    plain = sample(pipe, style_guidance=guidance)
    pipe.load_lora_weights(old)
    for switch_off in (
        lambda: pipe.set_adapters("old", 0),
        lambda: (pipe.set_adapters("old", 0), pipe.fuse_lora()),
        lambda: pipe.set_adapters([]),
        pipe.disable_lora,
        lambda: (pipe.fuse_lora(), pipe.unfuse_lora(), pipe.unload_lora_weights()),
    ):
        pipe.enable_lora()
        pipe.set_adapters("old")
        assert_differs(sample(pipe, style_guidance=guidance), plain)
        switch_off()
        assert torch.equal(sample(pipe, style_guidance=guidance), plain)


@both_guidances
def test_fusing_and_baking_keep_the_output(pipe, old, drunk, guidance, tmp_path):
    pipe.load_lora_weights(old)
    pipe.load_lora_weights(drunk)
    pipe.set_adapters(["old", "drunk"], [0.8, -0.5])
    styled, fingerprint = sample(pipe, style_guidance=guidance), pipe.transformer.config.fingerprint
    for step in (pipe.fuse_lora, pipe.fuse_lora, pipe.unload_lora_weights):
        step()
        assert_same(sample(pipe, style_guidance=guidance), styled)
    pipe.save_pretrained(tmp_path)
    baked = StylizedMotionPipeline.from_pretrained(tmp_path)
    assert_same(sample(baked, style_guidance=guidance), styled)
    assert_same(sample(baked, "a person walks in <old> style.", style_guidance=guidance), styled)
    assert baked.transformer.compute_fingerprint() != fingerprint == baked.transformer.config.fingerprint


def test_fusing_takes_a_scale_and_a_choice_of_adapters(pipe, old, drunk, alone):
    pipe.load_lora_weights(old)
    pipe.load_lora_weights(drunk)
    pipe.fuse_lora(lora_scale=0.5, adapter_names=["old"])
    assert (pipe.fused_loras, pipe.num_fused_loras) == ({"old"}, 1)
    assert_same(sample(pipe), alone(old, 0.5))


def test_changes_while_fused_leave_no_old_style(pipe, old, drunk, alone):
    pipe.load_lora_weights(old)
    pipe.fuse_lora()
    pipe.load_lora_weights(drunk)
    assert torch.equal(sample(pipe), alone(drunk))
    pipe.fuse_lora()
    pipe.set_adapters("old", 0.5)
    assert torch.equal(sample(pipe), alone(old, 0.5))
    pipe.fuse_lora()
    pipe.delete_adapters("old")
    assert torch.equal(sample(pipe), alone(old, 0))


@pytest.mark.parametrize("fused", [False, True])
def test_saving_the_pipeline_with_an_adapter_is_refused(pipe, old, fused, tmp_path):
    pipe.load_lora_weights(old)
    if fused:
        pipe.fuse_lora()
    for model in (pipe, pipe.transformer):
        with pytest.raises(ValueError, match="unload_lora_weights"):
            model.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


def test_hotswapping_keeps_nothing_of_the_old_adapter(pipe, old, drunk, alone):
    pipe.load_lora_weights(old, "slot")
    pipe.set_adapters("slot", 0.3)
    with pytest.raises(ValueError, match="hotswap=True"):
        pipe.load_lora_weights(drunk, "slot")
    with pytest.raises(ValueError, match="No adapter named 'other'"):
        pipe.load_lora_weights(drunk, "other", hotswap=True)
    pipe.load_lora_weights(drunk, "slot", hotswap=True)
    assert pipe.get_list_adapters() == {"transformer": ["slot"]}
    assert torch.equal(sample(pipe), alone(drunk))


def test_names_never_collide_and_no_adapter_steps_in(pipe, alone):
    first, second, third = (random_adapter(pipe.transformer, "old", seed=seed) for seed in range(3))
    for adapter in (first, second, first):
        pipe.load_lora_weights(adapter)
    assert sorted(pipe.get_list_adapters()["transformer"]) == ["old", "old_2"]
    pipe.delete_adapters("old")
    assert pipe.get_active_adapters() == []
    assert torch.equal(sample(pipe), alone(first, 0))
    pipe.load_lora_weights(third)
    assert torch.equal(sample(pipe), alone(third))
    pipe.set_adapters("old_2")
    assert torch.equal(sample(pipe), alone(second))


@pytest.mark.parametrize("name", ["train", "forward", "v1.2", "lora"])
def test_any_name_will_do(pipe, old, alone, name):
    pipe.load_lora_weights(old, name)
    assert pipe.get_active_adapters() == [name]
    assert torch.equal(sample(pipe), alone(old))


def test_loading_leaves_eval_mode_and_the_random_state(pipe, old):
    state = torch.get_rng_state()
    pipe.load_lora_weights(old)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(module.training for module in pipe.transformer.modules())


@pytest.mark.parametrize("rslora", [False, True])
def test_a_peft_adapter_is_saved_with_its_scale_and_no_dropout(pipe, text_encoder, rslora, tmp_path):
    config = LoraConfig(
        r=4, lora_alpha=12, lora_dropout=0.5, use_rslora=rslora, target_modules=["to_v"], init_lora_weights=False
    )
    pipe.transformer.add_adapter(config)
    layers = get_peft_model_state_dict(pipe.transformer.eval())
    StylizedMotionPipeline.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())
    fresh = tiny_pipeline(text_encoder)
    assert_differs(sample(fresh, style_guidance="paper"), sample(pipe, style_guidance="paper"))
    fresh.load_lora_weights(tmp_path)
    assert_same(sample(fresh, style_guidance="paper"), sample(pipe, style_guidance="paper"))


def test_saved_adapters_load_from_a_folder_a_file_or_a_dict(pipe, old, drunk, alone, tmp_path):
    pipe.load_lora_weights(old)
    pipe.save_lora_weights(tmp_path / "old")
    layers = get_peft_model_state_dict(pipe.transformer, adapter_name="old")
    pipe.save_lora_weights(tmp_path / "layers", layers, {"<old>": old.tokens["old"]})
    pipe.load_lora_weights(drunk)
    pipe.save_lora_weights(tmp_path / "old", adapter_name="old", weight_name="other.safetensors")
    file, expected = tmp_path / "old" / WEIGHT_NAME, alone(old)
    for source in (tmp_path / "old", tmp_path / "layers", str(file), load_file(file)):
        assert torch.equal(alone(source), expected)
    pipe.load_lora_weights(tmp_path, "named", subfolder="old", weight_name="other.safetensors")
    assert torch.equal(sample(pipe), expected)
    pipe.set_adapters(["old", "drunk"])
    with pytest.raises(ValueError, match="which adapter"):
        pipe.save_lora_weights(tmp_path)


def test_weights_can_be_dicts_or_be_set_on_the_transformer(pipe, old, drunk, alone):
    pipe.load_lora_weights(old)
    pipe.load_lora_weights(drunk)
    pipe.set_adapters("drunk", {"transformer": 0.5})
    assert torch.equal(sample(pipe), alone(drunk, 0.5))
    pipe.transformer.set_adapters("old", 0.25)
    assert pipe.get_active_adapters() == ["old"]
    assert torch.equal(sample(pipe), alone(old, 0.25))
    pipe.transformer.disable_lora()
    assert torch.equal(sample(pipe), alone(old, 0))


@pytest.mark.parametrize(
    ("names", "weights"),
    [
        ("young", 1),
        ("old", [1, 2]),
        (["old", "old"], [1]),
        ("old", torch.nan),
        ("old", {"unet": 1}),
        ("old", "x"),
        ("old", 50),
    ],
)
def test_bad_names_and_weights_change_nothing(pipe, old, names, weights):
    pipe.load_lora_weights(old)
    pipe.fuse_lora()
    styled = sample(pipe)
    with pytest.raises(ValueError, match=r"adapter|strength"):
        pipe.set_adapters(names, weights)
    assert torch.equal(sample(pipe), styled)


def test_weights_that_are_trained_further_are_the_ones_saved_and_fused(pipe, old, alone, tmp_path):
    pipe.load_lora_weights(old)
    for name, weight in pipe.transformer.named_parameters():
        if "lora_B" in name:
            weight.data *= -1
    trained = sample(pipe)
    assert_differs(trained, alone(old))
    pipe.save_lora_weights(tmp_path)
    assert_same(alone(tmp_path), trained)
    pipe.fuse_lora()
    assert_same(sample(pipe), trained)


@pytest.mark.parametrize("make", [StylizedMotionPipeline.from_pipe, lambda pipe: type(pipe)(**pipe.components)])
def test_a_pipeline_of_the_same_components_has_the_same_styles_and_settings(pipe, old, drunk, make):
    pipe.load_lora_weights(old)
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    pipe.register_to_config(style_start=0.5)
    twin = make(pipe)
    assert twin.parameters == pipe.parameters and torch.equal(sample(twin), sample(pipe))
    twin.load_lora_weights(drunk)
    assert pipe.get_active_adapters() == ["drunk"] and torch.equal(sample(twin), sample(pipe))


def test_an_adapter_that_is_deleted_on_the_transformer_is_gone(pipe, old):
    plain = sample(pipe)
    pipe.load_lora_weights(old)
    pipe.transformer.delete_adapters("old")
    assert not pipe.get_list_adapters() and torch.equal(sample(pipe), plain)


def test_a_deep_copy_is_independent(pipe, old, alone):
    pipe.load_lora_weights(old)
    pipe.fuse_lora()
    twin = copy.deepcopy(pipe)
    assert torch.equal(sample(twin), sample(pipe))
    twin.set_adapters("old", 0.5)
    assert torch.equal(sample(twin), alone(old, 0.5))
    assert_same(sample(pipe), alone(old))


@pytest.mark.parametrize("when", ["on loading", "afterwards"])
def test_bfloat16_keeps_the_statistics_in_float32(pipe, tiny_model, old, alone, when):
    half = StylizedMotionPipeline.from_pretrained(tiny_model, dtype=torch.bfloat16 if when == "on loading" else None)
    half.load_lora_weights(old)
    if when == "afterwards":
        half.to(torch.bfloat16)
    assert half.transformer.proj_in.weight.dtype == torch.bfloat16
    for name in ("feature_mean", "feature_std"):
        assert_close(getattr(half.transformer, name), getattr(pipe.transformer, name), atol=0, rtol=0)
    styled, plain = alone(old), sample(pipe)
    for step in (half.unfuse_lora, half.fuse_lora):
        step()
        assert (sample(half) - styled).norm() < 0.1 * (plain - styled).norm()
