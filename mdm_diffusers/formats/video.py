"""Writing MP4 and GIF."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from mdm_diffusers.files import PathLike, as_path, atomic_path
from mdm_diffusers.formats.render import side_by_side
from mdm_diffusers.formats.targets import check_output
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.preview.scene import Scene

MAX_GIF_FPS = 50  # browsers slow down anything faster


def write_video(
    motions: Sequence[tuple[str, Motion]], path: PathLike, fps: float | None = None, size: tuple[int, int] | None = None
) -> Path:
    """Write labelled motions side by side as an MP4 or a GIF.

    Args:
        motions: Pairs of a label, which may be empty, and a motion.
        fps: By default, that of the first motion.
        size: The width and height of each motion's picture, in even numbers of pixels.
    """
    path = as_path(path)
    check_output(path, fps)
    if not motions or path.suffix.lower() not in (".mp4", ".gif"):
        raise ValueError("A video needs at least one motion, and a name that ends in .mp4 or .gif.")
    gif = path.suffix.lower() == ".gif"
    size = size or ((320, 360) if gif else (480, 480))
    if any(side < 32 or side % 2 for side in size):
        raise ValueError(f"size must be two even numbers of at least 32, not {size}.")
    fps = min(fps or motions[0][1].fps, MAX_GIF_FPS if gif else np.inf)
    scenes = [(label, Scene(motion, size, fps)) for label, motion in motions]
    with atomic_path(path) as draft:
        if gif:
            _write_gif(side_by_side(scenes), draft, fps, max(len(scene) for _, scene in scenes))
        else:
            _write_mp4(side_by_side(scenes), draft, fps)
    return path


def _write_mp4(frames: Iterator[Image.Image], path: Path, fps: float) -> None:
    first = next(frames)
    options = ["-preset", "superfast", "-crf", "21", "-movflags", "+faststart"]
    writer = imageio_ffmpeg.write_frames(
        str(path.absolute()), first.size, fps=fps, codec="libx264", quality=None, macro_block_size=2,
        ffmpeg_log_level="error", output_params=options,
    )  # fmt: skip
    with closing(writer):
        writer.send(None)
        for frame in chain([first], frames):
            writer.send(frame.tobytes())
    # imageio-ffmpeg drops the exit status. Only a finished file has its index moved to the front.
    with path.open("rb") as file:
        if b"moov" not in file.read(64):
            raise OSError(f"ffmpeg could not finish {path.name}. Is the disk full?")


def _write_gif(frames: Iterator[Image.Image], path: Path, fps: float, count: int) -> None:
    # One palette and no dithering keep the file small and free of flicker.
    first = next(frames)
    palette = first.quantize(63, Image.Quantize.MAXCOVERAGE, kmeans=3)
    indexed = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in chain([first], frames))
    # Delays are whole centiseconds. Rounding the times, not the delays, keeps the duration.
    delays = (10 * np.diff((np.arange(count + 1) * 100 / fps).round())).astype(int).tolist()
    next(indexed).save(path, save_all=True, append_images=indexed, duration=delays if count > 1 else delays[0], loop=0)
