import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from bodies import walk
from characters import character, play, points, skeleton
from readers import read_gltf
from tiny import random_adapter

from mdm_diffusers import Motion, Segment, export_clips, load_motion
from mdm_diffusers.bundled import bundled
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.motion.kinematics import ANKLES, WRISTS
from mdm_diffusers.request.clips import STARTER
from mdm_diffusers.styles import adapter_source
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME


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
    assert plain.shape == (20, 22, 3) and len(generate("--fps", "60")) == 60
    assert not np.array_equal(plain, odd) and not np.array_equal(plain, generate("--seed", "2"))
    assert np.array_equal(generate("--seed", "1", "--style", "odd:0"), plain)
    assert np.array_equal(generate("--seed", "1", "--style", "odd", "--style", "even:0"), odd)
    assert not np.array_equal(generate("--seed", "1", "--style", "odd", "--style", "even:0.5"), odd)


@pytest.fixture
def run(tiny_model, pipe, tmp_path):
    """Runs a command with the tiny model. The folder `story` holds the styles odd and even."""
    for seed, name in enumerate(("odd", "even")):
        random_adapter(pipe.transformer, name, seed=seed).save(tmp_path / "story" / name / WEIGHT_NAME)

    def run(*arguments, output="a.npy"):
        main([*arguments, "--model", str(tiny_model), "-o", output])
        return np.load(output) if output.endswith(".npy") else Path(output)

    return run


def test_generate_goes_past_one_window(generate):
    assert len(generate("--seconds", "25")) == 500


def test_a_path_is_inline_or_a_table_and_sets_the_length(run):
    Path("path.csv").write_text("x;z;time\n-1;0;\n0,5;2;3\n")
    joints = run("generate", "walks", "--seed", "0", "--path", "-1,0 0.5,2,3")
    assert len(joints) == 61 and np.abs(joints[[0, -1], 0, ::2] - [(-1, 0), (0.5, 2)]).max() < 0.05
    assert np.array_equal(run("generate", "walks", "--seed", "0", "--path", "path.csv"), joints)


def test_a_loop_has_the_speed_asked_on_any_character(run, capsys):
    options = ["generate", "walks", "--loop", "--speed", "1.5", "--seconds", "1", "--fps", "30", "--seed", "0"]
    assert len(run(*options, "--in-place")) == 30 and "speed 1.50 m/s" in capsys.readouterr().err
    hero = character(Path("hero.glb"), skeleton(0.25, 0.25))
    hips = points(play(run(*options, "--character", str(hero), output="a.glb")), ["Hips"])
    assert len(hips) == 31 and np.linalg.norm(hips[-1] - hips[0]) == pytest.approx(1.5, abs=0.01)


def test_a_timeline_is_as_in_python_and_its_plain_rows_take_the_option(run, pipe):
    Path("story/t.csv").write_text("prompt,seconds,style\nwalks,1,odd:0.5 + even\nsits,0.5,\n")
    for options, style in ([], None), (["--style", "story/odd"], "story/odd"):
        segments = [Segment("walks", 20, {"story/odd": 0.5, "story/even": 1}), Segment("sits", 10, style)]
        expected = pipe.timeline(segments, torch.Generator().manual_seed(3)).motions[0].joints
        assert np.allclose(run("generate", "--timeline", "story/t.csv", "--seed", "3", *options), expected, atol=1e-3)


def test_edit_keeps_what_it_is_told_to(run):
    export_clips({"slow": Motion(walk(30, 0.02)[0]), "fast": Motion(walk(30)[0])}, "in.glb")
    source, before = load_motion("in.glb", clip="fast").joints.numpy(), Path("in.glb").read_bytes()

    def misses(*options):
        return np.linalg.norm(run("edit", "in.glb", "--clip", "fast", "--seed", "0", *options) - source, axis=-1)

    legs = misses("--keep", "lower_body", "--prompt", "waves", "--style", "story/odd")
    assert legs[:, ANKLES].max() < 0.02 < legs[:, WRISTS].mean()
    poses = misses("--keyframes", "0", "-1")
    assert poses[[0, -1]].max() < 0.02 < poses[15].mean()
    assert not np.array_equal(misses("--style", "story/odd"), misses("--style", "story/even"))
    with pytest.raises(SystemExit, match="would be replaced"):
        run("edit", "in.glb", "--keep", "ends", output="story/../in.glb")
    assert Path("in.glb").read_bytes() == before


def test_clips_writes_one_file_and_prints_seeds_that_repeat_a_variant(run, capsys):
    Path("story/m.csv").write_text("name,prompt,style,length,loop,speed,variants\n01,walks,odd,1,yes,2,2\nb,sits,,1")
    document = Gltf.read(run("clips", "story/m.csv", "--in-place", output="a.glb"))
    assert clip_names(document) == ["01", "01_2", "b"]
    seed = capsys.readouterr().err.split("01_2 (loop, speed 2.00 m/s, seed ")[1].split(")")[0]
    Path("m.csv").write_text(f"name,prompt,seed,length,loop,speed\nb,walks,{seed},1,yes,2")
    again = read_gltf(run("clips", "m.csv", "--in-place", "--style", "story/odd", output="b.glb")).world()[1]
    assert torch.allclose(again, read_gltf(Path("a.glb"), "01_2").world()[1], atol=2e-3)


def test_a_command_uses_the_base_of_the_users_adapter(monkeypatch):
    monkeypatch.setattr(adapter_source, "DEFAULT_MODEL", "a newer base")
    shutil.copytree(bundled("adapters", "mdm-cmu")["old"], "mine")
    main(["generate", "a person walks", "--style", "mine", "--seconds", "1", "--tempo", "2", "-o", "a.npy"])
    assert len(np.load("a.npy")) == 20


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
    main(["styles", "--model", "mdm-cmu"])
    names = capsys.readouterr().out.split()
    assert len(names) == 30 and {"chicken", "in_the_dark"} <= set(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", " ", "-o", "a.glb"], "prompt is empty"),
        (["generate", "walks", "-o", "a.xyz"], "a.xyz: its extension is unknown"),
        (["generate", "walks", "-o", "a.glb", "--style", "chiken"], "Did you mean 'chicken'?"),
        (["generate", "walks", "-o", "a.glb", "--style", "./gone"], "no style at ./gone"),
        (["generate", "walks", "-o", "a.glb", "--style", "old:50"], "strength must be"),
        (["generate", "walks", "-o", "a.glb", "--tempo", "9"], "tempo must be"),
        (["generate", "walks", "-o", "a.glb", "--seconds", "0"], "--seconds"),
        (["generate", "walks", "-o", "a.glb", "--seconds", "4000"], "3600"),
        (["generate", "-o", "a.glb"], "prompt is empty"),
        (["generate", "walks", "-o", "a.glb", "--loop", "--seconds", "0.2"], "A loop needs"),
        (["generate", "walks", "-o", "a.glb", "--speed", "12"], "The speed"),
        (["generate", "walks", "-o", "a.glb", "--path", "0,0 3"], "'3' is not a waypoint"),
        (["generate", "walks", "-o", "a.glb", "--path", "gone.csv"], "no file gone.csv"),
        (["generate", "walks", "-o", "a.glb", "--path", "0,3", "--loop"], "Give only one"),
        (["generate", "walks", "-o", "a.glb", "--timeline", "../bad.csv"], "its own prompts"),
        (["generate", "-o", "a.glb", "--timeline", "../bad.csv"], "bad.csv, line 2: the column 'name'"),
        (["edit", "../bad.csv", "-o", "a.glb", "--style", "old:0"], "nothing to do"),
        (["edit", "gone.bvh", "-o", "a.glb", "--style", "old"], "no file gone.bvh"),
        (["clips", "../bad.csv", "-o", "a.glb"], "bad.csv, line 3: Two clips are named 'a'"),
        (["clips", str(Path(__file__).parents[2] / "examples/hero.csv"), "-o", "a.bvh"], "several clips"),
        (["train", "--data", "gone", "--name", "a", "--output", "out"], "no folder gone"),
        (["train", "--data", ".", "--name", "a b", "--output", "out"], "name"),
    ],
)
def test_bad_input_gets_one_line_before_torch_is_imported(arguments, message, tmp_path):
    script = "import sys, mdm_diffusers.cli.main as cli\ntry: cli.main()\nfinally: assert 'torch' not in sys.modules"
    (tmp_path / "bad.csv").write_text("name,prompt\na,walks\na,runs\n")
    (folder := tmp_path / "empty").mkdir()
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=folder)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not list(folder.iterdir())


def test_clips_copies_the_starter_and_replaces_neither_a_manifest_nor_a_source(tmp_path):
    main(["clips", "-o", str(table := tmp_path / "hero.csv")])
    assert table.read_bytes() == STARTER.read_bytes()
    table.write_text("name,source\nkick,kick.bvh")
    (tmp_path / "kick.bvh").write_text("mine")
    with pytest.raises(SystemExit, match=r"hero\.csv exists"):
        main(["clips", "-o", str(table)])
    with pytest.raises(SystemExit, match=r"kick\.bvh is a source"):
        main(["clips", str(table), "-o", str(tmp_path), "--format", "bvh", "--overwrite"])
