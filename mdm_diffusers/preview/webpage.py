"""Writing a preview as one web page that needs no network."""

import base64
import html
import json
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import blur, continuous_quaternions
from mdm_diffusers.preview import mannequin
from mdm_diffusers.rigs.canonical import unrolled_animation


def _packed(array: np.ndarray, dtype: str = "<f4") -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


def write_html(motion: Motion, path: Path, fps: float | None = None) -> None:
    """Write a viewer that plays the motion on the mannequin. Its title is the file's name."""
    mesh, (animation, frames) = mannequin.mesh(), unrolled_animation(motion, fps)
    if motion.cycle is not None:  # the last frame leads to one more
        frames = slice(frames.start, frames.stop + 1)
    rotations, positions = (values[:, : sk.NUM_JOINTS] for values in animation.world())
    from_joint = mesh.positions - sk.T_POSE.numpy()[mesh.joints]
    data = {
        "fps": float(animation.fps),
        "cycle": motion.cycle,
        "vertices": _packed(np.column_stack([from_joint, mesh.normals, mesh.colours / 255, mesh.joints])),
        "triangles": _packed(mesh.triangles, "<u2"),
        "rotations": _packed(continuous_quaternions(rotations[frames]).numpy()),
        "positions": _packed(positions[frames].numpy()),
        "track": _packed(blur(positions[:, sk.PELVIS], round(0.5 * animation.fps))[frames].numpy()),
    }
    page = Template(files("mdm_diffusers.preview").joinpath("viewer.html").read_text(encoding="utf-8"))
    text = page.substitute(title=html.escape(path.stem), data=json.dumps(data))
    path.write_text(text, encoding="utf-8", errors="replace")
