import numpy as np
import pytest
import torch
from bodies import turned, walk
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from mdm_diffusers import Motion
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion.rotations import arc, rotate

directions = st.tuples(*[st.integers(-3, 3)] * 3).filter(any).map(lambda xyz: torch.tensor(xyz).float())


def test_features_match_the_official_code(shared):
    clip = load_file(shared / "reference/expected/features.safetensors")
    torch.testing.assert_close(
        ft.joints_to_features(clip["clip.input_joints"]), clip["clip.features"], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(ft.features_to_joints(clip["clip.features"]), clip["clip.joints"], atol=1e-4, rtol=0)


def test_humanml3d_check_sample_decodes_to_its_joints(shared):
    joints, features = (np.load(shared / f"data/humanml3d/012314_{kind}.npy") for kind in ("joints", "features"))
    np.testing.assert_allclose(ft.features_to_joints(torch.from_numpy(features)), joints, atol=1e-4)


@given(heading=st.floats(-180, 180), x=st.floats(-20, 20), size=st.floats(0.5, 100))
def test_features_ignore_heading_place_and_size(heading, x, size):
    joints = walk(20)[0]
    moved = (turned(joints, heading) + torch.tensor([x, 0.3, -x])) * size
    torch.testing.assert_close(ft.joints_to_features(moved), ft.joints_to_features(joints), atol=1e-3, rtol=0)


@given(turn=st.floats(-720, 720))
def test_joints_survive_the_round_trip_through_any_turn(turn):
    joints = turned(walk(80)[0], torch.linspace(0, turn, 80))
    back = ft.features_to_joints(ft.joints_to_features(joints, keep_floor=True))
    points, expected = back[::9].flatten(0, 1).double(), joints[:-1:9].flatten(0, 1).double()
    torch.testing.assert_close(torch.cdist(points, points), torch.cdist(expected, expected), atol=1e-4, rtol=0)
    torch.testing.assert_close(back[..., 1], joints[:-1, :, 1], atol=1e-4, rtol=0)


def test_the_parts_are_the_official_editing_masks():
    assert [(part == ft.FEATURE_PARTS).sum() for part in (ft.TRAJECTORY, ft.LOWER_BODY, ft.UPPER_BODY)] == [3, 104, 156]


@given(directions, directions)
def test_arc_turns_one_direction_into_the_other(source, target):
    rotation = arc(source, target)
    torch.testing.assert_close(rotate(rotation, source / source.norm()), target / target.norm())
    torch.testing.assert_close(rotation.det(), torch.tensor(1.0))


@given(st.sampled_from([40, 60, 120, 240]))
def test_resampling_up_and_back_changes_nothing(fps):
    motion = Motion(walk(21)[0])
    assert len(motion.resampled(fps).joints) == int(1.05 * fps + 0.5)
    torch.testing.assert_close(motion.resampled(fps).resampled(20).joints, motion.joints)


@pytest.mark.parametrize(
    ("joints", "fps"),
    [
        (torch.zeros(4, 21, 3), 20),
        (torch.zeros(0, 22, 3), 20),
        (torch.zeros(1, 22, 3) / 0, 20),
        (torch.zeros(1, 22, 3), 0),
    ],
)
def test_a_motion_refuses_what_is_not_one(joints, fps):
    with pytest.raises(ValueError):
        Motion(joints, fps)
