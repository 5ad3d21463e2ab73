"""What a motion can be exported to. This module imports nothing heavy, so a command can fail early."""

import tempfile
from pathlib import Path

from mdm_diffusers.files import PathLike

EXTENSIONS = (".bvh", ".glb", ".html", ".mp4", ".gif", ".npy")
FPS_RANGE = (4, 240)


def check_output(path: PathLike, fps: float | None = None) -> None:
    """Raise `ValueError` if a motion could not be exported to `path` at `fps`. Leaves nothing on the disk."""
    path = Path(path)
    if fps is not None and not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise ValueError(f"fps must be between {FPS_RANGE[0]} and {FPS_RANGE[1]}, not {fps}.")
    try:
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file in it, such as {path / 'motion.glb'}.")
        if path.suffix.lower() not in EXTENSIONS:
            raise ValueError(f"Cannot write {path}: its extension is unknown. Use one of {', '.join(EXTENSIONS)}.")
        folder = next((parent for parent in path.absolute().parents if parent.exists()), path.parent)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, path.name).touch()
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another folder or name.") from None
