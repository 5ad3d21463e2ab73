"""The examples of directing, on a tiny model."""

from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image
from readers import read_gltf
from tiny import random_adapter

from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME

ROWS = {"mix_styles": 4, "edit_clip": 6, "restyle_clip": 3, "follow_path": 3, "long_timeline": 4, "seamless_loop": 2}
ROWS["game_clips"] = 6
STYLES = ("aeroplane", "marching", "chicken", "old", "dinosaur", "sneaky", "drunk", "strut", "in_the_dark")


@pytest.mark.parametrize("name", ROWS)
def test_an_example_writes_its_clips_and_its_picture(name, pipe, tiny_model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    monkeypatch.chdir(tmp_path)
    for style in STYLES:  # a folder wins over the bundled style of its name
        random_adapter(pipe.transformer, style).save(tmp_path / style / WEIGHT_NAME)
    options = {"steps": 2} if name == "mix_styles" else {}
    import_module(name).main(model=str(tiny_model), output=tmp_path / "out", **options)

    assert name in import_module("make_pictures").SHEETS
    with Image.open(tmp_path / "out" / f"{name}.png") as sheet:
        assert sheet.height == 214 * ROWS[name]
    path = min((tmp_path / "out").glob("*.glb"))
    assert read_gltf(path, clip_names(Gltf.read(path))[0]).num_frames > 20
