"""Motions as labelled pictures: frames side by side for video, and contact sheets."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.preview.scene import BACKGROUND, INK, Scene, captioned


def _label(text: str, width: int, height: int, centred: bool) -> Image.Image:
    """One line of text, made smaller and then cut short until it fits."""
    text, image = " ".join(text.split()), Image.new("RGB", (width, height), BACKGROUND)
    for size in range(round(0.62 * height), round(0.4 * height) - 1, -1):
        font = ImageFont.load_default(size)
        if font.getlength(text) <= width - 8:
            break
    while len(text) > 3 and font.getlength(text) > width - 8:
        text = text[:-4] + "..."
    left = (width - font.getlength(text)) / 2 if centred else 4
    ImageDraw.Draw(image).text((left, height / 2), text, INK, font, anchor="lm")
    return image


def _grid(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    return Image.fromarray(np.vstack([np.hstack([np.asarray(image) for image in row]) for row in rows]))


def side_by_side(scenes: Sequence[tuple[str, Scene]]) -> Iterator[Image.Image]:
    """Frames of labelled scenes in a row. A scene that ends early holds its last pose."""
    labels = [_label(text, scene.size[0], 2 * max(scene.size[1] // 24, 8), centred=True) for text, scene in scenes]
    for frame in range(max(len(scene) for _, scene in scenes)):
        views = [scene.draw(min(frame, len(scene) - 1)) for _, scene in scenes]
        yield _grid([views, labels]) if any(text for text, _ in scenes) or len(views) > 1 else views[0]


def contact_sheet(rows: Sequence[tuple[str, Motion]], columns: int = 8) -> Image.Image:
    """One labelled row for each motion: `columns` evenly spaced frames, then its path from above.

    The figure's left is orange and its right is blue. The line on the floor is the path walked so far.
    """
    if not rows or columns < 1:
        raise ValueError("A contact sheet needs at least one motion and one column.")
    size, grid = (150, 190), []
    for text, motion in rows:
        scene = Scene(motion, size)
        frames = np.linspace(0, len(scene) - 1, columns).round().astype(int).tolist()
        views = [captioned(scene.draw(frame, trail=True), f"{frame / scene.fps:.1f} s", 11) for frame in frames]
        grid += [[_label(text, size[0] * (columns + 1), 24, centred=False)], [*views, scene.draw_map(frames)]]
    return _grid(grid)
