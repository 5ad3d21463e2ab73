import numpy as np
import pytest
import torch
from bodies import pose, turned, walk
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import Motion, export_motion
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.skeleton import T_POSE
from mdm_diffusers.tables import read_table
from mdm_diffusers.training.clips import mirror_features, read_takes, take_features
from mdm_diffusers.training.geometric_captions import captions_for, classify
from mdm_diffusers.training.style_data import clip_examples, infer_movement, performed
from mdm_diffusers.training.wording import mirror_caption

WALK = walk(100)[0]
FEATURES = take_features(Motion(WALK))
TABLE = (
    'file_name,text,start,end,split\nsub/a.npy,"he walks, then stops",0.5,2.5,train\nb.npy,runs,,,\nb.npy,x,,,test\n'
)


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode()) if isinstance(content, str) else np.save(path, content)
    return folder


def spans(folder, **options):
    takes = read_takes(folder, **options)
    return [(take.path.stem, span.start, span.stop, *span.captions) for take in takes for span in take.spans]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "My clips\n\n" + TABLE.replace("\n", "\n,,,,\n\n"),
        "sep=;\n" + TABLE.replace(",", ";").replace("walks;", "walks,").replace(".5", ",5"),
        TABLE.replace(",", "\t").replace("walks\t", "walks,"),
        TABLE.replace("file_name,text", "File Name, TEXT ")
        .replace("sub/a.npy", "Sub\\A.NPY")
        .replace("train", "Train"),
    ],
)
def test_metadata_as_people_save_it(tmp_path, table):
    write(tmp_path, {"Metadata.CSV": table, "sub/a.npy": WALK, "b.npy": FEATURES})
    assert spans(tmp_path) == [("a", 10, 50, "he walks, then stops"), ("b", 0, 100, "runs")]
    assert spans(tmp_path, split="test") == [("b", 0, 100, "x")]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.tsv": "file_name\ttext\tend\na.npy\twalks\t2.5"},
        {"metadata.jsonl": '{"file_name": "a.npy", "text": "walks", "start": null, "end": 2.5}\n'},
        {"metadata.json": '[{"file_name": "a.npy", "text": ["walks"], "end": 2.5}]'},
    ],
)
def test_metadata_in_other_formats(tmp_path, files):
    assert spans(write(tmp_path, {"a.npy": WALK} | files)) == [("a", 0, 50, "walks")]


@given(text=st.text('ab,;"\t|é<', min_size=1).filter(str.strip), delimiter=st.sampled_from(",;\t"))
def test_any_quoted_cell_is_read_back(tmp_path_factory, text, delimiter):
    quoted = text.replace('"', '""')
    folder = write(tmp_path_factory.getbasetemp(), {"t.csv": f'file_name{delimiter}text\na{delimiter}"{quoted}"\n'})
    assert read_table(folder / "t.csv", "file_name") == [("line 2", {"file_name": "a", "text": text.strip()})]


def test_all_bad_clips_are_listed_together(tmp_path):
    table = "file_name,end\ngood.npy,\ncut.bvh,\nshort.npy,\ngone.bvh,\ngood.npy,soon\n../outside.npy,\n"
    files = {
        "metadata.csv": table,
        "good.npy": WALK,
        "cut.bvh": "HIERARCHY",
        "short.npy": WALK[:5],
        "../outside.npy": WALK,
    }
    with pytest.raises(ValueError, match="5 problem") as error:
        read_takes(write(tmp_path / "clips", files))
    assert all(word in str(error.value) for word in ("cut.bvh", "short.npy", "gone.bvh", "line 6: 'soon'", "outside"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,text\na.npy,walks", "no column named file_name"),
        ("file_name,text\na.npy,walks, then stops", "line 2.*quotes"),
        ('file_name,text\na.npy,"walks\na.npy,runs\n', "line 3"),
        ("file_name,split\na.npy,test", "no train clips"),
        ("file_name,split\na.npy,train\na.npy,training", "line 3: the split 'training'"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, table, message):
    with pytest.raises(ValueError, match=message):
        read_takes(write(tmp_path, {"metadata.csv": table, "a.npy": WALK}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"metadata.csv": "file_name,Start (s),notes\na.npy,1,f"}, r"column start_\(s\) is not read"),
        ({"metadata.csv": "file_name,end\na.npy,100"}, "lasts 5 s, but its table has it end at 100 s"),
        ({"metadata.csv": "file_name,label,take_id\na.npy,walks,7"}, "column label is not read"),
        ({"metadata.xlsx": "PK"}, "metadata.xlsx is not read. Save it as metadata.csv"),
        ({"inner/metadata.csv": "file_name"}, "metadata.csv is not read"),
    ],
)
def test_a_table_that_has_no_effect_is_warned_of(tmp_path, files, message):
    with pytest.warns(UserWarning, match=message):
        assert spans(write(tmp_path, {"a.npy": WALK} | files)) == [("a", 0, 100)]


def test_a_table_finds_accents_as_macos_stores_them_and_keeps_its_rows_whole(tmp_path):
    write(tmp_path, {"metadata.csv": "file_name,text\ncaf\u00e9.npy,sips\u2028tea", "cafe\u0301.npy": WALK})
    assert [span[1:] for span in spans(tmp_path)] == [(0, 100, "sips\u2028tea")]


@pytest.mark.parametrize(("clips", "message"), [(0, "Left out .*hero.glb"), (2, "2 clip.* in .*hero.glb")])
def test_a_character_among_the_clips_gives_the_animations_that_it_has(tmp_path, clips, message):
    document = Gltf.read(export_motion(Motion(WALK), write(tmp_path, {"a.npy": WALK}) / "hero.glb"))
    document.json["animations"] = [document.json["animations"][0] | {"name": f"{n}"} for n in range(clips)]
    document.write(tmp_path / "hero.glb")
    with pytest.warns(UserWarning, match=message):
        assert spans(tmp_path) == [("a", 0, 100), *[("hero", 0, 100)] * clips]
    (tmp_path / "hero.glb").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"Cannot read .*hero\.glb"):
        read_takes(tmp_path)


def test_a_large_data_set_may_have_a_bad_file(tmp_path):
    write(tmp_path, {f"{n}.npy": FEATURES[:12] for n in range(99)} | {"bad.npy": FEATURES * torch.nan})
    with pytest.warns(UserWarning, match=r"bad\.npy"):
        assert len(read_takes(tmp_path, lenient=True)) == 99
    with pytest.raises(ValueError, match=r"bad\.npy"):
        read_takes(tmp_path)


def test_a_bare_folder_skips_what_is_no_clip(tmp_path):
    write(tmp_path, {"a.npy": WALK, "._a.bvh": "junk", "old.bvh/notes.txt": "hello", "Mean.npy": np.zeros(263)})
    assert spans(tmp_path) == [("a", 0, 100)]
    assert {example.captions for example in clip_examples(read_takes(tmp_path), 40)} == {("A person is walking",)}


def test_100style_as_published(tmp_path):
    for name in ("InTheDark_BW", "InTheDark_ID", "InTheDark_TR1", "Old_FW"):
        export_motion(Motion(WALK), tmp_path / name.split("_")[0] / f"{name}.bvh", fps=60)
    write(tmp_path, {"Frame_Cuts.csv": "STYLE_NAME,BW_START,BW_STOP,ID_START,ID_STOP\nInTheDark,60,240,N/A,N/A\n"})
    expected = [
        ("InTheDark_BW", 20, 80, "A person is walking backwards"),
        ("InTheDark_ID", 0, 100, "A person is standing"),
    ]
    assert spans(tmp_path, style="in_the_dark") == spans(tmp_path / "InTheDark", style="mine") == expected
    with pytest.raises(ValueError, match="InTheDark, Old"):
        read_takes(tmp_path, style="zombie")
    with pytest.warns(UserWarning, match=r"stray\.npy"):
        assert spans(write(tmp_path, {"stray.npy": WALK}), style="in_the_dark") == expected
    with pytest.warns(UserWarning, match="no row for Old"):
        read_takes(tmp_path / "Old")
    with pytest.raises(ValueError, match="'1,240' is not a whole number"):
        read_takes(write(tmp_path, {"Frame_Cuts.csv": "STYLE_NAME;FW_START\nOld;1,240\n"}) / "Old")


def test_smoodis_layout_keeps_its_features_exactly(tmp_path):
    names = "01 Chicken_FR_00.bvh 15\nM01 Chicken_FR_00.bvh 15\n02 Chicken_FW_00.bvh 15\n03 Old_FW_00.bvh 3\n"
    files = {f"new_joint_vecs-001/{name}.npy": FEATURES.double() for name in ("01", "M01", "02", "03")}
    write(tmp_path, files | {"100STYLE_name_dict.txt": names, "train_100STYLE_Full.txt": "01\nM01\n03\n"})
    assert spans(tmp_path, style="chicken") == [("01", 0, 100, "A person is running")]
    assert torch.equal(read_takes(tmp_path, style="chicken")[0].features, FEATURES)


def test_humanml3d_layout(tmp_path):
    text = "walks.#walk/VERB#0.0#0.0\nstrolls.#stroll/VERB#nan#nan\nsteps#step/VERB#1.0#3.0\n"
    write(tmp_path, {"new_joint_vecs/7.npy": FEATURES, "texts/7.txt": text, "train.txt": "7\n", "texts/8.txt": text})
    assert spans(tmp_path) == [("7", 0, 100, "walks.", "strolls."), ("7", 20, 60, "steps")]
    write(tmp_path, {"new_joint_vecs/M7.npy": FEATURES, "texts/M7.txt": text, "train.txt": "7\nM7\n"})
    assert (len(read_takes(tmp_path)), len(read_takes(tmp_path, style="limp"))) == (2, 1)


def without_calibration(features):
    return features[slice(*performed(features))]


@pytest.mark.parametrize("held", [3, 40])
def test_calibration_poses_are_dropped_at_both_ends(held):
    features = take_features(Motion(torch.cat([T_POSE.expand(held, -1, -1), WALK, T_POSE.expand(held, -1, -1)])))
    kept = ft.features_to_joints(without_calibration(features))
    assert len(kept) > 80
    assert (kept[:, -1] - kept[:, -2]).norm(dim=-1).max() < 1


def test_walking_to_the_mark_and_the_t_pose_there_are_dropped():
    opening, style = torch.cat([WALK[:70], pose(25) + WALK[69, 0] * torch.tensor([1, 0, 1])]), walk(400)[0]
    features = [take_features(Motion(part)) for part in (opening, style, opening.flip(0))]
    assert torch.equal(without_calibration(torch.cat(features)), features[1][10:-10])


def test_a_style_that_holds_its_arms_out_is_kept():
    for frames in (60, 220):
        assert len(without_calibration(take_features(Motion(pose(frames))))) == frames
    assert len(without_calibration(FEATURES)) == 100


@pytest.mark.parametrize(
    ("step", "movement", "action"),
    [
        ((0, 0.05), "walking", "walk"),
        ((0, 0.14), "running", "run"),
        ((0, -0.04), "walking backwards", "walk back"),
        ((0.03, 0), "walking sideways", "sidestep left"),
        ((-0.03, 0), "walking sideways", "sidestep right"),
    ],
)
def test_travel_is_captioned_by_rule(step, movement, action):
    features = FEATURES.clone()
    features[:, ft.STEP] = torch.tensor(step)
    assert (infer_movement(features), classify(features.numpy())) == (movement, action)


def test_mirroring_swaps_the_side_in_motion_and_caption():
    features = take_features(Motion(turned(walk(60, speed=0, lift=0)[0], torch.linspace(0, 100, 60))))
    assert (classify(features.numpy()), classify(mirror_features(features).numpy())) == ("turn left", "turn right")
    assert captions_for("turn left", mirrored=True) == captions_for("turn right") != captions_for("turn left")
    caption = "stands upright, turns Counter-clockwise, then clockwise, straight to the left, rightwards"
    assert (
        mirror_caption(caption)
        == "stands upright, turns clockwise, then counterclockwise, straight to the right, leftwards"
    )
