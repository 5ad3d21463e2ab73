"""The starter set, played with the keyboard in the example game. Run with -s to see the figures."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from browsers import launched, profile

from mdm_diffusers.cli.main import main

PAGE = (Path(__file__).parents[1] / "examples/game/index.html").as_uri()
RATE = 60
# The keys that are down, and for how many seconds. Each change is a transition.
SCRIPT = [
    ("", 0.5), ("w", 2), ("w a", 1.5), ("a", 1.5), ("s", 1.5), ("d", 1.5), ("w", 1), ("w Shift", 2), ("a Shift", 1.5),
    ("w", 1.5), ("", 1.5), ("Space", 0.1), ("", 4), ("j", 0.1), ("", 4), ("w", 1.5), ("l", 0.1), ("", 4),
]  # fmt: skip
BONES = ["DEF-toeL", "DEF-toeR", "DEF-handL", "DEF-handR", "DEF-head", "DEF-hips"]
RECORD = """([bones, frames, rate]) => Array.from({ length: frames }, () => {
  game.step(1 / rate);
  const clips = [...game.hero.clips.values()].filter(clip => clip.weight > 0);
  const place = name => game.hero.body.getObjectByName(name).getWorldPosition(new THREE.Vector3()).toArray();
  return { places: bones.map(place), clips: clips.map(clip => clip.name), weights: clips.map(clip => clip.weight) };
})"""


@pytest.fixture(scope="module")
def played(shared, tmp_path_factory):
    """The bones' places (frames, 6, 3), and each frame's clips with their weights."""
    glb, character = tmp_path_factory.mktemp("game") / "hero.glb", shared / "data/characters/quaternius_mannequin.glb"
    main(["clips", "--character", str(character), "--root-motion", "--fps", "30", "-o", str(glb)])
    frames, held = [], set()
    with launched("chromium") as browser, profile(browser, "file:") as context:
        (page := context.new_page()).goto(PAGE)
        page.evaluate("game.paused = true")
        page.set_input_files("input", glb)
        page.wait_for_function("game.hero")
        for keys, seconds in SCRIPT:
            for key in held ^ set(keys.split()):
                (page.keyboard.up if key in held else page.keyboard.down)(key)
            held = set(keys.split())
            frames += page.evaluate(RECORD, [BONES, round(seconds * RATE), RATE])
    weights = [dict(zip(frame["clips"], frame["weights"], strict=True)) for frame in frames]
    return np.array([frame["places"] for frame in frames]), weights


def is_changing(weights):
    """For each frame but the first: whether one clip is giving way to another."""
    return np.array([first != second for first, second in pairwise(weights)])


def test_the_keys_move_the_hero_and_start_its_actions(played):
    places, weights = played
    ends = np.cumsum([round(seconds * RATE) for _, seconds in SCRIPT]) - 1
    velocities = (places[ends, -1] - places[ends - RATE // 2, -1])[:, ::2] * 2
    angles = np.degrees(np.arctan2(*velocities[1:9].T))
    assert np.abs((angles - [0, 45, 90, 180, -90, 0, 0, 90] + 180) % 360 - 180).max() < 20
    assert np.linalg.norm(velocities[7]) > 1.5 * np.linalg.norm(velocities[1]) > 0.75
    assert {"jump", "punch", "slash"} <= {name for each in weights for name in each} and weights[-1] == {"idle": 1}
    assert max(abs(sum(each.values()) - 1) for each in weights) < 1e-6


def test_planted_feet_hardly_slide(played):
    places, weights = played
    toes, changing = places[:, :2], is_changing(weights)
    is_down = np.maximum(toes[1:, :, 1], toes[:-1, :, 1]) < toes[0, :, 1] + 0.01
    speeds = np.where(is_down, np.linalg.norm(np.diff(toes[..., ::2], axis=0), axis=-1) * RATE, np.inf).min(axis=1)
    steady, during = (speeds[np.isfinite(speeds) & each] for each in (~changing, changing))
    each_change = during.sum() / RATE / (np.diff(changing.astype(int)) > 0).sum()
    print(f"\nSlide: {100 * steady.mean():.1f} cm/s within clips; {100 * each_change:.1f} cm in a transition")
    assert len(steady) > len(speeds) / 2 and steady.mean() < 0.05 and each_change < 0.08


def test_nothing_pops_at_a_transition(played):
    places, weights = played
    jolts, changing = np.linalg.norm(np.diff(places, 2, axis=0), axis=-1).max(axis=1), is_changing(weights)
    during = changing[1:] | changing[:-1]
    has_gait = np.array([any(name.startswith(("walk", "run")) for name in each) for each in weights[1:-1]])
    returns = during & ~has_gait & (np.diff([each.get("idle", 0) for each in weights])[1:] > 0)
    worst, usual, last = (100 * jolts[each].max() for each in (during, ~during, returns))
    print(f"\nLargest jolt: {worst:.1f} cm in transitions, {usual:.1f} within clips, {last:.2f} as an action ends")
    assert worst < 2 * usual and last < 0.5
