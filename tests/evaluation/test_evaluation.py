import csv
import re
import tarfile

import torch
from bodies import turned, walk

from mdm_diffusers import Motion, load_motion
from mdm_diffusers.evaluation.actions import EVERYDAY
from mdm_diffusers.evaluation.body import Body
from mdm_diffusers.evaluation.protocol import wordings
from mdm_diffusers.training.geometric_captions import _PHRASES, captions_for


def words(text):
    return " ".join(re.findall("[a-z]+", text.lower()))


PROMPTS = {
    words(prompt)
    for split in ("validation", "test")
    for group in ("everyday", "unlisted")
    for its in wordings(split)[group].values()
    for prompt in its
}


def passed(joints):
    return {name for name, passes in EVERYDAY.items() if passes(Body(Motion(joints)))}


def test_the_action_tests_tell_directions_apart():
    joints = walk(120)[0]
    assert passed(joints) == passed(turned(joints, 140)) == {"walk forward"}
    assert passed(joints.flip(0)) == {"walk backward"}
    assert passed(joints[:1].expand(120, -1, -1)) == {"stand"}
    circle = turned(walk(120, speed=0)[0] - torch.tensor([1.0, 0, 0]), torch.linspace(0, 300, 120))
    assert {"circle counterclockwise", "turn left"} <= passed(circle)
    assert not {"circle clockwise", "turn right"} & passed(circle)
    assert "circle clockwise" in passed(Motion(circle).mirrored().joints)


def test_no_action_prompt_is_a_caption_by_rule():
    captions = {words(text) for action in _PHRASES for flip in (False, True) for text in captions_for(action, flip)}
    assert len(captions) > 500 and not PROMPTS & captions


def test_no_action_prompt_is_a_written_caption(shared):
    with tarfile.open(shared / "data/cmu.tar.xz") as archive:
        table = next(archive.extractfile(member).read() for member in archive if member.name.endswith("metadata.csv"))
    captions = {words(row["text"]) for row in csv.DictReader(table.decode().splitlines())}
    assert len(captions) > 5000 and not PROMPTS & captions


def real_motions(archive, pattern, folder):
    with tarfile.open(archive) as files:
        for member in (member for member in files if re.search(pattern, member.name)):
            (path := folder / member.name.split("/")[-1]).write_bytes(files.extractfile(member).read())
            yield path.stem.split("_", 2)[-1] if "Male" in path.stem else path.stem, load_motion(path).joints


def test_real_blocks_pass_and_other_moves_of_a_fighter_do_not(shared, tmp_path):
    pattern = "_(Block|Jab|Hook|Bounce|Stand.bvh|Walk.bvh|SwingArms)"
    verdicts = {name: passed(joints) for name, joints in real_motions(shared / "data/accad.tar.xz", pattern, tmp_path)}
    blocks = {name for name in verdicts if "block" in verdicts[name]}
    assert len(verdicts) == 16 and len(blocks) >= 7 and all(name.startswith("Block") for name in blocks)
    assert not {"fall", "get up"} & set().union(*verdicts.values())


def test_a_real_fall_and_a_real_rise_are_told_from_lying_down(shared, tmp_path):
    takes = dict(real_motions(shared / "data/cmu.tar.xz", r"\b(90_18|113_08)\.bvh", tmp_path))
    stretches = takes["90_18"], takes["113_08"][140:], takes["113_08"][:140]
    assert [passed(each) & {"fall", "get up"} for each in stretches] == [{"fall"}, {"get up"}, set()]
