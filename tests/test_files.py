"""What saving leaves on disk, and what a name on disk stands for."""

from pathlib import Path

import pytest
from tiny import random_adapter

from mdm_diffusers import StylizedMotionPipeline
from mdm_diffusers.bundled import locate
from mdm_diffusers.files import atomic_folder
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME


def test_a_refused_save_leaves_no_folder_of_its_own(pipe, tmp_path):
    pipe.load_lora_weights(random_adapter(pipe.transformer, "odd"))
    for folder in (tmp_path / "new/model", tmp_path):
        with pytest.raises(ValueError, match="adapter is loaded"):
            pipe.save_pretrained(folder)
        assert not list(tmp_path.iterdir())


def test_a_folders_index_arrives_last(tmp_path, monkeypatch):
    moved = []
    monkeypatch.setattr(Path, "replace", lambda draft, _: moved.append(draft.name))
    with atomic_folder(tmp_path) as draft:
        (draft / "part").mkdir()
        (draft / "part/weights").touch()
        (draft / "index").touch()
    assert moved == ["weights", "index"]


def test_weights_are_as_readable_as_other_files(pipe, tmp_path):
    pipe.transformer.save_pretrained(tmp_path)
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_a_variant_is_saved_under_its_name(pipe, tmp_path):
    pipe.save_pretrained(tmp_path, variant="fp16")
    assert [path.name for path in tmp_path.rglob("*.safetensors")] == ["diffusion_pytorch_model.fp16.safetensors"]
    StylizedMotionPipeline.from_pretrained(tmp_path, variant="fp16")


def test_a_folder_that_hides_a_bundled_style_says_so(pipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chicken").mkdir()
    with pytest.raises(FileNotFoundError, match="hides the bundled one"):
        pipe.load_lora_weights("chicken")
    random_adapter(pipe.transformer, "odd").save(Path("chicken", WEIGHT_NAME))
    assert locate("chicken", "adapters") == Path("chicken")
