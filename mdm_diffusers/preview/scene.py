"""Drawing the mannequin with Pillow."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import basis, yaw
from mdm_diffusers.motion.signals import blur
from mdm_diffusers.preview import mannequin
from mdm_diffusers.rigs.canonical import unrolled_animation

BACKGROUND = (244, 246, 250)
_TILE, _SHADOW, _TRAIL, INK = (214, 221, 233), (176, 186, 204), (120, 132, 156), mannequin.PALETTE["dark"]
_OVERSAMPLING = 2
_DISTANCE, _VIEW_HEIGHT = 6.0, 2.35  # metres to the figure, and metres that the picture spans there
_TO_CAMERA = basis(torch.tensor([0.85, 0.0, -0.53]), torch.tensor([-0.15, 1.0, -0.24])).numpy().T
_ALONG_LIGHT = np.array([[1, 0.35, 0], [0, 0, 0], [0, -0.3, 1]], dtype=np.float32)  # flattens onto the floor
_TILE_SIZE, _FLOOR_RADIUS = 0.5, 2.6
_TILES = np.array([(x, 0, z) for x, z in product(range(-12, 13), repeat=2) if (x + z) % 2]) * _TILE_SIZE
_TILE_CORNERS = np.array([(0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1)]) * _TILE_SIZE
_AROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False, dtype=np.float32)
_DIRECTIONS = np.stack([np.cos(_AROUND), np.sin(_AROUND)], axis=-1)
# A part is painted as nested outlines, each smaller, nearer to the light and brighter than the last.
_SIZES = np.array([1, 0.9, 0.72, 0.46], dtype=np.float32)
_TOWARDS_LIGHT = (1 - _SIZES[:, None]) * np.array([-0.5, 0.55, 0.65], dtype=np.float32) @ _TO_CAMERA
_SHADES = np.stack([mannequin.COLOURS * k + w for k, w in ((0.66, 0), (0.85, 0), (1, 0), (0.88, 36))], axis=1)
_SUNKEN = mannequin.JOINTS[:, 0] == sk.NECK  # both of its ends lie inside other parts
_FILLS = [[tuple(shade) for shade in part] for part in _SHADES.clip(0, 255).astype(int).tolist()]


class Scene:
    """A motion seen by a camera that follows it, from the front left of where it first faces."""

    def __init__(self, motion: Motion, size: tuple[int, int], fps: float | None = None) -> None:
        animation, frames = unrolled_animation(motion, fps)
        rotations, positions = animation.world()
        leftward = rotations[frames.start, sk.PELVIS, :, 0]
        to_start = yaw(torch.atan2(leftward[2], leftward[0]))
        positions = (positions - positions[frames.start, sk.PELVIS] * torch.tensor([1, 0, 1])) @ to_start.T
        targets = (positions.amin(dim=1) + positions.amax(dim=1)) / 4 + positions[:, sk.PELVIS] / 2
        top = positions[..., 1].amax(dim=1)
        targets[:, 1] = torch.maximum(top - 0.9, (0.3 + 0.4 * top).clamp(max=0.87))
        self.targets = blur(targets, round(0.5 * animation.fps))[frames].numpy()
        self.rotations, self.positions = (to_start @ rotations[frames]).numpy(), positions[frames].numpy()
        self.size, self.fps = size, animation.fps
        # The floor is turned and sized so that a loop's cycle covers whole pairs of tiles, and no tile jumps.
        self._floor, (x, z) = np.eye(3), motion.cycle or (0, 0)
        if (pairs := np.hypot(x, z) / (2 * _TILE_SIZE)) > 0.5:
            self._floor = (to_start @ yaw(torch.tensor(np.arctan2(x, z)).float())).numpy().T * pairs / round(pairs)

    def __len__(self) -> int:
        return len(self.positions)

    def _project(self, points: np.ndarray, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Pixels (..., 2) of world points (..., 3), and the pixels per metre (..., 1) at each."""
        width, height = (_OVERSAMPLING * side for side in self.size)
        seen = (points - self.targets[frame]) @ _TO_CAMERA.T
        scale = height / _VIEW_HEIGHT * _DISTANCE / np.maximum(_DISTANCE - seen[..., 2:], 0.5)
        return seen[..., :2] * scale * (1, -1) + (width / 2, height / 2), scale

    def _outlines(self, centres: np.ndarray, axes: np.ndarray, frame: int) -> list:
        pixels, scale = self._project(centres, frame)
        axes = (_TO_CAMERA[:2] * [[1], [-1]]) @ axes * scale[..., None]
        points, _ = mannequin.outermost(pixels, axes, _DIRECTIONS)
        return points.reshape(*points.shape[:-2], -1).round().tolist()

    def _draw_floor(self, pen: ImageDraw.ImageDraw, frame: int) -> None:
        below = self.targets[frame] * (1, 0, 1)
        middle = (below @ np.linalg.inv(self._floor) / (2 * _TILE_SIZE)).round() * 2 * _TILE_SIZE
        corners = (middle + _TILES[:, None] + _TILE_CORNERS) @ self._floor
        strength = (1.5 - 1.5 * np.linalg.norm(corners.mean(axis=1) - below, axis=-1) / _FLOOR_RADIUS).clip(0, 1)
        fills = (BACKGROUND + strength[:, None] * np.subtract(_TILE, BACKGROUND)).astype(int)[strength > 0]
        tiles = self._project(corners[strength > 0], frame)[0].reshape(-1, 8)
        for tile, fill in zip(tiles.round().tolist(), fills.tolist(), strict=True):
            pen.polygon(tile, tuple(fill))

    def draw(self, frame: int, trail: bool = False) -> Image.Image:
        """One frame, with the path walked so far on the floor if `trail`."""
        image = Image.new("RGB", (_OVERSAMPLING * self.size[0], _OVERSAMPLING * self.size[1]), BACKGROUND)
        pen = ImageDraw.Draw(image)
        rotations = self.rotations[frame, mannequin.JOINTS]
        centres = self.positions[frame, mannequin.JOINTS] + (rotations @ mannequin.CENTRES[..., None])[..., 0]
        axes = rotations * mannequin.RADII[..., None, :]

        self._draw_floor(pen, frame)
        for outline in self._outlines(centres @ _ALONG_LIGHT.T, _ALONG_LIGHT @ axes, frame):
            pen.polygon(outline, _SHADOW)
        if trail:
            path = self._project(self.positions[: frame + 1, sk.PELVIS] * (1, 0, 1), frame)[0]
            pen.line(path.ravel().tolist(), _TRAIL, width=2 * _OVERSAMPLING)

        # In a sphere's own space the light shifts each outline by a fixed amount, so all stay inside the first.
        shifts = np.einsum("peij,pekj,sk->psei", axes, rotations, _TOWARDS_LIGHT)
        outlines = self._outlines(centres[:, None] + shifts, axes[:, None] * _SIZES[:, None, None, None], frame)
        nearness = centres.mean(axis=1) @ (_TO_CAMERA[2] * (1, 0.3, 1)) - 0.08 * _SUNKEN
        for part in nearness.argsort():
            for outline, fill in zip(outlines[part], _FILLS[part], strict=True):
                pen.polygon(outline, fill)
        return image.reduce(_OVERSAMPLING)

    def draw_map(self, frames: Sequence[int]) -> Image.Image:
        """The path from above, with the first facing up the page and an arrowhead for the facing at `frames`."""
        size = _OVERSAMPLING * np.array(self.size)
        image = Image.new("RGB", tuple(size), BACKGROUND)
        pen = ImageDraw.Draw(image)
        path = -self.positions[:, sk.PELVIS, ::2]
        scale = 0.75 * size.min() / max(np.ptp(path, axis=0).max(), 2)
        path = (path - (path.min(axis=0) + path.max(axis=0)) / 2) * scale + size / 2
        pen.line(path.ravel().tolist(), _TRAIL, width=2 * _OVERSAMPLING)
        for frame, fade in zip(frames, np.linspace(0.25, 1, len(frames)), strict=True):
            x, z = -self.rotations[frame, sk.PELVIS, ::2, 0] * 4 * _OVERSAMPLING
            arrowhead = path[frame] + np.array([(x, z), (-x, -z), (-3 * z, 3 * x)])
            fill = BACKGROUND + fade * np.subtract(INK, BACKGROUND)
            pen.polygon(arrowhead.ravel().tolist(), tuple(fill.astype(int)))
        travel = np.linalg.norm(path[-1] - path[0]) / scale
        return captioned(image.reduce(_OVERSAMPLING), f"from above: {travel:.1f} m", 11)


def captioned(image: Image.Image, text: str, size: int) -> Image.Image:
    ImageDraw.Draw(image).text((4, image.height - 3), text, _TRAIL, ImageFont.load_default(size), anchor="ld")
    return image
