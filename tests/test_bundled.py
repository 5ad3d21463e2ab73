"""The shipped weights, with the real text encoder."""

from statistics import fmean

import pytest
import torch
from huggingface_hub import ModelCard

from mdm_diffusers import StylizedMotionPipeline
from mdm_diffusers.bundled import bundled
from mdm_diffusers.evaluation.actions import ACTIONS, Body
from mdm_diffusers.motion import skeleton as sk


@pytest.fixture(scope="module")
def pipe():
    pipe = StylizedMotionPipeline.from_pretrained("mdm-cmu")
    pipe.set_progress_bar_config(disable=True)
    return pipe


def generate(pipe, prompts, style=None):
    pipe.unload_lora_weights()
    if style:
        pipe.load_lora_weights(style)
    return pipe(prompts, generator=torch.Generator().manual_seed(0)).motions


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_base_is_small_and_is_the_one_that_its_fingerprint_names(pipe):
    assert size(bundled("pipelines")["mdm-cmu"]) <= 32e6
    assert pipe.transformer.compute_fingerprint() == pipe.transformer.config.fingerprint


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", bundled("adapters"))
def test_each_style_is_small_has_a_card_and_was_trained_on_this_base(pipe, name):
    pipe.unload_lora_weights()
    pipe.load_lora_weights(name)
    assert pipe.get_active_adapters() == [name]
    assert size(bundled("adapters")[name]) < 1e6
    assert ModelCard.load(bundled("adapters")[name] / "README.md").data.base_model == "mdm-cmu"


def test_everyday_prompts_give_their_actions(pipe):
    motions = generate(pipe, [action.validation[0] for action in ACTIONS.values()])
    assert fmean(action.passes(Body(motion)) for action, motion in zip(ACTIONS.values(), motions, strict=True)) > 0.85


def test_a_chicken_runs_with_its_elbows_out(pipe):
    def elbow_span(motion):
        return (motion.joints[:, sk.L_ELBOW] - motion.joints[:, sk.R_ELBOW]).norm(dim=-1).mean()

    (plain,), (chicken,) = (generate(pipe, "a person runs forward", style) for style in (None, "chicken"))
    assert elbow_span(chicken) > elbow_span(plain) + 0.1
    assert Body(chicken).forward > 4
