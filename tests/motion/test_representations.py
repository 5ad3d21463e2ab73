import pytest
import roma
import torch
from bodies import walk
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import MDMTransformer, Motion
from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import world_rotations
from mdm_diffusers.motion.representations import REPRESENTATIONS, facing


def waving_walk(frames=40):
    """A walk whose head and right hand turn in a way that its positions do not show."""
    joints, _ = walk(frames)
    rotations = world_rotations(joints)
    turn = torch.linspace(-1, 1, frames)[:, None] * torch.tensor([0.3, 1, 0])
    rotations[:, [sk.HEAD, sk.R_WRIST]] @= roma.rotvec_to_rotmat(turn)[:, None]
    return Motion(joints, rotations=rotations)


@pytest.mark.parametrize("name", REPRESENTATIONS)
@given(heading=st.floats(-3, 3), x=st.floats(-20, 20))
def test_features_do_not_depend_on_where_a_motion_is(name, heading, x):
    motion, encode = waving_walk(), REPRESENTATIONS[name].encode
    columns = torch.ones(263, dtype=torch.bool)
    columns[ft.ROTATIONS] = name == "rotations"  # the official ones are measured from the first frame's facing
    moved = encode(motion.moved(heading, (x, 0, 1)))
    torch.testing.assert_close(moved[:, columns], encode(motion)[:, columns], atol=1e-3, rtol=0)


def test_true_rotations_come_back_from_their_features():
    motion, representation = waving_walk(), REPRESENTATIONS["rotations"]
    decoded = representation.decode(representation.encode(motion))
    decoded = decoded.moved(facing(motion.rotations)[0], motion.joints[0, 0] * torch.tensor([1, 0, 1]))
    torch.testing.assert_close(decoded.joints, motion.joints, atol=2e-3, rtol=0)
    assert roma.rotmat_geodesic_distance(decoded.rotations, motion.rotations).max().rad2deg() < 1


@pytest.mark.parametrize("name", REPRESENTATIONS)
@pytest.mark.parametrize("frames", [1, 2, 9])
def test_every_frame_has_features(name, frames):
    representation = REPRESENTATIONS[name]
    assert len(representation.decode(representation.encode(waving_walk().cropped(0, frames))).joints) == frames


def test_the_facing_holds_through_a_somersault():
    pitch = roma.rotvec_to_rotmat(torch.linspace(0, 2 * torch.pi, 30)[:, None] * torch.tensor([1.0, 0, 0]))
    rotations = roma.rotvec_to_rotmat(torch.tensor([0, 0.7, 0])) @ pitch[:, None].expand(-1, 22, 3, 3)
    torch.testing.assert_close(facing(rotations), torch.full((30,), 0.7), atol=1e-3, rtol=0)


def test_a_model_names_its_representation(tmp_path):
    sizes = {"latent_dim": 8, "num_layers": 1, "num_heads": 1, "ff_size": 8}
    assert MDMTransformer(**sizes).representation is REPRESENTATIONS["humanml3d"]
    MDMTransformer(**sizes, representation="rotations").save_pretrained(tmp_path)
    assert MDMTransformer.from_pretrained(tmp_path).representation is REPRESENTATIONS["rotations"]
    with pytest.raises(ValueError, match="Upgrade"):
        MDMTransformer(**sizes, representation="quaternions")
