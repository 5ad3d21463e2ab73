"""The studio's server, spoken to directly."""

import csv
import io
import multiprocessing
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from tiny import random_adapter

from mdm_diffusers import export_motion, load_motion
from mdm_diffusers.cli.main import main

ACTION = {"mode": "action", "prompt": "a person walks", "seconds": "1", "seed": "3", "blend": {}}
EDIT = {"mode": "edit", "editPrompt": "", "keep": "", "sourceClip": "", "seed": "3", "blend": {}}
SET = {"mode": "set", "row": 0, "variant": 0, "blend": {}}
CLIP = {"name": "a", "prompt": "a person hops", "seconds": "1", "seed": "5"}
EXPORT = {"fileName": "a.npy", "isSet": False, "inPlace": False, "rootMotion": False}


def same(a, b):
    return a.shape == b.shape and np.allclose(a, b, atol=1e-3)


def until(condition):
    """Wait for what the server does in its own time."""
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("It never happened.")


class Client:
    def __init__(self, url):
        self.url = url

    def send(self, address, headers=None, **options):
        with requests.Session() as http:
            http.trust_env = False
            return http.post(self.url + address, headers={"X-Studio": "1"} if headers is None else headers, **options)

    def post(self, call, /, **body):
        return self.send(f"api/{call}", json=body)

    def ask(self, call, /, **body):
        response = self.post(call, **body)
        assert response.ok, response.text
        return response.json() if "json" in response.headers["Content-Type"] else response.content

    def upload(self, file):
        name, contents = file if isinstance(file, tuple) else (file.name, file.read_bytes())
        file_id = secrets.token_hex(16)
        assert self.send(f"files/{file_id}", params={"name": name}, data=contents).ok
        return file_id

    def joints(self, recipe=ACTION, **changes):
        return np.load(io.BytesIO(self.ask("export", recipe=recipe | changes, **EXPORT)))

    def lesson(self, file, **options):
        row = {"id": self.upload(file), "name": file[0] if isinstance(file, tuple) else file.name, "clip": ""}
        return {"id": secrets.token_hex(16), "files": [row], "name": "mine", "action": None} | options


@pytest.fixture
def client(studio):
    return Client(studio.url)


def test_motions_are_the_librarys_own_whatever_came_before(client, expected, files):
    for blend in ({"odd": 1}, {}, {"even": 0.5, "odd": 1.5}, {"even": 0}):
        assert same(client.joints(blend=blend), expected(*((files / name, each) for name, each in blend.items())))
    assert not same(expected(), expected((files / "odd", 1)))
    assert same(client.joints(tempo="0.5", seconds=""), expected(tempo=0.5, num_frames=None))
    assert same(client.joints(mode="loop", speed="1,3"), expected(loop=True, speed=1.3))
    assert same(client.joints(mode="path", waypoints=[{"x": "", "z": "1"}]), expected(path=[(0, 1)]))


@pytest.mark.parametrize("keep", ["", "lower_body", "ends", "keyframes"])
def test_an_edit_is_the_librarys(client, expected, files, keep):
    source = {"id": client.upload(files / "a walk.bvh")}
    options = {"source": load_motion(files / "a walk.bvh"), "num_frames": None, "prompt": ""}
    options |= {"keyframes": [0, 7]} if keep == "keyframes" else {"keep": keep or None}
    joints = client.joints(EDIT, source=source, keep=keep, keyframes=[0, 7], blend={"odd": 0.5})
    assert same(joints, expected((files / "odd", 0.5), **options))


@pytest.mark.parametrize("extension", [".bvh", ".glb", ".gif", ".mp4", ".html"])
def test_a_download_is_the_librarys_file_with_its_options(client, pipe, tmp_path, extension):
    motion = pipe("a person walks", 20, generator=torch.Generator().manual_seed(3)).motions[0]
    path = export_motion(motion, tmp_path / f"a{extension}", fps=10, in_place=True)
    options = EXPORT | {"fileName": path.name, "fps": "10", "inPlace": True}
    assert client.ask("export", recipe=ACTION, **options) == path.read_bytes()


def test_every_format_and_option_that_is_offered_works(client, files):
    for character in (None, client.upload(files / "a walk.bvh"), client.upload(files / "hero.glb")):
        for each in client.ask("describe_character", character=character)["formats"]:
            if each["extension"] == ".fbx":  # the page's tests write one
                continue
            options = {"fps": "10", "rootMotion": each["takesRootMotion"], "character": character}
            options = EXPORT | options | {"fileName": f"a{each['extension']}"}
            assert client.ask("export", recipe=ACTION | {"seconds": "0.3"}, **options)
            whole = client.ask(
                "export", recipe=SET | {"clips": [CLIP | {"seconds": "0.3"}]}, **options | {"isSet": True}
            )
            assert whole.startswith(b"PK") != each["holdsSet"]


def test_without_blender_fbx_is_not_offered(client, monkeypatch):
    monkeypatch.setenv("MDM_BLENDER", "no-such-program")
    assert {"extension": ".fbx", "problem": "needs Blender"} in client.ask("describe_character")["formats"]


def test_pages_at_once_get_their_own_style_of_the_same_name(client, expected, files):
    sources, strengths = [files / "ann.safetensors", files / "bob.safetensors"], [1, 1.2, 1.4]

    def work(source):
        (style,) = client.ask("read_style", id=client.upload(source))
        assert style["label"] == "mine"
        return [client.joints(blend={style["key"]: strength}) for strength in strengths]

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(work, sources))
    for source, motions in zip(sources, results, strict=True):
        assert all(same(joints, expected((source, s))) for joints, s in zip(motions, strengths, strict=True))
    assert "no style named 'mine'" in client.post("preview", recipe=ACTION | {"blend": {"mine": 1}}).text


def test_a_warning_reaches_the_page_also_when_the_motion_is_a_kept_one(client, pipe, tmp_path):
    adapter = random_adapter(pipe.transformer, "far")
    replace(adapter, base=adapter.base | {"fingerprint": "0" * 16}).save(path := tmp_path / "far.safetensors")
    recipe = ACTION | {"blend": {client.upload(path): 1}}
    first, second = (client.post("preview", recipe=recipe).headers["X-Warning"] for _ in range(2))
    assert "was%20trained%20on" in first and second == first
    assert not client.post("preview", recipe=ACTION).headers["X-Warning"]


def test_the_server_asks_for_the_files_that_it_lacks_and_keeps_only_so_many(client, studio, files, monkeypatch):
    first = client.upload(files / "a walk.bvh")
    monkeypatch.setattr("mdm_diffusers.studio.uploads.MAX_KEPT_BYTES", 10)
    client.upload(("tiny.csv", b"name"))
    response = client.post("describe_character", character=first)
    assert (response.status_code, response.json()["missing"], studio.kept()) == (409, [first], ["tiny.csv"])


def test_a_motion_that_the_page_no_longer_waits_for_is_not_finished(client, studio, monkeypatch):
    from mdm_diffusers.studio.calls import ABANDONED

    started, endings = threading.Event(), []

    def generate(*_, callback_on_step_end):
        started.set()
        ABANDONED.get().wait(120)
        with pytest.raises(CancelledError) as ending:
            callback_on_step_end()
        endings.append(ending)
        raise ending.value

    monkeypatch.setattr("mdm_diffusers.studio.recipes.generate_for", generate)
    with socket.create_connection(("127.0.0.1", studio.port)) as raw:
        body = '{"recipe": {"mode": "action", "prompt": "unwanted", "blend": {}}}'
        head = f"Host: localhost\r\nX-Studio: 1\r\nContent-Length: {len(body)}"
        raw.sendall(f"POST /api/preview HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert started.wait(120)
    until(lambda: endings)


def test_a_thumbnail_moves_and_an_offered_styles_is_drawn_once(client, monkeypatch):
    strip = client.ask("thumbnail", key="odd")
    frames = np.split(np.array(Image.open(io.BytesIO(strip)), dtype=int), 24, axis=1)
    assert frames[0].shape[0] == frames[0].shape[1] and np.abs(frames[0] - frames[6]).mean() > 1
    assert client.ask("thumbnail", key="even") != strip
    monkeypatch.setattr("mdm_diffusers.studio.thumbnails.draw_strip", None)
    assert client.ask("thumbnail", key="odd") == strip


def test_a_saved_manifest_keeps_text_as_text_and_opens_as_it_was(client, files):
    styles = client.ask("settings")["styles"] + client.ask("read_style", id=client.upload(files / "ann.safetensors"))
    blend = {"odd": 1, styles[-1]["key"]: 0.5}
    rows = [CLIP | {"name": "=1+1", "prompt": 'a "big", hop', "seed": str(2**63 - 1)}, CLIP | {"style": blend}]
    response = client.post("write_manifest", recipe=SET | {"clips": rows}, styles=styles)
    table = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    assert (table[0]["name"], table[1]["style"]) == (" =1+1", "odd + mine.safetensors:0.5")
    assert "mine.safetensors" in response.headers["X-Warning"]
    opened = client.ask("read_manifest", id=client.upload(("set.csv", response.content)), styles=styles)
    assert [{name: row[name] for name in given} for row, given in zip(opened, rows, strict=True)] == rows


def test_runs_take_turns_disturb_nobody_and_give_a_style(client, expected, files, tmp_path):
    endless = client.lesson(files / "a walk.bvh", steps="1000000")
    broken, good = client.lesson(("cut off.bvh", b"HIERARCHY")), client.lesson(files / "two clips.glb", steps="2")
    good["files"][0]["clip"] = "long"
    until(lambda: client.ask("train", **endless)["step"])
    assert client.ask("train", **broken)["stage"] == client.ask("train", **good)["stage"] == "waiting"
    assert same(client.joints(blend={"odd": 1}), expected((files / "odd", 1)))
    client.ask("stop_training", **endless)
    until(lambda: client.ask("train", **good)["stage"] == "done")
    error = client.post("train", **broken).json()["error"]
    assert "Cannot read cut off.bvh: " in error and os.sep not in error
    report = client.ask("train", **good)["report"]
    assert "Tempo: " in report and "mdm-studio-" not in report
    assert "Learning" not in client.post("train", **good).headers["X-Warning"]  # "from 2 clip(s)"
    (path := tmp_path / "mine.safetensors").write_bytes(client.ask("trained_adapter", **good))
    assert same(client.joints(blend={client.upload(path): 1}), expected((path, 1)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (ACTION | {"prompt": " "}, "The prompt is empty"),
        (ACTION | {"seconds": "0"}, "seconds must be from"),
        (ACTION | {"seed": "1.5"}, "In the field seed: '1.5' is not a whole number"),
        (ACTION | {"tempo": "0"}, "The tempo must be"),
        (ACTION | {"mode": "loop", "speed": "8"}, "The speed, in m/s, must be"),
        (ACTION | {"blend": {"../odd": 1}}, "no style named"),
        (ACTION | {"blend": {"chicken": 1}}, "no style named"),
        (ACTION | {"mode": "path", "waypoints": [{"x": "0", "z": "inf"}]}, "In the field z"),
        (ACTION | {"mode": "path", "waypoints": []}, "The path is empty"),
        (ACTION | {"mode": "timeline", "segments": []}, "The timeline is empty"),
        (EDIT | {"source": None}, "There is no clip to edit"),
        (SET | {"clips": []}, "The set is empty"),
        (SET | {"clips": [CLIP, CLIP | {"name": "b", "seconds": "x"}]}, "In the clip 'b': in the column seconds"),
        (SET | {"clips": [CLIP | {"source": "take.bvh"}]}, "no source file named 'take.bvh'"),
        (SET | {"clips": [CLIP | {"start": "gone"}]}, "'gone'"),
        (SET | {"clips": [CLIP, CLIP]}, "Two clips are named 'a'"),
        (SET | {"clips": [CLIP, CLIP | {"name": "# b"}]}, "Rename it"),
    ],
)
def test_a_bad_recipe_gets_one_line(client, recipe, message):
    response = client.post("preview", recipe=recipe)
    assert response.status_code == 400 and message in response.json()["error"] and "\n" not in response.json()["error"]


@pytest.mark.parametrize(
    ("call", "file", "message"),
    [
        ("read_manifest", ("a.csv", b"name,prompt,style\na,b,chicken"), "a.csv, line 2: in the column style: there is"),
        ("read_style", ("my style.safetensors", b"junk"), "adapter my style.safetensors: it is not a whole"),
        ("read_style", ("a.bin", b"junk"), "a.bin is a pickle"),
        ("list_clips", ("my clip.glb", b"junk"), "Cannot read my clip.glb: "),
        ("describe_character", ("my hero.glb", b"junk"), "Cannot use my hero.glb as a character: "),
        ("trained_adapter", ("a.csv", b""), "no longer has"),
    ],
)
def test_a_bad_file_is_named_without_the_servers_folders(client, call, file, message):
    file_id = client.upload(file)
    error = client.post(call, id=file_id, character=file_id, styles=[]).json()["error"]
    assert message in error and "mdm-studio-" not in error


def test_names_that_are_paths_are_refused(client, files):
    for name in ("../a.bvh", "NUL.bvh", "a" * 200):
        lesson = client.lesson(files / "a walk.bvh")
        lesson["files"][0]["name"] = name
        upload = client.send(f"files/{secrets.token_hex(16)}", params={"name": name})
        export = client.post("export", recipe=ACTION, **EXPORT | {"fileName": name})
        assert all("cannot be a file's name" in each.text for each in (upload, export, client.post("train", **lesson)))


def test_requests_that_are_not_the_pages_or_are_too_large_are_refused(client, studio):
    assert client.send("api/settings", json={}).ok
    assert client.send("api/settings", {}, json={}).status_code == 403
    assert client.send("api/settings", {"X-Studio": "1", "Host": "elsewhere.invalid"}, json={}).status_code == 400
    assert not client.post("close").ok
    with socket.create_connection(("127.0.0.1", studio.port)) as raw:
        head = "Host: localhost\r\nX-Studio: 1\r\nContent-Length: 202000000"
        raw.sendall(f"POST /files/{'0' * 32}?name=a.glb HTTP/1.1\r\n{head}\r\n\r\n".encode())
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
        main([*options, str(studio.port)])
    seen = []
    monkeypatch.setattr(
        "mdm_diffusers.studio.server.make_server",
        lambda engine, listener: SimpleNamespace(run=lambda _: seen.extend([*engine.styles, *listener.getsockname()])),
    )
    main([*options, "0"])
    assert seen[:3] == ["even", "odd", "127.0.0.1"] and f"http://127.0.0.1:{seen[3]}/" in capsys.readouterr().out
