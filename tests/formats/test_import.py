import re
import tarfile
from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
from bodies import length_error, turned, walk
from hypothesis import given
from hypothesis import strategies as st
from readers import read_bvh
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import local_joints
from mdm_diffusers.rigs.humanoid import recognise
from mdm_diffusers.training.clips import take_features


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return export_motion(Motion(turned(walk(30)[0], 40)), tmp_path_factory.mktemp("bvh") / "walk.bvh")


def mean_posture(clips):
    """The mean position of each joint about the pelvis."""
    joints = local_joints(torch.cat(clips).mean(dim=0))
    return joints[1:] - joints[0]


def edited(clean, change, name="edited.bvh"):
    (path := clean.with_name(name)).write_bytes(change(clean.read_text()).encode())
    return path


@given(
    order=st.permutations("XYZ"),
    angles=st.lists(st.floats(-180, 180), min_size=3, max_size=3),
    channels=st.permutations(range(6)),
)
def test_channels_are_read_in_any_order(clean, order, angles, channels):
    rotations, positions = iter(zip(order, angles, strict=True)), iter(zip("ZXY", (3, 1, 2), strict=True))
    cells = [(*next(rotations), "rotation") if slot < 3 else (*next(positions), "position") for slot in channels]
    text = (
        f"HIERARCHY\nROOT a\n{{\nOFFSET 9 9 9\nCHANNELS 6 {' '.join(axis + kind for axis, _, kind in cells)}\n"
        "End Site\n{\nOFFSET 1 2 3\n}\n}\nMOTION\nFrames: 1\nFrame Time: 0.1\n"
    ) + " ".join(str(value) for _, value, _ in cells)
    tip = read_bvh(edited(clean, lambda _: text)).world()[1][0, 1]
    expected = Rotation.from_euler("".join(order), angles, degrees=True).apply([1, 2, 3]) + np.array([1, 2, 3])
    np.testing.assert_allclose(tip, expected, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " \n\n").replace(" ", "\t"),
        lambda text: re.sub(r"\s+{", " {", text),
        lambda text: re.sub(r"(?<=[{}\w])\n\t+", " ", text),
        lambda text: text.replace(".", ","),
        lambda text: re.sub(r"(ROOT|JOINT) \w+", r"\1", text),
        lambda text: text.replace("JOINT ", "JOINT mixamorig:"),
        lambda text: "Take 12, walking\n" + text,
        str.upper,
        str.lower,
    ],
)
def test_a_file_as_people_save_it_gives_the_same_motion(clean, change):
    assert torch.equal(load_motion(edited(clean, change, "SAVED.BVH")).joints, load_motion(clean).joints)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "HIERARCHY or MOTION"),
        (lambda text: text[:-200], "cut off"),
        (lambda text: re.sub(r"Frames:\s*\d+", "Frames: 1000000000", text), "1000000000 frames, and the limit"),
        (lambda text: re.sub(r"Frames:\s*\d+", "Frames: 31", text), "31 frames, but it holds 30"),
        (lambda text: re.sub(r"Frames:\s*\d+", "Frames: 29", text), "29 frames, but it holds 30"),
        (lambda text: re.sub(r"Time:.*", "Time: 1.0", text), "Frame Time is 1.*mapping file"),
        (lambda text: text.rsplit(maxsplit=1)[0] + " 1e99", "frame 30 .* not finite"),
        (lambda text: text.rsplit(maxsplit=1)[0] + " 1.2.3", "frame 30 .* not a number"),
        (lambda text: text.replace("MOTION", "ROOT b\n{\n}\nMOTION"), "more than one skeleton"),
        (lambda text: text.replace("End Site", "JOINT a { }\n" * 1000 + "End Site", 1), "more than 1000 joints"),
        (lambda text: text.replace("End Site", "JOINT a {" * 200 + "}" * 200 + "End Site", 1), "200 in a row"),
        (lambda text: re.sub(r"Time:.*", "Time: 0", text), "Frame Time"),
        (lambda text: text.rsplit(maxsplit=1)[0] + " nan", "frame 30 .* not finite"),
        (lambda text: text.replace("}", "", 1), "damaged"),
        (lambda text: text.replace("Xrotation", "Wrotation"), "unknown channels"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(clean, change, cause):
    with pytest.raises(ValueError, match=f"edited.bvh.*{cause}"):
        load_motion(edited(clean, change))


@pytest.mark.parametrize(("value", "cause"), [("nan", "not finite"), ("-1.#IND", "not finite"), ("", "cut off")])
def test_frames_that_are_not_converted_are_still_checked(tmp_path, value, cause):
    path = export_motion(Motion(walk(120)[0]), tmp_path / "fast.bvh", fps=240)
    head, row, *tail = path.read_text().rsplit("\n", 6)
    frame = int(re.search(r"Frames: (\d+)", head)[1]) - 4
    path.write_text("\n".join([head, f"{row.rsplit(maxsplit=1)[0]} {value}", *tail]))
    with pytest.raises(ValueError, match=f"frame {frame} .*{cause}"):
        load_motion(path)


@given(start=st.integers(0, 3000), size=st.integers(1, 60), junk=st.sampled_from(["", "}", "{", "\n", "0", "JOINT"]))
def test_damage_anywhere_gives_a_motion_or_a_clear_error(clean, start, size, junk):
    try:
        assert length_error(load_motion(edited(clean, lambda t: t[:start] + junk + t[start + size :])).joints) < 1e-4
    except ValueError as error:
        assert "edited.bvh" in str(error)


def test_arrays_load_as_joints_or_features_and_never_as_pickles(tmp_path):
    joints, path = walk(30)[0], tmp_path / "a.npy"
    np.save(path, joints.double())
    torch.testing.assert_close(load_motion(path).joints, joints, atol=1e-4, rtol=0)
    np.save(path, take_features(Motion(joints)))
    torch.testing.assert_close(load_motion(path).joints[1:-1, :, 1], joints[1:-1, :, 1], atol=1e-4, rtol=0)
    for bad in (np.array([{}]), np.zeros((5, 7)), np.zeros((0, 263)), np.full((5, 263), np.nan)):
        np.save(path, bad)
        with pytest.raises(ValueError, match=r"a\.npy"):
            load_motion(path)
    with pytest.raises(FileNotFoundError, match=r"missing\.bvh"):
        load_motion(tmp_path / "missing.bvh")
    with pytest.raises(ValueError, match="extension"):
        load_motion(path.rename(tmp_path / "a.c3d"))


def test_real_rigs_stand_on_the_floor(shared):
    paths = sorted((shared / "data/rigs").glob("*.bvh"))
    assert len(paths) == 8
    for path in paths:
        joints = load_motion(path).joints
        assert length_error(joints) < 1e-4, path
        assert 1.25 < joints[:, sk.HEAD, 1].median() < 1.65, path
        if "rokoko" not in path.name:  # that take's own feet drift up and down
            assert abs(joints[..., 1].amin(dim=1).median()) < 0.05, path
        assert joints[:2].diff(dim=0).norm(dim=-1).max() < 0.3, f"{path} opens with its calibration pose"


def test_real_rigs_are_recognised_with_and_without_names(shared):
    hik = ["LeftArm", "LeftForeArm", "LeftHand", "LeftUpLeg", "LeftLeg", "LeftFoot", "Head"]
    xsens = ["LeftShoulder", "LeftElbow", "LeftWrist", "LeftHip", "LeftKnee", "LeftAnkle", "Head"]
    for path in sorted((shared / "data/rigs").glob("*.bvh")):
        take = read_bvh(path)
        body, names = recognise(take).body, take.rig.names
        joints = [*astuple(body.arms[0])[1:4], *astuple(body.legs[0])[1:4], body.head]
        assert [names[joint] for joint in joints] == (xsens if "100style" in path.name else hik), path
        assert recognise(replace(take, rig=replace(take.rig, names=("",) * len(names)))).body == body, path


def test_the_same_walk_on_two_rigs_has_the_same_posture(shared):
    names = ("cmu_walk.bvh", "accad_Male2_B3_Walk.bvh")
    cmu, accad = (mean_posture([take_features(load_motion(shared / "data/rigs" / name))]) for name in names)
    assert (cmu - accad).norm(dim=-1).mean() < 0.06


def test_100style_stands_like_smoodis_retargeting(shared, tmp_path):
    """Their clips are forward walks and ours are runs, so the postures are near, not equal."""
    styles = ("Aeroplane", "Chicken")
    with tarfile.open(shared / "data/100style.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(tuple(f"{style}_FR.bvh" for style in styles)):
                (tmp_path / member.name.rsplit("/")[-1]).write_bytes(archive.extractfile(member).read())
    ours = [mean_posture([take_features(load_motion(tmp_path / f"{style}_FR.bvh"))[200:-200]]) for style in styles]
    theirs = [
        mean_posture([torch.from_numpy(np.load(shared / f"data/humanml3d/{style}_FW_00_feat.npy")).float()])
        for style in styles
    ]
    gaps = (torch.stack(ours)[:, None] - torch.stack(theirs)).norm(dim=-1).mean(dim=-1)
    assert gaps.diagonal().max() < 0.07
    assert gaps.diagonal().max() < gaps.fliplr().diagonal().min()
