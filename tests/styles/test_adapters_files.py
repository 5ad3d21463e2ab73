"""Adapter files and pipeline folders: what is stored, and what is refused."""

import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny import random_adapter, sample, tiny_pipeline

from mdm_diffusers import StylizedMotionPipeline
from mdm_diffusers.bundled import bundled
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, TaughtAction, read_adapter
from mdm_diffusers.styles.cards import write_style_card

REGRESSION = Path(__file__).parents[1] / "regression"
LAYER = "transformer.layers.1.cross_attn.to_v"


@pytest.fixture
def file(pipe, tmp_path):
    random_adapter(pipe.transformer, "old").save(tmp_path / WEIGHT_NAME)
    return tmp_path / WEIGHT_NAME


def header_of(file):
    with safe_open(file, "pt") as opened:
        return opened.metadata()


def rewrite(file, drop=(), add=(), **header):
    """Change a file's tensors and header; a header field of None is removed."""
    tensors = {key: value.clone() for key, value in load_file(file).items() if not key.startswith(drop)}
    save_file(tensors | dict(add), file, {key: value for key, value in (header_of(file) | header).items() if value})


def assert_refused(pipe, source, message, error=ValueError, **options):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "drunk", seed=5), "slot")
    pipe.fuse_lora()
    before = sample(pipe)
    with pytest.raises(error, match=message):
        pipe.load_lora_weights(source, "slot", hotswap=True, **options)
    assert (pipe.get_list_adapters(), pipe.fused_loras) == ({"transformer": ["slot"]}, {"slot"})
    assert torch.equal(sample(pipe), before)


DAMAGE = {
    "not a whole safetensors": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "weights of layers.1.cross_attn.to_v are missing": lambda file: rewrite(file, drop=LAYER),
    "half of the weights": lambda file: rewrite(file, drop=f"{LAYER}.lora_B"),
    r"missing or damaged \('old'\)": lambda file: rewrite(file, drop="style_tokens"),
    "more than plain LoRA": lambda file: rewrite(file, add={f"{LAYER}.bias": torch.ones(16)}),
    "not finite": lambda file: rewrite(file, add={"style_tokens.old": torch.full([16], torch.nan)}),
    "another text encoder": lambda file: rewrite(file, add={"style_tokens.old": torch.ones(768)}),
    "scale is unknown": lambda file: rewrite(file, lora_adapter_metadata=None),
    "format 3. Upgrade": lambda file: rewrite(file, mdm_diffusers='{"format_version": 3}'),
    "missing or damaged": lambda file: rewrite(file, mdm_diffusers="{"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_refused(pipe, file, message):
    DAMAGE[message](file)
    assert_refused(pipe, file, message)


def test_a_partial_state_dict_is_refused(pipe, file):
    assert_refused(pipe, {key: value for key, value in load_file(file).items() if LAYER not in key}, "are missing")


@pytest.mark.parametrize("config", [{"latent_dim": 32}, {"num_layers": 1}, {"num_layers": 3}, {"num_heads": 4}])
@pytest.mark.parametrize("saved", [False, True])
def test_another_architecture_is_refused(pipe, text_encoder, file, config, saved):
    adapter = random_adapter(tiny_pipeline(text_encoder, **config).transformer, "old")
    adapter.save(file)
    assert_refused(pipe, file if saved else adapter, "another architecture")


def test_an_adapter_for_a_bundled_base_names_it(pipe):
    assert_refused(pipe, bundled("adapters", "mdm-cmu")["old"], r'from_pretrained\("mdm-cmu"\), or --model mdm-cmu')


def test_pickles_are_refused(pipe, file):
    pickle = file.with_suffix(".bin")
    torch.save(load_file(file), pickle)
    file.unlink()
    for source, options in ((pickle, {}), (file.parent, {"weight_name": pickle.name})):
        assert_refused(copy.deepcopy(pipe), source, "is a pickle", **options)
    assert_refused(copy.deepcopy(pipe), file.parent, f"has no {WEIGHT_NAME}", FileNotFoundError)
    assert_refused(pipe, pickle.rename(file), "not a whole safetensors")


def test_other_weights_of_the_same_shape_load_with_a_warning(pipe, text_encoder, file, recwarn):
    pipe.load_lora_weights(file)
    assert not recwarn
    other = tiny_pipeline(text_encoder, seed=1)
    theirs, ours = (each.transformer.config.fingerprint for each in (pipe, other))
    with pytest.warns(UserWarning, match=rf"tiny-0 \({theirs}\).*tiny-1 \({ours}\)"):
        other.load_lora_weights(file)
    assert other.get_active_adapters() == ["old"]


def test_the_header_is_short_and_unknown_fields_do_no_harm(pipe, file):
    config = json.loads(header_of(file)["lora_adapter_metadata"])
    assert len(config.pop("transformer.target_modules")) == 12
    assert config == {"transformer.r": 2, "transformer.lora_alpha": 2}
    pipe.load_lora_weights(file)
    styled = sample(pipe)
    config |= {"transformer.target_modules": ["to_q", "to_k", "to_v"], "transformer.from_the_future": 1}
    rewrite(file, lora_adapter_metadata=json.dumps(config))
    pipe.load_lora_weights(file, "again")
    assert torch.equal(sample(pipe), styled)


def test_diffusers_own_loader_reads_the_layers(pipe, file):
    pipe.transformer.load_lora_adapter(file.parent, weight_name=file.name, adapter_name="stock")
    layer = pipe.transformer.get_submodule(LAYER.removeprefix("transformer."))
    assert torch.equal(layer.lora_B.stock.weight, load_file(file)[f"{LAYER}.lora_B.weight"])
    assert layer.scaling == {"stock": 1}


@pytest.mark.parametrize("guidance", ["paper", "guided"])
def test_a_stored_adapter_of_format_1_gives_its_stored_output(guidance):
    """These files stand for users' own. Never make them anew."""
    pipe = StylizedMotionPipeline.from_pretrained(REGRESSION / "base")
    pipe.load_lora_weights(REGRESSION / "format_1")
    output = sample(pipe, num_frames=6, style_guidance="paper" if guidance == "paper" else [1.3, 0.4])
    torch.testing.assert_close(output, load_file(REGRESSION / "expected.safetensors")[guidance], atol=1e-4, rtol=0)


def test_format_2_keeps_its_settings_and_halves_the_file(pipe, file):
    plain, whole = random_adapter(pipe.transformer, rank=16), file.with_name("whole.safetensors")
    plain.save(whole)
    assert json.loads(header_of(whole)["mdm_diffusers"])["format_version"] == 1
    settings = {"name": "slash", "sampling": "paper", "tempos": {"slash": 0.5}, "action": TaughtAction("a slash", 1.5)}
    (adapter := replace(plain, **settings).rounded_to_float16()).save(file)
    assert read_adapter(file)[0].same_as(adapter) and not adapter.same_as(plain.rounded_to_float16())
    assert file.stat().st_size < 0.6 * whole.stat().st_size
    pipe.load_lora_weights(file)
    assert pipe.get_active_adapters() == ["slash"]


def test_an_adapter_is_sampled_as_it_says_unless_the_call_says_otherwise(pipe):
    pipe.register_to_config(style_start=0.5)
    pipe.load_lora_weights(adapter := random_adapter(pipe.transformer, "old"))
    guided, paper = sample(pipe), sample(pipe, style_guidance="paper")
    pipe.load_lora_weights(replace(adapter, sampling="paper"))
    assert torch.equal(sample(pipe), paper)
    assert torch.equal(sample(pipe, style_guidance=pipe.config.style_guidance), guided)


def test_an_action_is_part_of_the_base_that_a_style_is_added_to(pipe):
    action, taught = random_adapter(pipe.transformer, seed=1), copy.deepcopy(pipe)
    for layer, (a, b) in action.factors.items():
        taught.transformer.get_submodule(layer).weight.data += b @ a
    taught.load_lora_weights(old := random_adapter(pipe.transformer, "old"))
    pipe.load_lora_weights(old)
    pipe.load_lora_weights(replace(action, name="slash", action=TaughtAction("a slash", 1.5)))
    pipe.set_adapters(["slash", "old"])
    torch.testing.assert_close(sample(pipe), sample(taught), atol=1e-4, rtol=0)


def test_a_saved_pipeline_is_plain_and_quiet(tiny_model, file, tmp_path, capfd):
    pipe = StylizedMotionPipeline.from_pretrained(tiny_model)
    pipe.load_lora_weights(file)
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    folder = tmp_path / "saved"
    pipe.save_pretrained(folder)
    assert capfd.readouterr() == ("", "")
    index = json.loads((folder / "model_index.json").read_text())
    assert (index["transformer"], index["text_encoder"]) == (["mdm_diffusers", "MDMTransformer"], [None, None])
    assert {path.name for path in folder.iterdir()} == {"model_index.json", "transformer", "scheduler", "baked_styles"}
    assert [path.name for path in folder.rglob("*.json") if tiny_model.name in path.read_text()] == []
    (ordinary := tmp_path / "ordinary").touch()
    assert {path.stat().st_mode for path in (file, *folder.rglob("*.*"))} == {ordinary.stat().st_mode}


def test_a_pipeline_is_never_pickled_or_partial(pipe, tiny_model, tmp_path):
    with pytest.raises(ValueError, match="safetensors only"):
        pipe.save_pretrained(tmp_path, safe_serialization=False)
    weights = next(shutil.copytree(tiny_model, tmp_path / "model").glob("transformer/*.safetensors"))
    torch.save(load_file(weights), weights.with_suffix(".bin"))
    rewrite(weights, drop="proj_out.bias")
    with pytest.raises(ValueError, match=r"proj_out\.bias"):
        StylizedMotionPipeline.from_pretrained(tmp_path / "model")
    weights.unlink()
    with pytest.raises(ValueError, match="safetensors"):
        StylizedMotionPipeline.from_pretrained(tmp_path / "model", use_safetensors=False)


@pytest.mark.parametrize("hub_id", [None, "alice/base"])
def test_a_card_names_no_path_and_keeps_text_as_text(pipe, tiny_model, tmp_path, hub_id):
    folder, adapter = tmp_path / "my styles", random_adapter(pipe.transformer, "old", "drunk")
    facts = {"A | B": "<script>\n*x* {{ y }}"}
    credit = "# By [me](x), https://example.org/a_b"
    write_style_card(folder, adapter, model=hub_id or str(tiny_model), license="a: b", facts=facts, credit=credit)
    card = ModelCard.load(folder / "README.md")
    assert (card.data.base_model, card.data.license) == (hub_id or "tiny-0", "a: b")
    assert r"| A \| B | \<script\> \*x\* {{ y }} |" in card.text
    assert r"\# By \[me\](x), https://example.org/a_b" in card.text
    assert f'from_pretrained("{hub_id or tiny_model.name}")' in card.text
    assert 'load_lora_weights("my styles")' in card.text
    assert tiny_model.parent.name not in card.content
    assert "preview.gif" not in card.text
