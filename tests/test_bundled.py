"""The shipped weights, with the real text encoder."""

from statistics import fmean

import pytest
import torch
from huggingface_hub import ModelCard

from mdm_diffusers import StylizedMotionPipeline
from mdm_diffusers.bundled import bundled
from mdm_diffusers.evaluation.actions import EVERYDAY
from mdm_diffusers.evaluation.body import Body
from mdm_diffusers.evaluation.protocol import wordings
from mdm_diffusers.motion.course import travel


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
@pytest.mark.parametrize("name", bundled("adapters", "mdm-cmu"))
def test_each_style_is_small_has_a_card_and_was_trained_on_this_base(pipe, name):
    pipe.unload_lora_weights()
    pipe.load_lora_weights(name)
    assert pipe.get_active_adapters() == [name]
    assert size(bundled("adapters", "mdm-cmu")[name]) < 1e6
    assert ModelCard.load(bundled("adapters", "mdm-cmu")[name] / "README.md").data.base_model == "mdm-cmu"


def test_everyday_prompts_give_their_actions(pipe):
    motions = generate(pipe, [wordings("validation")["everyday"][name][0] for name in EVERYDAY])
    assert fmean(passes(Body(motion)) for passes, motion in zip(EVERYDAY.values(), motions, strict=True)) > 0.85


@pytest.mark.parametrize("prompt", ["a person walks forward", "a person walks backwards", "a person runs forward"])
def test_a_loop_with_no_speed_has_about_the_pace_of_its_action(pipe, prompt):
    pipe.unload_lora_weights()

    def metres(loop):
        motions = pipe([prompt] * 4, 48, loop=loop, generator=torch.Generator().manual_seed(0)).motions
        return fmean(travel(motion)[0] for motion in motions)

    assert 0.7 < metres(True) / metres(False) < 1.3


@pytest.mark.parametrize("style", ["chicken", "old"])
def test_a_stooped_style_shows_in_a_dance_and_the_dance_goes_on(pipe, style):
    """The clips of both styles stoop, and none of them dances."""
    plain, styled = (
        [Body(motion) for motion in generate(pipe, ["a person dances"] * 4, name)] for name in (None, style)
    )
    trunk, step = (
        [fmean(measure(body) for body in bodies) for bodies in (plain, styled)]
        for measure in (lambda body: (body.head - body.pelvis).mean(), lambda body: body.ankle_speed.mean())
    )
    assert trunk[1] < trunk[0] - 0.05
    assert step[1] > step[0] / 2
