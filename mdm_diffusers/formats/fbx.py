"""FBX, by conversion to and from GLB in Blender. This module does not import torch, so a command can fail early."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from mdm_diffusers.formats.gltf_file import MAX_BYTES, Gltf

TIMEOUT_SECONDS = 900
_SCRIPT = Path(__file__).with_name("blender_script.py")


def blender_command() -> list[str]:
    """The command that runs the conversion script. Raises `ValueError` with what to install if there is none."""
    if chosen := os.environ.get("MDM_BLENDER"):
        if not (program := shutil.which(chosen)):
            raise ValueError(f"MDM_BLENDER is {chosen}, which is not a program. Name Blender, or a Python with bpy.")
    elif importlib.util.find_spec("bpy"):
        program = sys.executable
    else:
        windows = Path(os.environ.get("PROGRAMFILES", "/"), "Blender Foundation").glob("*/blender.exe")
        places = ["blender", "/Applications/Blender.app/Contents/MacOS/Blender", *sorted(map(str, windows))[::-1]]
        if not (program := next(filter(None, map(shutil.which, places)), None)):
            raise ValueError(
                "FBX needs Blender. Install it from blender.org (set MDM_BLENDER to the program if it is not found), "
                "or run: pip install bpy"
            )
    if program == sys.executable or Path(program).name.lower().startswith("python"):
        return [program, "-P", str(_SCRIPT)]
    options = ["--background", "--factory-startup", "--disable-autoexec", "--python-exit-code", "1"]
    return [program, *options, "--python", str(_SCRIPT)]


def read_fbx(path: Path) -> Gltf:
    """An FBX file's scene and takes as a glTF document, in metres. Raises `ValueError` if it cannot be read."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError("it is larger than 1 GiB. Export it with fewer takes or smaller textures")
    with path.open("rb") as file:
        if not file.read(18).startswith(b"Kaydara FBX Binary"):
            raise ValueError("it is not a binary FBX file. Export it again as FBX Binary")
    with tempfile.TemporaryDirectory() as scratch:
        _convert(path, Path(scratch, "scene.glb"))
        document = Gltf.read(Path(scratch, "scene.glb"))
        _join_takes(document, json.loads(Path(scratch, "scene.json").read_bytes()))
    return document


def _join_takes(document: Gltf, takes: dict[str, str]) -> None:
    """Blender makes a clip for each object that a take keys. Make one of them, with the take's name."""
    clips: dict[str, dict[str, Any]] = {}
    for part in document.json.pop("animations", []):
        name = next((take for action, take in takes.items() if part["name"].startswith(action)), part["name"])
        clip = clips.setdefault(name, {"name": name, "channels": [], "samplers": []})
        clip["channels"] += [each | {"sampler": each["sampler"] + len(clip["samplers"])} for each in part["channels"]]
        clip["samplers"] += part["samplers"]
    if clips:
        document.json["animations"] = list(clips.values())


def write_fbx(document: Gltf, path: Path, fps: float, takes: dict[str, int], stamp: str) -> None:
    """Write a document's scene, and its last clip at `fps`, cut into `takes` of so many frames each.

    One more frame follows them, which is the default pose. `stamp` is stored as a property of the skeleton.
    """
    clip = document.json["animations"][-1]
    with tempfile.TemporaryDirectory() as scratch:
        Gltf(document.json | {"animations": [clip]}, document.binary, document.folder).write(Path(scratch, "scene.glb"))
        _convert(Path(scratch, "scene.glb"), path, str(fps), json.dumps(takes), stamp)


def _convert(source: Path, target: Path, *options: str) -> None:
    command = [*blender_command(), "--", str(source.absolute()), str(target.absolute()), *options]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(f"Blender took more than {TIMEOUT_SECONDS} s to convert it. Use a smaller file") from None
    if result.returncode or not target.is_file():
        lines = (result.stdout + result.stderr).decode(errors="replace").splitlines()
        cause = next((line.strip() for line in reversed(lines) if "rror" in line), f"exit code {result.returncode}")
        raise ValueError(f"Blender could not convert it ({cause}). Check that it opens in Blender")
