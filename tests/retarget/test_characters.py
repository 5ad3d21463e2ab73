import json

import numpy as np
import pybvh
import pytest
import torch
from bodies import X, Y, Z, pose, turned, walk
from characters import FINGERS, character, findings, matrix, play, points, skeleton
from formats.test_export import distances
from hypothesis import given
from hypothesis import strategies as st
from readers import read_bvh
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cleanup import clean_up
from mdm_diffusers.motion.kinematics import LIMB_ENDS, LIMB_HINGES, LIMB_ROOTS, TOES

WALK = turned(walk(80)[0], 50)
SPEED = 0.8 / 0.821  # the walk's, in leg lengths a second
SIDES = ("Left", "Right")
LIMBS = [
    side + name for limb in (("UpLeg", "Leg", "Foot"), ("Arm", "ForeArm", "Hand")) for side in SIDES for name in limb
]
BALLS = ["LeftToe", "RightToe"]
Z_UP = Rotation.from_euler("x", -90, degrees=True)


def angles(first, second):
    return (
        torch.cosine_similarity(torch.as_tensor(first), torch.as_tensor(second), dim=-1).clamp(-1, 1).acos().rad2deg()
    )


def limb_error(limbs, joints):
    """The mean angle between the bones of `limbs` (frames, 12, 3) and the motion's."""
    source = joints[:, torch.tensor([LIMB_ROOTS, LIMB_HINGES, LIMB_ENDS]).T]
    return angles(np.diff(limbs.reshape(-1, 4, 3, 3), axis=2), source.diff(dim=2)).mean()


def footing(balls, joints):
    """The steps and the heights of `balls` (frames, 2, 3) wherever the motion's rest on the floor."""
    planted = ((joints[:, TOES].diff(dim=0).norm(dim=-1) < 1e-4) & (joints[1:, TOES, 1] < 0.004)).numpy()
    assert planted.mean() > 0.2
    return np.linalg.norm(np.diff(balls, axis=0), axis=-1)[planted], balls[1:, :, 1][planted]


@pytest.fixture
def hero(tmp_path):
    return character(tmp_path / "hero.glb", skeleton(fingers=True, helpers=True), matrix(Z_UP, scale=0.01))


@given(
    st.builds(
        skeleton,
        thigh=st.floats(0.35, 0.55),
        shin=st.floats(0.35, 0.55),
        hips=st.floats(0.06, 0.16),
        arm=st.floats(0.2, 0.35),
        droop=st.floats(0, 60),
        ankle=st.floats(0.06, 0.16),
        helpers=st.booleans(),
    ),
    st.sampled_from([1, 0.01, 40, -1]),
    st.sampled_from([0, 0.2]),
    st.integers(0, 999),
)
def test_any_build_keeps_limb_directions_and_plants_its_feet(tmp_path_factory, joints, scale, posed, seed):
    folder, armature = tmp_path_factory.mktemp("any"), matrix(Rotation.random(random_state=seed), (1, 0, 2), scale)
    hero = character(folder / "hero.glb", joints, armature, seed, posed)
    world = play(export_motion(Motion(WALK), folder / "a.glb", character=hero))
    assert limb_error(points(world, LIMBS), WALK) < 5
    steps, heights = footing(points(world, BALLS), WALK)
    assert steps.max() < 0.001
    assert heights == pytest.approx(0.02, abs=0.005)


@pytest.mark.parametrize("droop", [0, 45])
def test_the_skin_is_not_twisted_from_a_t_pose(tmp_path, droop):
    hero = character(tmp_path / "hero.glb", skeleton(droop=droop))
    rest, world = play(hero, rest=True), play(export_motion(Motion(sk.T_POSE[None]), tmp_path / "a.glb", None, hero))
    for name in skeleton():
        forward = (world[name] @ np.linalg.inv(rest[name]))[0, :3, 2]
        assert angles(forward, Z) < 10, name


def test_a_twist_bone_takes_its_share_of_the_roll(tmp_path, hero):
    joints = pose(3, left_shoulder=-80 * X, left_elbow=-90 * Y)
    rest, world = play(hero, rest=True), play(export_motion(Motion(joints), tmp_path / "a.glb", character=hero))
    turns = [(world[name] @ np.linalg.inv(rest[name]))[0, :3, :3] for name in ("LeftArm", "LeftArmTwist", "LeftHand")]
    roll, share, _ = (-np.degrees(Rotation.from_matrix(turn).as_rotvec()[0]) for turn in turns)
    assert (roll, share) == pytest.approx((80, 24), abs=4)
    assert (
        Rotation.from_matrix(
            (world["LeftForeArm"] @ np.linalg.inv(rest["LeftForeArm"]))[0, :3, :3].T @ turns[2]
        ).magnitude()
        < 0.01
    )


def test_fingers_curl_towards_the_palm_and_close(tmp_path, hero):
    rest, world = play(hero, rest=True), play(export_motion(Motion(sk.T_POSE[None]), tmp_path / "a.glb", None, hero))
    for side in SIDES:
        for finger in FINGERS:
            knuckle, middle, last = points(world, [f"{side}{finger}{bone}" for bone in range(3)])[0]
            assert 100 < 180 - angles(middle - knuckle, -Y) < 180 - angles(last - middle, -Y) < 145
        spread = [distances(*points(pose, [f"{side}Index2", f"{side}Pinky2"])[0]) for pose in (world, rest)]
        assert spread[0] < 0.85 * spread[1]


def test_ik_targets_stay_with_the_feet(tmp_path, hero):
    for root_motion in False, True:
        world = play(export_motion(Motion(WALK), tmp_path / "a.glb", character=hero, root_motion=root_motion))
        assert distances(points(world, ["LeftFootIK"]), points(world, ["LeftFoot"])).max() < 1e-4


def test_the_character_stays_on_its_own_spot_and_floor_and_faces_its_own_way(tmp_path):
    facing = Rotation.from_euler("y", 180, degrees=True)
    joints = {name: (parent, facing.apply(at) + np.array([3, -1, 0])) for name, (parent, at) in skeleton().items()}
    hero = character(tmp_path / "hero.glb", joints)
    world = play(export_motion(Motion(walk(41)[0]), tmp_path / "a.glb", character=hero))
    assert points(world, ["Hips"])[[0, -1], 0, ::2] == pytest.approx(np.array([[3, 0], [3, -1.64]]), abs=0.05)
    assert footing(points(world, BALLS), walk(41)[0])[1] == pytest.approx(-0.98, abs=0.005)


def test_long_toes_on_short_legs_stay_out_of_the_floor(tmp_path):
    joints = clean_up(pose(9, left_knee=torch.linspace(0, 50, 9)[:, None] * X, left_ankle=15 * X))
    hero = character(tmp_path / "hero.glb", skeleton(thigh=0.2, shin=0.17))
    rest, world = play(hero, rest=True), play(export_motion(Motion(joints), tmp_path / "a.glb", character=hero))
    tip = world["LeftToe"] @ np.linalg.inv(rest["LeftToe"]) @ [0.09, 0.02, 0.25, 1]
    assert tip[:, 1].min() > 0.01


def test_a_bipeds_pelvis_goes_with_legs_that_hang_from_its_spine(tmp_path):
    joints = skeleton()
    joints |= {f"{side}UpLeg": ("Spine", joints[f"{side}UpLeg"][1]) for side in SIDES}
    world = play(export_motion(Motion(WALK), tmp_path / "a.glb", character=character(tmp_path / "hero.glb", joints)))
    assert distances(points(world, ["Hips"]), points(world, ["Spine"])) == pytest.approx(0.12, abs=1e-4)
    assert footing(points(world, BALLS), WALK)[0].max() < 0.001


def test_limbs_that_hang_from_the_root_go_with_the_body(tmp_path):
    joints = skeleton()
    joints |= {side + name: ("Root", joints[side + name][1]) for side in SIDES for name in ("UpLeg", "Shoulder")}
    whole, loose = character(tmp_path / "whole.glb"), character(tmp_path / "loose.glb", joints)
    expected = points(play(export_motion(Motion(WALK), tmp_path / "b.glb", character=whole)), LIMBS)
    for root_motion in False, True:
        world = play(export_motion(Motion(WALK), tmp_path / "a.glb", character=loose, root_motion=root_motion))
        assert distances(points(world, LIMBS), expected).max() < 1e-3
    assert set(LIMBS) < set(read_bvh(export_motion(Motion(WALK), tmp_path / "a.bvh", character=loose)).rig.names)


def test_flat_soles_under_splayed_legs_come_back_flat(tmp_path):
    joints, motion = skeleton(), walk(20)[0]
    for side, x in zip(SIDES, (1, -1), strict=True):
        for name, out in {"Leg": 0.1, "Foot": 0.2, "Toe": 0.2}.items():
            joints[side + name] = (joints[side + name][0], joints[side + name][1] + (x * out, 0, 0))
    path = export_motion(Motion(motion), tmp_path / "a.glb", character=character(tmp_path / "hero.glb", joints))
    feet = [sk.joints_to_bones(each)[:, TOES] for each in (load_motion(path).joints, motion)]
    assert angles(*feet).max() < 1


def test_a_character_compressed_with_meshopt_rests_as_its_nodes_do(tmp_path, hero):
    document = Gltf.read(hero)
    binds = document.json["accessors"][document.json["skins"][0]["inverseBindMatrices"]]
    document.json["bufferViews"][binds["bufferView"]]["extensions"] = {"EXT_meshopt_compression": {}}
    document.json["extensionsUsed"].append("EXT_meshopt_compression")
    document.write(hero)
    assert limb_error(points(play(export_motion(Motion(WALK), tmp_path / "a.glb", None, hero)), LIMBS), WALK) < 5


def test_lying_down_stays_above_the_floor(tmp_path, hero):
    joints = clean_up(pose(5, pelvis=-90 * X, left_shoulder=40 * Y) - 0.9 * Y)
    world = play(export_motion(Motion(joints), tmp_path / "a.glb", character=hero))
    heights = points(world, [*LIMBS, "Hips", "Spine2", "Head"])[..., 1]
    assert heights.min() > 0 and heights.max() < 0.4


def assert_kept(before, after):
    """Everything in the file `before` is in the file `after`, unchanged."""
    old, new = Gltf.read(before), Gltf.read(after)
    assert new.binary.startswith(old.binary[: old.json["buffers"][0]["byteLength"]])
    for key in old.json.keys() - {"buffers"}:
        grows = key in ("accessors", "bufferViews", "animations")
        assert (new.json[key][: len(old.json[key])] if grows else new.json[key]) == old.json[key]
    assert len(new.json["animations"]) == len(old.json["animations"]) + 1


def test_the_file_is_kept_and_no_clip_is_replaced(tmp_path, hero):
    loaded = load_character(hero)
    for _ in range(2):
        result = export_motion(Motion(WALK), tmp_path / "Idle.glb", 30, loaded)
        assert_kept(hero, result)
    assert result.clip == "Idle_2"
    assert findings(result) == findings(hero) == []
    with pytest.raises(ValueError, match="character itself"):
        export_motion(Motion(WALK), tmp_path / "." / "hero.glb", character=hero)
    export_motion(Motion(WALK), hero, character=hero, name="Walk", overwrite_character=True)
    assert clip_names(Gltf.read(hero)) == ["Idle", "Walk"]


def test_linked_files_are_packed_in(tmp_path, hero):
    document = Gltf.read(hero)
    (tmp_path / "hero.bin").write_bytes(document.binary)
    (tmp_path / "skin.WEBP").write_bytes(b"pixels")
    document.json |= {"buffers": [{"uri": "hero.bin", "byteLength": 4}], "images": [{"uri": "skin.WEBP"}]}
    (tmp_path / "hero.gltf").write_text(json.dumps(document.json))
    result = Gltf.read(export_motion(Motion(WALK), tmp_path / "out/a.glb", character=tmp_path / "hero.gltf"))
    assert result.binary.startswith(document.binary)
    assert result.json["images"] == [{"uri": "data:image/webp;base64,cGl4ZWxz"}]


@pytest.mark.parametrize("who", ["mannequin", "root bone", "armature"])
def test_root_motion_moves_and_turns_the_root_and_nothing_else(tmp_path, hero, who):
    if who == "armature":
        joints = skeleton() | {"Hips": (None, skeleton()["Hips"][1])}
        hero = character(hero, {name: joint for name, joint in joints.items() if name != "Root"}, matrix(Z_UP, scale=2))
    hero, root = None if who == "mannequin" else hero, "Armature" if who == "armature" else "Root"
    plain = play(export_motion(Motion(WALK), tmp_path / "a.glb", character=hero))
    path = export_motion(Motion(WALK), tmp_path / "b.glb", character=hero, root_motion=True)
    world, rest = play(path), play(path, rest=True)
    assert distances(points(world, LIMBS), points(plain, LIMBS)).max() < 1e-4
    track, hips = points(world, [root, "Hips"]).swapaxes(0, 1)
    assert np.abs(track[:, 1]).max() < 1e-5 and distances(track[:, ::2], hips[:, ::2]).max() < 0.06
    assert angles((world[root] @ np.linalg.inv(rest[root]))[:, :3, 2], turned(Z, 50)).max() < 2
    assert findings(path) == []


@pytest.mark.parametrize("root_motion", [False, True])
def test_in_place_keeps_the_sway_and_reports_the_speed_of_the_floor(tmp_path, root_motion):
    hero, joints = character(tmp_path / "hero.glb", skeleton(thigh=0.3, shin=0.3)), walk(120)[0]
    path = export_motion(Motion(joints), tmp_path / "a.glb", None, hero, True, root_motion=root_motion)
    world = play(path)
    hips = points(world, ["Hips"])[:, 0]
    assert np.abs(hips[:, 2]).max() < 0.03 < np.ptp(hips[:, 0])
    assert path.speed == pytest.approx(SPEED * 0.6, rel=0.03)
    assert np.median(footing(points(world, BALLS), joints)[0]) * 20 == pytest.approx(path.speed, rel=0.03)
    assert Gltf.read(path).json["animations"][-1]["extras"]["speed"] == path.speed


def test_a_gltf_character_can_be_written_as_bvh(tmp_path, hero):
    world = play(export_motion(Motion(WALK), tmp_path / "a.glb", character=hero))
    bvh = pybvh.read_bvh_file(export_motion(Motion(WALK), tmp_path / "a.bvh", character=hero), world_up="+y")
    limbs = bvh.joint_positions()[:, [bvh.joint_names.index(name) for name in LIMBS]]
    assert distances(limbs / 100, points(world, LIMBS)).max() < 1e-3


def test_a_bvh_skeleton_keeps_its_joints_and_units(tmp_path):
    hero = character(tmp_path / "hero.glb", skeleton(thigh=0.5, droop=45))
    own = export_motion(Motion(sk.T_POSE[None]), tmp_path / "own.bvh", character=hero)
    old, new = read_bvh(own).rig, read_bvh(export_motion(Motion(WALK), tmp_path / "a.bvh", character=own))
    assert (new.rig.names, new.rig.parents) == (old.names, old.parents) and torch.equal(new.rig.offsets, old.offsets)
    positions = new.world()[1].numpy() / 100
    assert limb_error(positions[:, [old.names.index(name) for name in LIMBS]], WALK) < 5
    assert footing(positions[:, [old.names.index(name) for name in BALLS]], WALK)[0].max() < 0.001


@pytest.mark.parametrize("ending", ["", "MOTION", "MOTION\nFrames: 0\n", "MOTION\nFrames: 0\nFrame Time: 0.0\n"])
def test_a_bvh_skeleton_needs_no_frames_and_keeps_the_spaces_in_its_names(tmp_path, capsys, ending):
    own = export_motion(Motion(WALK), tmp_path / "own.bvh")
    expected = read_bvh(export_motion(Motion(WALK), tmp_path / "a.bvh", character=own)).world()[1]
    own.write_text(own.read_text().partition("MOTION")[0].replace("JOINT Left", "JOINT Left ") + ending)
    found = read_bvh(export_motion(Motion(WALK), tmp_path / "a.bvh", character=own))
    assert "Left Arm" in found.rig.names and distances(found.world()[1], expected).max() < 0.01
    main(["inspect", str(own)])
    assert "a single pose" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"own\.bvh: it has no frames"):
        load_motion(own)


@pytest.mark.parametrize("frames", [1, 2])
def test_the_shortest_motions_export(tmp_path, hero, frames):
    assert findings(export_motion(Motion(WALK[:frames]), tmp_path / "a.glb", 30, hero, True, root_motion=True)) == []


def test_what_cannot_be_done_is_refused_and_writes_nothing(tmp_path, hero):
    bvh, before = export_motion(Motion(WALK), tmp_path / "own.bvh"), {hero, tmp_path / "own.bvh"}
    snake = character(tmp_path / "snake.glb", dict(list(skeleton().items())[:7]))
    cases = [(f"a{kind}", {"character": hero}, "cannot hold") for kind in (".mp4", ".gif", ".npy")]
    cases += [
        ("a.glb", {"character": bvh}, r"Write \.bvh"),
        ("a.glb", {"character": snake}, r"snake\.glb as a character"),
        ("a.glb", {"character": True}, "must be the path"),
        ("a.bvh", {"character": bvh, "root_motion": True}, "no root bone"),
        ("a.npy", {"root_motion": True}, "no root bone"),
    ]
    for name, options, message in cases:
        with pytest.raises(ValueError, match=message):
            export_motion(Motion(WALK), tmp_path / name, **options)
    with pytest.raises(FileNotFoundError):
        export_motion(Motion(WALK), tmp_path / "a.glb", character=tmp_path / "gone.glb")
    assert set(tmp_path.iterdir()) == before | {snake}


def test_uneven_scale_gets_a_warning(tmp_path, hero):
    document = Gltf.read(hero)
    document.json["nodes"][1]["scale"] = [1, 1.1, 1]
    document.write(hero)
    with pytest.warns(UserWarning, match="Apply their scale"):
        load_character(hero)


def test_the_export_command(tmp_path, hero, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("walk.npy", WALK)
    main(["export", "walk.npy", "-o", "a.glb", "--character", "hero.glb", "--in-place", "--fps", "30", "--name", "Go"])
    assert capsys.readouterr().err.startswith("Wrote a.glb (clip Go, speed 0.8")
    main(["export", "a.glb", "--clip", "Go", "-o", "back.npy"])
    assert limb_error(np.load("back.npy")[:80, np.ravel([LIMB_ROOTS, LIMB_HINGES, LIMB_ENDS], "F")], WALK) < 5
    with pytest.raises(SystemExit, match="would be replaced"):
        main(["export", "walk.npy", "-o", "walk.npy"])


def test_generate_checks_the_character_before_it_loads_the_model(tmp_path, hero, tiny_model):
    command = ["generate", "a person walks", "--seconds", "1", "-o", str(tmp_path / "a.glb"), "--model"]
    main([*command, str(tiny_model), "--character", str(hero)])
    assert_kept(hero, tmp_path / "a.glb")
    hero.write_bytes(hero.read_bytes()[:-9])
    with pytest.raises(SystemExit, match=r"hero\.glb as a character: it is cut off"):
        main([*command, str(tmp_path), "--character", str(hero)])


@pytest.fixture(scope="module")
def real_walk(shared):
    return clean_up(load_motion(shared / "data/rigs/accad_Male2_B15_WalkTurnAround.bvh").joints)


@pytest.mark.parametrize(
    ("name", "limbs", "balls"),
    [
        ("quaternius_mannequin", "DEF-thigh DEF-shin DEF-foot DEF-upper_arm DEF-forearm DEF-hand .L .R", "DEF-toe"),
        ("kaykit_mage", "upperleg lowerleg foot upperarm lowerarm wrist .l .r", "toes"),
        ("RiggedFigure", [7, 8, 9, 3, 4, 5, 16, 17, 18, 13, 14, 15], [10, 6]),
    ],
)
def test_real_characters(tmp_path, shared, real_walk, name, limbs, balls):
    if isinstance(limbs, str):
        *parts, left, right = limbs.split()
        limbs = [part + side for limb in (parts[:3], parts[3:]) for side in (left, right) for part in limb]
        balls = [balls + left, balls + right]
    hero = shared / f"data/characters/{name}.glb"
    path = export_motion(Motion(real_walk), tmp_path / "a.glb", character=hero)
    world = play(path)
    assert limb_error(points(world, limbs), real_walk) < 5
    steps, heights = footing(points(world, balls), real_walk)
    assert steps.mean() < 0.001 and steps.max() < 0.002
    assert np.median(heights) == pytest.approx(points(play(hero, rest=True), balls)[..., 1].mean(), abs=0.005)
    assert_kept(hero, path)
    assert findings(path) == findings(hero)


@pytest.mark.parametrize(
    "name", ["cmu_walk", "accad_Male2_B3_Walk", "100style_Angry_SR", "fair1_dab", "rokoko_jesse_dance"]
)
def test_real_bvh_skeletons_give_the_motion_back(tmp_path, shared, real_walk, name):
    path = export_motion(Motion(real_walk), tmp_path / "a.bvh", character=shared / f"data/rigs/{name}.bvh")
    back = load_motion(path).joints
    # Each rig faces its own way, so the two are compared after the best turn.
    back, source = back - back[:, :1], real_walk - real_walk[:, :1]
    best = Rotation.align_vectors(source.flatten(0, 1), back.flatten(0, 1))[0]
    assert distances(best.apply(back.flatten(0, 1)), source.flatten(0, 1)).mean() < 0.03
    assert angles(best.apply([0, 1, 0]), Y) < 3
