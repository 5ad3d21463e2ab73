"""One performance on many rigs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bodies import walk
from hypothesis import given
from hypothesis import strategies as st
from readers import read_bvh
from rig_catalogue import MIXAMO, RIGS
from rig_generator import Z_UP, Joint, nameless, skeleton, truth, turn, write_rig
from scipy.spatial.transform import Rotation

from mdm_diffusers import Motion, export_motion, load_motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.rigs.humanoid import recognise
from mdm_diffusers.rigs.mapping import RigMapping
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.t_pose import LIMB_BONES

pytestmark = pytest.mark.filterwarnings("ignore:Gimbal lock")
QUARTER_TURNS = list(Rotation.create_group("O").as_matrix().round())
LIMBS = ("upper_arm", "forearm", "hand", "thigh", "shin", "foot")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rigs") / "take.bvh"


def imported(path, spec, action="walk"):
    return load_motion(write_rig(path, spec, action=action)).joints


def gap(joints, expected):
    """The mean distance between joints, with both starting at the origin. Another rate may lose or add a frame."""
    assert abs(len(expected) - len(joints)) <= 1
    difference = joints[: len(expected)] - expected[: len(joints)]
    return (difference - difference[0, sk.PELVIS] * torch.tensor([1, 0, 1])).norm(dim=-1).mean()


@pytest.mark.parametrize("rig", RIGS)
def test_every_rig_gives_the_performance(path, rig):
    spec = RIGS[rig]
    assert gap(imported(path, spec), truth()) < 0.03
    animation = read_bvh(path)
    found = {part: animation.rig.names[joint] for part, joint in recognise(animation).body.parts().items()}
    expected = {f"{side}_{part}": spec.joint(f"{side}_{part}") for side in ("left", "right") for part in LIMBS}
    expected |= {"chest": spec.trunk.split("|")[1].split()[-1], "head": spec.trunk.split()[-1]}
    for part, name in expected.items():
        assert found[part].partition("#")[0] == spec.name.partition("#")[0].format(name=name)


@pytest.mark.parametrize("action", ["lie", "crawl", "in place"])
@pytest.mark.parametrize("rig", ["accad", "fair1", "smpl", "kinect", "bandai", "vrm", "rigify"])
def test_a_body_on_the_floor_stays_there(path, rig, action):
    joints = imported(path, RIGS[rig], action)
    assert gap(joints, imported(path, MIXAMO, action)) < 0.03
    assert (joints - truth(action=action))[:, sk.HEAD, 1].abs().max() < 0.1


# Without names a mirror image is simply another performance, and Rigify's loose limbs belong to nothing.
@pytest.mark.parametrize("rig", sorted(RIGS.keys() - {"kinect", "mmd", "rigify"}))
def test_shape_alone_is_enough(path, rig):
    assert gap(imported(path, nameless(RIGS[rig])), truth()) < 0.03


@given(
    world=st.sampled_from(QUARTER_TURNS),
    mirror=st.sampled_from([1, -1]),
    unit=st.floats(0.001, 10),
    floor=st.floats(-2, 2),
    fps=st.sampled_from([12, 24, 25, 29.97, 60, 144, 240]),
    order=st.permutations("XYZ").map("".join),
    rest=st.sampled_from(["T", "A", "down"]),
    calibration=st.integers(0, 4),
)
def test_axes_units_and_rates_make_no_difference(path, world, mirror, order, **rest):
    spec = replace(MIXAMO, world=world * mirror, orders=order, **rest)
    assert gap(imported(path, spec), imported(path, MIXAMO)) < 0.005


@pytest.mark.parametrize("tilt", [Z_UP, Z_UP.T, turn(0, 0, 90), turn(0, 0, -90)])
@pytest.mark.parametrize("rest", ["T", "X"])
@pytest.mark.parametrize("action", ["walk", "in place"])
def test_the_motion_may_have_another_up_than_the_rest_pose(path, tilt, rest, action):
    assert gap(imported(path, replace(MIXAMO, tilt=tilt, rest=rest), action), truth(action=action)) < 0.03


def test_a_floor_away_from_zero_still_shows_which_way_is_up(path):
    """A walk on the spot, whose motion alone is Z-up, with the hips at the origin."""
    animation = read_bvh(export_motion(Motion(walk(40)[0]), path, in_place=True, overwrite=True))
    animation.rotations[:, 0] = (tilt := torch.tensor(Z_UP).float()) @ animation.rotations[:, 0]
    animation.translations[:, 0] = (animation.translations[:, 0] - animation.translations[0, 0]) @ tilt.T
    assert recognise(animation).axes[2, 1] > 0.999


def test_the_rest_pose_is_left_out_even_if_the_steps_after_it_are_as_long(path):
    spec = replace(MIXAMO, fps=12, rest="A")
    assert gap(imported(path, replace(spec, calibration=1)), imported(path, spec)) < 1e-4


@given(
    extras=st.sets(
        st.sampled_from(
            ["fingers", "twists", "twist_leaves", "connectors", "ik", "prop", "clothes", "palms", "end_joints"]
        )
    ),
    named=st.booleans(),
)
def test_other_bones_make_no_difference(path, extras, named):
    spec = replace(MIXAMO, extras=" ".join(sorted(extras)))
    assert gap(imported(path, spec if named else nameless(spec)), imported(path, MIXAMO)) < 0.005


@given(rest=st.sampled_from(["T", "A", "down", "X"]), missing=st.sets(st.sampled_from(["neck", "collars", "toes"])))
def test_parts_may_be_missing(path, rest, missing):
    trunk = MIXAMO.trunk.replace("Neck", "" if "neck" in missing else "Neck")
    limbs = MIXAMO.limbs.split()
    limbs[0], limbs[-1] = "-" if "collars" in missing else limbs[0], "-" if "toes" in missing else limbs[-1]
    spec = replace(MIXAMO, trunk=trunk, limbs=" ".join(limbs), rest=rest, extras="no_feet" * ("toes" in missing))
    assert gap(imported(path, spec), truth()) < 0.03


@pytest.mark.parametrize("rig", ["cmu_biped", "unreal", "lafan1", "kinect", "daz_genesis"])
def test_the_t_pose_is_a_t_pose(path, rig):
    animation = read_bvh(write_rig(path, RIGS[rig]))
    found, rig = recognise(animation), animation.rig
    local = torch.cat([found.t_pose[:1], found.t_pose[list(rig.parents[1:])].mT @ found.t_pose[1:]])
    pose = Animation(rig, local[None], rig.offsets[None], 1).world()[1][0] @ found.axes
    for limb, bones in zip(found.body.legs + found.body.arms, LIMB_BONES, strict=True):
        directions = pose[[limb.upper, limb.middle, limb.lower]].diff(dim=0)
        assert torch.cosine_similarity(directions, sk.T_POSE_BONES[list(bones)]).min() > 0.9999


def creature(*branches):
    """Joints from (name, parent, place, steps): a chain that starts at `place`. Off the midline it has a twin."""
    joints = [Joint("Hips", -1, np.array([0, 0.6, 0]), "pelvis")]
    for name, parent, place, steps in branches:
        for side, mirror in (("Left", 1), ("Right", -1)) if place[0] else (("", 1),):
            for i, point in enumerate(np.cumsum([place, *steps], axis=0) * (mirror, 1, 1)):
                label = side + name.split()[i % len(name.split())] if i < len(steps) else ""
                joints.append(Joint(label, len(joints) - 1 if i else parent, point, "pelvis"))
    return joints


LEG = [(0, -0.25, 0.05), (0, -0.25, -0.05), (0, -0.08, 0.05), (0, 0, 0.04)]
CREATURES = {
    "dog with a person's names": creature(
        ("Spine Spine1 Neck Head", 0, (0, 0.6, 0.3), [(0, 0, 0.3), (0, 0.1, 0.1), (0, 0.05, 0.1), (0, 0, 0.15)]),
        ("Arm ForeArm Hand Finger", 2, (0.1, 0.58, 0.6), LEG),
        ("UpLeg Leg Foot Toe", 0, (0.1, 0.58, 0), LEG),
        ("Tail", 0, (0, 0.6, -0.1), [(0, 0, -0.1)] * 3),
    ),
    "spider": creature(
        ("Body Body Body Head", 0, (0, 0.6, 0.1), [(0, 0, 0.1)] * 4),
        *[("Limb", i, (0.1, 0.6, 0.1 * i), [(0.1, 0.05, z), (0.1, -0.1, z), (0, -0.1, 0)])
          for i, z in enumerate((-0.4, -0.1, 0.1, 0.4))],
    ),
    "hand": creature(*[("Finger", 0, (0, 0.7, z), [(0, 0.04, 0), (0, 0.03, 0)] * 2) for z in np.arange(5) / 50]),
    "chain": creature(("Link", 0, (0, 0.7, 0), [(0, 0.1, 0)] * 20)),
    "pair of legs": creature(("UpLeg Leg Foot Toe", 0, (0.1, 0.58, 0), LEG)),
    "point": creature(("Link", 0, (0, 0.6, 0), [(0, 0, 0)] * 3)),
}  # fmt: skip


@pytest.mark.parametrize("spec", [MIXAMO, nameless(MIXAMO)], ids=["named", "nameless"])
@pytest.mark.parametrize("name", CREATURES)
def test_other_creatures_are_refused(path, name, spec):
    with pytest.raises(ValueError, match=r"take\.bvh: its skeleton does not look like a person.*mapping file"):
        load_motion(write_rig(path, spec, joints=CREATURES[name]))


def test_a_rest_pose_that_is_not_a_body_cannot_stand_alone(path):
    animation = read_bvh(write_rig(path, RIGS["lafan1"]))
    with pytest.raises(ValueError, match="does not look like a person"):
        recognise(animation.rig.at_rest())
    with pytest.raises(ValueError, match="rest pose is not a standing person"):
        recognise(animation.rig.at_rest(), RigMapping(joints=recognise(animation).body.parts()))


def test_a_cartoon_keeps_its_knees_together_and_its_feet_down(path):
    joints = skeleton(MIXAMO)
    for joint in joints:
        joint.place = joint.place * (2, 1, 1) + (0, 1.5 * max(0, joint.place[1] - 0.96), 0)
    motion = load_motion(write_rig(path, MIXAMO, joints=joints)).joints
    assert gap(motion, truth()) < 0.03
