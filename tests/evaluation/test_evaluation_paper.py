"""The metrics and the paper's protocol, against the official code's outputs."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from mdm_diffusers.evaluation import metrics
from mdm_diffusers.evaluation.paper import GROUPS, PaperAssets
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.evaluation.report import markdown
from mdm_diffusers.evaluation.scoring import score


@pytest.fixture(scope="module")
def official(shared):
    return load_file(shared / "reference/expected/metrics.safetensors")


@pytest.fixture(scope="module")
def humanml3d(shared, tmp_path_factory):
    """40 clips with two captions each. The first also has a captioned stretch, and the last is too long."""
    folder, features = tmp_path_factory.mktemp("humanml3d"), np.load(shared / "data/humanml3d/012314_features.npy")
    for name in ("texts", "new_joint_vecs"):
        (folder / name).mkdir()
    for name in ("Mean.npy", "Std.npy"):
        shutil.copy(shared / "reference" / name, folder)
    for index in range(40):
        np.save(folder / f"new_joint_vecs/{index}.npy", features[index : index + 62].repeat(1 + 3 * (index == 39), 0))
        lines = [f"a man walks {index}.#man/NOUN walk/VERB#0.0#0.0", "a kick#kick/VERB#nan#nan"]
        lines += ["he walks#walk/VERB#0.5#2.5"] * (index == 0)
        (folder / f"texts/{index}.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (folder / "test.txt").write_bytes("\r\n".join(map(str, range(40))).encode("utf-8-sig"))
    return folder


@pytest.fixture(scope="module")
def assets(shared, humanml3d):
    return PaperAssets(shared / "reference", humanml3d)


def test_metrics_match(official):
    def check(name, ours):
        assert ours == pytest.approx(official[name].tolist(), abs=1e-4)

    text, generated, real = (official[f"embeddings.{name}"] for name in ("text", "generated", "real"))
    precision, distance = metrics.text_match(text, generated)
    check("embeddings.r_precision", precision)
    check("embeddings.matching_score", distance)
    check("embeddings.fid", metrics.fid(generated, real))
    draws = official["embeddings.diversity_first"], official["embeddings.diversity_second"]
    check("embeddings.diversity", metrics.diversity(generated, *draws))
    places = metrics.ranks(official["sra.logits"], official["sra.labels"])
    check("sra.top_1_3_5", [100 * share for share in metrics.top_shares(places, (1, 3, 5))])
    check("skating.ratio", [*map(metrics.foot_skating, official["skating.joints"], official["skating.lengths"])])


def test_identical_motions_match_texts_by_chance_alone():
    assert metrics.text_match(torch.eye(32), torch.ones(32, 32))[0] == [1 / 32, 2 / 32, 3 / 32]


def test_fid_of_fewer_samples_than_dimensions():
    few = torch.randn(5, 20, generator=torch.Generator().manual_seed(0))
    assert metrics.fid(few, few + 0.5) == pytest.approx(20 * 0.5**2)


def test_intervals_use_students_t():
    assert metrics.interval([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)
    assert metrics.interval([7]) == (7, None)


def test_the_groups_have_the_papers_sizes():
    assert [len({*styles}) for _, styles in GROUPS.values()] == [94, 46, 14]


@torch.no_grad()
def test_the_evaluator_and_the_classifier_match(shared, official, assets):
    features, lengths = official["evaluator.features"], official["evaluator.lengths"]
    tokens = json.loads((shared / "reference/cases.json").read_text())["evaluator"]["tokens"]
    ours = {
        "evaluator.text_embedding": assets.judge.embed_texts(tokens, assets.glove),
        "evaluator.motion_embedding": assets.judge.embed(assets.judge.normalize(features), lengths),
        "classifier.logits": assets.classifier(assets.classifier.normalize(features), lengths),
    }
    for name, value in ours.items():
        torch.testing.assert_close(value, official[name], atol=1e-4, rtol=0)
    padded = torch.cat([features[0, :24], assets.classifier.mean.expand(172, -1)])
    expected = assets.judge.embed(assets.judge.normalize(padded[None]), lengths[:1])
    torch.testing.assert_close(assets.judge.score([features[0, :24]]), expected)


def test_the_papers_protocol_runs_and_shows_its_figures_only_when_whole(assets):
    items, protocol = assets.items("test"), Protocol(action_repeats=0, seeds=1)
    assert [(len(item.features), len(item.captions)) for item in items[:3]] == [(60, 2), (40, 1), (60, 2)]
    assert len(items) == 40 and assets.labels["akimbo"] == 1

    def sliding(prompts, lengths, style, seed):
        features = torch.zeros(len(prompts), 60, 263)
        features[..., 2:4], features[..., 4:67] = torch.tensor([0.1, 0.9]), items[0].features[0, 4:67]
        features[..., 32] = 0  # the left toe's height
        return features

    rows = [score(None, assets, protocol, "Real motion"), score(sliding, assets, protocol, "Sliding")]
    assert rows[0].figures["fid"][0] == pytest.approx(0, abs=1e-6)
    assert rows[1].figures["skating_raw"][0] == pytest.approx((39 * 59 + 39) / 40 / 195)
    assert "| The paper's LoRA-MDM | 32.0% |" in markdown(rows, assets, protocol)
    assert "LoRA-MDM" not in markdown(rows, assets, replace(protocol, styles=("cat",)))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["glove/our_vab_idx.pkl", "t2m/text_mot_match/model/finest.tar"])
def test_pickled_code_is_refused(shared, humanml3d, tmp_path, name):
    for part in ("t2m", "glove", "save/Classifier_All"):
        shutil.copytree(shared / "reference" / part, tmp_path / part, copy_function=shutil.copyfile)
    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)(Touch(tmp_path / "ran"), file)
    with pytest.raises(ValueError, match=Path(name).name):
        PaperAssets(tmp_path, humanml3d)
    assert not (tmp_path / "ran").exists()


def test_a_missing_classifier_is_named(shared, humanml3d):
    with pytest.raises(FileNotFoundError, match="Classifier_Charcter"):
        PaperAssets(shared / "reference", humanml3d, "character")
