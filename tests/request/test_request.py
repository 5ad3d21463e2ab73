"""A request checks itself, and reads styles as the docs write them."""

import subprocess
import sys

import pytest

from mdm_diffusers import Clip, Request, Segment
from mdm_diffusers.request import Edit, FollowPath, KeepPace

WALK = [Segment("a person walks", 20)]


@pytest.mark.parametrize("style", ["old + drunk:0.5", "old+drunk: 0,5", ["old", "drunk:.5"], {"old": 1, "drunk": 0.5}])
def test_styles_take_strengths_in_every_form(style):
    assert Clip("a", "walks", style).request().segments[0].strengths == {"old": 1, "drunk": 0.5}


def test_a_folder_may_have_a_plus_in_its_name(tmp_path):
    (folder := tmp_path / "a+b").mkdir()
    assert Segment("walks", style=f"{folder}:0.5").strengths == {str(folder): 0.5}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Segment("walks", style="old:50"), "strength must be from -2.0 to 2.0"),
        (lambda: Request([Segment(" ")]), "prompt is empty"),
        (lambda: Request(WALK, [KeepPace(1), FollowPath([(0, 1)])]), "only one"),
        (lambda: Request(WALK, [Edit("clip")], loop=True), "only one"),
        (lambda: Request(WALK, ["fast"]), "constraints is a list"),
        (lambda: Request(WALK, seed=-1), "seed must be"),
        (lambda: Request(WALK * 4000), "1 to 72000"),
    ],
)
def test_what_cannot_be_made_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_equal_requests_are_one_key():
    assert len({Request([Segment("walks", 9, {"old": 1})], [KeepPace(1)]) for _ in range(2)}) == 1


def test_a_request_needs_no_torch():
    script = (
        "import sys; from mdm_diffusers import Clip; Clip('a', 'walks', 'old:0.5'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
