import shutil
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from bodies import length_error
from peft import LoraConfig
from tiny import TEXT_DIM, random_adapter, sample
from transformers import BertConfig, BertModel

from mdm_diffusers import Motion, Request, Segment, StylizedMotionPipeline
from mdm_diffusers.motion.features import FEATURE_PARTS, UPPER_BODY
from mdm_diffusers.pipeline.schedule import cosine_scheduler, start_schedule
from mdm_diffusers.request import FollowPath, KeepPace


def test_a_batch_of_mixed_lengths_gives_cleaned_motions_in_order(pipe):
    motions = pipe(["a person walks", "someone jumps"], [7, 30], num_motions_per_prompt=2).motions
    assert [len(motion.joints) for motion in motions] == [7, 7, 30, 30]
    assert all(isinstance(motion, Motion) and length_error(motion.joints) < 1e-4 for motion in motions)


def test_a_seed_repeats_a_motion(pipe):
    assert torch.equal(sample(pipe), sample(pipe))
    assert not torch.allclose(sample(pipe), sample(pipe, seed=1), atol=1e-2)
    assert not torch.allclose(sample(pipe), sample(pipe, "someone jumps"), atol=1e-3)


def test_a_motion_with_its_own_generator_does_not_depend_on_its_batch(pipe):
    generators = [torch.Generator().manual_seed(seed) for seed in (5, 0)]
    both = pipe(["someone jumps very high", "a person walks"], [6, 10], generator=generators, output_type="pt").motions
    torch.testing.assert_close(both[1:], sample(pipe), atol=1e-4, rtol=0)
    torch.testing.assert_close(both[:1, :6], sample(pipe, "someone jumps very high", 6, seed=5), atol=1e-4, rtol=0)
    assert not both[0, 6:].any()


def test_a_requests_seed_and_constraints_hold_in_any_batch(pipe):
    requests = [
        Request([Segment("a person walks", 9)], seed=1),
        Request([Segment("someone runs", 24)], [KeepPace(2)], loop=True, seed=2),
        Request([Segment("walks", 20), Segment("sits", 21)], [FollowPath([(0, 1)])], seed=3, negative_prompt="runs"),
    ]
    for request, motion in zip(requests, pipe.generate(requests).motions, strict=True):
        torch.testing.assert_close(motion.joints, pipe.generate(request).motions[0].joints, atol=1e-3, rtol=0)


def test_embeddings_stand_for_prompts(pipe):
    pipe.load_lora_weights(replace(random_adapter(pipe.transformer, "odd"), sampling="paper"))
    prompts, away = ["a person walks", "someone"], "a person runs"
    embeds = {"prompt_embeds": pipe.encode_prompt(prompts), "negative_prompt_embeds": pipe.encode_prompt(away)[0][None]}
    torch.testing.assert_close(sample(pipe, None, **embeds), sample(pipe, prompts, negative_prompt=away))


def test_guidance_steers_away_from_the_negative_prompt(pipe):
    walks, runs = (sample(pipe, each, num_inference_steps=1, guidance_scale=1) for each in ("walks", "runs"))
    guided = sample(pipe, "walks", num_inference_steps=1, guidance_scale=3, negative_prompt="runs")
    torch.testing.assert_close(guided, runs + 3 * (walks - runs))


def test_features_may_be_an_array(pipe):
    features = pipe("a person walks", 10, generator=torch.Generator().manual_seed(0), output_type="np").motions
    assert isinstance(features, np.ndarray) and np.array_equal(features, sample(pipe))


def test_a_callback_can_interrupt_one_run(pipe):
    whole, steps = sample(pipe), []

    def stop(pipe, step, *_):
        steps.append(step)
        pipe._interrupt = True

    assert torch.equal(sample(pipe, callback_on_step_end=stop), sample(pipe, num_inference_steps=1)) and steps == [0]
    assert torch.equal(sample(pipe), whole)


@pytest.mark.parametrize("options", [{}, {"loop": True, "speed": 1}, {"path": [(0, 1)]}, {"tempo": 0.5}])
def test_autocast_gives_float32_motions(pipe, options):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    exact = sample(pipe, num_frames=20, **options)
    with torch.autocast("cpu", torch.bfloat16):
        rounded, motion = sample(pipe, num_frames=20, **options), pipe("walks", 20, **options).motions[0]
        edited = pipe(source=motion, keep="lower_body").motions[0]
    assert (edited.joints - motion.joints)[:, 0].abs().max() < 1e-3
    assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()
    assert motion.joints.dtype == torch.float32 and max(length_error(each.joints) for each in (motion, edited)) < 1e-4


@pytest.mark.parametrize("name", ["HeunDiscrete", "EDMEuler", "EulerAncestralDiscrete", "DDIMInverse"])
def test_a_scheduler_that_cannot_work_is_refused(pipe, name):
    pipe.scheduler = getattr(diffusers, f"{name}Scheduler").from_config(pipe.scheduler.config)
    with pytest.raises(ValueError, match=f"{name}Scheduler does not suit.*DDIM"):
        sample(pipe)


def test_style_guidance_adds_the_styles_difference_to_the_base(pipe):
    base, plain = (sample(pipe, num_inference_steps=1, guidance_scale=scale) for scale in (2, 1))
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    styled = sample(pipe, num_inference_steps=1, guidance_scale=1, style_guidance="paper")
    guided = sample(pipe, num_inference_steps=1, guidance_scale=2, style_guidance=(1.5, 0.25))
    assert (styled - plain).abs().max() > 0.01
    torch.testing.assert_close(guided, base + torch.where(FEATURE_PARTS == UPPER_BODY, 1.5, 0.25) * (styled - plain))


@pytest.mark.parametrize("name", ["DDIM", "UniPCMultistep", "DPMSolverMultistep", "EulerDiscrete"])
def test_other_schedulers_can_be_swapped_in(pipe, name):
    """With a denoiser that knows the answer, the last noisy sample has to lie near it."""
    pipe.scheduler = getattr(diffusers, f"{name}Scheduler").from_config(pipe.scheduler.config)
    pipe.transformer.forward = lambda noisy, *_: torch.ones_like(noisy)
    seen = []
    sample(pipe, num_inference_steps=29, callback_on_step_end=lambda *args: seen.append(args[3]["latents"]))
    assert len(seen) == 29
    assert (seen[-2] - 1).abs().mean() < 0.1 < (seen[0] - 1).abs().mean()


def test_every_step_count_gives_that_many_valid_timesteps():
    for steps in range(1, 101):
        timesteps = start_schedule(cosine_scheduler(100), steps, torch.device("cpu"))[1]
        assert len(timesteps) == steps and timesteps[0] == 99 and timesteps.min() >= 0


def test_a_callback_can_change_the_sample(pipe):
    features = sample(pipe, callback_on_step_end=lambda pipe, step, t, values: {"latents": 0 * values["latents"]})
    torch.testing.assert_close(features, pipe.transformer.feature_mean.expand_as(features))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": " "}, "empty"),
        ({"prompt": None}, "empty"),
        ({"prompt": []}, "Give prompts"),
        ({"prompt": "walks " * 600}, "longer than"),
        ({"prompt": "a person walks in <odd> style"}, "<odd>"),
        ({"num_frames": 0}, "1 to 72000"),
        ({"num_frames": 72_001}, "1 to 72000"),
        ({"num_frames": 10.5}, "whole frames"),
        ({"prompt": ["a", "b"], "num_frames": [4, 5, 6]}, "one for each"),
        ({"num_inference_steps": 0}, "from 1 to 100"),
        ({"guidance_scale": float("nan")}, "guidance_scale"),
        ({"style_guidance": "strong"}, "style_guidance"),
        ({"style_guidance": 50}, "from 0 to 5"),
        ({"guidance_scale": 100}, "from 0 to 20"),
        ({"tempo": 0}, "tempo must be from 0.25"),
        ({"prompt": "跳舞"}, "cannot read '跳舞'"),
        ({"prompt": "a person เดิน"}, "cannot read"),
        ({"negative_prompt": "ходьба"}, "cannot read"),
        ({"prompt_embeds": torch.zeros(1, 3, TEXT_DIM)}, "not both"),
        ({"prompt": None, "prompt_embeds": torch.zeros(1, 3, 5)}, "tokens, 16"),
        ({"num_motions_per_prompt": 0}, "at least 1"),
        ({"output_type": "video"}, "output_type"),
    ],
)
def test_bad_arguments_are_refused_before_denoising(pipe, arguments, message):
    pipe.transformer.forward = lambda *_: pytest.fail("the denoiser ran")
    with pytest.raises(ValueError, match=message):
        pipe(**{"prompt": "a person walks", **arguments})


def test_a_scheduler_that_predicts_noise_is_refused(pipe):
    pipe.scheduler = diffusers.DDPMScheduler()
    with pytest.raises(ValueError, match="predict the sample"):
        sample(pipe)


def test_a_saved_pipeline_gives_the_same_motion_and_only_names_its_text_encoder(pipe, tiny_model):
    assert torch.equal(sample(StylizedMotionPipeline.from_pretrained(tiny_model)), sample(pipe))
    assert not (tiny_model / "text_encoder").exists()


def test_any_bert_like_text_encoder_serves(pipe, text_encoder, tmp_path):
    folder = shutil.copytree(text_encoder, tmp_path / "bert")
    sizes = {"hidden_size": TEXT_DIM, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    (encoder := BertModel(BertConfig(vocab_size=100, **sizes)).eval()).save_pretrained(folder)
    pipe.register_to_config(text_encoder_id=str(folder))
    states = pipe.encode_prompt(["a person walks"])[0]
    ids = pipe.tokenizer("a person walks", return_tensors="pt").input_ids
    torch.testing.assert_close(states, encoder(ids).last_hidden_state[0])


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_other_devices_agree_with_the_cpu(pipe, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    expected = sample(pipe, ["a", "b"], [5, 9])
    torch.testing.assert_close(sample(pipe.to(device), ["a", "b"], [5, 9]).cpu(), expected, atol=1e-3, rtol=0)
    assert len(pipe("a person walks", 9).motions[0].joints) == 9


def test_the_steps_before_the_style_starts_are_the_bases(pipe):
    def steps():
        seen = []
        sample(pipe, num_inference_steps=4, callback_on_step_end=lambda *call: seen.append(call[-1]["latents"]))
        return seen

    plain = steps()
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    for start, unstyled in ((0.5, 2), (1, 3)):
        pipe.register_to_config(style_start=start)
        assert [torch.allclose(a, b, atol=1e-6) for a, b in zip(plain, steps(), strict=True)].count(True) == unstyled


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_arrays_and_tensors_serve_as_numbers_and_lists(pipe, array):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    options = {"num_frames": [5, 9], "num_inference_steps": 2, "style_guidance": [1.5, 0.5], "speed": 1.5}
    noise = torch.randn(2, 9, 263)
    pipe.set_adapters(["odd"], [0.5])
    expected = sample(pipe, ["a", "b"], latents=noise, **options)
    pipe.set_adapters(["odd"], array([0.5]))
    arrays = {name: array(value) for name, value in options.items()}
    assert torch.equal(sample(pipe, np.array(["a", "b"]), latents=array(noise.tolist()), **arrays), expected)


@pytest.mark.parametrize("options", [{"generator": 3}, {"num_frames": "9"}, {"num_frames": [[9]]}, {"prompt": None}])
def test_arguments_of_the_wrong_kind_are_refused(pipe, options):
    pipe.register_to_config(style_start=0.5)
    with pytest.raises(ValueError, match=r"one generator|whole frames|prompt is empty"):
        pipe(**{"prompt": "a person walks"} | options)


def test_samples_may_be_on_another_device_than_an_offloaded_model(pipe):
    model = pipe.transformer
    assert model.denormalize(model.normalize(torch.zeros(2, 263, device="meta"))).is_meta


def test_styles_are_the_same_beside_an_adapter_of_pefts_own(pipe):
    for seed, name in enumerate(("odd", "even")):
        pipe.load_lora_weights(random_adapter(pipe.transformer, name, seed=seed))
    pipe.set_adapters(["odd", "even"])
    expected = sample(pipe)
    pipe.transformer.add_adapter(LoraConfig(r=2, target_modules=["to_q"]), "untrained")
    pipe.transformer.set_adapters(["odd", "even", "untrained"])
    torch.testing.assert_close(sample(pipe), expected)
