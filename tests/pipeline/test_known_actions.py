"""Natural lengths and the warning, with a repertoire of two actions and the real text encoder."""

from dataclasses import replace

import numpy as np
import pytest
from tiny import random_adapter, tiny_pipeline

from mdm_diffusers import Segment, StylizedMotionPipeline
from mdm_diffusers.cli.main import main
from mdm_diffusers.pipeline.known_actions import UnfamiliarPromptWarning
from mdm_diffusers.pipeline.repertoire import KnownAction, Repertoire, embed
from mdm_diffusers.styles.adapter_file import TaughtAction

pytestmark = pytest.mark.filterwarnings("error::mdm_diffusers.pipeline.known_actions.UnfamiliarPromptWarning")
ACTIONS = (
    KnownAction("punch", "Combat", 1.5, True, False, ("throws a punch",)),
    KnownAction("walk", "Moving", 4, False, True, ("walks forward",)),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pipe = tiny_pipeline("sentence-transformers/all-MiniLM-L6-v2", text_dim=384)
    vectors = embed([each.wordings[0] for each in ACTIONS], lambda texts: [*map(np.array, pipe.encode_prompt(texts))])
    pipe.repertoire = Repertoire(ACTIONS, vectors, np.arange(2))
    pipe.save_pretrained(folder := tmp_path_factory.mktemp("known"))
    return folder


@pytest.fixture
def known(folder):
    pipe = StylizedMotionPipeline.from_pretrained(folder)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def lengths(output):
    return [len(motion.joints) for motion in output.motions]


def test_a_prompt_gets_its_actions_length_unless_one_is_given(known, pipe):
    assert lengths(known(["a man throws a hard punch", "someone is walking forward"])) == [30, 80]
    assert lengths(known("throws a punch", 50)) == [50] and lengths(pipe("throws a punch")) == [120]
    assert lengths(known.timeline([Segment("throws a punch"), Segment("walks forward", 25)])) == [55]


def test_an_unfamiliar_prompt_gets_a_warning_unless_an_adapter_teaches_it(known):
    action = replace(random_adapter(known.transformer), name="juggle", action=TaughtAction("juggles three balls", 2))
    known.load_lora_weights(action)
    assert lengths(known(["a clown juggles three balls", "juggling balls", "throws a punch"])) == [40, 40, 30]
    known.disable_lora()
    with pytest.warns(UnfamiliarPromptWarning, match='juggling balls.*"walk", "punch"; `mdm actions`'):
        assert lengths(known("juggling balls")) == [120]


def test_the_command_lists_the_actions(folder, tiny_model, capsys):
    main(["actions", "--model", str(folder)])
    assert capsys.readouterr().out.splitlines()[:2] == ["Combat", "  punch  1.5 s  throws a punch"]
    with pytest.raises(SystemExit, match="no list of its actions"):
        main(["actions", "--model", str(tiny_model)])
