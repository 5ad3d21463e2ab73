"""`mdm generate --prompts`."""

from pathlib import Path

import numpy as np
import pytest

from mdm_diffusers.cli import prompts_file
from mdm_diffusers.cli.main import main


@pytest.fixture
def generate(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: main(["generate", "--model", str(tiny_model), *options])


def test_each_row_gives_the_motion_that_it_gives_alone(generate, monkeypatch):
    monkeypatch.setattr(prompts_file, "_BATCH_FRAMES", 20)
    rows = ["a person walks,,,", "someone jumps,hop,1,", "a person runs,,,3", "someone sits down slowly,,,"]
    Path("all.csv").write_text("\n".join(["prompt,name,seconds,seed", *rows]))
    generate("--prompts=all.csv", "--seconds=0.5", "--seed=10", "-o", "out/{name}.npy")
    expected = {"00001": (0.5, 10), "hop": (1, 11), "00003": (0.5, 3), "00004": (0.5, 13)}
    assert {path.stem for path in Path("out").iterdir()} == set(expected)
    for row, (name, (seconds, seed)) in zip(rows, expected.items(), strict=True):
        generate(row.split(",")[0], f"--seconds={seconds}", f"--seed={seed}", "-o", "alone.npy")
        np.testing.assert_allclose(np.load(f"out/{name}.npy"), np.load("alone.npy"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.txt", "# for the intro\nwalks, then sits\n  #runs\njumps"),
        ("all.txt", "Prompt\nwalks, then sits\njumps"),
        ("all.txt", "My list\nprompt\tseconds\nwalks, then sits\t2\njumps\t\nTotal\t2"),
        ("all.txt", 'seconds,prompt\n2,"walks, then sits"\n,jumps'),
        ("all.csv", '# columns: name, prompt\nprompt,notes\n"walks, then sits","a\n# b"\n# 5" high\njumps\nSum:'),
        ("all.jsonl", '{"prompt": "walks, then sits", "seconds": 2}\n\n"jumps"\n'),
        ("all.json", '["walks, then sits", "jumps"]'),
    ],
)
def test_headers_comments_and_totals_are_no_prompts(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    clips = prompts_file.read_prompts(tmp_path / name, 2, 0)
    assert [(clip.prompt, clip.seconds) for clip in clips] == [("walks, then sits", 2), ("jumps", 2)]


def test_a_row_may_be_named_total_or_by_a_number_sign(tmp_path):
    (tmp_path / "all.csv").write_text("name,prompt\n#1,walks\nTotal,jumps")
    assert [clip.name for clip in prompts_file.read_prompts(tmp_path / "all.csv", 2, 0)] == ["#1", "Total"]


def test_a_late_row_that_would_replace_a_users_file_writes_nothing(generate):
    Path("all.csv").write_text("prompt,name\nwalks,a\njumps,hero")
    Path("hero.glb").write_text("mine")
    with pytest.raises(SystemExit, match=r"line 3: hero\.glb exists"):
        generate("--prompts=all.csv", "-o", "{name}.glb")
    assert not Path("a.glb").exists()


def test_lines_go_to_a_folder(generate):
    Path("all.txt").write_text("a person walks, then sits\n\n  someone jumps\n")
    generate("--prompts=all.txt", "--seconds=0.5", "--loop", "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["00001.glb", "00002.glb"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("all.txt", "\n", (), "has no prompts"),
        ("all.txt", "walk\n\n---\nrun", (), "line 3: The prompt is empty"),
        ("all.txt", "walk", ("--prompts=none.txt",), "no file none.txt"),
        ("all.txt", "walk", ("-o", "one.bvh"), "a folder, or a pattern"),
        ("all.txt", "walk", ("--speed=1",), "Leave them out"),
        ("all.csv", "prompt,name\nwalk,a\nrun,A", (), "line 3: two rows are named"),
        ("all.csv", "prompt,name\nwalk,sub/a", (), "cannot be a file's name"),
        ("all.csv", "prompt,name\nwalk,Con", (), "line 2: 'Con' cannot be a file's name"),
        ("all.csv", "prompt,name\nwalk,nul.old", (), "cannot be a file's name"),
        ("all.txt", "walk\t3\nrun\t2", (), "no column named prompt"),
        ("all.txt", '{"prompt": "walk"}', (), "looks like JSON"),
        ("all.jsonl", '{"prompt": "walk"}\n\n{"prompt"}', (), "line 3 is not valid JSON"),
        ("all.txt", "walk\nwalk in <old> style", (), "line 2: No active adapter has the token <old>"),
        ("all.csv", "prompt,seconds\nwalk,1\n" + "walk " * 600, (), "line 3: The prompt .* is longer"),
        ("all.csv", "prompt,seconds\nwalk,1\nrun,0", (), "line 3: seconds must be"),
    ],
)
def test_bad_input_writes_nothing(generate, name, content, options, message):
    Path(name).write_text(content)
    with pytest.raises(SystemExit, match=message):
        generate(f"--prompts={name}", "-o", "out", *options)
    assert [*Path().iterdir()] == [Path(name)]
