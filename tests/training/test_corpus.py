import csv
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from bodies import walk
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import MDMTransformer, Motion, StylizedMotionPipeline, denoising_loss, export_motion
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import world_rotations
from mdm_diffusers.motion.representations import REPRESENTATIONS
from mdm_diffusers.pipeline.schedule import cosine_scheduler
from mdm_diffusers.training.base import train_base
from mdm_diffusers.training.config import BaseTrainingConfig
from mdm_diffusers.training.corpus import poses as ps
from mdm_diffusers.training.corpus import synthesis
from mdm_diffusers.training.corpus.assemble import assemble_corpus
from mdm_diffusers.training.corpus.captions import GAITS
from mdm_diffusers.training.corpus.catalogue import dropped_files, read_actions, read_rows
from mdm_diffusers.training.corpus.pack import Corpus
from mdm_diffusers.training.corpus.recordings import RowReader, with_free_shoulders
from mdm_diffusers.training.corpus.splits import cmu_splits
from mdm_diffusers.training.excerpts import EDITS, Excerpt, ExcerptSampler, ExcerptTable, mirrored
from mdm_diffusers.training.graphs import GraphedBackward, padded
from mdm_diffusers.training.known_parts import with_known_parts
from mdm_diffusers.training.muon import StackedMuon
from mdm_diffusers.training.wording import does, sentences

CATALOGUE = Path(__file__).parents[2] / "corpus"
ROTATIONS = REPRESENTATIONS["rotations"]


def stroll(frames=61):
    joints, _ = walk(frames)
    return Motion(joints, rotations=world_rotations(joints))


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        table.writeheader()
        table.writerows(rows)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A data folder and a catalogue with one source of each kind."""
    root, motion = tmp_path_factory.mktemp("sources"), stroll(101)
    in_place = replace(motion, joints=motion.joints - torch.arange(101)[:, None, None] * torch.tensor([0, 0, 0.04]))
    for name in ("cmu/01_01", "cmu/01_02", "cmu/02_01", "cmu/03_01", "mocap/cmu_extra/04_01", "games/once"):
        export_motion(motion, root / f"data/{name}.bvh")
    export_motion(in_place.cropped(0, 21), root / "data/games/cycle.bvh")
    splits = {"01_01": "train", "01_02": "test", "02_01": "train", "03_01": "train"}
    captions = [
        {
            "file_name": f"{name}.bvh",
            "text": f"a person walks left as take {name}",
            "start": 0,
            "end": 4,
            "split": split,
        }
        for name, split in splits.items()
    ]
    write_csv(root / "data/cmu/metadata.csv", captions)
    write_csv(root / "data/cmu-copies.csv", [{"file_name": "02_01.bvh", "same_as": "01_02.bvh"}])
    (root / "data/mocap/cmu_extra/cmu-mocap-index-text.txt").write_text(
        "04_01\tCasualStroll  CleanedGRS\n01_01\twalk\n"
    )
    rows = [
        {"file": "games/cycle.bvh", "action": "walk", "play": "cycle", "travel": 0, "facing": 0},
        {"file": "games/cycle.bvh", "action": "idle", "play": "cycle"},
        {
            "file": "games/once.bvh",
            "end": 1.5,
            "action": "wave",
            "play": "once",
            "hand": "right",
            "words": "hail* a cab",
        },
        {"file": "cmu/03_01.bvh", "dropped": "broken"},
    ]
    write_csv(root / "corpus/clips/all.csv", rows)
    (root / "corpus/actions").mkdir()
    entry = '["{0}"]\ngroup = "All"\narms = "free"\nover_gait = {1}\nkeywords = "{0}"\nphrases = "{0}*"\n'
    names = ("walk", "idle", "wave", "diagonal left")
    (root / "corpus/actions/all.toml").write_text(
        "".join(entry.format(each, str(each == "wave").lower()) for each in names)
    )
    return root


@pytest.fixture(scope="module")
def corpus(sources):
    return assemble_corpus(sources / "data", sources / "corpus")


def test_the_catalogue_is_whole():
    actions, rows = read_actions(CATALOGUE), read_rows(CATALOGUE)
    assert {*GAITS, "strafe right", "sword slash"} <= actions.keys()
    assert "sidestep right" in actions["strafe right"].keywords
    assert "mocap/cmu_extra/104_41.bvh" in dropped_files(CATALOGUE) - {row.file for row in rows}  # the zombie's


def test_a_bad_row_is_named(tmp_path):
    write_csv(tmp_path / "clips/a.csv", [{"file": "a.bvh", "action": "levitate", "play": "once"}])
    with pytest.raises(ValueError, match=r"a\.csv, line 2"):
        read_rows(tmp_path)


def test_verbs_are_inflected():
    assert does("box* and have* a try") == "boxes and has a try"
    forms = " ".join(sentences("die*|stab*|flee*|shoot*|quit*", 40))
    assert all(word in forms for word in ("dying", "stabbing", "fleeing", "shooting", "quitting"))


def test_copies_of_test_takes_and_dropped_takes_are_not_trained_on(sources, corpus):
    assert cmu_splits(sources / "data")["02_01.bvh"] == "test"
    captions = set(corpus.table.captions)
    assert {name for name in ("01_01", "01_02", "02_01", "03_01") if any(name in each for each in captions)} == {
        "01_01"
    }
    assert {"a person walks right as take 01_01", "casual stroll", "wave while walking", "diagonal right"} <= captions


def test_an_in_place_cycle_gets_the_travel_that_plants_its_feet(sources):
    poses = RowReader(sources / "data").poses(read_rows(sources / "corpus")[0])
    assert len(poses) == 20
    torch.testing.assert_close(poses[:, ft.STEP].mean(dim=0), torch.tensor([0, 0.04]), atol=2e-3, rtol=0)


def test_hanging_arms_let_the_shoulders_drop():
    motion = stroll()
    drop = (motion.joints - with_free_shoulders(motion).joints)[:, [sk.L_SHOULDER, sk.R_SHOULDER], 1]
    assert 0.012 < drop.min() <= drop.max() < 0.03


def test_a_corpus_comes_back_from_its_file(corpus, tmp_path):
    corpus.save(tmp_path / "corpus.npz")
    again = Corpus.read(tmp_path / "corpus.npz")
    assert again.actions == corpus.actions
    assert again.table.caption_sets == corpus.table.caption_sets
    assert (again.table.rows == corpus.table.rows).all()
    error = (again.table.features - corpus.table.features).abs()
    assert error[:, : ft.POSITIONS.stop].max() < 0.01
    assert error[:, ft.VELOCITIES].mean() < 1e-3
    (tmp_path / "other.npz").write_text("no")
    with pytest.raises(ValueError, match="not a corpus"):
        Corpus.read(tmp_path / "other.npz")


def test_a_base_trained_on_a_corpus_has_rotations_and_natural_lengths(corpus, text_encoder, tmp_path):
    corpus.save(tmp_path / "corpus.npz")
    sizes = {"latent_dim": 16, "num_layers": 1, "num_heads": 2, "ff_size": 16, "batch_size": 4, "steps": 2}
    options = {"data": tmp_path / "corpus.npz", "output": tmp_path / "base", "text_encoder": str(text_encoder)}
    pipe = StylizedMotionPipeline.from_pretrained(train_base(BaseTrainingConfig(recipe="open", **options, **sizes)))
    known = {action.name: action for action in pipe.repertoire.actions}
    assert (known["wave"].is_one_shot, known["wave"].seconds) == (True, pytest.approx(1.8, abs=0.2))
    assert (known["walk"].is_one_shot, known["walk"].seconds) == (False, 4)
    assert pipe("walk", 12, 2).motions[0].rotations.shape == (12, 22, 3, 3)


def test_mirrored_features_are_those_of_the_mirrored_motion():
    motion = stroll().moved(0.4)
    torch.testing.assert_close(
        mirrored(ROTATIONS.encode(motion)), ROTATIONS.encode(motion.mirrored()), atol=0.015, rtol=0
    )


def test_poses_hold_all_that_features_do():
    features = ROTATIONS.encode(stroll(), torch.linspace(0, 2, 61))
    torch.testing.assert_close(ps.to_features(ps.to_poses(features))[:-1, :259], features[:-1, :259], atol=2e-3, rtol=0)


@given(degrees=st.floats(-60, 60))
def test_a_veered_gait_goes_that_way_at_the_same_speed(degrees):
    gait = ps.to_poses(ROTATIONS.encode(stroll(41), torch.zeros(41)))[:40]
    x, z = synthesis.veered(gait, degrees)[:, ft.STEP].mean(dim=0)
    assert (torch.atan2(x, z).rad2deg(), torch.hypot(x, z)) == pytest.approx((degrees, 0.04), abs=1e-2)


def test_an_overlay_keeps_the_legs_and_takes_the_arms():
    gait = ps.to_poses(ROTATIONS.encode(stroll()))
    t_pose = ps.with_rotations(gait[:9], torch.eye(3).expand(9, 22, 3, 3))
    joints = ps.joints_of(synthesis.overlaid(gait, t_pose, False, random.Random(0)))
    torch.testing.assert_close(joints[:, sk.LOWER_BODY], ps.joints_of(gait)[:, sk.LOWER_BODY])
    assert (joints[:, sk.L_WRIST, 0] - joints[:, sk.R_WRIST, 0]).min() > 1.3


def draw(play, device="cpu", step=0, **options):
    """A batch of a clip whose pelvis height counts its frames from 1 to 30, and the model that it is for."""
    features = torch.ones(30, 263)
    features[:, ft.HEIGHT.start] = torch.arange(1, 31)
    model = MDMTransformer(latent_dim=8, num_layers=1, num_heads=1, ff_size=8, text_dim=4, dropout=0).to(device)
    table = ExcerptTable.of([Excerpt(features, ("a", "b"), play=play, **options)])
    sampler = ExcerptSampler(table, {"a": torch.ones(2, 4), "b": torch.ones(5, 4)}, model)
    return *sampler.draw(0, step, 16, 100, 0), model


@given(step=st.integers(0, 99))
def test_a_one_shot_plays_whole_at_full_speed_and_holds_still_around_that(step):
    batch, _, _ = draw("once", step=step, waits=True)
    for sample, length in zip(batch.sample, batch.lengths, strict=True):
        played = sample[:length][sample[:length, ft.STEP.start] == 1]
        assert played[:, ft.HEIGHT.start].tolist() == list(range(1, 31))
        assert sample[length - 1, ft.HEIGHT.start] == 30
        assert not sample[length:].any()
    assert set(batch.text_mask.sum(dim=1).tolist()) <= {2, 5}


@given(step=st.integers(0, 99))
def test_a_cycle_wraps_around(step):
    batch, _, _ = draw("cycle", step=step)
    assert set(batch.sample[0, : batch.lengths[0], ft.HEIGHT.start].diff().tolist()) <= {1, -29}


def test_an_excerpt_is_given_the_parts_that_its_caption_needs():
    batch, edits, _ = draw("whole", edit="lower")
    assert (edits == EDITS.index("lower")).all()
    known = with_known_parts(batch, edits, 0, np.random.default_rng(0)).known
    assert (known == torch.tensor([True, True, False])).all()
    assert not with_known_parts(batch, 0 * edits, 0, np.random.default_rng(0)).known.any()


def test_stacked_muon_steps_as_torchs_does():
    generator, shapes = torch.Generator().manual_seed(0), [(8, 8), (8, 8), (16, 8), (8, 16)]
    ours, theirs = ([torch.nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    optimizers = StackedMuon(ours, 0.1, 0.05), torch.optim.Muon(theirs, 0.1, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(2):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn(first.shape, generator=generator)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_padding_and_graphs_leave_the_gradients_as_they_are(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA")
    batch, _, model = draw("once", device)
    scheduler, weights = cosine_scheduler(100), list(model.parameters())

    def loss(batch):
        return denoising_loss(model, scheduler, batch, step_weight=1).mean()

    expected = torch.autograd.grad(loss(batch), weights)
    if device == "cuda":
        backward = GraphedBackward(loss, weights)
        backward(replace(batch, noise=-batch.noise))
        backward(batch)
    else:
        loss(type(batch)(**padded(batch))).backward()
    torch.testing.assert_close([weight.grad for weight in weights], expected, atol=1e-3, rtol=1e-3)
