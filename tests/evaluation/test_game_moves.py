"""The tests of game moves against the real clips, and the scoring of a base with them."""

import json
import re
import shutil
import tarfile
import warnings
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bodies import turned, walk

from mdm_diffusers import Motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.evaluation.body import Body, longest_run, swings
from mdm_diffusers.evaluation.capabilities import TESTS, score_base
from mdm_diffusers.evaluation.moves import MOVES
from mdm_diffusers.evaluation.protocol import wordings
from mdm_diffusers.evaluation.real import move_clips
from mdm_diffusers.pipeline.known_actions import UnfamiliarPromptWarning
from mdm_diffusers.training.corpus.captions import GAITS, captions_of, captions_of_words, captions_over
from mdm_diffusers.training.corpus.catalogue import read_actions, read_rows

CATALOGUE = Path(__file__).parents[2] / "corpus"


def words(text):
    return " ".join(re.findall("[a-z0-9]+", text.lower()))


@pytest.fixture(scope="module")
def clips(shared, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name in ("games", "accad"):
        with tarfile.open(shared / f"data/{name}.tar.xz") as archive:
            archive.extractall(data, filter="data")
    shutil.copytree(shared / "data/characters", data / "characters")
    return move_clips(data, CATALOGUE)


def test_real_clips_pass_the_test_of_their_move_and_fail_the_others(clips):
    bodies = {move: [*map(Body, its)] for move, its in clips.items()}
    table = {test: {move: fmean(map(MOVES[test], its)) for move, its in bodies.items()} for test in bodies}
    own = {test: rates.pop(test) for test, rates in table.items()}
    assert len(own) >= 30 and min(own.values()) >= 0.5 and fmean(own.values()) > 0.9, own
    others = {test: fmean(rates.values()) for test, rates in table.items()}
    assert max(others.values()) < 0.06 and fmean(others.values()) < 0.015, others


def test_verdicts_depend_neither_on_the_heading_nor_on_the_side_nor_on_waiting(clips):
    for move in ("slash", "stab", "punch", "kick", "roll", "land", "death forward", "throw"):
        motion = next(each for each in clips[move] if MOVES[move](Body(each)))
        held = motion.joints[torch.arange(-8, len(motion.joints) + 30).clamp(0, len(motion.joints) - 1)]
        for variant in (Motion(turned(motion.joints, 130)), motion.mirrored(), Motion(held)):
            assert MOVES[move](Body(variant)), move


@pytest.mark.parametrize("frames", [1, 2, 40])
def test_a_frozen_pose_passes_no_test_of_a_movement(frames):
    body = Body(Motion(walk(2)[0][:1].expand(frames, -1, -1)))
    assert {name for tests in TESTS.values() for name, passes in tests.items() if passes(body)} <= {"idle", "stand"}


def test_counting_swings_and_runs():
    wave = np.sin(np.linspace(0, 4 * np.pi, 81))
    assert (swings(wave, 1.5), swings(wave, 0.5), swings(wave, 2.1)) == (3, 5, 0)
    assert longest_run(np.array([1, 0, 1, 1, 1, 0, 1], bool)) == 3 and longest_run(np.zeros(3, bool)) == 0


def test_no_prompt_is_a_caption_of_the_corpus_or_in_both_splits():
    actions = read_actions(CATALOGUE).values()
    captions = [captions_of(action, side) for action in actions for side in ("", "left", "right")]
    captions += [captions_over(action, gait) for action in actions if action.over_gait for gait in GAITS]
    captions += [captions_of_words(row.words) for row in read_rows(CATALOGUE) if row.words]
    trained = {words(caption) for group in captions for caption in group}
    validation, test = (
        {words(prompt) for group in TESTS for its in wordings(split)[group].values() for prompt in its}
        for split in ("validation", "test")
    )
    assert len(trained) > 10_000 and not trained & (validation | test) and not validation & test
    assert all(
        wordings(split)[group].keys() == TESTS[group].keys() for split in ("validation", "test") for group in TESTS
    )


def test_a_base_that_only_walks_is_scored_as_such():
    def pipe(prompts, *_, **options):
        if prompts in wordings("validation")["familiarity"]["gibberish"]:
            warnings.warn("far", UnfamiliarPromptWarning, stacklevel=1)
        return SimpleNamespace(motions=[Motion(walk(60)[0])] * len(prompts))

    fast = Motion(walk(120)[0][::2])
    found = score_base(pipe, "validation", takes=2, real={"slash": [fast, fast], "idle": [Motion(walk(60)[0])]})
    assert [name for name, share in found.details["everyday"].items() if share] == ["walk forward"]
    assert found.figures["moves"] == found.figures["variety"] == found.details["nearest"]["idle"] == 0
    assert found.figures["strike_speed"] == pytest.approx(0.5, abs=0.03) and found.figures["jerk_ratio"] < 0.5
    assert (found.figures["flagged_gibberish"], found.figures["flagged_ordinary"]) == (1, 0)


def test_the_command_writes_its_report_and_keeps_it(tiny_model, tmp_path, monkeypatch, capsys):
    few = {group: {name: its[:1] for name, its in each.items()} for group, each in wordings("test").items()}
    monkeypatch.setattr("mdm_diffusers.evaluation.capabilities.wordings", lambda split: few)
    monkeypatch.setattr("mdm_diffusers.evaluation.capabilities.TESTS", {"moves": {"idle": MOVES["idle"]}})
    command = ["evaluate", "base", "--model", str(tiny_model), "--takes", "1", "--output", str(tmp_path)]
    main(command)
    assert capsys.readouterr().out == (tmp_path / "base.md").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "base.json").read_text())["details"]["moves"].keys() == {"idle"}
    assert (tmp_path / "base-sheets/moves-1.png").is_file()
    with pytest.raises(SystemExit, match="--overwrite"):
        main(command)
