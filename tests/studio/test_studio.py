"""A real server on the tiny model, spoken to directly and through Chromium."""

import base64
import io
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import requests
import torch
from bodies import walk
from PIL import Image
from tiny import random_adapter, tiny_pipeline

from mdm_diffusers import Motion, Segment, export_motion, load_motion
from mdm_diffusers.cli.main import main
from mdm_diffusers.formats.export import export_clips
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.targets import EXTENSIONS
from mdm_diffusers.pipeline.clip_set import generate_clips
from mdm_diffusers.request.clips import Clip
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME

SHOT = {"prompt": "a person walks", "seconds": 1, "seed": 3}
PATH = {"mode": "path", "x": [0, 1], "z": [0, 2], "time": ["", ""], "facing": ["", ""]}
TIMELINE = {"mode": "timeline", "row_prompt": ["a", "b"], "row_seconds": [1, 1], "row_style": ["", ""]}
SET = {"mode": "set", "clip_name": "a", "clip_prompt": "a", "clip_seconds": 1, "clip_variants": 1}
SET |= {f"clip_{column}": "" for column in ("style", "seed", "loop", "speed")}


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("MDM_REQUIRE_ALL") else pytest.skip)(f"{what} is missing")


def until(condition):
    """Wait for what the server does in its own time."""
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("It never happened.")


@pytest.fixture(scope="module")
def files(text_encoder, tmp_path_factory):
    """Two styles on offer, two more that are both named `mine`, an adapter of two styles, a clip and a character."""
    folder, model = tmp_path_factory.mktemp("files"), tiny_pipeline(text_encoder).transformer
    for seed, name in enumerate(("odd", "even")):
        random_adapter(model, name, seed=seed).save(folder / name / WEIGHT_NAME)
    for seed, owner in enumerate(("ann", "bob"), start=2):
        random_adapter(model, "mine", seed=seed).save(folder / f"{owner}.safetensors")
    random_adapter(model, "hot", "cold", seed=4).save(folder / "pair.safetensors")
    export_motion(Motion(walk()[0]), folder / "a walk.bvh")
    export_motion(Motion(walk(4)[0]), folder / "hero.glb")
    hero = Gltf.read(folder / "hero.glb")  # green all over, in centimetres, with Z up
    for material in hero.json["materials"]:
        material["pbrMetallicRoughness"]["baseColorFactor"] = [0, 0.6, 0, 1]
    hero.json["nodes"][-2] |= {"scale": [100] * 3, "rotation": [0.5**0.5, 0, 0, 0.5**0.5]}
    hero.write(folder / "hero.glb")
    (folder / "metadata.csv").write_text("file_name,text\na walk.bvh,a person ambles\n")
    return folder


@pytest.fixture(scope="module")
def studio(tiny_model, files, tmp_path_factory):
    require(all(map(find_spec, ("starlette", "uvicorn", "python_multipart", "websockets"))), "The studio extra")
    from mdm_diffusers.studio.engine import Engine
    from mdm_diffusers.studio.server import make_server

    scratch = tmp_path_factory.mktemp("scratch")
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(scratch))
        engine = Engine(str(tiny_model), {name: files / name for name in ("odd", "even")})
        server = make_server(engine, listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        yield SimpleNamespace(
            engine=engine, host=host, url=f"http://{host}/", kept=lambda: [*scratch.glob("mdm-studio-*")]
        )
        server.should_exit = True
        thread.join()


@pytest.fixture
def expected(pipe):
    """The joints that the library itself makes for SHOT, from pairs of a style and its strength."""

    def generate(*styles, **options):
        pipe.unload_lora_weights()
        for index, (source, _) in enumerate(styles):
            pipe.load_lora_weights(source, f"style{index}")
        pipe.set_adapters([f"style{index}" for index in range(len(styles))], [strength for _, strength in styles])
        options = {"prompt": SHOT["prompt"], "num_frames": 20} | options
        return pipe(**options, generator=seeded()).motions[0].joints.numpy()

    return generate


def seeded():
    return torch.Generator().manual_seed(SHOT["seed"])


def same(a, b):
    return a.shape == b.shape and np.allclose(a, b, atol=1e-4)


class Visitor:
    def __init__(self, studio, stack, origin=None):
        from websockets.sync.client import connect

        origin = origin or f"http://{studio.host}"
        self.socket = stack.enter_context(connect(f"ws://{studio.host}/visit", origin=origin, proxy=None))
        self.url, self.key = studio.url, json.loads(self.socket.recv())["key"]

    def post(self, request, uploads=(), headers=None, **fields):
        uploads = [("file", each if isinstance(each, tuple) else (each.name, each.read_bytes())) for each in uploads]
        with requests.Session() as http:
            http.trust_env = False
            headers = {"X-Visit": self.key} | (headers or {})
            return http.post(f"{self.url}api/{request}", SHOT | fields, files=uploads, headers=headers)

    def ask(self, *arguments, **fields):
        response = self.post(*arguments, **fields)
        assert response.ok, response.text
        return response.json() if "json" in response.headers["Content-Type"] else response.content

    def joints(self, **fields):
        return np.load(io.BytesIO(self.ask("export", **{"name": "a.npy", "fps": 20} | fields)))

    def reach(self, *stages):
        return until(lambda: (status := self.ask("training_status"))["stage"] in stages and status)


@pytest.fixture
def visitor(studio):
    with ExitStack() as stack:
        yield lambda **options: Visitor(studio, stack, **options)
    until(lambda: not studio.kept())


def test_motions_are_the_librarys_own_whatever_came_before(visitor, expected, files):
    ann = visitor()
    for blend in ({"odd": 1}, {}, {"even": 0.5, "odd": 1.5}, {"even": 1}, {"even": 0}):
        joints = ann.joints(style=list(blend), strength=list(blend.values()))
        assert same(joints, expected(*((files / name, strength) for name, strength in blend.items())))
    assert not same(expected(), expected((files / "odd", 1)))


def test_a_comparison_is_the_unstyled_clip_of_the_same_seed(visitor):
    fields = {"style": "odd", "strength": 1, "prompt": "a person walks in <odd> style"}
    alone, styled, plain = (
        visitor().ask("preview"),
        visitor().ask("preview", **fields),
        visitor().ask("compare", **fields),
    )
    assert plain["rotations"] == alone["rotations"] != styled["rotations"] and styled["frames"] == 20


def test_a_preview_makes_one_motion_and_interrupts_the_last_ones_comparison(visitor, studio, monkeypatch):
    shots, generate = [], studio.engine.generate

    def slow_if_unstyled(shot):
        shots.append(shot)
        assert shot.parts[0].styles or shot.unwanted.wait(60)
        return generate(shot)

    monkeypatch.setattr(studio.engine, "generate", slow_if_unstyled)
    ann = visitor()
    assert ann.ask("preview", style="odd", strength=1) and len(shots) == 1
    with ThreadPoolExecutor() as pool:
        comparison = pool.submit(ann.ask, "compare", style="odd", strength=1)
        until(lambda: len(shots) == 2)
        assert ann.ask("preview", style="even", strength=1) and comparison.result() is None


@pytest.mark.parametrize("keep", ["", "lower_body", "upper_body", "trajectory", "ends"])
def test_an_edit_is_the_librarys_and_leaves_no_style_behind(visitor, expected, files, keep):
    ann, options = visitor(), {"source": load_motion(files / "a walk.bvh"), "keep": keep or None, "num_frames": None}
    ann.ask("set_source", [files / "a walk.bvh"])
    for name in ("odd", "even"):
        joints = ann.joints(mode="edit", keep=keep, prompt="", style=name, strength=0.5)
        assert same(joints, expected((files / name, 0.5), prompt="", **options))
    assert same(ann.joints(), expected())
    assert "There is no clip to edit" in visitor().post("preview", mode="edit").text


def test_a_motion_may_outlast_the_models_window_but_a_source_not_the_limit(visitor, expected, tmp_path):
    assert same(visitor().joints(seconds=15), expected(num_frames=300))
    np.save(path := tmp_path / "long.npy", walk(4)[0].repeat(625, 1, 1))
    assert visitor().post("set_source", [path]).text.startswith("long.npy lasts 125.0 s, and the studio takes up to")


def test_each_style_of_an_offered_adapter_is_offered(tiny_model, files, studio, expected):
    from mdm_diffusers.studio.engine import Engine
    from mdm_diffusers.studio.shots import Part, Shot

    engine = Engine(str(tiny_model), {"odd": files / "odd", "pair": files / "pair.safetensors"})
    assert sorted(engine.styles) == ["odd", "pair/cold", "pair/hot"]
    motion = engine.generate(Shot((Part.of(SHOT["prompt"], 20, [(engine.styles["pair/cold"], 1)]),), SHOT["seed"]))
    assert same(
        motion.joints.numpy(), expected((files / "pair.safetensors", 1), prompt="a person walks in <cold> style.")
    )


@pytest.mark.parametrize("extension", [".bvh", ".glb", ".gif", ".mp4", ".html"])
def test_a_download_is_the_librarys_file_with_its_options(visitor, expected, tmp_path, extension):
    options = {"fps": 10, "in_place": True}
    path = export_motion(Motion(torch.from_numpy(expected())), tmp_path / f"a{extension}", **options)
    assert visitor().ask("export", name=path.name, **options) == path.read_bytes()


def test_a_character_is_its_visitors_alone_and_is_deleted_when_they_leave(visitor, studio, expected, files, tmp_path):
    ann, bob, motion = visitor(), visitor(), Motion(torch.from_numpy(expected()))
    ann.ask("set_character", [files / "a walk.bvh"])
    ann.ask("set_character", [files / "hero.glb"])
    assert ann.post("set_character", [("hero.glb", b"junk")]).status_code == 400
    for one, character in ((ann, files / "hero.glb"), (bob, None)):
        path = export_motion(motion, tmp_path / "a.glb", 30, character)
        assert one.ask("export", name="a.glb", fps=30) == path.read_bytes()
    assert ann.ask("preview") != bob.ask("preview") and same(ann.joints(), bob.joints())
    assert [file.name for folder in studio.kept() for file in folder.iterdir()] == ["hero.glb"]
    ann.socket.close()
    until(lambda: not studio.kept())


def test_visitors_at_once_get_their_own_style_of_the_same_name(visitor, expected, files):
    sources = [files / "ann.safetensors", files / "bob.safetensors"]
    strengths = [1 + step / 10 for step in range(6)]

    def work(source):
        one = visitor()
        assert one.ask("add_style", [source]) == ["mine"]
        return [one.joints(style="mine", strength=strength) for strength in strengths]

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(work, sources))
    for source, motions in zip(sources, results, strict=True):
        assert all(same(joints, expected((source, s))) for joints, s in zip(motions, strengths, strict=True))
    stranger = visitor()
    assert stranger.post("preview", style="mine", strength=1).text == "There is no style named 'mine'."
    assert "No style is active" in stranger.post("preview", prompt="a person walks in <mine> style").text


def test_a_style_of_ones_own_hides_an_offered_one_from_its_owner_alone(visitor, expected, files, pipe, tmp_path):
    random_adapter(pipe.transformer, "odd", seed=9).save(path := tmp_path / "odd.safetensors")
    ann, bob = visitor(), visitor()
    before = ann.joints(style="odd", strength=1)
    ann.ask("add_style", [path])
    assert same(ann.joints(style="odd", strength=1), expected((path, 1)))
    assert same(bob.joints(style="odd", strength=1), before)


def test_training_takes_turns_disturbs_nobody_and_ends_when_its_visitor_leaves(visitor, studio, expected, files):
    ann, bob = visitor(), visitor()
    ann.ask("start_training", [files / "a walk.bvh"], name="mine", steps=4000)
    bob.ask("start_training", [("cut off.bvh", b"HIERARCHY")], name="mine", steps=1)
    assert ann.reach("training", "failed")["step"] > 0
    assert same(bob.joints(style="odd", strength=1), expected((files / "odd", 1)))
    assert bob.ask("training_status")["stage"] == "waiting" and len(studio.kept()) == 2
    ann.socket.close()
    error = bob.reach("failed", "done")["error"]
    assert "Cannot read cut off.bvh: " in error and os.sep not in error
    until(lambda: not studio.kept())
    assert not multiprocessing.active_children()
    assert ann.post("preview").status_code == 403


@pytest.mark.parametrize(
    ("request_name", "uploads", "fields", "message"),
    [
        ("preview", [], {"prompt": " "}, "The prompt is empty"),
        ("preview", [], {"seconds": "nan"}, "from 0.05 to 120"),
        ("preview", [], {"mode": "loop", "speed": 8}, "The speed in m/s must be"),
        ("preview", [], PATH | {"z": [0, 900]}, "The path lasts 818"),
        ("preview", [], PATH | {"x": [0]}, "Give up to 64 waypoints, each with its x, z, time, facing"),
        ("preview", [], PATH | {"x": [0, "inf"]}, "A waypoint's x must be"),
        ("preview", [], {"mode": "path"}, "Click the map"),
        ("preview", [], TIMELINE | {"row_seconds": [100, 21]}, "The timeline lasts 121.0 s"),
        ("preview", [], TIMELINE | {"row_style": ["", "chicken"]}, "There is no style named 'chicken'"),
        ("preview", [], {"mode": "timeline"}, "The timeline is empty"),
        ("preview", [], SET | {"clip_prompt": " "}, "In the clip 'a': The prompt is empty"),
        ("preview", [], SET | {"clip_seconds": 100, "clip_variants": 7}, "600 s in all"),
        ("export", [], SET | {"name": "a.bvh", "fps": 20, "all": "yes"}, "a.bvh cannot hold several clips"),
        ("read_manifest", [("a.csv", b"name,prompt\nwalk,")], {}, "a.csv, line 2: it has no prompt"),
        ("read_manifest", [("a.csv", b"name,prompt,style\na,b,chicken")], {}, "there is no style named 'chicken'"),
        ("set_source", [("my clip.bvh", b"junk")], {}, "Cannot read my clip.bvh: "),
        ("preview", [], {"seed": "1.5"}, "The seed must be a whole number"),
        ("preview", [], {"style": "odd", "strength": 9}, "A strength must be"),
        ("preview", [], {"style": "../odd", "strength": 1}, "There is no style named"),
        ("export", [], {"name": "a.xyz", "fps": 20}, "Cannot use a.xyz here"),
        ("export", [], {"name": "a.glb", "fps": 0}, "The frame rate must be"),
        ("export", [], {"name": "../a.glb", "fps": 20}, "cannot be a file's name"),
        ("add_style", [("my style.safetensors", b"junk")], {}, "adapter my style.safetensors: it is not a whole"),
        ("add_style", [("a.bin", b"junk")], {}, "Use one of .safetensors"),
        ("start_training", [], {"name": "a", "steps": 1}, "No file was sent"),
        ("start_training", [("a.bvh", b"")], {"name": "a b", "steps": 1}, "A style's name"),
        ("start_training", [("a.bvh", b"")] * 2, {"name": "a", "steps": 1}, "Two files are named a.bvh"),
        ("start_training", [("../a.bvh", b"")], {"name": "a", "steps": 1}, "cannot be a file's name"),
        ("start_training", [("NUL.bvh", b"")], {"name": "a", "steps": 1}, "cannot be a file's name"),
        ("set_character", [("my hero.glb", b"junk")], {}, "Cannot use my hero.glb as a character: "),
        ("export", [], {"name": "a.gif", "fps": 20, "root_motion": "on"}, "has no root bone"),
        ("trained_style", [], {}, "No style has been trained"),
    ],
)
def test_bad_input_gets_one_line_with_no_server_path(visitor, studio, request_name, uploads, fields, message):
    response = visitor().post(request_name, uploads, **fields)
    assert response.status_code == 400 and message in response.text
    assert "\n" not in response.text and "mdm-studio-" not in response.text and not studio.kept()


def test_requests_that_are_not_a_visitors_or_are_too_large_are_refused(visitor):
    from websockets.exceptions import InvalidStatus

    ann = visitor()
    assert ann.post("preview").ok
    assert ann.post("preview", headers={"X-Visit": ""}).status_code == 403
    assert ann.post("preview", headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert ann.post("close").status_code == 404
    assert ann.post("add_style", [("a.safetensors", b"")] * 201).text.startswith("Too many files")
    with pytest.raises(InvalidStatus):
        visitor(origin="http://elsewhere.invalid")
    with socket.create_connection(ann.socket.socket.getpeername()) as raw:
        head = f"X-Visit: {ann.key}\r\nContent-Type: multipart/form-data; boundary=a\r\nContent-Length: 202000000"
        raw.sendall(f"POST /api/add_style HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in raw.recv(100)


def test_the_command_says_what_to_install_before_torch_is_imported():
    script = "import sys, mdm_diffusers.cli.main as cli\nsys.modules['uvicorn'] = None\n"
    script += "try: cli.main(['studio'])\nfinally: assert 'torch' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    expected = 'Error: The studio needs its extra. In your clone of mdm-diffusers, run: pip install ".[studio]"\n'
    assert result.stderr == expected


def test_the_command_listens_on_loopback_and_offers_the_styles_named(studio, tiny_model, files, monkeypatch, capsys):
    options = ["studio", "--model", str(tiny_model), "--styles", str(files), "--no-browser", "--port"]
    with pytest.raises(SystemExit, match="Choose another --host or --port"):
        main([*options, studio.host.split(":")[1]])
    seen = []
    monkeypatch.setattr(
        "mdm_diffusers.studio.server.make_server",
        lambda engine, listener: SimpleNamespace(run=lambda _: seen.extend([*engine.styles, *listener.getsockname()])),
    )
    main([*options, "0"])
    assert seen[:3] == ["even", "odd", "127.0.0.1"] and f"http://127.0.0.1:{seen[3]}/" in capsys.readouterr().out


@pytest.fixture(scope="module")
def browser():
    require(find_spec("playwright") and shutil.which("chromium"), "Playwright or Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, studio):
    """Opens paused pages in one profile. None may raise, break its security policy or reach for another origin."""
    problems = []

    def note_address(request):
        if not request.url.removeprefix("blob:").startswith((studio.url, f"ws://{studio.host}/")):
            problems.append(request.url)

    def open_one():
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: ("Policy" in line.text or "INVALID" in line.text) and problems.append(line))
        for event in ("request", "websocket"):
            page.on(event, note_address)
        page.goto(studio.url)
        for field, value in SHOT.items():
            enter(settled(page).locator(f"#{field}"), value)
        page.click("#generate")
        return settled(page)

    with browser.new_context(viewport={"width": 1100, "height": 700}, reduced_motion="reduce") as context:
        context.set_default_timeout(120_000)
        yield open_one
    assert not problems
    until(lambda: not studio.kept())


def settled(page):
    page.wait_for_selector("#stage[aria-busy=false]:not(:has([aria-busy=true]))")
    return page


def choose(page, mode):
    page.get_by_role("radio", name=mode).check()
    return settled(page)


def enter(field, value):
    field.fill(str(value))
    field.blur()
    return settled(field.page)


def pick(page, style):
    page.locator("#styles").get_by_role("button", name=style, exact=True).click()
    return settled(page)


def download(page, button="#download"):
    with page.expect_download() as event:
        page.click(button)
    return event.value


def downloaded_joints(page):
    page.select_option("#format", ".npy")
    page.fill("#fps", "20")
    return np.load(download(page).path())


def halves(page):
    """The stage's left and right, between the captions and the player, as RGB arrays."""
    picture = np.array(Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB"), dtype=int)
    return [half[70:-80, 4:-4] for half in np.split(picture, 2, axis=1)]


def picture(address):
    return np.array(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))), dtype=int)


def difference(a, b):
    return (np.abs(a - b).max(axis=-1) > 40).mean()


def test_the_page_blends_styles_beside_the_unstyled_motion_without_sending_the_mesh_again(open_page, expected, files):
    page, asked = open_page(), []
    page.on("request", lambda request: asked.append(request.url.rsplit("/", 1)[1]))
    pick(pick(page, "odd"), "even").get_by_role("slider", name="even").fill("0.5")
    assert settled(page).locator("#captions b").all_text_contents() == ["Unstyled", "odd + even 0.5"]
    assert asked == ["preview"] * 3
    plain, styled = halves(page)
    assert difference(plain, styled) > 0.01
    assert same(downloaded_joints(page), expected((files / "odd", 1), (files / "even", 0.5)))
    assert page.locator("#format option").count() == len({*EXTENSIONS, ".fbx"})

    pick(page, "even").get_by_role("slider", name="odd").fill("0")
    settled(page).fill("#scrub", "12")
    left, right = halves(page)
    assert difference(left, right) < 0.001 < difference(left, plain)
    page.click("#play")
    page.locator("#clock").filter(has_not_text="13 / 20").wait_for()


def test_the_styles_of_one_adapter_are_picked_apart_and_share_a_strength(open_page, expected, files):
    page, pair = open_page(), files / "pair.safetensors"
    page.set_input_files("#adapter", pair)
    page.wait_for_selector("#styles .own")
    first, second = settled(page).locator("#styles .own").all_text_contents()
    assert same(downloaded_joints(page), expected((pair, 1), prompt=f"a person walks in <{first}> style."))
    enter(pick(page, second).get_by_role("slider", name=first), 0.5)
    assert page.get_by_role("slider", name=second).input_value() == "0.5"
    prompt = f"a person walks in <{first}> style and in <{second}> style."
    assert same(downloaded_joints(page), expected((pair, 0.5), prompt=prompt))


def test_the_page_edits_its_result_or_an_upload_beside_the_source(open_page, expected, files):
    page = open_page()
    pick(choose(page, "Edit"), "odd")
    assert page.locator("#captions b").all_text_contents() == ["Source", "odd"]
    source = load_motion(export_motion(Motion(torch.from_numpy(expected())), files / "result.npy"))
    assert same(downloaded_joints(page), expected((files / "odd", 1), prompt="", source=source))

    page.set_input_files("#source", files / "a walk.bvh")
    page.wait_for_selector("#source-name:text-is('a walk.bvh')")
    settled(page).select_option("#keep", "keyframes")
    for frame in ("14", "7"):
        settled(page).fill("#scrub", frame)
        page.click("#add-keyframe")
    settled(page).get_by_role("button", name="Frame 15").click()
    assert settled(page).locator("#ticks i").count() == 2
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    options = {"prompt": "", "num_frames": None, "source": load_motion(files / "a walk.bvh"), "keyframes": [0, 7]}
    assert same(downloaded_joints(page), expected((files / "odd", 1), **options))


def test_a_path_is_drawn_on_the_map_and_shown_on_the_floor(open_page, expected):
    page = choose(open_page(), "Path")
    box = page.locator("#map").bounding_box()
    x, y = (page.locator("#map circle").bounding_box()[axis] + 0.032 * box["width"] for axis in "xy")
    for left, ahead in ((0, 1), (1, 2), (-2, 3)):
        page.mouse.click(x - left * box["width"] / 8, y - ahead * box["width"] / 8)
    page.click("#undo")
    enter(page.locator("#waypoints [name=facing]").last, 90)
    assert same(downloaded_joints(page), expected(num_frames=None, path=[(0, 0), (0, 1), (1, 2, None, 90)]))
    is_mark = [(np.abs(half - (41, 115, 204)).max(axis=-1) < 12).sum() for half in halves(page)]
    assert sum(is_mark) > 100
    enter(page.locator("#waypoints [name=time]").last, 0.2)
    assert "The path needs 12.1 m/s" in page.locator("#message").text_content()
    page.click("#clear")
    assert page.locator("#map circle").count() == 1


def test_a_timeline_gives_each_row_its_style(open_page, pipe, files):
    page = pick(choose(open_page(), "Timeline"), "even")
    page.click("#add-segment")
    row = page.locator("#segments .card").last
    enter(row.get_by_label("Action"), "a person <i>sits")
    assert "<i>" in page.locator("#message").text_content()
    enter(row.get_by_label("Action"), "a person sits &amp; <")
    row.get_by_label("Style").select_option("odd")
    page.locator("#segments .remove").first.click()
    segments = [Segment("a person jumps", 80, files / "even"), Segment("a person sits &amp; <", 80, files / "odd")]
    assert same(downloaded_joints(settled(page)), pipe.timeline(segments, seeded()).motions[0].joints.numpy())
    page.fill("#scrub", "80")
    page.wait_for_selector("#captions :text-is('a person sits &amp; < · odd')")


def test_a_loop_is_downloaded_as_one_and_plays_on_over_its_seam(open_page, pipe, tmp_path):
    page = choose(open_page(), "Loop")
    enter(page.locator("#speed"), 1.3)
    page.check("#in-place")
    motion = pipe(SHOT["prompt"], 48, generator=seeded(), loop=True, speed=1.3).motions[0]
    assert same(downloaded_joints(page), np.load(export_motion(motion, tmp_path / "a.npy", 20, in_place=True)))

    # The player's clock is stepped by hand: to just before the seam, and to just after it.
    page.fill("#scrub", "47")
    halves(page)
    page.evaluate("""() => { window.tick = time => due(time);
                             window.requestAnimationFrame = callback => window.due = callback; }""")
    page.evaluate("document.getElementById('play').click(), tick(0)")
    grab = "time => (tick(time), document.querySelector('canvas').toDataURL())"
    early, before, after = (picture(page.evaluate(grab, time)) for time in (1, 49.5, 50.5))
    assert page.locator("#clock").text_content().endswith(" 1 / 48")
    assert np.abs(before - after).mean() < 0.15 * np.abs(before - early).mean()


def test_a_manifest_fills_the_rows_of_a_set_that_is_downloaded_on_the_character(open_page, pipe, files, tmp_path):
    rows = "name,prompt,style,seconds,loop,speed,variants\n<b>go,a person walks,odd + even:0.5,1,yes,1.2,2\nhop,hops,,1"
    (manifest := tmp_path / "set.csv").write_text(rows)
    page, hero = open_page(), files / "hero.glb"
    page.set_input_files("#character", hero)
    pick(choose(page, "Clip set"), "even").set_input_files("#manifest", manifest)
    page.wait_for_selector("#captions :text-is('<b>go')")
    assert page.locator("#takes option").all_text_contents() == ["<b>go", "<b>go_2", "hop"]
    enter(page.locator("#set [name=clip_seed]").last, 7)
    assert page.locator("#captions").text_content() == "hop"
    clips = [
        Clip("<b>go", "a person walks", {files / "odd": 1, files / "even": 0.5}, None, 1, True, 1.2, 2),
        Clip("hop", "hops", files / "even", 7, 1),
    ]
    path = export_clips(generate_clips(pipe, clips, hero), tmp_path / "set.glb", 30, hero)
    assert download(page).path().read_bytes() == path.read_bytes()


def test_a_character_stands_where_the_mannequin_did_until_it_is_put_away(open_page, studio, files):
    page = pick(open_page(), "odd")
    before = halves(page)[1]
    page.set_input_files("#character", files / "hero.glb")
    red, green, _ = halves(settled(page))[1].transpose(2, 0, 1)
    is_green, was_blue = green > red + 60, before[..., 2] > before[..., 0] + 60
    assert was_blue.sum() > 300 and is_green[was_blue].mean() > 0.8
    assert page.locator("#format [value='.mp4']").text_content() == "MP4 (mannequin)"
    page.set_input_files("#character", files / "a walk.bvh")
    red, _, blue = halves(settled(page))[1].transpose(2, 0, 1)
    assert (blue > red + 60).sum() > 300 and (blue > red + 60)[is_green].sum() > 0.7 * (blue > red + 60).sum()
    page.click("#mannequin")
    assert difference(halves(settled(page))[1], before) == 0 and not studio.kept()


def test_two_pages_train_and_open_styles_of_one_name(open_page, studio, expected, files, tmp_path):
    ann, bob = open_page(), open_page()
    ann.set_input_files("#clips", [files / "a walk.bvh", files / "metadata.csv"])
    ann.fill("#name", "Mine")
    ann.fill("#steps", "4")
    ann.click("#start")
    ann.wait_for_selector("#progress")
    bob.set_input_files("#adapter", files / "bob.safetensors")
    bob.wait_for_selector("#captions :text-is('mine')")
    ann.wait_for_selector("#captions :text-is('mine')")
    saved = download(ann, "#own button")
    saved.save_as(trained := tmp_path / saved.suggested_filename)
    assert same(downloaded_joints(ann), expected((trained, 1))) and not same(expected((trained, 1)), expected())
    assert same(downloaded_joints(bob), expected((files / "bob.safetensors", 1)))
    assert open_page().locator("#styles button").all_text_contents() == ["odd", "even"]

    ann.click("#start")
    ann.click("#stop")
    ann.wait_for_selector("#status:text('Stopped')")
    assert not studio.kept()


def test_a_page_that_lost_its_connection_carries_on_with_its_styles(open_page, expected, files):
    page = open_page()
    page.set_input_files("#adapter", files / "ann.safetensors")
    page.wait_for_selector("#captions :text-is('mine')")
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    with page.expect_websocket():
        assert same(downloaded_joints(page), expected((files / "ann.safetensors", 1)))


def test_a_style_from_another_base_gets_a_warning_while_it_is_picked(open_page, pipe, tmp_path):
    foreign = replace(random_adapter(pipe.transformer, "foreign"), base={"name": "other", "fingerprint": "0"})
    foreign.save(path := tmp_path / "foreign.safetensors")
    page = open_page()
    page.set_input_files("#adapter", path)
    page.wait_for_selector("#message:has-text('another base model')")
    assert pick(pick(settled(page), "foreign"), "odd").locator("#message").is_hidden()


def test_errors_are_shown_as_text_and_the_page_goes_on(open_page, tmp_path):
    page = open_page()
    page.fill("#prompt", "a person walks <b>")
    page.press("#prompt", "Enter")
    assert "has the token <b>." in page.wait_for_selector("#message").text_content()
    with (tmp_path / "huge.safetensors").open("wb") as file:
        file.truncate(200_000_001)
    page.set_input_files("#adapter", file.name)
    page.wait_for_selector("#message:has-text('200 MB')")
    page.fill("#prompt", "a person walks")
    assert pick(page, "odd").locator("#message").is_hidden() and page.locator("#captions b").count() == 2
