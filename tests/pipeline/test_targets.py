"""Places for hands and feet, on a random model: they have to be met whatever it predicts."""

import pytest
import torch
from bodies import walk
from characters import character, play, points, skeleton

from mdm_diffusers import LimbTarget, Motion, Segment
from mdm_diffusers.cli.main import main
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.pipeline.constraints.targets import TargetWarning
from mdm_diffusers.request.readers import parse_target

HANDLE = ("right_hand", -0.2, 1.0, 2.0, 2.0)


@pytest.fixture
def pipe(pipe):
    """Its predictions are noise about a standing pose, rather than a heap on the floor."""
    model = pipe.transformer
    model.feature_mean.copy_(model.representation.encode(Motion(walk(4, speed=0, lift=0)[0]))[0])
    model.feature_std.fill_(0.02)
    return pipe


def seeded():
    return torch.Generator().manual_seed(0)


def miss(motion, frames, joint, place):
    return (motion.joints[frames, joint] - torch.tensor(place)).norm(dim=-1).max()


@pytest.mark.parametrize("tempo", [1, 0.6])
def test_the_body_goes_to_each_target_and_holds_one_that_lasts(pipe, tempo):
    targets = [LimbTarget("left_hand", 2, 1.5, 1, 4.5, until=5), HANDLE]
    motion = pipe("a person walks", targets=targets, tempo=tempo, generator=seeded()).motions[0]
    assert len(motion.joints) == 120 and motion.joints[0, 0, ::2].abs().max() < 0.01
    assert miss(motion, 40, sk.R_WRIST, HANDLE[1:4]) < 0.03
    assert miss(motion, slice(90, 101), sk.L_WRIST, (2, 1.5, 1)) < 0.03


def test_targets_combine_with_a_path_in_a_timeline(pipe):
    segments, path = [Segment("walks", 40), Segment("kicks", 41)], [(0, 0), (0, 1.7, 2), (2, 2, 4)]
    targets = [HANDLE, ("left_foot", 2.3, 0.4, 2, 4)]
    motion = pipe.timeline(segments, seeded(), path=path, targets=targets).motions[0]
    assert max(miss(motion, 40, sk.R_WRIST, HANDLE[1:4]), miss(motion, 80, sk.L_FOOT, (2.3, 0.4, 2))) < 0.03


def test_a_target_that_is_out_of_reach_is_reported(pipe):
    with pytest.warns(TargetWarning, match=r"right hand misses its target at 2 s by \d+ cm"):
        pipe("a person walks", path=[(0, 0), (0, -2, 3)], targets=[HANDLE], generator=seeded())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": []}, "1 to 200 targets"),
        ({"targets": HANDLE}, "each as in"),
        ({"targets": [("nose", 0, 1, 0, 1)]}, "left_foot, right_foot"),
        ({"targets": [("left_hand", 0, -1, 0, 1)]}, "y, in metres"),
        ({"targets": [(*HANDLE, 1)]}, "until"),
        ({"targets": [HANDLE], "num_frames": 20}, "lasts only 1 s"),
        ({"targets": [HANDLE], "loop": True}, "loop"),
        ({"targets": [("left_hand", 0, 1, 30, 1)]}, "too fast"),
    ],
)
def test_bad_targets_are_refused(pipe, arguments, message):
    with pytest.raises(ValueError, match=message):
        pipe("a person walks", **arguments)


def test_a_target_is_read_from_text():
    assert parse_target("Right hand, -0.2,1,2,2") == LimbTarget(*HANDLE)
    with pytest.raises(ValueError, match="is not a target"):
        parse_target("right_hand,1,2")


def test_a_small_characters_own_hand_gets_there(tiny_model, tmp_path):
    hero, output = character(tmp_path / "hero.glb", skeleton(0.25, 0.25)), tmp_path / "out.glb"
    options = ["--target", "right_hand,-0.2,0.7,1,2", "--seed", "0", "--character", hero, "--model", tiny_model]
    main(["generate", "a person walks", "-o", *map(str, [output, *options])])
    hand = torch.as_tensor(points(play(output), ["RightHand"]))[40, 0]
    assert (hand - torch.tensor([-0.2, 0.7, 1])).norm() < 0.03
