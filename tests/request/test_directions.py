"""The direction that a prompt names."""

import pytest

from mdm_diffusers.request.directions import asks_to_turn, directed, direction_in

NAMED = {
    "strafe right": -90,
    "Run_Strafe_Left": 90,
    "a person sidesteps to their left": 90,
    "walk bwd": 180,
    "a person backs away": 180,
    "backpedal": 180,
    "dodge back": 180,
    "diagonal left": 45,
    "back diagonal right": -135,
    "a person runs forward and to the right": -45,
    "a person walks backwards, waving the left hand": 180,
    "walks forward with their hands behind their back": 0,
    "walks left while looking around": 90,
}
UNNAMED = [
    "a person walks",
    "a person kicks with the right leg",
    "hops on the left foot",
    "walks leaning to the left",
    "a person walks and turns left",
    "walks in a circle to the right",
    "walks back and forth",
    "steps left and right",
    "walks forward, then left",
    "death backward",
    "walks in <left> style",
]


@pytest.mark.parametrize(("prompt", "degrees"), [*NAMED.items(), *dict.fromkeys(UNNAMED).items()])
def test_only_one_plain_way_of_travel_is_a_direction(prompt, degrees):
    assert direction_in(prompt) == degrees


@pytest.mark.parametrize("prompt", ["walk", "A person walks forward.", "strafe left", "runs, waving the right hand"])
@pytest.mark.parametrize("degrees", [-135, -90, -45, 45, 90, 135, 180])
def test_a_prompt_is_reworded_to_name_any_direction(prompt, degrees):
    assert direction_in(reworded := directed(prompt, degrees)) == degrees
    assert ("right hand" in reworded) == ("right hand" in prompt)


def test_turning_is_asked_for_in_words():
    assert all(map(asks_to_turn, ["turn left", "Spin attack", "walks around", "a 180 jump"]))
    assert not any(map(asks_to_turn, ["jump", "look around", "returns to idle", "roundhouse kick"]))
