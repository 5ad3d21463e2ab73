"""VRM avatars and animations, checked by playing them with three-vrm."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from characters import character, findings, play, points, skeleton
from formats.test_export import distances, require
from retarget.test_characters import LIMBS, WALK, assert_kept, limb_error

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.motion.fingers import with_hands

MOTION = Motion(WALK[:30])
SIDED = {"Shoulder": "Shoulder", "Arm": "UpperArm", "ForeArm": "LowerArm", "Hand": "Hand", "UpLeg": "UpperLeg"}
SIDED |= {"Leg": "LowerLeg", "Foot": "Foot", "Toe": "Toes"}
TRUNK = {"Hips": "hips", "Spine": "spine", "Spine1": "chest", "Spine2": "upperChest", "Neck": "neck", "Head": "head"}
SEGMENTS = ("Proximal", "Intermediate", "Distal")


def avatar(path, version):
    """A short avatar with fingers and hair. Version 0 faces -Z and has no rest rotations."""
    joints = skeleton(thigh=0.3, shin=0.33, fingers=True) | {"Hair": ("Head", (0, 1.4, -0.1))}
    if version == 0:
        joints = {name: (parent, np.multiply(at, (-1, 1, -1))) for name, (parent, at) in joints.items()}
    document = Gltf.read(character(path, joints))
    own = dict(SIDED)
    for finger in ("Thumb", "Index", "Middle", "Ring", "Pinky"):
        segments = ("Metacarpal", "Proximal", "Distal") if version and finger == "Thumb" else SEGMENTS
        own |= {f"{finger}{bone}": finger.replace("Pinky", "Little") + name for bone, name in enumerate(segments)}
    names = TRUNK | {side + ours: side.lower() + name for side in ("Left", "Right") for ours, name in own.items()}
    nodes = {name: list(joints).index(ours) for ours, name in names.items()}
    if version:
        meta = {"name": "Test", "authors": ["Test"], "licenseUrl": "https://vrm.dev/licenses/1.0/"}
        bones = {name: {"node": node} for name, node in nodes.items()}
        extension = {"VRMC_vrm": {"specVersion": "1.0", "meta": meta, "humanoid": {"humanBones": bones}}}
    else:
        bones = [{"bone": name, "node": node} for name, node in nodes.items()]
        extension = {"VRM": {"specVersion": "0.0", "meta": {}, "humanoid": {"humanBones": bones}}}
    document.json |= {"extensions": extension, "extensionsUsed": ["ACME_notes", *extension]}
    document.write(path)
    return path


def play_vrma(vrm, vrma):
    tests = Path(__file__).parents[1]
    require(shutil.which("node") and (tests / "node_modules/@pixiv").is_dir(), "`npm install` in tests/")
    result = subprocess.run(["node", tests / "play_vrma.mjs", vrm, vrma], capture_output=True, text=True)
    assert not result.stderr
    return {name: np.reshape(frames, (-1, 4, 4)).swapaxes(1, 2) for name, frames in json.loads(result.stdout).items()}


@pytest.mark.parametrize("version", [0, 1])
def test_an_animation_made_for_an_avatar_plays_as_the_avatars_own_clip_does(tmp_path, version):
    hero, motion = avatar(tmp_path / "hero.vrm", version), with_hands(MOTION, "fist,point")
    own = export_motion(motion, tmp_path / "walk.vrm", character=hero)
    assert_kept(hero, own)
    expected, found = play(own), play_vrma(hero, export_motion(motion, tmp_path / "walk.vrma", character=hero))
    facing = (1, 1, 1) if version else (-1, 1, -1)
    frames = len(found["Hips"])
    assert frames >= 29 and limb_error(points(found, LIMBS), WALK[:frames]) < 5
    assert distances(points(found, found), points(expected, found)[:frames] * facing).max() < 2e-3
    keyed = {channel["target"]["node"] for channel in Gltf.read(own).json["animations"][-1]["channels"]}
    assert "Hair" not in [Gltf.read(own).json["nodes"][node]["name"] for node in keyed]


@pytest.mark.parametrize("version", [0, 1])
def test_an_animation_for_no_avatar_plays_on_any_and_reads_back(tmp_path, version):
    motion = with_hands(MOTION, "fist,open")
    for _ in range(2):
        path = export_motion(motion, tmp_path / "walk.vrma")
    assert findings(path) == []
    found = play_vrma(avatar(tmp_path / "hero.vrm", version), path)
    assert limb_error(points(found, LIMBS), WALK[: len(found["Hips"])]) < 5
    assert 0 < points(found, ["LeftToe", "RightToe"])[..., 1].min(axis=1).mean() < 0.05
    left, right = (distances(*points(found, [f"{side}Hand", f"{side}Middle2"])[0]) for side in ("Left", "Right"))
    assert left < right - 0.03
    back = load_motion(path)
    assert distances(back.joints[:29], MOTION.joints[:29]).mean() < 0.02
    assert (back.fingers[0] - motion.fingers[0]).abs().max() < 0.05


def test_the_humanoid_map_wins_over_names(tmp_path):
    document = Gltf.read(avatar(tmp_path / "hero.vrm", 1))
    head = next(node for node in document.json["nodes"] if node["name"] == "Head")
    head["name"], document.json["nodes"][head["children"][0]]["name"] = "Skull", "Head"
    document.write(tmp_path / "hero.vrm")
    figure = load_character(tmp_path / "hero.vrm").figure
    assert figure.rig.names[figure.body.head] == "Skull"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("a.vrm", {}, "Name yours as the character"), ("a.vrma", {"root_motion": True}, "no root bone")],
)
def test_what_vrm_cannot_hold_is_refused(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        export_motion(MOTION, tmp_path / name, **options)
