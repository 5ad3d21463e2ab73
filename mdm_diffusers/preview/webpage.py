"""A GLB as one web page that plays its clips and needs no network. The studio uses the same player."""

import base64
import html
import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import torch

from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.retarget.figure import Figure

PLAYER = Path(__file__).with_name("player")
_DECODERS = {"draco": b'"KHR_draco_mesh_compression"', "meshopt": b'_meshopt_compression"'}


def stance(nodes: Sequence[int], figure: Figure | None = None) -> dict[str, Any]:
    """What the player needs besides a GLB: the hips' node, the matrix that stands the scene up, and the legs' size.

    Lengths stay the file's own metres. A BVH skeleton has no unit, so it is given a person's size.

    Args:
        nodes: The glTF node of each joint.
        figure: The character; by default the mannequin.
    """
    placement, size = torch.eye(4), 1.0  # transposed, since the player reads it column by column
    if figure:
        placement[:, :3] = torch.cat([figure.recognition.axes, -figure.origin[None]])
        size = figure.scale if figure.placed else 1
        placement[:, :3] *= size / figure.scale
    return {"hips": nodes[figure.hips if figure else PELVIS], "placement": placement.flatten().tolist(), "size": size}


def write_html(
    glb: bytes, path: Path, clips: Sequence[str], nodes: Sequence[int], figure: Figure | None = None
) -> None:
    """Write a page that plays the named `clips` of a GLB. Its title is the file's name. See `stance` for the rest."""
    libraries = ["three", *(name for name, extension in _DECODERS.items() if extension in glb)]
    modules = "\n".join(_read(f"{name}.js") for name in ("actor", "scenery", "player"))
    data = {"glb": base64.b64encode(glb).decode(), "clips": [*clips], "stance": stance(nodes, figure)}
    page = Template(_read("page.html")).substitute(
        title=html.escape(path.stem),
        style=_read("player.css"),
        data=json.dumps(data).replace("<", r"\u003c"),  # so that no clip's name can end the script element
        libraries="".join(_read(f"three/{name}.min.js") for name in libraries),
        player=re.sub(r"^import .*", "", modules, flags=re.MULTILINE),  # joined, they share one scope
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _read(name: str) -> str:
    return (PLAYER / name).read_text(encoding="utf-8")
