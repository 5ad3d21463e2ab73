import subprocess
import sys

import numpy as np
import pytest
from bodies import walk
from tiny import random_adapter

from mdm_diffusers.cli.main import main
from mdm_diffusers.pipeline.adapter_file import WEIGHT_NAME


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def generate(tiny_model):
    def run(*options):
        main(["generate", "a person walks", "--model", str(tiny_model), "--seconds", "1", "-o", "a.npy", *options])
        return np.load("a.npy")

    return run


def test_generate_takes_a_seed_a_frame_rate_and_styles_with_strengths(generate, pipe, tmp_path):
    for seed, name in enumerate(("odd", "even")):
        random_adapter(pipe.transformer, name, seed=seed).save(tmp_path / name / WEIGHT_NAME)
    plain, odd = generate("--seed", "1"), generate("--seed", "1", "--style", "odd")
    assert plain.shape == (20, 22, 3) and len(generate("--fps", "60")) == 58
    assert not np.array_equal(plain, odd) and not np.array_equal(plain, generate("--seed", "2"))
    assert np.array_equal(generate("--seed", "1", "--style", "odd:0"), plain)
    assert np.array_equal(generate("--seed", "1", "--style", "odd", "--style", "even:0"), odd)
    assert not np.array_equal(generate("--seed", "1", "--style", "odd", "--style", "even:0.5"), odd)


def test_the_printed_seed_repeats_the_motion(generate, capsys):
    first = generate()
    seed = capsys.readouterr().err.split("seed ")[-1].strip(")\n")
    assert np.array_equal(generate("--seed", seed), first)


def test_train_then_generate(generate, tiny_model, tmp_path):
    (tmp_path / "clips").mkdir()
    np.save("clips/a.npy", walk()[0])
    main(["train", "--data", "clips/", "--name", "zombie", "--output", "zombie/", f"--model={tiny_model}", "--steps=3"])
    assert not np.array_equal(generate("--seed", "0", "--style", "zombie/"), generate("--seed", "0"))


def test_styles_lists_the_thirty(capsys):
    main(["styles"])
    names = capsys.readouterr().out.split()
    assert len(names) == 30 and {"chicken", "in_the_dark"} <= set(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", " ", "-o", "a.glb"], "prompt is empty"),
        (["generate", "walks", "-o", "a.xyz"], "a.xyz: its extension is unknown"),
        (["generate", "walks", "-o", "a.glb", "--style", "chiken"], "Did you mean 'chicken'?"),
        (["generate", "walks", "-o", "a.glb", "--style", "./gone"], "no style at ./gone"),
        (["generate", "walks", "-o", "a.glb", "--seconds", "0"], "--seconds"),
        (["generate", "walks", "-o", "a.glb", "--seconds", "60"], "9.8"),
        (["train", "--data", "gone", "--name", "a", "--output", "out"], "no folder gone"),
        (["train", "--data", ".", "--name", "a b", "--output", "out"], "name"),
    ],
)
def test_bad_input_gets_one_line_before_torch_is_imported(arguments, message, tmp_path):
    script = "import sys, mdm_diffusers.cli.main as cli\ntry: cli.main()\nfinally: assert 'torch' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())
