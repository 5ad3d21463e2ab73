"""The studio as its user meets it, in both browsers."""

import base64
import json
import shutil
import threading
from dataclasses import replace
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from browsers import DOWNLOADS, coloured, picture, profile, require
from characters import character, play, skeleton
from formats.test_vrm import avatar
from looks import green_character
from test_studio_api import same, until
from tiny import random_adapter

from mdm_diffusers import Segment, export_motion, load_motion
from mdm_diffusers.formats.export import export_clips
from mdm_diffusers.formats.fbx import blender_command, read_fbx
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.pipeline.clip_set import generate_clips
from mdm_diffusers.pipeline.repertoire import KnownAction, Match
from mdm_diffusers.request.clips import STARTER, Clip, read_manifest
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, TaughtAction

CLIPS = [
    {"name": "idle", "prompt": "a person stands", "seconds": "1", "seed": "1"},
    {"name": "hop", "prompt": "a person hops", "seconds": "0.8", "seed": "2"},
]
WORK = {"prompt": "a person walks", "seconds": "1", "seed": "3", "format": ".npy", "fps": "20", "clips": CLIPS}


class Page:
    """Playwright's page, whose steps return once the stage has caught up."""

    def __init__(self, page, folder):
        self._page, self._folder = page, folder

    def __getattr__(self, name):
        def step(*arguments, **options):
            getattr(self._page, name)(*arguments, **options)
            return self.settled()

        steps = ("click", "check", "select_option", "set_input_files", "press", "goto", "reload")
        return step if name in steps else getattr(self._page, name)

    def settled(self):
        self.wait_for_selector("body:not([aria-busy=true]) #stage[aria-busy=false]:not(:has([aria-busy=true]))")
        return self

    def type(self, selector, value):
        """Replace a field's text key by key, and stay in it. In Firefox, `fill` is not taken for typing."""
        self.locator(selector).press("ControlOrMeta+a")
        self.keyboard.press("Backspace")
        self.keyboard.type(str(value))
        return self

    def enter(self, selector, value):
        return self.type(selector, value).press(selector, "Tab")

    def tab(self, mode):
        return self.check(f"[name=mode][value={mode}]")

    def pick(self, label):
        return self.click(f"#styles button:has(:text-is('{label}'))")

    def texts(self, selector):
        return self.locator(selector).all_text_contents()

    def frames(self):
        return int(self.get_attribute("#scrub", "max")) + 1

    def picture(self):
        return picture(self)[48:]  # below the captions

    def download(self, button="#download"):
        """The file that the browser saves."""
        if self.context.browser.browser_type.name == "chromium":
            with self.expect_download() as event:
                self._page.click(button)
            return shutil.copy(event.value.path(), self._folder / event.value.suggested_filename)
        self._page.click(button)  # Firefox does not tell Playwright of a blob's download
        saved = until(lambda: len(found := [*DOWNLOADS.glob("*")]) == 1 and is_whole(found[0]) and found[0])
        return shutil.move(saved, self._folder / saved.name)

    def joints(self):
        return np.load(self.download())

    def drop(self, selector, files):
        """Drop a folder, or files if it is a list. Scripts cannot make a real drag of a folder, so it is described."""

        def described(path):
            if path.is_dir():
                return {"name": path.name, "children": [*map(described, sorted(path.iterdir()))]}
            return {"name": path.name, "base64": base64.b64encode(path.read_bytes()).decode()}

        script = """(input, dropped) => {
          const fileOf = ({ name, base64 = "" }) => new File([Uint8Array.fromBase64(base64)], name);
          const entryOf = (item, above) => ({
            fullPath: `${above}/${item.name}`, isFile: !item.children, isDirectory: !!item.children,
            file: done => done(fileOf(item)),
            createReader: (left = item.children.map(child => entryOf(child, `${above}/${item.name}`))) =>
              ({ readEntries: done => done(left.splice(0, 1)) }),
          });
          const items = dropped.map(item =>
            ({ kind: "file", getAsFile: () => fileOf(item), webkitGetAsEntry: () => entryOf(item, "") }));
          const dataTransfer = { items, types: ["Files"] };
          input.dispatchEvent(Object.assign(new Event("drop", { bubbles: true, cancelable: true }), { dataTransfer }));
        }"""
        self.locator(selector).evaluate(script, [*map(described, files if isinstance(files, list) else [files])])
        return self.settled()


@pytest.fixture
def visit(browser, studio, tmp_path):
    """Opens the studio in one profile, in which it has been left with this work."""

    def open_page(**work):
        page = context.new_page()
        page.goto(f"{studio.url}studio.css")
        page.evaluate("text => localStorage['mdm-studio-1-work'] ??= text", json.dumps({"work": WORK | work}))
        return Page(page, tmp_path).goto(studio.url)

    with profile(browser, studio.url, (760, 520)) as context:
        yield open_page


@pytest.fixture
def runs(studio, files, monkeypatch):
    """Training that takes no time but waits to be told to `end`, and gives Ann's style. Lists each run's clips."""
    runs = SimpleNamespace(started=[], end=(end := threading.Event()), result=files / "ann.safetensors")

    def train(self):
        (folder,) = self._config.data
        names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))
        runs.started.append(SimpleNamespace(config=self._config, names=names, stopping=self._stopping))
        self.status |= {"stage": "training", "step": 1}
        until(lambda: end.is_set() or self._stopping.is_set())
        if end.is_set():
            self._config.output.mkdir()
            shutil.copy(runs.result, self._config.output / WEIGHT_NAME)

    monkeypatch.setattr("mdm_diffusers.studio.training.Training._follow_process", train)
    yield runs
    end.set()


def is_whole(download):
    return download.suffix != ".part" and download.stat().st_size


def difference(a, b):
    return (np.abs(a - b).max(axis=-1) > 40).mean()


def animations(path):
    """A GLB's clips and their keys. Its bytes also say where its character lay."""
    document = Gltf.read(path)
    clips = document.json["animations"]
    return clips, [document.array(each["output"]).tobytes() for clip in clips for each in clip["samplers"]]


def start_training(page, files):
    page.set_input_files("#lesson-clips", files / "a walk.bvh").enter("#name", "mine").click("#start")
    page.wait_for_selector("#status:has-text('Step 1')")
    return page


def test_a_download_right_after_a_change_has_the_change(visit, expected):
    page = visit()
    page.type("#seconds", "1.5")
    assert same(page.joints(), expected(num_frames=30)) and page.frames() == 30
    page.type("#prompt", "a person jumps")
    assert same(page.joints(), expected(prompt="a person jumps", num_frames=30))
    page.tab("set").select_option("#format", ".glb").locator("#add-clip").click()
    page.keyboard.type("new")
    assert clip_names(Gltf.read(page.download())) == ["idle", "hop", "new"]


def test_what_is_typed_while_a_download_waits_for_the_stage_is_in_neither(visit, expected):
    page = visit().type("#seconds", "1.5")
    page.evaluate("""() => {
      const send = fetch, seed = document.getElementById("seed");
      window.fetch = async (address, options) => {
        if (address.endsWith("preview")) {
          while (!document.getElementById("download").disabled) await new Promise(done => setTimeout(done));
          seed.value = "99";
          seed.dispatchEvent(new Event("input", { bubbles: true }));
        }
        return send(address, options);
      };
    }""")
    assert same(page.joints(), expected(num_frames=30)) and page.input_value("#seed") == "99"


def test_a_refused_change_stays_refused_and_a_new_character_is_still_shown(visit, expected, files):
    page, asked = visit().enter("#prompt", ""), []
    page.on("request", lambda request: asked.append(request.url))
    page.click("#download").set_input_files("#character", files / "hero.glb")
    assert "The prompt is empty" in page.text_content("#message")
    page.evaluate("document.getElementById('stage').classList.remove('refused')")  # which dims it
    assert coloured(page.picture(), 1).sum() > 1000
    page.type("#prompt", "a person walks")
    assert same(page.joints(), expected()) and not page.text_content("#message")
    assert sum(url.endswith("export") for url in asked) == 1


def test_styles_are_blended_beside_the_unstyled_take_without_sending_the_character_again(visit, expected, files):
    page, asked = visit(), []
    page.on("request", lambda request: asked.append(request.url.rsplit("/", 1)[1]))
    page.pick("odd").pick("even").get_by_role("slider", name="even").fill("0.5")
    assert page.settled().texts(".views b") == ["Unstyled", "odd + even 0.5"]
    assert [name for name in asked if name.startswith(("preview", "character"))] == ["preview"] * 3
    assert difference(*np.split(page.picture(), 2, axis=1)) > 0.01
    assert same(page.joints(), expected((files / "odd", 1), (files / "even", 0.5)))
    page.pick("even").get_by_role("slider", name="odd").fill("0")
    assert difference(*np.split(page.settled().picture(), 2, axis=1)) < 0.002
    page.locator("#styles [value=odd]").hover()
    thumbnail = page.wait_for_selector("#styles [value=odd] i[style*='blob:']")
    assert thumbnail.evaluate("strip => strip.getAnimations().length") == 1


def test_the_styles_of_one_adapter_are_picked_apart_and_share_a_strength(visit, expected, files):
    page = visit().set_input_files("#adapter", pair := files / "pair.safetensors")
    second, first = page.texts("#styles .own")
    assert same(page.joints(), expected((pair, 1), prompt=f"a person walks in <{first}> style."))
    page.pick(second).get_by_role("slider", name=first).fill("0.5")
    assert page.get_by_role("slider", name=second).input_value() == "0.5"
    prompt = f"a person walks in <{first}> style and in <{second}> style."
    assert same(page.joints(), expected((pair, 0.5), prompt=prompt))


def test_an_edit_starts_from_the_stage_each_time_and_waits_for_a_change(visit, pipe, expected, files):
    page = visit().tab("edit").tab("action").enter("#seed", 4).tab("edit")
    assert page.texts(".views b") == ["Source, not yet edited"] and same(page.joints(), expected(seed=4))
    source = pipe("a person walks", 20, generator=torch.Generator().manual_seed(4)).motions[0]
    edited = page.pick("odd").joints()
    assert page.texts(".views b") == ["Source", "odd"]
    assert same(edited, expected((files / "odd", 1), seed=4, prompt="", source=source))
    assert same(page.click("#edit-result").joints(), edited) and page.locator(".views b").count() == 1
    assert not same(page.click("#generate").joints(), edited)


def test_a_files_clips_can_be_chosen_and_its_poses_kept(visit, expected, files):
    page = visit(mode="edit").drop("#source", [files / "two clips.glb"])
    assert page.texts("#source-clip option") == ["long", "short"] and page.frames() > 25
    page.select_option("#source-clip", "short").select_option("#keep", "keyframes")
    for frame in ("14", "7"):
        page.fill("#scrub", frame)
        page.click("#add-keyframe")
    assert page.click("#keyframes :has-text('Frame 15')").locator("#ticks i").count() == 2
    source = load_motion(files / "two clips.glb", clip="short")
    assert same(page.joints(), expected(prompt="", num_frames=None, source=source, keyframes=[0, 7]))


def test_the_stage_draws_compressed_characters_and_bare_skeletons(visit, files, tmp_path):
    page = visit()
    mannequin, plain = page.picture(), coloured(page.set_input_files("#character", files / "hero.glb").picture(), 1)
    for look in ("draco", "meshopt", "webp"):
        drawn = page.set_input_files("#character", green_character(tmp_path / f"{look}.glb", look)).picture()
        assert (coloured(drawn, 1) & plain).sum() > 0.9 * (coloured(drawn, 1) | plain).sum() > 1000
    bones = coloured(page.set_input_files("#character", files / "a walk.bvh").picture(), 2)
    assert bones.sum() > 300 and plain[bones].mean() > 0.6
    assert difference(page.click("#mannequin").picture(), mannequin) == 0
    (junk := tmp_path / "junk.glb").write_text("junk")
    assert "Cannot use junk.glb" in page.set_input_files("#character", junk).text_content("#notice")
    assert page.is_hidden("#mannequin")


def test_feet_that_hang_from_the_root_are_drawn_as_attached_ones_are(visit, files, tmp_path):
    document, places = Gltf.read(files / "hero.glb"), RIG.at_rest().world()[1][0]
    nodes = document.json["nodes"]
    for foot in map(RIG.names.index, ("LeftFoot", "RightFoot")):
        del nodes[RIG.parents[foot]]["children"]
        nodes[foot]["translation"] = places[foot].tolist()
        nodes[-2]["children"].append(foot)
    document.write(tmp_path / "ik.glb")
    page = visit()
    page.fill("#scrub", "19")
    whole, loose = (
        coloured(page.set_input_files("#character", hero).picture(), 1)
        for hero in (files / "hero.glb", tmp_path / "ik.glb")
    )
    assert (whole ^ loose).sum() < 0.01 * whole.sum()


def test_an_fbx_character_is_drawn_and_written_with_a_set(visit, files, tmp_path):
    try:
        blender_command()
    except ValueError:
        require(False, "Blender")
    if not (hero := files / "hero.fbx").exists():
        export_motion(load_motion(files / "a walk.bvh").cropped(0, 4), hero, character=files / "hero.glb")
    page = visit(mode="set", format=".fbx").set_input_files("#character", hero)
    assert coloured(page.picture(), 1).sum() > 1000
    assert {"idle", "hop"} <= {*clip_names(read_fbx(page.download()))}


def test_a_waypoint_is_in_a_short_characters_own_metres(visit, files):
    waypoints = [{}, {"x": "-2", "z": "4"}]
    page = visit(mode="path", waypoints=waypoints, format=".glb").set_input_files("#character", files / "gnome.glb")
    hips = next(track for name, track in play(page.download()).items() if name.lower() in ("hips", "pelvis"))
    assert np.allclose(hips[page.frames() - 1, [0, 2], 3], (-2, 4), atol=0.05)
    assert page.text_content("#scale") == "Squares are 1 m"
    page.fill("#scrub", str(page.frames() - 1))
    rows, columns = (np.abs(page.picture() - (41, 115, 204)).max(axis=-1) < 12).nonzero()
    assert len(rows) > 8 and abs(columns.mean() / page.picture().shape[1] - 0.5) < 0.3  # its mark is underfoot


def test_takes_are_kept_undone_and_compared(visit, expected):
    page = visit().enter("#seed", 2**63 - 1)
    assert page.locator("#seed").evaluate("box => box.scrollWidth <= box.clientWidth")
    new = page.click("#reroll").input_value("#seed")
    assert same(page.click("#undo").joints(), expected(seed=2**63 - 1))
    assert page.click("#redo").input_value("#seed") == new
    assert page.texts("#takes small") == [f"seed {seed}" for seed in (new, 2**63 - 1, 3)]
    assert same(page.click("#takes button >> nth=-1").joints(), expected())

    first, *others = page.click("#several").texts(".views button")
    assert first == "Keep seed 3" and len(others) == 3 and page.locator("#takes button").count() == 6
    top = page.picture()[:120]
    assert difference(*np.split(top, 2, axis=1)) > 0.005
    assert same(page.click(".views button >> nth=2").joints(), expected(seed=others[1].split()[-1]))
    assert page.locator(".views > *").count() == 1


def test_space_pauses_after_a_click_on_new_take_but_presses_a_button_reached_with_tab(visit):
    page = visit().click("#reroll")
    seed = page.input_value("#seed")
    for label in ("Pause", "Play"):
        page.keyboard.press(" ")
        assert page.text_content("#play") == label and page.input_value("#seed") == seed
    page.press("#seed", "Tab").keyboard.press(" ")
    assert page.settled().input_value("#seed") != seed and page.text_content("#play") == "Play"


def test_work_survives_a_reload_a_restart_and_its_files_changing(visit, studio, expected, files, tmp_path):
    hero, style = shutil.copy(files / "hero.glb", tmp_path), shutil.copy(files / "ann.safetensors", tmp_path)
    page = visit().set_input_files("#character", hero).set_input_files("#adapter", style).tab("path")
    before = page.click("#add-waypoint").picture()
    page.type("#prompt", "a person walks, still typing")
    assert page.reload().input_value("#prompt") == "a person walks, still typing"
    assert difference(page.enter("#prompt", "a person walks").picture(), before) == 0

    for path in tmp_path.iterdir():
        path.write_text("changed")
    studio.stop()
    try:
        page.locator("[name=mode][value=action]").check()
        page.wait_for_selector("#message:has-text('does not answer')")
    finally:
        studio.start()
    assert same(page.settled().joints(), expected((files / "ann.safetensors", 1)))
    assert not page.text_content("#message") and coloured(page.picture(), 1).sum() > 1000
    assert difference(page.click("#undo").picture(), before) == 0


def test_a_full_storage_costs_old_steps_of_undo_and_not_the_work(visit):
    page = visit()
    for seed in range(4, 9):
        page.enter("#seed", seed)
    page.evaluate("""() => {
      for (let size = 2 ** 22; size >= 1; size /= 2) try { localStorage[size] = "x".repeat(size); } catch {}
    }""")
    page.enter("#prompt", "a person jumps")
    assert not page.text_content("#notice") and page.reload().input_value("#prompt") == "a person jumps"
    assert page.click("#undo").input_value("#prompt") == "a person walks"


def test_without_webgl_the_page_says_so_and_still_downloads(visit, expected):
    page = visit()
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    assert "needs WebGL 2" in page.reload().text_content("#notice") and same(page.joints(), expected())


def test_a_second_tab_shows_the_same_work(visit):
    first, second = visit(), visit().enter("#seed", 77)
    first.wait_for_function("() => document.getElementById('seed').value === '77'")
    assert first.settled().texts("#takes small") == second.texts("#takes small") == ["seed 77", "seed 3"]


def test_work_is_saved_with_its_files_and_opened_in_another_browser(visit, browser, studio, expected, files, tmp_path):
    page = visit().set_input_files("#character", files / "hero.glb")
    saved = page.set_input_files("#adapter", files / "ann.safetensors").download("#save")
    studio.stop()
    studio.start()
    with profile(browser, studio.url, (760, 520)) as context:
        other = Page(context.new_page(), tmp_path).goto(studio.url).enter("#seed", 9)
        assert "not a whole file" in other.set_input_files("#open", files / "metadata.csv").text_content("#notice")
        assert same(other.set_input_files("#open", saved).joints(), expected((files / "ann.safetensors", 1)))
        assert other.text_content("#character-name") == "hero.glb" and "mine · seed 3" in other.texts("#takes small")
        assert other.click("#undo").input_value("#seed") == "9"


def test_training_outlives_enter_a_reload_and_a_lost_connection_and_keeps_the_blend(visit, studio, runs, files):
    page = start_training(visit().pick("odd"), files)
    page.press("#name", "Enter").reload().wait_for_selector("#status:has-text('Step 1')")
    page.evaluate("() => { [window.realFetch, window.fetch] = [fetch, () => Promise.reject(new TypeError())]; }")
    page.wait_for_selector("#status:has-text('Waiting for the studio')")
    page.evaluate("() => { window.fetch = realFetch; }")
    page.wait_for_selector("#status:has-text('Step 1')")
    assert len(runs.started) == 1 and not runs.started[0].stopping.is_set()
    studio.stop()
    studio.start()
    until(lambda: page.is_visible("#run") and len(runs.started) == 2)
    runs.end.set()
    page.wait_for_selector("#status:has-text('Trained')")
    assert page.texts("#styles .own") == ["mine"] and page.texts("#blend span") == ["odd"]


def test_styles_of_one_name_stay_apart_and_each_saves_as_it_looks(visit, runs, expected, files):
    page = start_training(visit(), files).click("#stop")
    until(lambda: page.text_content("#status") == "Stopped." and runs.started[0].stopping.is_set())
    runs.end.set()
    for count in (1, 2):
        page.click("#start").wait_for_selector(f"#own > :nth-child({count})")
        page.wait_for_selector("#start")
    page.settled().pick("mine").set_input_files("#adapter", files / "bob.safetensors")
    assert page.texts("#styles .own") == ["mine3", "mine2", "mine"] and page.texts("#blend span") == ["mine3"]
    assert same(page.joints(), expected((files / "bob.safetensors", 1)))
    for label, source in (("mine3", "bob"), ("mine", "ann")):
        saved = page.download(f"#own :has-text(' {label}.safetensors') >> button >> nth=0")
        assert saved.read_bytes() == (files / f"{source}.safetensors").read_bytes()
    page.evaluate("() => { window.confirm = () => false; }")
    page.click("#own .remove >> nth=1").click("#own .remove >> nth=0")  # the one that is not saved, and one that is
    assert page.texts("#styles .own") == ["mine2", "mine"] and same(page.joints(), expected())
    page.reload().click("#takes :text-is('mine3 · seed 3')")
    assert page.texts("#blend span") == ["mine3"] and same(page.joints(), expected((files / "bob.safetensors", 1)))


def test_drops_of_clips_and_folders_add_up(visit, runs, files, tmp_path):
    (tmp_path / "takes/more").mkdir(parents=True)
    for source, name in (("a walk.bvh", "more/b.bvh"), ("metadata.csv",) * 2, ("ann.safetensors", "notes.pdf")):
        shutil.copy(files / source, tmp_path / "takes" / name)
    page = visit().drop("#lesson-clips", [files / "a walk.bvh"]).drop("#lesson-clips", tmp_path / "takes")
    assert "notes.pdf" in page.text_content("#notice")
    page.set_input_files("#lesson-clips", files / "a walk.bvh").drop("#lesson-clips", [files / "two clips.glb"])
    page.select_option("#lesson-files select:visible", "short").enter("#name", "slash").click("#start")
    page.wait_for_selector("#status:has-text('Step 1')")
    names = ["2/a walk.bvh", "a walk.bvh", "metadata.csv", "more/b.bvh", "two clips.glb", "two clips.mapping.toml"]
    assert runs.started[0].names == names


def test_a_clip_of_a_set_is_played_renamed_rerolled_and_downloaded_alone(visit):
    page = visit(mode="set", scope="clip").click("#clip-list :text-is('hop')")
    hop = page.joints()
    assert page.texts(".views b") == ["hop"] and page.frames() == len(hop) == 16
    assert same(page.enter("#clip [name=name]", "<b>leap").joints(), hop) and page.texts(".views b") == ["<b>leap"]
    variant = page.enter("#clip [name=variants]", 3).click("#variant-list :has-text('seed 4')").joints()
    assert not same(variant, hop) and same(page.click("#keep-variant").joints(), variant)
    assert page.input_value("#clip [name=seed]") == "4" and page.is_hidden("#variants")
    assert not same(page.click("#reroll").joints(), variant)
    assert page.click("#clip-list :text-is('idle')").input_value("#clip [name=seed]") == "1"


def test_a_take_of_one_clip_comes_back_without_changing_the_others(visit):
    page = visit(mode="set", scope="clip").pick("odd")
    idle = page.joints()
    hop = page.pick("odd").pick("even").click("#clip-list :text-is('hop')").joints()
    assert same(page.click("#takes :text-is('odd · seed 1')").joints(), idle)
    assert page.download().name == "idle_odd.npy"
    assert same(page.click("#clip-list :text-is('hop')").joints(), hop)


def test_a_clip_with_no_seed_keeps_its_motion_under_a_name_in_any_script(visit):
    page = visit(mode="set", scope="clip").enter("#clip [name=seed]", "")
    before, renamed = page.joints(), page.enter("#clip [name=name]", "покой").download()
    assert renamed.name == "покой.npy" and same(np.load(renamed), before)


def test_a_manifest_is_opened_undone_and_saved_as_the_set_that_is_downloaded(visit, pipe, files, tmp_path):
    rows = "name,prompt,style,seconds,loop,speed,variants\ngo,a person walks,odd + even:0.5,1,yes,1.2,2\nhop,hops,,1"
    (manifest := tmp_path / "set.csv").write_text(rows)
    page = visit(mode="set", format=".glb", fps="30").set_input_files("#character", hero := files / "gnome.glb")
    assert page.pick("even").set_input_files("#manifest", manifest).texts("#clip-list button") == ["go", "hop"]
    assert page.click("#undo").texts("#clip-list button") == ["idle", "hop"]
    downloaded, saved = page.click("#redo").download(), page.download("#save-manifest")
    assert "put these beside the manifest: odd, even" in page.text_content("#notice")
    clips = read_manifest(shutil.copy(saved, files))
    assert [clip.style for clip in clips][1] == {str(files / "even"): 1}
    path = export_clips(generate_clips(pipe, clips, hero), tmp_path / "set.glb", 30, hero)
    assert animations(downloaded) == animations(path)


def test_a_sets_columns_are_the_manifests_and_follow_a_renamed_clip(visit, pipe, files, tmp_path):
    hero = character(tmp_path / "hero.glb", skeleton(fingers=True))
    page = visit(mode="set", row=1, format=".glb").set_input_files("#character", hero).click("summary")
    for column, value in {"start": "idle", "end": "idle", "mirror": "yes", "in_place": "yes"}.items():
        page.select_option(f"#clip [name={column}]", value)
    page.enter("#clip [name=direction]", 90).enter("#clip [name=hands]", "right:grip").select_option("#hands", "fist")
    page.set_input_files("#source-files", files / "two clips.glb").click("#clip-list :text-is('idle')")
    page.select_option("#clip [name=source]", "two clips.glb#short").enter("#clip [name=name]", "rest")
    rest = Clip("rest", "a person stands", seed=1, seconds=1, source=f"{files / 'two clips.glb'}#short", hands="fist")
    hop = Clip("hop", "a person hops", None, 2, 0.8, start="rest", end="rest", direction=90, mirror=True)
    clips = [rest, replace(hop, hands="right:grip", in_place=True)]
    assert read_manifest(shutil.copy(saved := page.download("#save-manifest"), files)) == clips
    path = export_clips(generate_clips(pipe, clips, hero), tmp_path / "set.glb", 20, hero)
    assert animations(page.download()) == animations(path)
    assert page.click("#starter").texts("#clip-list button") == [clip.name for clip in read_manifest(STARTER)]
    assert page.set_input_files("#manifest", saved).input_value("#clip [name=source]") == "two clips.glb#short"


def test_known_and_taught_actions_are_suggested_and_others_get_a_warning(visit, studio, pipe, runs, files, monkeypatch):
    jump = KnownAction("jump", "Moves", 1.5, True, False, ("jump",))

    def knows(prompts, _):
        return [Match(*(1, True, jump) if each == "jump" else (0, False, None), (jump,)) for each in prompts]

    monkeypatch.setattr(studio.engine._pipe, "repertoire", SimpleNamespace(actions=(jump,), match=knows))
    page = visit(prompt="flibbertigibbet", seconds="")
    assert 'The nearest known actions are "jump"' in page.text_content("#message.warning")
    assert page.select_option("#known-actions", "jump").frames() == 30 and not page.text_content("#message")
    assert page.enter("#tempo", 2).frames() == 15 and page.texts("#takes small")[0] == "tempo 2 · seed 3"

    runs.result = files / "slash.safetensors"
    replace(random_adapter(pipe.transformer), name="mine", action=TaughtAction("sword slash", 2)).save(runs.result)
    start_training(page.pick("odd").select_option("#teaches", "action").enter("#action", "sword slash"), files)
    runs.end.set()
    page.wait_for_selector("#status:has-text('Ask for it with “sword slash”')")
    assert runs.started[0].config.action == "sword slash" and "sword slash" in page.texts("#suggestions option")
    assert page.select_option("#known-actions", "sword slash").texts("#blend span") == ["odd", "mine"]
    assert page.frames() == 20 and not page.text_content("#message")


def test_a_vrm_avatar_is_drawn_and_gets_its_own_formats(visit, tmp_path):
    page = visit(format=".vrm")
    assert page.input_value("#format") == ".glb" and "VRM" not in page.texts("#format option")
    mannequin = page.picture()
    page.set_input_files("#character", avatar(tmp_path / "avatar.vrm", 0))
    assert difference(page.picture(), mannequin) > 0.01 and {"VRM", "VRMA"} <= {*page.texts("#format option")}
    assert "VRM" in Gltf.read(page.download()).json["extensions"]


def test_timeline_rows_have_their_styles_and_can_be_reordered(visit, pipe, files):
    segments = [{"prompt": "a person sits &amp; <", "seconds": "1"}, {"prompt": "a person jumps", "seconds": "0.5"}]
    page = visit(mode="timeline", segments=segments).pick("even")
    page.select_option("#segments select >> nth=0", label="odd").click("#segments .up >> nth=1")
    segments = [Segment("a person jumps", 10, files / "even"), Segment("a person sits &amp; <", 20, files / "odd")]
    assert same(page.joints(), pipe.timeline(segments, torch.Generator().manual_seed(3)).motions[0].joints.numpy())
    page.fill("#scrub", "10")
    page.wait_for_selector(".views :text-is('a person sits &amp; < · odd')")


def test_only_formats_and_options_that_work_are_offered(visit, files):
    page = visit(format=".glb", rootMotion=True, clips=[CLIPS[0], CLIPS[1] | {"root_motion": "vertical"}])
    assert page.is_checked("#root-motion") and page.select_option("#format", ".gif").is_disabled("#root-motion")
    assert not page.is_checked("#root-motion") and page.download().read_bytes().startswith(b"GIF")
    page.set_input_files("#character", files / "a walk.bvh").select_option("#format", ".bvh")
    assert page.is_disabled("#root-motion") and "GLB (mannequin)" in page.texts("#format option")
    assert "BVH (a ZIP)" in page.tab("set").texts("#format option") and "VRM" not in page.texts("#format option")
    assert sorted(ZipFile(page.download()).namelist()) == ["hop.bvh", "idle.bvh"]
    assert "no root bone, so the travel of hop is on the hips" in page.text_content("#notice.warning")


def test_waypoints_stay_on_the_map_and_are_added_by_keyboard(visit, expected):
    page = visit(mode="path")
    page.locator("#map").scroll_into_view_if_needed()
    box, dot = page.locator("#map").bounding_box(), page.locator("#map circle").last.bounding_box()
    page.mouse.move(dot["x"] + 5, dot["y"] + 5)
    page.mouse.down()
    page.mouse.move(700, 5)
    page.mouse.up()
    dot = page.settled().locator("#map circle").last.bounding_box()
    assert box["y"] <= dot["y"] and box["x"] + box["width"] / 2 < dot["x"] <= box["x"] + box["width"] - dot["width"]
    page.click("#undo").press("#add-waypoint", "Enter")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("1")
    assert same(page.joints(), expected(num_frames=None, path=[(0, 0), (0, 2), (1, 3)]))
    assert page.enter("#waypoints [name=z] >> nth=-1", 9).input_value("#map-size") == "24"


def test_the_stage_its_errors_and_a_wide_scrubber_are_in_view_at_every_width(visit):
    page = visit().enter("#seed", "x")
    for width, height in ((360, 640), (800, 500), (1000, 500), (1024, 500), (1220, 500)):
        page.set_viewport_size({"width": width, "height": height})
        page.locator("#adapter").scroll_into_view_if_needed()
        for selector in ("#message", "canvas", "#scrub"):
            box = page.locator(selector).bounding_box()
            assert 0 <= box["y"] <= height - box["height"] and 0 <= box["x"] <= width - box["width"]
            assert box["width"] > 300
