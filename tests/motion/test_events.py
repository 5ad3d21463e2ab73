import pytest
import torch
from bodies import Y, Z, pose, walk

from mdm_diffusers import Motion, find_events, load_motion


def punch(frames=30):
    """The right arm shoots out ahead in a tenth of a second, is straight at 0.6 s, and comes back slowly."""
    out = torch.tensor([0] * 11 + [0.5, 1, *torch.linspace(0.9, 0, frames - 13)])[:, None]
    arms = {"right_shoulder": 80 * (1 - out) * Z + 90 * out * Y, "right_elbow": 120 * (1 - out) * Y}
    return Motion(pose(frames, left_shoulder=-80 * Z, **arms))


@pytest.mark.parametrize("fps", [20, 60])
def test_a_walk_has_a_footstep_as_each_foot_lands(fps):
    events = find_events(Motion(walk(58)[0]).resampled(fps))
    assert [event.part for event in events] == ["right_foot", "left_foot"] * 2 + ["right_foot"]
    assert [event.time for event in events] == pytest.approx([0.5, 1, 1.5, 2, 2.5], abs=0.05)
    assert {event.name for event in events} == {"footstep"}


def test_a_loop_has_the_events_of_one_cycle():
    events = find_events(Motion(walk(60)[0][25:45], cycle=(0, 0.8)))
    assert [event.time for event in events] == pytest.approx([0.25, 0.75], abs=0.05)


def test_a_punch_strikes_once_at_full_reach():
    (event,) = find_events(punch())
    assert (event.name, event.part, event.time) == ("strike", "right_hand", pytest.approx(0.6, abs=0.04))
    assert find_events(punch().mirrored())[0].part == "left_hand"


def test_standing_has_no_events():
    assert find_events(Motion(pose(30))) == find_events(Motion(pose(1))) == []


def test_real_clips(shared):
    library = shared / "data/characters/quaternius_mannequin.glb"
    for clip, part in {"Punch_Jab": "left_hand", "Punch_Cross": "right_hand", "Sword_Attack": "right_hand"}.items():
        assert [event.part for event in find_events(load_motion(library, clip=clip)) if event.name == "strike"] == [
            part
        ]
    walking = load_motion(shared / "data/rigs/accad_Male2_B3_Walk.bvh")
    assert "".join(event.part[0] for event in find_events(walking)) == "rlrlrlrlr"
