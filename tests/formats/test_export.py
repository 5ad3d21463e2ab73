import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pybvh
import pygltflib
import pytest
import torch
from bodies import X, Y, Z, length_error, noisy, pose, turned, walk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from readers import read_bvh
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.formats.render import contact_sheet
from mdm_diffusers.formats.targets import EXTENSIONS, check_output
from mdm_diffusers.formats.video import write_video
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cleanup import clean_up
from mdm_diffusers.preview import mannequin
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Animation, Rig

WALK = walk(40)[0]
NAMES = RIG.names[: sk.NUM_JOINTS]
HEADINGS = [0, 90, 180, 270, pytest.param(torch.linspace(90, 270, 40), id="half turn")]


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("MDM_REQUIRE_ALL") else pytest.skip)(f"{what} is missing")


def bvh_joints(path):
    bvh = pybvh.read_bvh_file(path, world_up="+y")
    return bvh.joint_positions()[:, [bvh.joint_names.index(name) for name in NAMES]] / 100


def distances(first, second):
    return np.linalg.norm(np.asarray(first) - np.asarray(second), axis=-1)


def pixels_of(image, side):
    """The rows and columns that show the left or the right limbs."""
    return np.nonzero(distances(np.asarray(image.convert("RGB"), float), mannequin.PALETTE[side]) < 25)


@pytest.mark.parametrize("heading", HEADINGS)
def test_another_bvh_reader_finds_the_joints(tmp_path, heading):
    joints = clean_up(noisy(turned(WALK, heading), 0.005))
    assert distances(bvh_joints(export_motion(Motion(joints), tmp_path / "a.bvh")), joints).max() < 0.001


@pytest.mark.parametrize("heading", [0, 90, 180, 270, torch.linspace(0, 180, 100)])
def test_another_bvh_reader_finds_the_joints_of_real_motion(tmp_path, shared, heading):
    joints = turned(load_motion(shared / "data/humanml3d/012314_joints.npy").joints[:100], heading)
    assert distances(bvh_joints(export_motion(Motion(joints), tmp_path / "a.bvh")), joints).mean() < 0.01


def test_bvh_rests_in_a_t_pose_and_states_its_frame_time(tmp_path):
    bvh = pybvh.read_bvh_file(export_motion(Motion(WALK), tmp_path / "a.bvh", fps=30))
    rest = bvh.rest_pose_positions()[[bvh.node_index[name] for name in NAMES]] / 100
    assert distances(rest, sk.T_POSE - sk.T_POSE[0]).max() < 1e-5
    assert len(bvh.nodes) == sk.NUM_JOINTS + 5
    assert (bvh.frame_count, bvh.frame_time) == (60, pytest.approx(1 / 30, abs=1e-10))


def test_our_own_bvh_loads_back(tmp_path):
    joints = turned(WALK, 120)
    assert distances(load_motion(export_motion(Motion(joints), tmp_path / "a.bvh")).joints, joints).mean() < 0.01


@given(st.integers(0, 999))
def test_any_animation_is_written_with_continuous_angles(tmp_path_factory, seed):
    rig = Rig(("Root", "Sliding joint", ""), (-1, 0, 1), torch.tensor([[0.0, 0, 0], [1, 2, 3], [0, 1, 0]]))
    spins = noisy(torch.zeros(2, 3, 3), 1, seed).numpy()
    vectors = np.linspace(0, 5, 200)[:, None, None] * spins[0] + spins[1]
    rotations = torch.tensor(Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix()).float().view(200, 3, 3, 3)
    translations = rig.offsets + noisy(torch.zeros(200, 3, 3), 1, seed) * torch.tensor([[1], [1], [0]])
    animation, path = Animation(rig, rotations, translations, 24), tmp_path_factory.mktemp("bvh") / "a.bvh"
    write_bvh(animation, path)
    assert distances(read_bvh(path).world()[1], animation.world()[1]).max() < 1e-3
    assert np.abs(np.diff(np.loadtxt(path.read_text().splitlines()[-200:]), axis=0)).max() < 100


def test_bvh_angles_stay_smooth_through_a_somersault_and_two_turns(tmp_path):
    sweep = torch.linspace(0, 360, 120)[:, None]
    joints = torch.cat([pose(120, pelvis=sweep * X), pose(120, pelvis=2 * sweep * Y), pose(120, pelvis=sweep * Z)]) + Y
    path = export_motion(Motion(joints), tmp_path / "a.bvh")
    assert np.abs(np.diff(np.loadtxt(path.read_text().splitlines()[-360:]), axis=0)).max() < 10
    assert distances(bvh_joints(path), joints).max() < 0.001


def play_glb(path):
    """Times, joint positions and skinned vertices, evaluated as the glTF specification says."""
    document = pygltflib.GLTF2().load(path)

    def read(index):
        accessor = document.accessors[index]
        view = document.bufferViews[accessor.bufferView]
        data = document.binary_blob()[view.byteOffset :][: view.byteLength]
        dtype = {5121: "u1", 5123: "<u2", 5126: "<f4"}[accessor.componentType]
        return np.frombuffer(data, dtype).reshape(accessor.count, -1).copy()

    (clip,), (skin,) = document.animations, document.skins
    tracks = {(c.target.node, c.target.path): read(clip.samplers[c.sampler].output) for c in clip.channels}
    times, world = max((read(sampler.input)[:, 0] for sampler in clip.samplers), key=len), {}
    tracks = {key: values if len(values) == len(times) else values[0] for key, values in tracks.items()}

    def visit(index, parent):
        node, local = document.nodes[index], np.tile(np.eye(4), (len(times), 1, 1))
        local[:, :3, :3] = Rotation.from_quat(tracks.get((index, "rotation"), [0, 0, 0, 1])).as_matrix()
        local[:, :3, 3] = tracks.get((index, "translation"), node.translation or 0)
        world[node.name] = parent @ local
        for child in node.children:
            visit(child, world[node.name])

    for root in document.scenes[document.scene].nodes:
        visit(root, np.eye(4))
    matrices = np.stack([world[document.nodes[joint].name] for joint in skin.joints], axis=1)
    matrices = matrices @ read(skin.inverseBindMatrices).reshape(-1, 4, 4).swapaxes(1, 2)
    vertices = []
    for attributes in (primitive.attributes for primitive in document.meshes[0].primitives):
        points = np.pad(read(attributes.POSITION)[::3], [(0, 0), (0, 1)], constant_values=1)
        joints, weights = read(attributes.JOINTS_0)[::3], read(attributes.WEIGHTS_0)[::3]
        vertices.append(np.einsum("fvkij,vj,vk->fvi", matrices[:, joints, :3], points, weights))
    return times, np.stack([world[name][:, :3, 3] for name in NAMES], axis=1), np.concatenate(vertices, axis=1)


@pytest.mark.parametrize("heading", HEADINGS)
def test_the_glb_moves_its_joints_and_skin(tmp_path, heading):
    joints = turned(WALK, heading)
    times, played, vertices = play_glb(export_motion(Motion(joints), tmp_path / "a.glb"))
    assert times == pytest.approx(np.arange(40) / 20)
    assert distances(played, joints).max() < 0.001
    assert np.abs(vertices[..., 1].min(axis=1)).max() < 0.006
    assert distances(vertices[-1, :, None], played[-1]).min(axis=1).max() < 0.25


@pytest.mark.parametrize(("frames", "fps"), [(40, None), (40, 29.97), (1, None)])
def test_the_khronos_validator_finds_nothing(tmp_path, frames, fps):
    tests = Path(__file__).parents[1]
    require(shutil.which("node") and (tests / "node_modules/gltf-validator").is_dir(), "`npm install` in tests/")
    path = export_motion(Motion(turned(WALK, torch.linspace(0, 720, 40))[:frames]), tmp_path / "a.glb", fps)
    report = subprocess.run(["node", tests / "validate_gltf.js", path], capture_output=True, check=True)
    assert json.loads(report.stdout)["messages"] == []


def test_the_mannequins_limbs_are_rigid_so_that_no_joint_pinches():
    mesh = mannequin.mesh()
    parts = mesh.joints.reshape(len(mannequin.JOINTS), -1)
    limbs = parts[np.isin(mannequin.JOINTS[:, 0], [sk.L_HIP, sk.L_KNEE, sk.L_SHOULDER, sk.L_ELBOW])]
    assert len(limbs) == 4 and not np.ptp(limbs, axis=1).any()


def test_the_mannequin_faces_outwards():
    mesh = mannequin.mesh()
    a, b, c = mesh.positions[mesh.triangles].swapaxes(0, 1)
    areas = np.cross(b - a, c - a)
    outward = (areas * mesh.normals[mesh.triangles].mean(axis=1)).sum(axis=1)
    assert outward.sum() > 0.95 * np.linalg.norm(areas, axis=1).sum()


@pytest.mark.parametrize(("fps", "frames"), [(None, 11), (30, 17)])
def test_mp4_has_the_frames_and_the_rate(tmp_path, fps, frames):
    reader = imageio_ffmpeg.read_frames(str(export_motion(Motion(WALK[:11]), tmp_path / "-a b.mp4", fps)))
    header, *pictures = reader
    assert (header["fps"], len(pictures)) == (fps or 20, frames)
    assert len(pixels_of(Image.frombytes("RGB", header["size"], pictures[-1]), "left")[0]) > 500


@pytest.mark.parametrize(("fps", "seconds"), [(20, 21 / 20), (30, 32 / 30), (24, 25 / 24), (120, 53 / 50)])
def test_gif_keeps_the_duration(tmp_path, fps, seconds):
    with Image.open(write_video([("", Motion(WALK[:21]))], tmp_path / "a.gif", fps, size=(64, 64))) as gif:
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(delays) == pytest.approx(1000 * seconds, abs=5)
    assert min(delays) >= 20


def test_motions_side_by_side_last_as_long_as_the_longest(tmp_path):
    motions = [("short", Motion(WALK[:3])), ("a very long label " * 9, Motion(WALK[:9]))]
    with Image.open(write_video(motions, tmp_path / "a.gif", size=(100, 120))) as gif:
        assert (gif.width, gif.n_frames) == (200, 9)


def test_a_contact_sheet_shows_which_arm_is_raised():
    raised = Motion(pose(3, left_shoulder=80 * Z, right_shoulder=80 * Z))
    sheet = contact_sheet([("left", raised), ("right", raised.mirrored())], columns=2)
    halves = [sheet.crop((0, top, sheet.width, top + sheet.height // 2)) for top in (0, sheet.height // 2)]
    tops = [[pixels_of(half, side)[0].min() for side in ("left", "right")] for half in halves]
    assert tops[0][0] < tops[0][1] - 20
    assert tops[1][1] < tops[1][0] - 20


def test_npy_is_exact_and_keeps_bone_lengths_at_other_rates(tmp_path):
    assert np.array_equal(np.load(export_motion(Motion(WALK), tmp_path / "a.npy")), WALK)
    joints = torch.from_numpy(np.load(export_motion(Motion(WALK), tmp_path / "a.npy", fps=50)))
    assert len(joints) == 100
    assert length_error(joints) < 1e-5


def test_in_place_removes_the_travel_and_keeps_the_sway(tmp_path):
    joints = walk(120)[0]
    still = np.load(export_motion(Motion(joints), tmp_path / "a.npy", in_place=True))
    assert np.abs(still[:, 0, 2]).max() < 0.005
    assert distances(still[20:-20, 0, :2], joints[20:-20, 0, :2]).max() < 0.01
    assert distances(still - still[:, :1], joints - joints[:, :1]).max() < 1e-5


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_the_shortest_motions_export_under_any_letter_case(tmp_path, extension, frames):
    path = tmp_path / "new" / f"a{extension.upper()}"
    assert export_motion(Motion(WALK[:frames].double()), str(path), fps=30, in_place=True) == path
    assert [file for file in path.parent.iterdir() if file.stat().st_size] == [path]


def test_a_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, *args, **kwargs):
        file.write("HIERARCHY")
        raise OSError("full")

    path = tmp_path / "a.bvh"
    path.write_text("old")
    monkeypatch.setattr(np, "savetxt", fill_the_disk)
    with pytest.raises(OSError, match="full"):
        export_motion(Motion(WALK), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "fps", "message"),
    [
        ("a.dae", None, r"\.bvh, \.glb"),
        ("a", None, "extension"),
        ("folder.glb", None, "is a folder"),
        ("file/inside/a.glb", None, "Cannot write"),
        ("a" * 300 + ".glb", None, "Cannot write"),
        *[("a.glb", fps, "between 4 and 240") for fps in (0, 1000, float("nan"))],
    ],
)
def test_bad_targets_are_refused(tmp_path, name, fps, message):
    (tmp_path / "folder.glb").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=message):
        export_motion(Motion(WALK), tmp_path / name, fps)


def test_a_list_of_motions_is_refused(tmp_path):
    with pytest.raises(ValueError, match="one Motion"):
        export_motion([Motion(WALK)], tmp_path / "a.glb")


def test_checking_a_target_leaves_nothing_and_needs_no_torch(tmp_path):
    check_output(tmp_path / "new" / "a.glb", 60)
    assert not list(tmp_path.iterdir())
    code = "import sys, mdm_diffusers.formats.targets; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
