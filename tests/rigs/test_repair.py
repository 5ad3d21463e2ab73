"""Characters whose limbs are in pieces, end early, or are bound in another space."""

import numpy as np
import pytest
from characters import character, findings, matrix, play, points, skeleton
from formats.test_export import distances
from retarget.test_characters import LIMBS, WALK, limb_error
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.inspection import describe

MOTION = Motion(WALK[:30])
SIDES = ("Left", "Right")


def loose(*parts):
    """A skeleton in which these parts hang from the root, and come before the rest of the body."""
    joints = skeleton()
    joints |= {side + part: ("Root", joints[side + part][1]) for side in SIDES for part in parts}
    return dict(sorted(joints.items(), key=lambda item: (item[0] != "Root", not item[0].endswith(parts))))


def performed(tmp_path, hero, **options):
    return play(export_motion(MOTION, tmp_path / "out.glb", character=hero, overwrite=True, **options))


@pytest.mark.parametrize("options", [{}, {"root_motion": True}])
@pytest.mark.parametrize("parts", [("Foot",), ("Foot", "Hand")])
def test_feet_and_hands_that_hang_from_the_root_move_as_attached_ones_do(tmp_path, parts, options):
    expected = performed(tmp_path, character(tmp_path / "whole.glb"), **options)
    found = performed(tmp_path, character(tmp_path / "ik.glb", loose(*parts)), **options)
    assert distances(points(found, skeleton()), points(expected, skeleton())).max() < 1e-3
    assert findings(tmp_path / "out.glb") == []
    assert distances(load_motion(tmp_path / "out.glb").joints[:29], MOTION.joints[:29]).mean() < 0.03


def test_a_mapping_attaches_feet_that_have_no_names(tmp_path):
    hero = character(tmp_path / "ik.glb", loose("Foot"))
    (tmp_path / "mapping.toml").write_text(describe(hero, None, None, "mapping").replace('Foot"', 'Item"'))
    hero.write_bytes(hero.read_bytes().replace(b'Foot"', b'Item"'))
    shins = np.diff(points(performed(tmp_path, hero), ["LeftLeg", "LeftItem"]), axis=1)
    assert np.ptp(np.linalg.norm(shins, axis=-1)) < 1e-4


@pytest.mark.parametrize("missing", [("Hand",), ("Foot", "Toe"), ("Hand", "Foot", "Toe")])
def test_a_limb_that_ends_early_is_animated_as_far_as_it_goes(tmp_path, missing):
    joints = {name: place for name, place in skeleton(droop=30).items() if not name.endswith(missing)}
    hero = character(tmp_path / "short.glb", joints)
    rest, found = play(hero, rest=True), performed(tmp_path, hero)
    for name in set(LIMBS) - set(joints):  # where the skin has the joint
        parent, at = skeleton(droop=30)[name]
        found[name] = found[parent] @ np.linalg.inv(rest[parent]) @ matrix(translation=at)
    assert limb_error(points(found, LIMBS), WALK[:30]) < 5
    (tmp_path / "short.mapping.toml").write_text(describe(hero, None, None, "mapping"))
    back = load_motion(export_motion(MOTION, tmp_path / "a.bvh", character=hero))
    assert distances(back.joints[:29], MOTION.joints[:29]).mean() < 0.05


@pytest.mark.parametrize("is_the_meshs", [True, False])
def test_bind_matrices_in_another_space_give_the_same_walk(tmp_path, is_the_meshs):
    document = Gltf.read(hero := character(tmp_path / "hero.glb", posed=0.15))
    expected = performed(tmp_path, hero)
    space = matrix(Rotation.from_euler("x", -90 * is_the_meshs, degrees=True), (0, 1.2, 0))
    skin = document.json["skins"][0]
    skin["inverseBindMatrices"] = document.add_array(space.T @ document.array(skin["inverseBindMatrices"]))
    if is_the_meshs:
        document.json["nodes"][-1]["matrix"] = space.T.ravel().tolist()
    document.write(hero)
    gaps = distances(points(performed(tmp_path, hero), LIMBS), points(expected, LIMBS))
    assert gaps.max() < (1e-3 if is_the_meshs else 0.05)


def test_a_loose_foot_rests_as_it_was_bound(tmp_path):
    document = Gltf.read(
        hero := character(tmp_path / "ik.glb", {n: j for n, j in loose("Foot").items() if "Toe" not in n})
    )
    document.json["nodes"][1]["translation"][0] += 0.3
    next(node for node in document.json["nodes"] if node["name"] == "LeftArm")["rotation"] = [0, 0, 0, 1]
    document.write(hero)
    figure = load_character(hero).figure
    np.testing.assert_allclose(figure.rest[figure.body.legs[0].lower], skeleton()["LeftFoot"][1], atol=1e-4)


def test_a_helper_beside_the_toe_is_not_the_toe(tmp_path):
    joints = {}
    for name, place in skeleton().items():
        joints |= {f"{name}ShareBone": place, name: place} if name.endswith("Toe") else {name: place}
    figure = load_character(character(tmp_path / "hero.glb", joints)).figure
    assert [figure.rig.names[leg.tip] for leg in figure.body.legs] == ["LeftToe", "RightToe"]


def test_a_bvh_has_unique_names_and_keeps_the_bytes_of_its_own(tmp_path):
    hero = character(tmp_path / "hero.glb")
    hero.write_bytes(hero.read_bytes().replace(b'"Left', b'"Side').replace(b'"Right', b' "Side'))
    text = export_motion(MOTION, tmp_path / "a.bvh", character=hero).read_bytes()
    names = [line.split()[1] for line in text.splitlines() if b"JOINT" in line]
    assert len(set(names)) == len(names) and b"SideArm_2" in names
    (tmp_path / "old.bvh").write_bytes(text.replace(b"Hips", "Hüfte, groß".encode("latin-1")))
    again = export_motion(MOTION, tmp_path / "b.bvh", character=tmp_path / "old.bvh")
    assert "ROOT Hüfte, groß".encode("latin-1") in again.read_bytes()


def test_a_mesh_with_no_skeleton_is_told_so(tmp_path):
    document = Gltf.read(hero := character(tmp_path / "statue.glb"))
    document.json |= {"nodes": [{"mesh": 0}], "skins": [], "animations": [], "scenes": [{"nodes": [0]}]}
    document.write(hero)
    for read in (load_character, load_motion):
        with pytest.raises(ValueError, match=r"statue\.glb.*has no skeleton"):
            read(hero)


def test_the_odd_characters_walk_as_the_plain_one_does(shared, tmp_path):
    folder = shared / "data/odd-files"
    names = [f"{part}.{side}" for part in ("UpperArm", "LowerArm", "LowerLeg", "Foot") for side in "LR"]
    expected = points(performed(tmp_path, folder / "control.glb"), names)
    for name in ("bind_in_mesh_space.glb", "ik_feet.glb", "ik_feet_mapped.glb", "toe_helper.glb", "no_wrists.glb"):
        assert distances(points(performed(tmp_path, folder / name), names), expected).max() < 0.01, name
    found = play(export_motion(MOTION, tmp_path / "a.vrm", character=folder / "avatar.vrm"))
    assert distances(points(found, names), expected).max() < 0.01
