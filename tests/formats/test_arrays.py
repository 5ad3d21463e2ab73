"""Other generators' motion: arrays of joints and features, MDM's results, SMPL's poses and Kimodo's output."""

import os
from pathlib import Path

import numpy as np
import pytest
import roma
import torch
from bodies import X, pose, walk
from formats.test_export import distances
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.formats.body_models import _kimodo_skeleton
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import joints_to_features
from mdm_diffusers.motion.joint_rotations import local_rotations, rotations_of
from mdm_diffusers.rigs.rig import Animation, Rig

WALK = walk(40)[0]
Z_UP = roma.rotvec_to_rotmat(X * torch.pi / 2)
LYING = pose(10, pelvis=-90 * X) - torch.tensor([0, 0.85, 0])
NOD = roma.rotvec_to_rotmat(0.5 * X)


def saved(folder, array):
    np.save(folder / "a.npy", array)
    return folder / "a.npy"


@pytest.mark.parametrize(
    "array",
    [
        torch.cat([WALK, WALK[:, 20:]], dim=1),
        WALK[None].double(),
        WALK.permute(1, 2, 0)[None],
        WALK @ Z_UP.T,
        100 * WALK @ Z_UP.T,
    ],
    ids=["24 joints", "batch", "frames last", "z up", "centimetres"],
)
def test_joints_in_any_convention(tmp_path, array):
    assert distances(load_motion(saved(tmp_path, array)).joints, WALK).max() < 1e-3


def test_lying_stays_lying_and_standing_still_stands(tmp_path):
    lying = LYING - torch.tensor([0, LYING[..., 1].min(), 0])
    assert distances(load_motion(saved(tmp_path, lying)).joints, lying).max() < 1e-3
    assert distances(load_motion(saved(tmp_path, pose(10) @ Z_UP.T)).joints, pose(10)).max() < 1e-3


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.random.default_rng(0).normal(size=(40, 263)), "probably normalised"),
        (np.random.default_rng(0).normal(size=(40, 22, 3)), "do not make a human body"),
        (np.zeros((40, 22, 3)), "do not make a human body"),
        (np.stack([WALK, WALK]), "it has 2 clips"),
        (np.zeros((0, 22, 3)), "empty"),
        ({"poses": np.zeros(3)}, 'no array named "motion"'),
    ],
)
def test_other_arrays_are_refused_with_the_cause(tmp_path, array, message):
    with pytest.raises(ValueError, match=f"a.npy.*{message}"):
        load_motion(saved(tmp_path, array))


def test_features_may_come_as_a_batch(tmp_path):
    features = joints_to_features(WALK)
    assert torch.equal(
        load_motion(saved(tmp_path, features[None])).joints, load_motion(saved(tmp_path, features)).joints
    )


def results():
    motions = np.stack([WALK.numpy(), WALK.flip(0).numpy()]).transpose(0, 2, 3, 1)
    return {"motion": motions, "text": ["walks", "backs"], "lengths": np.array([40, 25]), "num_samples": np.int64(2)}


def test_mdms_results_by_number_or_by_text(tmp_path):
    path = saved(tmp_path, results())
    assert distances(load_motion(path, clip="0").joints, WALK).max() < 1e-3
    assert distances(load_motion(path, clip="backs").joints, WALK.flip(0)[:25]).max() < 1e-3


def test_a_pickle_runs_nothing(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match=r"holds a \w+\.mkdir"):
        load_motion(saved(tmp_path, results() | {"extra": Folder()}), clip="0")
    assert not (tmp_path / "made").exists()


@given(share=st.floats(0, 0.99), kind=st.sampled_from(["npy", "npz"]))
def test_a_file_that_is_cut_off_is_refused(tmp_path_factory, share, kind):
    path = tmp_path_factory.getbasetemp() / f"a.{kind}"
    saved(path.parent, results()) if kind == "npy" else np.savez(path, poses=np.zeros((9, 72)), fps=30)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="Cannot read") as error:
        load_motion(path, clip="0")
    assert "allow_pickle" not in str(error.value)


def nodding():
    rotations = rotations_of(Motion(WALK)).clone()
    rotations[:, sk.HEAD] = rotations[:, sk.HEAD] @ NOD
    return rotations


def degrees(first, second):
    return roma.rotmat_geodesic_distance(first, second).rad2deg()


@pytest.mark.parametrize("up", [torch.eye(3), Z_UP], ids=["y", "z"])
@pytest.mark.parametrize("count", [22, 24, 52, 55])
def test_smpl_poses_keep_their_rotations_and_fingers(tmp_path, count, up):
    local = local_rotations(nodding())
    local[:, 0] = up @ local[:, 0]
    poses = torch.zeros(40, count, 3)
    poses[:, :22] = roma.rotmat_to_rotvec(local)
    poses[:, count - 30 if count > 50 else count :][:, :1, 2] = -1  # the left index finger's first bone
    poses, travel = poses.flatten(1).numpy(), (WALK[:, 0] @ up.T).numpy()
    if count == 22:
        np.savez(
            tmp_path / "a.npz", root_orient=poses[:, :3], pose_body=poses[:, 3:], trans=travel, mocap_frame_rate=20
        )
    else:
        np.savez(tmp_path / "a.npz", poses=poses, trans=travel, mocap_framerate=20.0, markers=np.array([{}]))
    motion = load_motion(tmp_path / "a.npz")
    joints = motion.joints - (motion.joints[0, 0] - WALK[0, 0]) * torch.tensor([1, 0, 1])
    assert distances(joints, WALK).mean() < (0.02 if count == 55 else 0.005)
    assert degrees(motion.rotations[:, sk.HEAD], nodding()[:, sk.HEAD]).max() < 1
    if count > 50:
        bends = degrees(motion.fingers[0, :, :, 0], torch.eye(3))
        assert bends.flatten().argmax() == 1 and abs(bends.max() - 57.3) < 3


def test_smpl_poses_need_a_frame_rate(tmp_path):
    np.savez(tmp_path / "a.npz", poses=np.zeros((60, 72)))
    with pytest.raises(ValueError, match="no usable frame rate"):
        load_motion(tmp_path / "a.npz")
    (tmp_path / "a.mapping.toml").write_text("fps = 60")
    assert (
        distances(load_motion(tmp_path / "a.npz").joints, pose(20) - pose(1)[0, 0] * torch.tensor([1, 0, 1])).max()
        < 0.01
    )


@pytest.mark.parametrize("count", [22, 30, 77])
def test_kimodos_skeletons(tmp_path, count):
    names, parents = _kimodo_skeleton(count)
    soma = "Hips LeftLeg RightLeg Spine1 LeftShin RightShin Spine2 LeftFoot RightFoot Chest LeftToeBase RightToeBase"
    soma += " Neck1 LeftShoulder RightShoulder Head LeftArm RightArm LeftForeArm RightForeArm LeftHand RightHand"
    own = list(range(22)) if count == 22 else [names.index(name) for name in soma.split()]
    assert len(names) == count and (
        count != 77 or (names[39], names[67], parents[19]) == ("RightShoulder", "LeftLeg", 14)
    )
    offsets = torch.tensor([[0.03 * (("LeftHand" in name) - ("RightHand" in name)), 0.002, 0.003] for name in names])
    offsets[own] = sk.T_POSE_BONES
    rotations, translations = torch.eye(3).repeat(40, count, 1, 1), offsets.repeat(40, 1, 1)
    rotations[:, own], translations[:, 0] = local_rotations(nodding()), WALK[:, 0]
    world, positions = Animation(Rig(names, parents, offsets), rotations, translations, 30).world()
    np.savez(tmp_path / "a.npz", posed_joints=positions, global_rot_mats=world, local_rot_mats=rotations)
    motion = load_motion(tmp_path / "a.npz", fps=None)
    assert motion.fps == 30 and distances(motion.joints, WALK).mean() < 0.005
    assert degrees(motion.rotations[:, sk.HEAD], nodding()[:, sk.HEAD]).max() < 1


@pytest.mark.parametrize("fps", [12, 120])
def test_a_gltf_clip_can_keep_its_own_frame_rate(tmp_path, fps):
    assert load_motion(export_motion(Motion(WALK), tmp_path / "a.glb", fps), fps=None).fps == pytest.approx(
        fps, abs=0.01
    )


def test_the_odd_arrays(shared):
    folder = Path(shared, "data/odd-files")
    expected = load_motion(folder / "joints_24.npy").joints
    for name in ("joints_batch.npy", "joints_z_up.npy", "results_dict.npy"):
        found = load_motion(folder / name).joints
        assert distances(found, expected[: len(found)]).max() < 1e-3
    assert load_motion(folder / "smpl_like.npz").joints[:, sk.HEAD, 1].min() > 1.4
