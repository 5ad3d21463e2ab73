import base64
import json
from contextlib import suppress

import numpy as np
import pytest
from characters import add_clip, character, matrix, play, points, skeleton
from hypothesis import given, settings
from hypothesis import strategies as st
from readers import read_gltf
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation, Slerp

from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names, read_armature, read_clip

TIMES = np.array([0.5, 0.55, 0.6, 0.65, 1.0, 1.5])
VALUES = np.random.default_rng(0).normal(size=(18, 3))


def chain(*nodes):
    linked = [{**node, "children": [index + 1]} for index, node in enumerate(nodes[:-1])]
    return Gltf({"asset": {"version": "2.0"}, "nodes": [*linked, nodes[-1]], "scenes": [{"nodes": [0]}]})


def moving(path="translation", values=VALUES[:6], interpolation="LINEAR", times=TIMES):
    document = chain({}, {"translation": [0, 1, 0]})
    add_clip(document, "Move", 0, path, times, values, interpolation)
    return document


def read(document, clip=None):
    return read_clip(read_armature(document), clip)


@given(st.integers(0, 999))
def test_joints_lie_where_the_scene_has_them_under_any_scales(tmp_path_factory, seed):
    random, nodes = np.random.default_rng(seed), []
    for index in range(5):
        turn, at = Rotation.from_quat(random.normal(size=4)), random.normal(size=3)
        scale = random.uniform(0.5, 2, 3) * random.choice([-1, 1], 3)
        parts = {"rotation": turn.as_quat().tolist(), "translation": at.tolist(), "scale": scale.tolist()}
        nodes.append({"matrix": matrix(turn, at, scale).T.ravel().tolist()} if index % 2 else parts)
    document, path = chain(*nodes), tmp_path_factory.mktemp("glb") / "a.glb"
    add_clip(document, "Turn", 2, "rotation", [0, 0.05, 0.1], Rotation.from_quat(random.normal(size=(3, 4))).as_quat())
    document.write(path)
    rotations, positions = read_gltf(path).world()
    assert positions.numpy() == pytest.approx(points(play(path), range(5)), abs=1e-4)
    assert rotations.det().numpy() == pytest.approx(1, abs=1e-4)


def test_each_interpolation_over_uneven_keys():
    times = np.linspace(0.5, 1.5, 21)
    slopes_in, values, slopes_out = VALUES.reshape(6, 3, 3).swapaxes(0, 1)
    spans = np.searchsorted(TIMES, times + 1e-6).clip(max=6) - 1
    cubic = [
        CubicHermiteSpline(TIMES[i : i + 2], values[i : i + 2], [slopes_out[i], slopes_in[i + 1]])(time)
        for i, time in zip(spans.clip(max=4), times, strict=True)
    ]
    linear = np.stack([np.interp(times, TIMES, column) for column in values.T], axis=1)
    for kind, keys, expected in (
        ("STEP", values, values[spans]),
        ("LINEAR", values, linear),
        ("CUBICSPLINE", VALUES, cubic),
    ):
        animation = read(moving(values=keys, interpolation=kind))
        assert animation.fps == 20
        assert animation.translations[:, 0].numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_rotations_take_the_short_way_at_an_even_speed():
    turns = Rotation.from_rotvec(VALUES[:6])
    animation = read(moving("rotation", turns.as_quat() * [[1], [-1], [1], [1], [-1], [1]]))
    expected = Slerp(TIMES, turns)(np.linspace(0.5, 1.5, 21)).as_matrix()
    assert animation.rotations[:, 0].numpy() == pytest.approx(expected, abs=1e-4)


def test_normalised_strided_and_sparse_accessors():
    quaternions = Rotation.from_rotvec(VALUES[:6]).as_quat()
    document, rows = moving("rotation", quaternions), np.zeros((6, 2, 4), "<i2")
    expected = read(document).rotations
    rows[1:, 1] = (quaternions[1:] * 32767).round()
    first = (quaternions[:1] * 32767).round().astype("<i2")
    for array in rows.reshape(-1, 4), np.zeros(1, np.uint8), first:
        document.add_array(array)
    document.json["bufferViews"][2]["byteStride"] = 16
    sparse = {"count": 1, "indices": {"bufferView": 3, "componentType": 5121}, "values": {"bufferView": 4}}
    document.json["accessors"][1] |= {"bufferView": 2, "byteOffset": 8, "componentType": 5122}
    document.json["accessors"][1] |= {"normalized": True, "sparse": sparse}
    assert (read(document).rotations - expected).abs().max() < 1e-3


@pytest.mark.parametrize(("rate", "fps"), [(1, 20), (12, 24), (29.97, 29.97), (60, 60), (120, 60), (240, 60)])
def test_the_frame_rate_follows_the_keys(rate, fps):
    assert read(moving(times=np.arange(61) / rate, values=np.zeros((61, 3)))).fps == pytest.approx(fps, abs=1e-3)


def test_clips_are_chosen_by_name():
    document = moving()
    add_clip(document, "", 0, "translation", [0], [[7, 8, 9]])
    assert clip_names(document) == ["Move", "1"]
    assert read(document, "1").translations[:, 0].tolist() == [[7, 8, 9]]
    for clip in None, "move":
        with pytest.raises(ValueError, match="Move, 1"):
            read(document, clip)


@pytest.mark.parametrize("armature", [matrix(), matrix(Rotation.from_euler("x", 90, degrees=True), scale=0.01)])
def test_the_rest_pose_is_the_bind_pose(tmp_path, armature):
    rig = read_armature(Gltf.read(character(tmp_path / "a.glb", armature=armature, posed=0.3))).rig
    expected = np.array([skeleton()[name][1] for name in rig.names[1:]])
    assert rig.at_rest().world()[1][0, 1:].numpy() == pytest.approx(expected, abs=1e-4)


def linked(folder, uri):
    document = moving()
    folder.mkdir()
    for place in folder, folder.parent:
        (place / "a b.bin").write_bytes(document.binary)
    document.json["buffers"][0]["uri"] = uri or "data:;base64," + base64.b64encode(document.binary).decode()
    (folder / "a.gltf").write_text(json.dumps(document.json))
    return folder / "a.gltf"


@pytest.mark.parametrize("uri", ["a%20b.bin", "./a b.bin", None])
def test_links_inside_the_folder_are_followed(tmp_path, uri):
    assert read_gltf(linked(tmp_path / "in", uri)).translations[0, 0].numpy() == pytest.approx(VALUES[0])


@pytest.mark.parametrize("uri", ["../a b.bin", "%2e%2e/a b.bin", "..\\a b.bin", "{}/a b.bin", "file://{}/a b.bin"])
def test_links_out_of_the_folder_are_not(tmp_path, uri):
    with pytest.raises(ValueError, match="outside its folder"):
        read_gltf(linked(tmp_path / "in", uri.format(tmp_path)))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (chain({}, {"children": [0]}), "cycle"),
        (chain({}, {}, {"children": [1]}), "two parents"),
        (chain({"children": [-1]}), "does not exist"),
        (chain(*[{}] * 201), "nested"),
        (Gltf({"nodes": [{"children": list(range(1, 1001))}, *[{}] * 1000]}), "1000 joints"),
        (chain({"scale": [1, float("nan"), 1]}), "not finite"),
        (chain({"scale": [1e30] * 3}, {"translation": [1e30] * 3}), "not finite"),
        (chain({}), "no animation"),
        (moving("weights"), "does not move"),
        (moving(values=VALUES[:6] * np.inf), "not finite"),
        (moving(values=VALUES[:5]), "do not fit"),
        (moving(times=TIMES[::-1]), "out of order"),
        (moving(times=TIMES * 1e9), "too long"),
        (moving("rotation", np.zeros((6, 4))), "empty rotation"),
    ],
)
def test_damage_is_named(document, message):
    with pytest.raises(ValueError, match=message):
        read(document)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return character(tmp_path_factory.mktemp("glb") / "whole.glb")


@given(st.floats(0, 0.9999))
def test_a_cut_file_is_refused(whole, share):
    data, path = whole.read_bytes(), whole.with_name("cut.glb")
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match=r"cut off|not a whole"):
        read_gltf(path)


@settings(max_examples=200)
@given(st.data(), st.sampled_from([None, -1, 0, 1, 3, 10**12, 0.5, "x", [], [0], {}, True]))
def test_any_wrong_field_gives_a_value_error_or_a_finite_animation(whole, data, value):
    document = Gltf.read(whole)
    holder, key = (
        document.json,
        data.draw(st.sampled_from(["nodes", "skins", "accessors", "bufferViews", "animations"])),
    )
    while isinstance(inner := holder[key], dict | list) and data.draw(st.integers(0, 4)):
        holder, key = inner, data.draw(st.sampled_from(list(inner if isinstance(inner, dict) else range(len(inner)))))
    holder[key] = value
    with suppress(ValueError):
        assert read(document).world()[1].isfinite().all()


def test_a_real_walk_is_read(shared):
    animation = read_gltf(shared / "data/characters/quaternius_mannequin.glb", "Walk_Loop")
    toes = animation.world()[1][:, [animation.rig.names.index(f"DEF-toe.{side}") for side in "LR"]]
    assert (animation.fps, len(toes)) == (24, 33)
    assert toes[..., 1].amin(dim=1).max() < 0.05
    assert np.corrcoef(toes[..., 2].T)[0, 1] < -0.7
