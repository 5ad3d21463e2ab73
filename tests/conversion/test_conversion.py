import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from bodies import walk
from official import ARGS, FF_SIZE, LAYERS, WIDTH, OfficialMDM, save
from safetensors.torch import load_file, save_file
from tiny import TEXT_DIM, sample

from mdm_diffusers import StyleTrainingConfig, StylizedMotionPipeline, denoising_loss, train_style
from mdm_diffusers.cli.main import main
from mdm_diffusers.conversion.lora import convert_lora
from mdm_diffusers.conversion.model import convert_model
from mdm_diffusers.motion.features import features_to_joints
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.pipeline.text import DEFAULT_TEXT_ENCODER, load_text_encoder, pad
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter
from mdm_diffusers.training.batches import Batch, with_given_trajectory

MEAN, STD = torch.linspace(-0.5, 0.5, 263), torch.linspace(0.1, 0.9, 263)
ROWS = torch.randn(5, TEXT_DIM, generator=torch.Generator().manual_seed(0))
EMBEDDINGS_KEY = "embeddings.word_embeddings.weight"


def assert_match(ours, theirs, lengths=None):
    """Within 1e-4, over each item's own frames."""
    pairs = [(ours, theirs)]
    if lengths is not None:
        pairs = [(a[:length], b[:length]) for a, b, length in zip(ours, theirs, lengths, strict=True)]
    for a, b in pairs:
        torch.testing.assert_close(a, b, atol=1e-4, rtol=0)


def load(folder, **components):
    pipe = StylizedMotionPipeline.from_pretrained(folder, **components)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def run(*args):
    main(["convert", *map(str, args)])


# The official implementation's own outputs.


@pytest.fixture(scope="module")
def reference(shared, tmp_path_factory):
    """Gives a case of cases.json with our tokens in its prompts, its converted pipeline, and its tensors."""
    root, bert = shared / "reference", load_text_encoder(DEFAULT_TEXT_ENCODER)
    cases = json.loads((root / "cases.json").read_text())
    generation = cases["generation"]
    assert [case["mode"] for case in generation] == ["generate"] * 9 + ["edit_upper_body", "trajectory"]

    def prepare(index):
        case, folder, tokens = cases["loss"] if index == "loss" else generation[index], tmp_path_factory.mktemp("c"), {}
        statistics = ("--mean", root / "Mean.npy", "--std", root / "Std.npy")
        run("model", root / case["checkpoint"], *statistics, "--output", folder / "base")
        pipe = load(folder / "base", text_encoder=bert[0], tokenizer=bert[1])
        if case["lora"]:
            lora = root / case["lora"]
            run("lora", lora, "--token-embeddings", root / "extended_bert_rows.npy", "--output", folder / "style")
            pipe.load_lora_weights(folder / "style")
            styles = json.loads(lora.with_name("args.json").read_text())["styles"]
            tokens = {token: f"<{style.lower()}>" for token, style in zip(("sks", "hta"), styles, strict=False)}
        prompts = [re.sub(r"\b(sks|hta)\b", lambda word: tokens[word[0]], prompt) for prompt in case["prompts"]]
        return case | {"prompts": prompts}, pipe, load_file(root / case["file"])

    return prepare


def check_generation(case, pipe, expected, prompts, **options):
    features = sample(pipe, prompts, case["lengths"], case["seed"], **options)
    assert_match(features, expected[f"{case['name']}.features"], case["lengths"])
    assert_match(map(features_to_joints, features), expected[f"{case['name']}.joints"], case["lengths"])


@pytest.mark.parametrize("index", range(9))
def test_generation_matches_the_official_code(reference, index):
    case, pipe, expected = reference(index)
    check_generation(case, pipe, expected, case["prompts"])


@pytest.mark.parametrize("index", [4, 5, 8])
def test_the_pipeline_adds_the_official_suffix(reference, index):
    case, pipe, expected = reference(index)
    prompts = [re.fullmatch(r"(.+) in <\w+> style\.", prompt)[1] for prompt in case["prompts"]]
    check_generation(case, pipe, expected, prompts)


@pytest.mark.parametrize(("index", "name"), [(9, "lower_body"), (10, "trajectory")])
def test_editing_and_trajectory_control_match_the_official_code(reference, index, name):
    case, pipe, expected = reference(index)
    for keep in (name, expected["single.keep"].bool()):
        check_generation(case, pipe, expected, case["prompts"], source=expected["single.source"], keep=keep)


@pytest.mark.parametrize("mode", ["lora", "trajectory"])
def test_loss_matches_the_official_code(reference, mode):
    case, pipe, expected = reference("loss")
    calls, losses = [], []
    pipe.transformer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))
    for kind in ("", "prior_"):
        text, text_mask = pad(pipe.encode_prompt(case[f"{kind}prompts"], pipe.active_styles[0].tokens))
        x0, lengths, noise = (expected[f"inputs.{kind}{name}"] for name in ("x0", "lengths", "noise"))
        batch = Batch(x0, lengths, text, text_mask, expected["inputs.t"], noise, torch.zeros(2).bool(), torch.ones(2))
        batch = with_given_trajectory(batch, marked=False) if mode == "trajectory" else batch
        losses.append(denoising_loss(pipe.transformer, cosine_scheduler(case["steps"]), batch))
    if mode == "lora":
        assert_match(calls[0][0], expected["lora.x_t"], case["lengths"])
        assert_match(calls[0][1], expected["lora.prediction"], case["lengths"])
    assert_match(losses[0], expected[f"{mode}.style_loss"])
    assert_match(losses[1], expected[f"{mode}.prior_loss"])
    assert_match((losses[0] + case["prior_weight"] * losses[1]).mean(), expected[f"{mode}.total"])


# Checkpoints that the tests make.


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the statistics and the token embeddings."""
    monkeypatch.chdir(tmp_path)
    for name, values in {"Mean": MEAN, "Std": STD, "rows": ROWS}.items():
        np.save(name, values.numpy())
    return tmp_path


@pytest.fixture
def to_base(folder, text_encoder):
    def convert(content=None, args=ARGS, path=None, **options):
        path = path or save(folder / "mdm", OfficialMDM().state_dict() if content is None else content, args)
        options = {"mean": "Mean.npy", "std": "Std.npy", "output": folder / "base"} | options
        return convert_model(path, **{"text_encoder": str(text_encoder)} | options)

    return convert


@pytest.fixture
def to_style(folder, to_base):
    base = to_base()

    def convert(content=None, args=None, **options):
        content = OfficialMDM().with_lora()[0] if content is None else content
        path = save(folder / "lora", content, {"styles": ["Robot", "Old"]} | (args or {}))
        options = {"token_embeddings": "rows.npy", "output": folder / "style", "model": base} | options
        return convert_lora(path, **options)

    return convert


def check_sampling(pipe, model, args, prompt="a person walks", tokens=None):
    expected = model.sample(pipe.encode_prompt([prompt], tokens)[0], [7, 4], args) * STD + MEAN
    assert_match(sample(pipe, prompt, [7, 4]), expected, [7, 4])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mask_frames": False},
        {"emb_before_mask": True},
        {"sigma_small": False},
        {"cond_mask_prob": 0},
        {"noise_schedule": "linear", "diffusion_steps": 25},
    ],
    ids=str,
)
def test_a_converted_model_samples_as_the_original(to_base, settings):
    check_sampling(load(to_base(args=ARGS | settings)), OfficialMDM(), ARGS | settings)


@pytest.mark.parametrize(("settings", "seed"), [({}, 1), ({"use_ema": False}, 1), ({"use_ema": True}, 2)])
def test_averaged_weights_are_taken_only_with_use_ema(to_base, settings, seed):
    content = {"model": OfficialMDM(1).state_dict(), "model_avg": OfficialMDM(2).state_dict()}
    check_sampling(load(to_base(content, ARGS | settings)), OfficialMDM(seed), ARGS)


def test_missing_fields_take_the_official_defaults_and_sizes_come_from_the_weights(to_base):
    pipe = load(to_base(args={"arch": "trans_dec", "text_encoder_type": "bert"}))
    model, scheduler = pipe.transformer.config, pipe.scheduler.config
    assert (model.latent_dim, model.num_layers, model.ff_size) == (WIDTH, LAYERS, FF_SIZE)
    assert (model.mask_frames, model.emb_before_mask, pipe.config.guidance_scale) == (False, False, 2.5)
    assert (scheduler.num_train_timesteps, scheduler.variance_type) == (1000, "fixed_small")
    assert (model.name, model.fingerprint) == ("base", pipe.transformer.compute_fingerprint())


@pytest.mark.parametrize("settings", [{}, {"no_lora_q": True, "lora_ff": True, "lora_rank": 2}, {"lora_layer": 1}])
def test_a_converted_adapter_samples_as_the_original(folder, to_style, settings):
    state, merged = OfficialMDM().with_lora(**settings)
    pipe = load(folder / "base")
    pipe.load_lora_weights(to_style(state, settings))
    check_sampling(pipe, merged, ARGS, "a person walks in <old> <robot> style.", {"<robot>": ROWS[0], "<old>": ROWS[1]})


@pytest.mark.parametrize(
    ("settings", "known"),
    [({}, {"num_layers": 3}), ({"lora_ff": True}, {"num_layers": 3, "ff_size": FF_SIZE}), ({"lora_layer": 1}, {})],
)
def test_an_adapter_records_what_it_can_know_of_its_base(to_style, settings, known):
    np.save("wide", np.ones((5, 768)))
    style = to_style(OfficialMDM().with_lora(**settings)[0], settings, model=None, token_embeddings="wide.npy")
    always = {"num_features": 263, "latent_dim": WIDTH, "num_heads": 4, "frames_per_token": 1}
    assert read_adapter(style / WEIGHT_NAME)[0].base == always | known


def test_an_adapter_that_was_given_its_model_warns_on_another(folder, to_base, to_style):
    other = load(to_base(OfficialMDM(5).state_dict(), output=folder / "other", name="second"))
    with pytest.warns(UserWarning, match="trained on base .* this model is second"):
        other.load_lora_weights(to_style())


def test_an_adapter_is_checked_against_the_given_model(to_style, tiny_model):
    with pytest.raises(ValueError, match="another architecture"):
        to_style(model=tiny_model)


def test_an_adapter_for_trajectories_warns(to_style):
    with pytest.warns(UserWarning, match="root_horizontal"):
        to_style(args={"inpainting_mask": "root_horizontal"})


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin", "table.npy"])
def test_tokens_are_the_last_rows_of_a_whole_table(folder, to_style, name):
    table, path = torch.cat([torch.zeros(30522, TEXT_DIM), ROWS]), folder / "extended_bert" / name
    path.parent.mkdir()
    if path.suffix == ".npy":
        np.save(path, table.numpy())
    else:
        (torch.save if path.suffix == ".bin" else save_file)({EMBEDDINGS_KEY: table}, path)
    style = to_style(token_embeddings=path if path.suffix == ".npy" else path.parent)
    tokens = read_adapter(style / WEIGHT_NAME)[0].tokens
    assert list(tokens) == ["robot", "old"]
    assert torch.stack(list(tokens.values())).equal(ROWS[:2])


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_style_can_be_trained_on_a_converted_base(folder, to_base, recipe):
    (folder / "clips").mkdir()
    np.save("clips/walk", walk(80)[0].numpy())
    base, options = to_base(), {"steps": 3, "batch_size": 2, "learning_rate": 0.02, "preview": False}
    style = train_style(StyleTrainingConfig(data="clips", name="z", output="z", model=base, recipe=recipe, **options))
    pipe = load(base)
    plain = sample(pipe)
    pipe.load_lora_weights(style)
    assert (sample(pipe) - plain).abs().max() > 1e-2
    assert all((b @ a).any() for a, b in pipe.active_styles[0].adapter.factors.values())


def test_outputs_have_cards_and_no_local_paths(folder):
    np.save("wide", np.ones((5, 768)))
    model = save(folder / "mdm", OfficialMDM(text_dim=768).state_dict(), ARGS | {"save_dir": str(folder)})
    lora = save(folder / "lora", OfficialMDM().with_lora()[0], {"styles": ["Cat"], "starting_checkpoint": str(model)})
    run("model", model, "--mean", "Mean.npy", "--std", "Std.npy", "--output", folder / "out/base")
    run("lora", lora, "--token-embeddings", "wide.npy", "--output", folder / "out/cat")
    assert 'from_pretrained("base")' in (folder / "out/base/README.md").read_text()
    assert 'load_lora_weights("cat")' in (folder / "out/cat/README.md").read_text()
    assert not [path for path in folder.glob("out/**/*.*") if folder.name.encode() in path.read_bytes()]


def test_an_output_is_replaced_only_when_asked(folder, to_base, to_style):
    def contents():
        return [path.read_bytes() for path in sorted(folder.glob("[bs]*/**/*.safetensors"))]

    to_style()
    before, weights, state = contents(), OfficialMDM(5).state_dict(), OfficialMDM().with_lora(lora_rank=2)[0]
    for convert, content in ((to_base, weights), (to_style, state)):
        with pytest.raises(ValueError, match="--overwrite"):
            convert(content)
        with pytest.raises(ValueError, match="is a file"):
            convert(content, output="Mean.npy/inner", overwrite=True)
    assert contents() == before
    to_base(weights, overwrite=True)
    to_style(state, overwrite=True)
    assert [old == new for old, new in zip(before, contents(), strict=True)] == [False, False]


# Bad input.


def without(part):
    return lambda state: {key: value for key, value in state.items() if part not in key}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "trans_enc"}, "transformer encoder"),
        ({"arch": None, "text_encoder_type": None}, "transformer encoder .* and CLIP"),
        ({"arch": "gru"}, "GRU"),
        ({"text_encoder_type": "clip"}, "CLIP"),
        ({"dataset": "kit"}, "KIT"),
        ({"dataset": "uestc"}, "action labels"),
        ({"emb_trans_dec": True}, "emb_trans_dec"),
        ({"unconstrained": True}, "unconstrained"),
        ({"context_len": 20}, "prefix completion"),
        ({"noise_schedule": "sqrt"}, "no sqrt noise_schedule"),
        ({"noise_schedule": "linear"}, "no linear noise_schedule of 6"),
        ({"diffusion_steps": 0}, "0 diffusion_steps"),
        ({"diffusion_steps": "many"}, "args.json: diffusion_steps is 'many'"),
        ({"layers": 8}, "layers 3, but args.json says 8"),
    ],
)
def test_other_variants_and_wrong_settings_are_refused_by_name(folder, to_base, settings, message):
    with pytest.raises(ValueError, match=message):
        to_base(args=ARGS | settings)
    assert not (folder / "base").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: OfficialMDM().with_lora()[0], "Use `mdm convert lora`"),
        (lambda _: OfficialMDM(features=251).state_dict(), "251 features"),
        (lambda _: {"state": {}, "param_groups": []}, "no model weights"),
        (lambda _: torch.zeros(3), "no named weights"),
        (lambda state: state | {"embed_action.weight": torch.ones(2)}, "embed_action"),
        (lambda state: state | {"embed_text.bias": torch.ones(2)}, "text_embed.bias"),
        (lambda state: state | {"embed_text.bias": torch.full((WIDTH,), torch.nan)}, "not finite"),
        (without("norm2"), "norm2"),
        (without("embed_text"), "embed_text"),
    ],
)
def test_wrong_model_weights_are_refused(to_base, change, message):
    with pytest.raises(ValueError, match=rf"model000000001\.pt: .*{message}"):
        to_base(change(OfficialMDM().state_dict()))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda _: OfficialMDM().state_dict(), {}, "Use `mdm convert model`"),
        (without("layers.1."), {}, r"layers\.1\..* missing"),
        (without("layers.2."), {"layers": 3}, "layers 2, but"),
        (without("2.multihead_attn.lora_module.q_"), {}, "q_in.weight is missing"),
        (lambda state: state | {"embed_text.lora_module.in_proj": torch.ones(2, 2)}, {}, "embed_text.* unknown"),
        (dict, {"lora_ff": True}, "lora_ff False, but"),
        (dict, {"arch": "trans_enc"}, "transformer encoder"),
        (dict, {"styles": None}, "styles None"),
        (dict, {"styles": ["Old", "old"]}, "different ones"),
        (dict, {"styles": list("abcdef")}, "1 to 5"),
        (dict, {"styles": ["two words"]}, "style names"),
    ],
)
def test_wrong_adapters_are_refused(folder, to_style, change, settings, message):
    with pytest.raises(ValueError, match=rf"model000000001\.pt: .*{message}"):
        to_style(change(OfficialMDM().with_lora()[0]), settings)
    assert not (folder / "style").exists()


@pytest.mark.parametrize("name", ["mdm/model000000001.pt", "mdm/args.json", "Mean.npy"])
@pytest.mark.parametrize("share", [None, 0, 0.5])
def test_a_missing_or_cut_file_is_named(folder, to_base, name, share):
    path, file = save(folder / "mdm", OfficialMDM().state_dict(), ARGS), folder / name
    if share is None:
        file.unlink()
    else:
        os.truncate(file, int(share * file.stat().st_size))
    with pytest.raises(FileNotFoundError if share is None else ValueError, match=file.name):
        to_base(path=path)


@pytest.mark.parametrize(
    ("values", "message"), [(np.ones(251), r"\(251,\)"), (MEAN.numpy(), "above 0"), (np.full(263, np.inf), "finite")]
)
def test_wrong_statistics_are_refused(to_base, values, message):
    np.save("Std", values)
    with pytest.raises(ValueError, match=rf"Std\.npy: .*{message}.*Use HumanML3D's"):
        to_base()


@pytest.mark.parametrize(
    ("shape", "message"), [((30522, TEXT_DIM), "stock DistilBERT"), ((4, TEXT_DIM), r"\(4, 16\)"), ((5, 9), r"5, 9")]
)
def test_wrong_token_embeddings_are_refused(to_style, shape, message):
    np.save("rows", np.ones(shape))
    with pytest.raises(ValueError, match=rf"rows\.npy: .*{message}"):
        to_style()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_pickled_code_is_never_run(folder, to_base, to_style):
    torch.save({EMBEDDINGS_KEY: MakesAFolder()}, "pytorch_model.bin")
    np.save("objects", np.array([MakesAFolder()]))
    for convert in (
        lambda: to_base({"model": MakesAFolder()}, output="other"),
        lambda: to_style({"model": MakesAFolder()}),
        lambda: to_style(token_embeddings=folder),
    ):
        with pytest.raises(ValueError, match="pickled code"):
            convert()
    with pytest.raises(ValueError, match="array of numbers"):
        to_style(token_embeddings="objects.npy")
    assert not (folder / "ran").exists()


def test_the_command_reports_an_error_in_one_line(folder):
    path = save(folder / "mdm", OfficialMDM().state_dict(), ARGS)
    with pytest.raises(SystemExit, match=r"^Error: Cannot convert .*: it reads text 16 wide.*--text-encoder\.$"):
        run("model", path, "--mean", "Mean.npy", "--std", "Std.npy", "--output", "base")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mdm_diffusers", "convert", "lora", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=True)
    assert "--token-embeddings" in result.stdout
    assert {"tyro", "torch", "numpy", "diffusers", "tqdm"} & set(result.stderr.split()) == {"tyro"}
