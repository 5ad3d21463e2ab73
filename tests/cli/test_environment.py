"""Commands on computers that lack something: memory, ffmpeg, or a console in UTF-8."""

import io
import tomllib

import pytest
import torch
from characters import character, skeleton

from mdm_diffusers.cli.main import main, plain_errors


def test_running_out_of_memory_is_one_line():
    for allocate in (torch.empty, bytearray):
        with pytest.raises(SystemExit, match="Out of memory"), plain_errors():
            allocate(2**58)
    with pytest.raises(RuntimeError, match="negative"), plain_errors():
        torch.empty(-1)


def test_a_missing_ffmpeg_is_found_before_generating(tmp_path, monkeypatch):
    def missing():
        raise RuntimeError("No ffmpeg exe could be found")

    for find in (missing, lambda: str(tmp_path / "gone")):
        monkeypatch.setattr("imageio_ffmpeg.get_ffmpeg_exe", find)
        with pytest.raises(SystemExit, match="MP4 needs ffmpeg"):
            main(["generate", "walks", "--model", str(tmp_path), "-o", str(tmp_path / "a.mp4")])


def test_any_name_is_printed_on_a_windows_pipe(tmp_path, monkeypatch):
    joints = {{"Head": "頭é🙂"}.get(name, name): place for name, place in skeleton().items()}
    path = character(tmp_path / "a.glb", joints)
    for view in ("--tree", "--as-mapping"):
        monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
        main(["inspect", str(path), view])
    assert tomllib.loads(pipe.buffer.getvalue().decode())["joints"]["head"] == "頭é🙂"
