"""Mapping files and `mdm inspect`."""

import re
from dataclasses import replace

import pytest
import torch
from rig_catalogue import MIXAMO, RIGS
from rig_generator import nameless, truth, write_rig

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.motion import skeleton as sk

pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")


@pytest.fixture
def take(tmp_path):
    return write_rig(tmp_path / "take.bvh", MIXAMO)


def mapped(take, text, name="take.mapping.toml"):
    take.with_name(name).write_text(text, encoding="utf-8")
    return load_motion(take).joints


@pytest.mark.parametrize("spec", [*map(RIGS.get, ("cmu", "kinect", "rigify", "mmd")), replace(MIXAMO, name="bone")])
def test_the_printed_mapping_gives_the_same_motion(tmp_path, capsys, spec):
    take = write_rig(tmp_path / "take.bvh", spec)
    before = load_motion(take).joints
    main(["inspect", str(take), "--as-mapping"])
    torch.testing.assert_close(mapped(take, capsys.readouterr().out), before, atol=1e-5, rtol=0)


def test_settings_override(take):
    plain = load_motion(take).joints
    assert len(mapped(take, "fps = 15")) == 2 * len(plain) - 1
    torch.testing.assert_close(mapped(take, "skip_frames = 30"), plain[20:], atol=0.01, rtol=0)
    assert mapped(take, 'up = "+x"')[0, sk.HEAD, 1] < 1
    torch.testing.assert_close(mapped(take, "mirrored = true"), Motion(plain).mirrored().joints, atol=0.03, rtol=0)


def test_a_wrong_frame_time_is_cured(take):
    plain = load_motion(take).joints
    take.write_text(re.sub("Time:.*", "Time: 1.0", take.read_text()))
    torch.testing.assert_close(mapped(take, "\ufefffps = 30\r\n"), plain, atol=1e-4, rtol=0)


def test_swapped_names_are_cured(tmp_path):
    take = write_rig(tmp_path / "take.bvh", replace(MIXAMO, sides=("Right", "Left")))
    assert (load_motion(take).joints - truth()).norm(dim=-1).mean() > 0.1
    assert (mapped(take, "mirrored = false") - truth()).norm(dim=-1).mean() < 0.03


def test_naming_the_limbs_rescues_a_rig_that_is_not_recognised(tmp_path, capsys):
    main(
        [
            "inspect",
            str(write_rig(tmp_path / "named.bvh", replace(RIGS["rigify"], name="{name}#{index}"))),
            "--as-mapping",
        ]
    )
    limbs = re.findall(r"(\w+_(?:upper_arm|forearm|hand|thigh|shin|foot)) = .*#(\d+)", capsys.readouterr().out)
    take = write_rig(tmp_path / "take.bvh", nameless(RIGS["rigify"]))
    with pytest.raises(ValueError, match="person"):
        load_motion(take)
    joints = mapped(take, "\n".join(f'joints.{part} = "j{index}"' for part, index in limbs))
    assert (joints - truth()).norm(dim=-1).mean() < 0.03


def test_the_nearest_mapping_wins(take):
    assert len(mapped(take, "skip_frames = 15", "mapping.toml")) == 31
    assert len(mapped(take, "skip_frames = 30")) == 21
    assert len(load_motion(take, mapping=take.with_name("mapping.toml")).joints) == 31
    with pytest.raises(FileNotFoundError, match=r"other\.toml"):
        load_motion(take, mapping=take.with_name("other.toml"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("up = z", "line 1"),
        ('up = "top"', r"up must be one of \+x"),
        ('fps = "30"', "fps must be a number"),
        ("fps = nan", "fps must be a number"),
        ("rate = 30", "no setting 'rate'"),
        ("skip_frames = 61", "Skip fewer"),
        ('joints.tail = "Hips"', "no part 'tail'"),
        ("joints.head = 1.5", "names or numbers"),
        ('joints.head = "Skull"', "'Skull' as head, and no joints"),
        ("joints.head = -1", "-1 as head, and no joints"),
        ('joints.left_hand = "RightHand"', "two places"),
        ('joints.chest = "LeftFoot"', "chest is not between"),
    ],
)
def test_a_wrong_mapping_is_named_with_its_cause(take, text, cause):
    with pytest.raises(ValueError, match=rf"take\.mapping\.toml.*{cause}"):
        mapped(take, text)


def test_a_character_uses_the_mapping_beside_it(take):
    take.with_name("mapping.toml").write_text('joints.head = "Skull"')
    with pytest.raises(ValueError, match="Skull"):
        export_motion(Motion(truth()), take.with_name("out.bvh"), character=take)


def test_inspect_says_what_was_recognised(tmp_path, capsys):
    take = write_rig(tmp_path / "take.bvh", replace(RIGS["biovision"], world=RIGS["fair1"].world, calibration=2))
    main(["inspect", str(take)])
    rows = dict(re.split(r"\s{2,}", line) for line in capsys.readouterr().out.splitlines())
    assert (rows["up"], rows["mirrored"], rows["rest pose"]) == ("+z", "no", "stands, facing -y")
    assert (rows["left_shin"], rows["frames"]) == ("LeftLowLeg", "63 at 30 fps, 2.1 s")
    assert rows["units"].startswith("probably inches")
    assert rows["calibration"].startswith("2 ")


def test_inspect_lists_the_joints_of_a_rig_that_it_refuses(tmp_path, capsys):
    take = write_rig(tmp_path / "take.bvh", nameless(RIGS["rigify"]))
    with pytest.raises(SystemExit, match=r"take\.bvh.*person"):
        main(["inspect", str(take)])
    main(["inspect", str(take), "--tree"])
    assert capsys.readouterr().out.startswith("   0 j0\n   1   j1\n")
