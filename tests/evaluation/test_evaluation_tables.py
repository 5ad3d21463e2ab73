"""Our protocol, from clips to the report, on made-up walks and a tiny model."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from bodies import walk
from tiny import random_adapter, tiny_pipeline

from mdm_diffusers import Motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.evaluation.assets import ASSETS_NAME, OurAssets
from mdm_diffusers.evaluation.base_report import score_base_seed
from mdm_diffusers.evaluation.build import build_assets, split_clip
from mdm_diffusers.evaluation.cases import ACTIONS, draw_cases, requests
from mdm_diffusers.evaluation.jobs import Entry, run_table
from mdm_diffusers.evaluation.protocol import EIGHT_STYLES, JOBS_NAME, Protocol
from mdm_diffusers.evaluation.real import cmu_takes
from mdm_diffusers.evaluation.report import markdown
from mdm_diffusers.evaluation.results import Row
from mdm_diffusers.evaluation.scoring import as_motion, score
from mdm_diffusers.evaluation.systems import PipelineSystem, controls
from mdm_diffusers.evaluation.table import read_entries
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import to_canonical_skeleton
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME
from mdm_diffusers.training.clips import mirror_features, take_features

STOOPS = {"neutral": 0.0, "old": 0.5, "elderly": 0.6, "proud": -0.4}
SMALL = Protocol(styles=("old", "proud"), captions=32, action_repeats=0, walks=0, seeds=1)
OPTIONS = ["--styles", "old", "proud", "--captions", "32", "--action-repeats", "0", "--walks", "1", "--seeds", "1"]


def stooped(frames, stoop, speed=0.04):
    joints = walk(frames, speed)[0]
    joints[:, sk.NECK :, 2] += stoop * (joints[:, sk.NECK :, 1] - 0.9)
    return joints


def walker(prompts, lengths, style, seed):
    return [Motion(stooped(length, STOOPS[style])) for length in lengths]


@dataclass(frozen=True)
class Logged:
    """A walker that leaves a file for each process and seed that calls it."""

    folder: Path

    def key(self, assets, protocol):
        return "logged"

    def __call__(self, prompts, lengths, style, seed):
        (self.folder / f"{os.getpid()} {seed}.call").touch()
        return walker(prompts, lengths, style, seed)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for style, stoop in STOOPS.items():
        (data / "styles" / style).mkdir(parents=True)
        np.save(data / "styles" / style / ("stroll.npy" if style == "old" else "walk.npy"), stooped(130, stoop))
    (data / "cmu").mkdir()
    lines = ["file_name,text,split"]
    for index in range(72):
        np.save(data / f"cmu/{index}.npy", stooped(44 + 24 * (index % 2), 0.2 * (index % 3), 0.02 + index / 2500))
        lines.append(
            f"{index}.npy,a person {'hurries' if index % 2 else 'walks'} {index},{'train' if index < 36 else 'test'}"
        )
    (data / "cmu/metadata.csv").write_text("\n".join(lines))
    (data / "cmu-copies.csv").write_text("file_name,same_as\n1.npy,71.npy\n")
    return data


@pytest.fixture(scope="module")
def folder(data, text_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("assets")
    build_assets(data, folder, steps=30, text_encoder=str(text_encoder))
    return folder


@pytest.fixture(scope="module")
def assets(folder):
    return OurAssets(folder)


@pytest.fixture
def adapters(text_encoder, tmp_path):
    for seed, style in enumerate(SMALL.styles):
        adapter = random_adapter(tiny_pipeline(text_encoder).transformer, style, seed=seed)
        adapter.save(tmp_path / "adapters" / style.title() / WEIGHT_NAME)
    return tmp_path / "adapters"


def test_the_classifier_merges_synonyms_and_knows_held_out_windows(assets):
    assert assets.labels["old"] == assets.labels["elderly"] and len({*assets.labels.values()}) == 3
    assert assets.styles(()) == ["elderly", "old", "proud"]
    assert assets.walk_only == ["elderly", "neutral", "proud"]
    assert min(assets.accuracy.values()) > 0.9


def test_a_copy_of_a_test_take_is_neither_trained_on_nor_scored_twice(assets, data):
    splits = {split: {take.path.name for take in takes} for split, takes in cmu_takes(data).items()}
    assert "71.npy" in splits["test"] and not any("1.npy" in names for names in splits.values())
    assert not any("hurries 1" in each.spans[0].captions[0][-9:] for each in assets.takes("prior"))


@pytest.mark.parametrize("frames", [50, 120, 333, 1500])
def test_no_training_frame_is_held_out(frames):
    kept, held = ({int(x) for part in parts for x in part} for parts in split_clip(torch.arange(frames)))
    assert not kept & held and len(kept) > frames / 2 and bool(held) == (frames >= 120)


def test_assets_are_never_replaced_and_damage_is_named(data, folder, tmp_path):
    with pytest.raises(ValueError, match="already holds"):
        build_assets(data, folder)
    with pytest.raises(FileNotFoundError, match="mdm evaluate assets"):
        OurAssets(tmp_path)
    (tmp_path / ASSETS_NAME).write_bytes((folder / ASSETS_NAME).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{ASSETS_NAME} is damaged"):
        OurAssets(tmp_path)


def test_prompts_are_shared_out_evenly_in_batches_of_like_length(assets):
    protocol = replace(SMALL, action_repeats=2)
    cases = draw_cases(assets, protocol, 0)
    assert cases == draw_cases(assets, protocol, 0) != draw_cases(assets, protocol, 1)
    assert {case.action for case in cases[32:]} == ACTIONS.keys() and len({case.item for case in cases[:32]}) == 32
    assert sum(case.style == "old" for case in cases[:32]) == 16
    batches = list(requests(cases, 8, 0))
    assert sorted(index for indices, *_ in batches for index in indices) == list(range(len(cases)))
    assert len({seed for *_, seed in batches}) == len(batches)
    for indices, _, lengths, style, _ in batches:
        assert len(indices) <= (8 if min(lengths) > 0.7 * max(lengths) else 4)
        assert {cases[index].style for index in indices} == {style}


def test_the_controls_have_the_style_and_score_badly_overall(assets):
    for control in controls(assets).values():
        figures = score(control, assets, replace(SMALL, action_repeats=1)).figures
        assert figures["sra_1"][0] > 0.9 and figures["sra_beyond_walks"][0] > 0.9
        assert figures["actions"][0] < 0.1 and figures["overall"][0] < 0.15


def test_the_wrong_style_scores_nothing_and_raw_output_is_scored_twice(assets):
    def swapped(prompts, lengths, style, seed):
        return [take_features(each) for each in walker(prompts, lengths, {"old": "proud", "proud": "old"}[style], 0)]

    row = score(swapped, assets, replace(SMALL, seeds=2))
    assert row.shares("style") == {"old": 0, "proud": 0} and row.figures["sra_3"] == (1, 0)
    assert row.figures["jerk_raw"] != row.figures["jerk"]
    assert "jerk_raw" not in score(walker, assets, SMALL).figures


def test_gait_is_the_share_of_the_way_from_the_bases_walk_to_the_clips(assets):
    def partly(share):
        return lambda _, lengths, style, seed: [
            Motion(to_canonical_skeleton(stooped(n, share * STOOPS[style]))) for n in lengths
        ]

    base, half, whole = (score(partly(share), assets, replace(SMALL, walks=1)) for share in (0, 0.5, 1))
    gaits = [row.against(base, assets).figures["gait"][0] for row in (base, half, whole)]
    assert gaits == pytest.approx([0, 0.5, 1], abs=0.15)
    assert whole.figures["sra_walks"][0] == 1 and whole.shares("gait").keys() == {"old", "proud"}


def test_vigour_is_the_slope_of_other_actions_against_the_clips_walk(assets, monkeypatch):
    paces = {"old": 0.5, "elderly": 0.8, "proud": 1.4}
    gaits = {style: replace(gait, vigour=paces.get(style, 1)) for style, gait in assets.gaits.items()}
    monkeypatch.setattr(assets, "gaits", gaits)

    def paced(power):
        def system(prompts, lengths, style, seed):
            motion = Motion(stooped(300, 0), 20 * paces[style] ** power).resampled(20)
            return [motion.cropped(0, length) for length in lengths]

        return score(system, assets, replace(SMALL, styles=(), walks=1)).figures["vigour"][0]

    assert [paced(0), paced(0.6)] == pytest.approx([0, 0.6], abs=0.05)


def test_a_slow_style_fails_a_run_as_played_and_passes_it_allowing_for_tempo(assets):
    class Runner:
        def __init__(self, pace):
            self.tempo = lambda style: pace

        def __call__(self, prompts, lengths, style, seed):
            motion = Motion(stooped(130, 0, speed=0.12), 20 * self.tempo(style)).resampled(20)
            return [motion.cropped(0, length) for length in lengths]

    base, slow = (score(Runner(pace), assets, replace(SMALL, action_repeats=1)) for pace in (1, 0.5))
    assert (base.shares("action")["run"], slow.shares("action")["run"], slow.shares("retimed")["run"]) == (1, 0, 1)
    assert slow.worst_actions(base)["run"] == 0 and min(slow.worst_actions(base, "retimed").values()) == 1
    assert slow.against(base, assets).figures["hand_speed_kept"][0] == pytest.approx(1, abs=0.1)


def test_copies_of_training_clips_are_found(assets, data):
    def copier(prompts, lengths, style, seed):
        return [as_motion(mirror_features(take_features(load_motion(data / "cmu/5.npy")))) for _ in lengths]

    copied, new = (Row("", [score_base_seed(system, assets, SMALL, 0)]).figures for system in (copier, walker))
    assert copied["nearest"][0] < 0.2 < copied["nearest_real"][0] < new["nearest"][0]
    assert copied["too_near"][0] > 0.9 and new["too_near"][0] == 0 and copied["fid_ratio"][0] > 1.5


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (lambda prompts, *_: [], "gave 0 motions"),
        (lambda prompts, *_: torch.zeros(len(prompts), 99, 251), "251"),
        (lambda prompts, *_: torch.zeros(len(prompts), 9, 263), "68 frames"),
    ],
)
def test_wrong_output_is_refused(assets, system, message):
    with pytest.raises(ValueError, match=message):
        score(system, assets, SMALL)


def test_options_are_checked(assets):
    assert Protocol(styles=("Eight", "OLD")).styles == EIGHT_STYLES
    with pytest.raises(ValueError, match="at least 32"):
        Protocol(captions=31)
    with pytest.raises(ValueError, match="fewer than 99"):
        score(None, assets, replace(SMALL, captions=99))
    with pytest.raises(ValueError, match="no style 'odd'"):
        score(None, assets, Protocol(styles=("odd",)))


def test_jobs_are_spread_over_workers_and_done_once(assets, tmp_path):
    def callers():
        calls = [path.stem.split() for path in tmp_path.glob("*.call") if not path.unlink()]
        return {int(pid) for pid, _ in calls}, {int(seed) // 100_000 for _, seed in calls}

    entries, protocol = [Entry("a", Logged(tmp_path))], replace(SMALL, seeds=2)
    (row,) = run_table(entries, assets, protocol, tmp_path, workers=2)
    processes, seeds = callers()
    assert os.getpid() not in processes and seeds == {0, 1}
    assert row.runs[1].figures == pytest.approx(score(walker, assets, protocol).runs[1].figures, abs=1e-4)
    run_table(entries, assets, replace(protocol, seeds=3), tmp_path, workers=2)
    assert callers() == ({os.getpid()}, {2})
    run_table(entries, assets, replace(SMALL, styles=("old",)), tmp_path)
    assert callers()[1] == {0}


def test_a_system_with_no_key_is_always_run_and_names_stay_text(assets, tmp_path):
    protocol, name = replace(SMALL, action_repeats=1), "<b>a|b"
    frozen = controls(assets)["Frozen pose"]
    run_table([Entry(name, lambda *request: frozen(*request))], assets, protocol, tmp_path)
    rows = run_table([Entry(name, walker), Entry("Base", frozen, is_base=True)], assets, protocol, tmp_path)
    assert rows[0].figures["jerk"][0] > 1
    assert rows[0].figures["actions_kept"][0] == rows[0].figures["actions"][0] / rows[1].figures["actions"][0]
    assert r"| \<b\>a\|b |" in markdown(rows, assets, protocol)


def test_the_key_follows_the_weights_and_the_settings(assets, adapters, tiny_model, text_encoder, tmp_path):
    tiny_pipeline(text_encoder, seed=1).save_pretrained(tmp_path / "other")
    system = PipelineSystem(str(tiny_model), adapters)
    changes = [{}, {"model": str(tmp_path / "other")}, {"strength": 0.5}, {"options": {"guidance_scale": 3}}]
    changes += [{"adapters": None}, {"ending": " in {style} style."}]
    keys = {replace(system, **change).key(assets, SMALL) for change in changes}
    assert len(keys) == len(changes) and system.key(assets, SMALL) in keys
    (adapters / "Proud" / WEIGHT_NAME).replace(adapters / "Old" / WEIGHT_NAME)
    with pytest.raises(FileNotFoundError, match="no adapter proud"):
        system.key(assets, SMALL)
    (adapters / "Proud" / WEIGHT_NAME).write_bytes((adapters / "Old" / WEIGHT_NAME).read_bytes())
    assert system.key(assets, SMALL) not in keys


def test_the_pipeline_system_applies_each_setting(adapters, tiny_model):
    def sample(prompt="a person walks.", **settings):
        return PipelineSystem(str(tiny_model), **{"adapters": None} | settings)([prompt], [8], "old", 0)[0].joints

    assert not torch.allclose(sample(adapters=adapters), sample(), atol=1e-3)
    assert torch.allclose(sample(adapters=adapters, strength=0), sample(), atol=1e-5)
    assert torch.equal(sample(ending=" in {style} style."), sample("a person walks in old style."))
    paper = PipelineSystem(str(tiny_model), None, as_paper=True)
    assert torch.equal(
        replace(paper, ending=" {style}.")(["a. b."], [8], "old", 0), paper(["a old. b old."], [8], "", 0)
    )


def test_the_command_writes_a_whole_table(folder, adapters, tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    common = ["--assets", str(folder), *OPTIONS]
    run = ["evaluate", "run", *common, "--model", str(tiny_model), "--output", "out", "--motions", "theirs"]
    main(["evaluate", "prompts", *common, "--output", "theirs"])
    with pytest.raises(SystemExit, match="theirs has no motion named"):
        main(run)
    assert not Path("out").exists()
    for line in map(json.loads, Path("theirs/prompts.jsonl").read_text().splitlines()):
        np.save(f"theirs/{line['name']}.npy", stooped(line["frames"], STOOPS[line["style"]]))
    rows = '\ufeff[[row]]\r\nname = "Ours $x^$"\r\nadapters = "adapters"\r\noptions = {style_guidance = "paper"}\r\n'
    Path("rows.toml").write_bytes(rows.encode())
    main([*run, "--table", "rows.toml"])
    results = {row["name"]: row["figures"] for row in json.loads(Path("out/results.json").read_text())["rows"]}
    assert list(results) == ["Real motion", "Frozen pose", "Replayed clip", "Base", "theirs", "Ours $x^$"]
    assert results["theirs"]["sra_1"] == {"mean": 1, "interval": None} and "fid_ratio" in results["Base"]
    assert results["Ours $x^$"]["fid"] != results["Base"]["fid"]
    text = Path("out/results.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == text and "do not compare with the paper's" in text and "The paper's" not in text
    assert len([*Path("out/sheets").glob("*.png")]) == len([*Path("out", JOBS_NAME).iterdir()]) == 6
    assert Path("out/trade-off.png").stat().st_size > 10_000


def test_the_command_keeps_files_that_are_not_its_own(folder, tmp_path):
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["evaluate", "run", "--assets", str(folder), "--output", str(tmp_path)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[row", "not TOML"),
        ("[row]\nname = 'a'", "must hold"),
        ("[[row]]\nname = 'a'\nstrenght = 1", "strenght"),
        ("[[row]]\nname = 'a'\nstrength = '1'", "strength"),
        ("[[row]]\nname = 'a'\noptions = {steps = 3}", "steps"),
        ("[[row]]\nname = 'a'\nmotions = 'b'\nstrength = 1", "takes no strength"),
    ],
)
def test_a_bad_table_file_is_named(assets, tmp_path, text, message):
    (tmp_path / "rows.toml").write_text(text)
    with pytest.raises(ValueError, match=f"rows.toml.*{message}"):
        read_entries(tmp_path / "rows.toml", assets, "mdm-cmu")


def test_missing_assets_are_reported_before_torch_is_imported(tmp_path):
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    code += "from mdm_diffusers.cli.main import main; main()"
    arguments = ["evaluate", "run", "--assets", tmp_path / "none", "--output", tmp_path]
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert result.stdout.strip() == "False" and result.stderr.startswith("Error: There is no folder")
