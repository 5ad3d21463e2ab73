"""Where a motion goes and how far it turns."""

import pytest
import roma
import torch
from bodies import Z, turned, walk

from mdm_diffusers import Motion
from mdm_diffusers.motion.course import net_turn, travel

STANDING = walk(1, speed=0)[0].repeat(41, 1, 1)
PROGRESS = torch.linspace(-0.1, 1.1, 41).clamp(0, 1)


def test_travel_is_measured_to_the_left_of_ahead():
    assert travel(Motion(turned(walk(21)[0], 120))) == pytest.approx((0.8, 120), abs=0.01)


@pytest.mark.parametrize("degrees", [0, -94, 360])
def test_a_whole_spin_counts_as_one(degrees):
    assert net_turn(Motion(turned(STANDING, degrees * PROGRESS))) == pytest.approx(degrees, abs=1)


def test_a_cartwheel_is_no_turn():
    rolls = roma.rotvec_to_rotmat(2 * torch.pi * PROGRESS[:, None] * Z)
    assert abs(net_turn(Motion(turned(STANDING, 5) @ rolls.mT))) < 1
