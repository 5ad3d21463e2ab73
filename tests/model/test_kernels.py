"""The savings in generation and training leave the results as they are."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig
from tiny import random_adapter, sample, tiny_pipeline
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close

from mdm_diffusers import MDMTransformer, StylizedMotionPipeline
from mdm_diffusers.model import kernels
from mdm_diffusers.model.kernels import Dropout, fast_forwards, replaced
from mdm_diffusers.model.layers import Attention


@pytest.fixture
def native_bfloat16(monkeypatch):
    monkeypatch.setattr(kernels, "has_bfloat16", lambda device: True)


@pytest.mark.parametrize("bias", [True, False])
def test_stand_ins_give_a_layers_output_and_gradients(bias):
    torch.manual_seed(0)
    layer, x = nn.Linear(263, 320, bias), torch.randn(50, 3, 263).transpose(0, 1).requires_grad_()

    def results():
        output = layer(x)
        return output, *torch.autograd.grad(output.square().mean(), [x, *layer.parameters()])

    expected = results()
    with replaced(fast_forwards(layer, bfloat16=True)):  # a layer that is being trained is not rounded
        assert_close(results(), expected)
    assert "forward" not in vars(layer)


def test_a_frozen_layer_does_not_keep_its_input_for_the_backward_pass():
    layer, x, kept = nn.Linear(263, 320).requires_grad_(False), torch.randn(3, 50, 263, requires_grad=True), []
    with replaced(fast_forwards(layer)), saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        output = layer(x)
    assert [each.numel() for each in kept] == [layer.weight.numel()]
    assert_close(torch.autograd.grad(output.sum(), x)[0], layer.weight.sum(dim=0).expand_as(x))


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_follows_the_seed(share):
    dropout, x = Dropout(share), torch.ones(401, 499)
    torch.manual_seed(0)
    output, other = dropout(x), dropout(x)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    is_dropped = (output == 0).flatten()
    assert is_dropped.float().mean() == pytest.approx(share, abs=0.004)
    assert (is_dropped[1:] & is_dropped[:-1]).float().mean() == pytest.approx(share**2, abs=0.004)
    torch.manual_seed(0)
    assert torch.equal(dropout(x), output) and not torch.equal(other, output)
    assert torch.equal(dropout.eval()(x), x)


def test_attention_with_dropout_is_on_average_attention_without():
    torch.manual_seed(0)
    attention, x, context = Attention(8, 2, 0.3), 3 * torch.randn(1, 4, 8), 3 * torch.randn(1, 5, 8)
    mask = torch.tensor([[True, True, True, False, False]])
    draws = attention(x.expand(20_000, -1, -1), context.expand(20_000, -1, -1), mask)
    assert draws.std(dim=0).min() > 0.1
    assert_close(draws.mean(dim=0), attention.eval()(x, context, mask)[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("paper_like", [False, True])
def test_what_is_computed_once_serves_at_every_step(text_encoder, monkeypatch, paper_like):
    switches = {"frames_per_token": 1, "norm_first": False, "rotary": False, "pooled_text": False}
    pipe = tiny_pipeline(text_encoder, **switches if paper_like else {})
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd", targets=("to_k", "to_v", "text_embed.2")))
    saving = sample(pipe, ["a person walks", "someone"], [9, 5])
    monkeypatch.setattr(MDMTransformer, "step_invariant_layers", lambda model: [])
    assert_close(saving, sample(pipe, ["a person walks", "someone"], [9, 5]), atol=1e-5, rtol=0)


def test_a_style_adds_to_an_adapter_that_was_put_in_with_peft(pipe):
    style, merged = random_adapter(pipe.transformer, "odd"), copy.deepcopy(pipe)
    pipe.load_lora_weights(style)
    pipe.transformer.add_adapter(LoraConfig(target_modules=["to_v", "linear1"], init_lora_weights=False), "own")
    pipe.transformer.set_adapters(["odd", "own"])
    for name, layer in pipe.transformer.named_modules():
        if name.endswith(("to_v", "linear1")):
            merged.transformer.get_submodule(name).weight.data += layer.get_delta_weight("own")
    merged.load_lora_weights(style)
    assert_close(sample(pipe), sample(merged), atol=1e-4, rtol=0)


def test_hooks_see_every_pass_with_its_style_in_turn(pipe):
    adapter, seen = random_adapter(pipe.transformer, "odd"), []
    pipe.load_lora_weights(adapter)
    layer = pipe.transformer.layers[0]
    layer.self_attn.to_q.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    layer.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    sample(pipe, ["a", "b"], num_inference_steps=2)
    assert seen[1::2] == [6, 6]
    (x, output), (a, b) = seen[2], adapter.factors["layers.0.self_attn.to_q"]
    is_styled = torch.tensor([0, 0, 0, 0, 1, 1])[:, None, None]
    assert_close(output, layer.self_attn.to_q.base_layer(x) + is_styled * (x @ a.T @ b.T))


def test_threads_can_share_a_pipeline(pipe):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    prompts = [f"a person walks {count} times" for count in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = [*pool.map(lambda prompt: sample(pipe, prompt), prompts)]
    assert_close(together, [sample(pipe, prompt) for prompt in prompts], atol=0, rtol=0)
    assert not any("forward" in vars(module) for module in pipe.transformer.modules())


def test_bfloat16_products_are_close_and_leave_the_weights_and_the_base_exact(pipe, native_bfloat16, tmp_path):
    exact, other_seed = sample(pipe), sample(pipe, seed=1)
    pipe.register_to_config(bfloat16=True)
    rounded = sample(pipe)
    assert 0 < (rounded - exact).norm() < 0.03 * (other_seed - exact).norm()
    pipe.save_pretrained(tmp_path)
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    pipe.set_adapters("odd", 0)
    assert torch.equal(sample(pipe), rounded)
    saved = StylizedMotionPipeline.from_pretrained(tmp_path)
    assert saved.transformer.compute_fingerprint() == saved.transformer.config.fingerprint
    assert torch.equal(sample(saved), rounded)
    assert torch.equal(sample(StylizedMotionPipeline.from_pretrained(tmp_path, dtype=torch.float32)), exact)


def test_bfloat16_is_not_emulated(pipe, monkeypatch):
    exact = sample(pipe)
    monkeypatch.setattr(kernels, "has_bfloat16", lambda device: False)
    pipe.register_to_config(bfloat16=True)
    assert torch.equal(sample(pipe), exact)


def test_guidance_takes_its_pass_only_in_its_interval(pipe):
    throughout, unguided, rows = sample(pipe), sample(pipe, guidance_scale=1), []
    for interval, expected in (([0, 1], throughout), ([0, 0], unguided)):
        pipe.register_to_config(guidance_interval=interval)
        assert torch.equal(sample(pipe), expected)
    pipe.register_to_config(guidance_interval=[0.25, 0.75])
    pipe.transformer.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    sample(pipe, num_inference_steps=4)
    assert rows == [1, 2, 2, 1]


@pytest.mark.parametrize("interval", [0.5, [0.5], [0.6, 0.4], [0, 2], ["0", "1"]])
def test_a_bad_guidance_interval_is_refused(pipe, interval):
    pipe.register_to_config(guidance_interval=interval)
    with pytest.raises(ValueError, match="guidance_interval"):
        sample(pipe)
