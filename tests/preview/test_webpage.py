"""The exported page and its player, in both browsers."""

import re

import numpy as np
import pytest
from bodies import walk
from browsers import coloured, picture, profile
from looks import LOOKS, green_character

from mdm_diffusers import Motion, export_motion
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.formats.export import export_clips

WALK = Motion(walk(20)[0])
CLIPS = {"walk": WALK, "</script><b>still": Motion(WALK.joints[:1].repeat(7, 1, 1))}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """The page of CLIPS on a character of some look."""
    folder = tmp_path_factory.mktemp("pages")

    def page_of(look):
        if not (path := folder / f"{look}.html").exists():
            hero = load_character(green_character(folder / f"{look}.glb", look))
            export_clips(CLIPS, path, character=hero)
        return path

    return page_of


@pytest.fixture
def page(browser):
    with profile(browser, "file:", has_touch=True) as context:
        yield context.new_page()


def opened(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector("body[aria-busy=false]")
    assert page.get_by_role("status").text_content().startswith("Drag to orbit")
    return page


def test_the_page_is_one_file_whose_title_stays_text(tmp_path):
    text = export_motion(WALK, tmp_path / "&lt;b&gt; $data é.html").read_text(encoding="utf-8")
    assert "<title>&amp;lt;b&amp;gt; $data é</title>" in text
    assert "default-src 'none'" in text and not re.search(r"<[a-z]+ [^<>]*\b(src|href)=", text)


def test_a_page_carries_only_the_decoder_that_it_needs(pages):
    for look, wanted in {"plain": [], "draco": ["draco"], "meshopt": ["meshopt"]}.items():
        assert re.findall(r"THREE\.decoders\.(\w+)=", pages(look).read_text(encoding="utf-8")) == wanted


def test_the_mannequins_left_is_on_the_right(page, tmp_path):
    drawn = picture(opened(page, export_motion(WALK, tmp_path / "a.html")))
    (_, left), (_, right) = coloured(drawn[:200], 0).nonzero(), coloured(drawn[:200], 2).nonzero()
    assert min(len(left), len(right)) > 100 and left.mean() > right.mean()


def test_a_character_looks_the_same_however_its_mesh_is_stored(page, pages):
    def outline(look):
        opened(page, pages(look)).fill("#scrub", "15")
        return coloured(picture(page), 1)

    plain, *others = map(outline, LOOKS)
    assert plain.sum() > 3000
    overlaps = {look: (plain & each).sum() / (plain | each).sum() for look, each in zip(LOOKS[1:], others, strict=True)}
    assert min(overlaps.values()) > 0.9, overlaps


def test_a_body_that_is_called_transparent_still_hides_its_far_side(page, pages):
    plain, blended = (picture(opened(page, pages(look))) for look in ("plain", "blended"))
    assert (np.abs(plain - blended).max(axis=-1) > 10)[coloured(plain, 1)].mean() < 0.01


def test_clips_are_played_by_name_and_by_the_keys(page, pages):
    assert opened(page, pages("plain")).locator("nav button").all_text_contents() == list(CLIPS)
    page.get_by_role("button", name="still").click()
    page.keyboard.press("ArrowRight")
    page.wait_for_selector("#clock:has-text('2 / ')")
    assert int(page.get_attribute("#scrub", "max")) < 8
    page.get_by_role("button", name="walk").click()
    page.keyboard.press(" ")
    page.wait_for_selector("#play:text-is('Pause')")
    page.locator("#clock").filter(has_not_text="0.00 s").wait_for()


def test_a_pinch_zooms(page, pages):
    before = coloured(picture(opened(page, pages("plain"))), 1).sum()
    page.locator("canvas").evaluate("""canvas => {
      canvas.setPointerCapture = () => {};  // which only a real pointer allows
      const touch = (type, pointerId, clientX) => canvas.dispatchEvent(
        new PointerEvent(type, { pointerId, clientX, clientY: 200, pointerType: "touch", bubbles: true }));
      touch("pointerdown", 1, 100), touch("pointerdown", 2, 300), touch("pointermove", 2, 200);
    }""")
    assert coloured(picture(page), 1).sum() / before == pytest.approx(0.25, abs=0.04)
    assert page.locator("canvas").evaluate("canvas => getComputedStyle(canvas).touchAction") == "none"


def test_a_loop_plays_on_over_its_seam_and_a_paused_page_draws_nothing(page, tmp_path):
    opened(page, export_motion(Motion(WALK.joints, cycle=(0, 0.8)), tmp_path / "a.html")).fill("#scrub", "19")
    page.wait_for_selector("#clock:has-text('20 / 20')")
    page.evaluate("() => { window.requestAnimationFrame = callback => window.due = callback; }")
    assert picture(page).any() and page.evaluate("!window.due")
    page.evaluate("document.getElementById('play').click(), due(0)")  # the clock is now stepped by hand
    grab = """time => {
      const gl = document.querySelector("canvas").getContext("webgl2"), row = new Uint8Array(4 * 480 * 60);
      due(time), gl.readPixels(0, 20, 480, 60, gl.RGBA, gl.UNSIGNED_BYTE, row);
      return row.filter((_, index) => index % 4 === 0).join();
    }"""
    early, before, after = (np.array(page.evaluate(grab, time).split(","), int) for time in (1, 49.5, 50.5))
    assert page.locator("#clock").text_content().endswith(" 1 / 20")
    assert np.abs(before - after).mean() < 0.15 * np.abs(before - early).mean()
