"""Writing a preview as one web page that needs no network."""

import base64
import html
import json
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from mdm_diffusers.formats import mannequin
from mdm_diffusers.formats.rig import Animation
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.signals import blur, continuous_quaternions


def _packed(array: np.ndarray, dtype: str = "<f4") -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


def write_html(animation: Animation, path: Path) -> None:
    """Write a viewer that plays an animation of `canonical.RIG` on the mannequin. Its title is the file's name."""
    mesh = mannequin.mesh()
    rotations, positions = (values[:, : sk.NUM_JOINTS] for values in animation.world())
    from_joint = mesh.positions - sk.T_POSE.numpy()[mesh.joints]
    data = {
        "fps": float(animation.fps),
        "vertices": _packed(np.column_stack([from_joint, mesh.normals, mesh.colours / 255, mesh.joints])),
        "triangles": _packed(mesh.triangles, "<u2"),
        "rotations": _packed(continuous_quaternions(rotations).numpy()),
        "positions": _packed(positions.numpy()),
        "track": _packed(blur(positions[:, sk.PELVIS], round(0.5 * animation.fps)).numpy()),
    }
    page = Template(files("mdm_diffusers.formats").joinpath("viewer.html").read_text(encoding="utf-8"))
    text = page.substitute(title=html.escape(path.stem), data=json.dumps(data))
    path.write_text(text, encoding="utf-8", errors="replace")
