"""Style tokens: how they get into prompts, and into the text encoder."""

from dataclasses import replace

import pytest
import torch
from tiny import random_adapter, sample

from mdm_diffusers.styles.prompts import with_styles

OLD, DRUNK = ["<old>"], ["<drunk>"]


@pytest.mark.parametrize(
    ("prompt", "adapters", "expected"),
    [
        ("a person walks", [], "a person walks"),
        ("a person walks", [OLD], "a person walks in <old> style."),
        ("a person  walks. ", [OLD], "a person walks in <old> style."),
        ("an old person walks", [OLD], "an old person walks in <old> style."),
        ("a person walks", [OLD, DRUNK], "a person walks in <old> style and in <drunk> style."),
        ("an <OLD> person walks", [OLD], "an <OLD> person walks"),
        ("a person walks in <old> style.", [OLD, DRUNK], "a person walks in <old> style and in <drunk> style."),
        ("a person walks in <drunk> style", [OLD + DRUNK], "a person walks in <drunk> style"),
        ("a person walks in <old> style.", [], "a person walks"),
        ("a person walks in <old> style and in <drunk> style.", [DRUNK], "a person walks in <drunk> style."),
        ("a person walks in <old> style and in <drunk> style.", [OLD], "a person walks in <old> style."),
        ("a person walks in <old> style, then sits", [], "a person walks, then sits"),
        ("a person walks in <old> and <drunk> style", [DRUNK], "a person walks in <drunk> style"),
    ],
)
def test_each_adapter_has_one_token_in_the_prompt(prompt, adapters, expected):
    assert with_styles(prompt, adapters) == expected


@pytest.mark.parametrize("guidance", ["paper", 1.0])
def test_loading_is_enough_and_the_token_counts(pipe, guidance):
    old, plain = random_adapter(pipe.transformer, "old"), sample(pipe, style_guidance=guidance)
    pipe.load_lora_weights(old)
    styled, spelled_out = sample(pipe, style_guidance=guidance), "a person walks in <old> style."
    assert torch.equal(sample(pipe, spelled_out, style_guidance=guidance), styled)
    pipe.set_adapters("old", 0)
    assert torch.equal(sample(pipe, spelled_out, style_guidance=guidance), plain)
    pipe.load_lora_weights(replace(old, tokens={"old": -old.tokens["old"]}))
    assert (sample(pipe, style_guidance=guidance) - styled).abs().max() > 1e-3


def test_a_token_that_no_active_adapter_has_is_an_error(pipe):
    with pytest.raises(ValueError, match=r"<old>.*No style is active"):
        sample(pipe, "a person walks in <old> style")
    pipe.load_lora_weights(random_adapter(pipe.transformer, "old"))
    pipe.load_lora_weights(random_adapter(pipe.transformer, "drunk"))
    with pytest.raises(ValueError, match=r"<old>.*Known tokens: <drunk>"):
        sample(pipe, "a person walks in <old> style")


def test_the_name_of_a_style_with_no_token_may_be_written_as_one(pipe):
    pipe.load_lora_weights(replace(random_adapter(pipe.transformer), name="old", sampling="paper"))
    assert torch.equal(sample(pipe, "a person walks in <old> style."), sample(pipe))


def test_an_adapter_of_several_styles_needs_a_token(pipe):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "old", "drunk"))
    with pytest.raises(ValueError, match=r"several styles.*<old>, <drunk>"):
        sample(pipe, ["a person walks in <old> style", "a person walks"])
    old, drunk = (sample(pipe, f"a person walks in <{style}> style") for style in ("old", "drunk"))
    assert (old - drunk).abs().max() > 1e-3


def test_two_active_adapters_cannot_share_a_token(pipe):
    for seed in range(2):
        pipe.load_lora_weights(random_adapter(pipe.transformer, "old", seed=seed))
    pipe.set_adapters(["old", "old_2"])
    with pytest.raises(ValueError, match="same token"):
        sample(pipe)


def test_tokens_leave_the_encoder_and_ordinary_words_alone(pipe):
    prompt = ["a bold old person folds"]
    before, words = pipe.encode_prompt(prompt)[0], len(pipe.tokenizer)
    pipe.load_lora_weights(random_adapter(pipe.transformer, "old"))
    sample(pipe)
    assert torch.equal(pipe.encode_prompt(prompt, pipe.active_styles[0].tokens)[0], before)
    assert len(pipe.tokenizer) == len(pipe.text_encoder.get_input_embeddings().weight) == words
