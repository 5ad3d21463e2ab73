"""The mannequin as a character that is green all over, stored in each of the ways that exporters store a mesh."""

import base64
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
from browsers import require
from PIL import Image

from mdm_diffusers.formats.gltf import mannequin_armature
from mdm_diffusers.formats.gltf_file import VERTICES
from mdm_diffusers.rigs.canonical import RIG

LOOKS = ["plain", "short_weights", "webp", "texture_transform", "quantized", "meshopt", "draco", "z_up_centimetres"]
_TESTS = Path(__file__).parent


def green_character(path, look="plain", size=1):
    document = mannequin_armature(RIG).document
    contents = document.json
    surfaces = [material["pbrMetallicRoughness"] for material in contents["materials"]]
    vertices = [primitive["attributes"] for primitive in contents["meshes"][0]["primitives"]]
    for surface in surfaces:
        surface["baseColorFactor"] = [0, 0.6, 0, 1]
    contents["nodes"][-2]["scale"] = [size] * 3
    if look == "z_up_centimetres":
        contents["nodes"][-2] |= {"scale": [100] * 3, "rotation": [0.5**0.5, 0, 0, 0.5**0.5]}
    if look == "blended":
        for material in contents["materials"]:
            material["alphaMode"] = "BLEND"
    if look == "short_weights":
        for attributes in vertices:
            attributes["WEIGHTS_0"] = document.add_array(0.6 * document.array(attributes["WEIGHTS_0"]), VERTICES)
    if look in ("webp", "texture_transform"):
        _add_texture(document, surfaces, vertices, look == "webp")
    document.write(path)
    pack = ["node_modules/gltfpack/cli.js", "-kn", "-i", path, "-o", path]
    if command := {"quantized": pack, "meshopt": [*pack, "-c"], "draco": ["compress_gltf.js", path]}.get(look):
        require(shutil.which("node") and (_TESTS / "node_modules/gltfpack").is_dir(), "npm install in tests")
        subprocess.run(["node", *command], cwd=_TESTS, check=True, capture_output=True)
    return path


def _add_texture(document, surfaces, vertices, is_webp):
    """Red on its left half and green on its right. A PNG's coordinates reach the green only once transformed."""
    image, file, kind = Image.new("RGB", (16, 16), (0, 200, 0)), io.BytesIO(), "webp" if is_webp else "png"
    image.paste((200, 0, 0), (0, 0, 8, 16))
    image.save(file, kind, lossless=True)
    source = {
        "source": document.add("images", uri=f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}")
    }
    name = "EXT_texture_webp" if is_webp else "KHR_texture_transform"
    document.json["extensionsUsed"] = document.json["extensionsRequired"] = [name]
    document.add("textures", **({"extensions": {name: source}} if is_webp else source))
    for surface, attributes in zip(surfaces, vertices, strict=True):
        del surface["baseColorFactor"]
        surface["baseColorTexture"] = {"index": 0} | ({} if is_webp else {"extensions": {name: {"offset": [0.5, 0]}}})
        count = document.json["accessors"][attributes["POSITION"]]["count"]
        index = attributes["TEXCOORD_0"] = document.add_array(np.full(2 * count, 0.75 if is_webp else 0.25), VERTICES)
        accessor = document.json["accessors"][index]
        accessor |= {"type": "VEC2", "count": count, "min": 2 * accessor["min"], "max": 2 * accessor["max"]}
