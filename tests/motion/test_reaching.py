"""Hands and feet brought to given places."""

import pytest
import torch
from bodies import length_error, walk
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import Motion
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joins import with_rotations
from mdm_diffusers.motion.joint_rotations import aligned_rotations
from mdm_diffusers.motion.kinematics import TOES
from mdm_diffusers.motion.reaching import TIPS, Goal, reached

STANDING = with_rotations(Motion(walk(1, speed=0, lift=0)[0].repeat(50, 1, 1)))


def miss(motion, goal):
    return (motion.joints[goal.frame, TIPS[goal.limb]] - goal.place).norm()


@given(st.floats(-0.5, 0.5), st.floats(0.1, 1.7), st.floats(0.2, 0.65), st.sampled_from([2, 3]))
def test_a_hand_reaches_anything_nearby_and_the_feet_stay(x, y, z, limb):
    goal = Goal(25, limb, torch.tensor([x, y, z]))
    result = reached(STANDING, [goal])
    assert miss(result, goal) < 0.01 and length_error(result.joints) < 1e-4
    assert (result.joints - STANDING.joints)[:, TOES].norm(dim=-1).max() < 0.01
    assert (result.joints - STANDING.joints)[[0, 10, 40, 49]].abs().max() < 1e-3
    assert (result.rotations - aligned_rotations(result.joints, result.rotations)).abs().max() < 1e-3


def test_the_trunk_takes_part_even_within_an_arms_length():
    result = reached(STANDING, [Goal(25, 3, torch.tensor([-0.2, 1.2, 0.45]))])
    assert (result.joints - STANDING.joints)[25, sk.R_SHOULDER].norm() > 0.04


@pytest.mark.parametrize(
    "goals",
    [
        [(25, 2, (0.25, 2.3, 0.3)), (25, 3, (-0.25, 2.3, 0.3))],
        [(25, 0, (0.1, 0.45, 0.6))],
        [(10, 3, (-0.3, 1, 0.5)), (14, 2, (0.3, 1.3, 0.4)), (18, 3, (-0.1, 1.2, 0.5)), (49, 1, (-0.4, 0.2, 0.2))],
    ],
    ids=["ledge", "step", "several"],
)
def test_goals_are_met_together(goals):
    goals = [Goal(frame, limb, torch.tensor(place)) for frame, limb, place in goals]
    result = reached(STANDING, goals)
    assert max(miss(result, goal) for goal in goals) < 0.015
    assert result.joints.diff(dim=0).norm(dim=-1).max() < 0.35
