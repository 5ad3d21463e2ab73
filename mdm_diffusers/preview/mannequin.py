"""The figure that every preview shows: a jointed mannequin, orange on its left and blue on its right.

A visor shows where the head points, and a coloured thumb and a dark palm show how each hand is held.

Each part is the convex hull of two ellipsoids, and each ellipsoid rides on one joint. That makes a mesh for glTF and
the web page, and outlines for video, from the same table.
"""

from typing import NamedTuple

import numpy as np

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import LIMB_ENDS, LIMB_HINGES

_Vector = tuple[float, float, float]
_End = tuple[int, _Vector, _Vector]  # a joint, the ellipsoid's centre from it, and its radii, in cm in the T-pose

PALETTE = {"body": (226, 222, 214), "dark": (52, 60, 78), "left": (244, 140, 66), "right": (58, 150, 214)}

_MIDDLE: list[tuple[str, _End, _End]] = [
    ("dark", (sk.PELVIS, (0, -6, -1.5), (14.5, 9, 10)), (sk.PELVIS, (0, 1, -1), (13.5, 7, 9.5))),
    ("body", (sk.SPINE1, (0, -5, 2.8), (12.5, 6, 9)), (sk.SPINE2, (0, -1, 0.5), (12.5, 7, 9.5))),
    ("body", (sk.SPINE2, (0, 0, 0.5), (12.7, 8, 9.7)), (sk.SPINE3, (0, 12, -1.5), (16.5, 9.5, 10.5))),
    ("dark", (sk.NECK, (0, -1, 0.5), (4.5, 4, 4.5)), (sk.HEAD, (0, -2, -2), (4, 4, 4))),
    ("body", (sk.HEAD, (0, 0, 1), (6.2, 6.5, 7.2)), (sk.HEAD, (0, 6.5, -0.2), (8.6, 9.3, 9.9))),
    ("dark", (sk.HEAD, (-3.2, 6, 7.2), (3.4, 2.5, 3.4)), (sk.HEAD, (3.2, 6, 7.2), (3.4, 2.5, 3.4))),  # the visor
]
_LEFT: list[tuple[str, _End, _End]] = [
    ("left", (sk.L_HIP, (2, -3, 0), (7.8, 8.5, 8.3)), (sk.L_KNEE, (0, 0, 0), (5.2, 5.2, 5.2))),
    ("left", (sk.L_KNEE, (0, -2, -0.3), (5.2, 7, 5.5)), (sk.L_ANKLE, (0, 1, 0), (3.3, 3.3, 3.3))),
    ("dark", (sk.L_ANKLE, (-0.3, -1.8, -1), (4, 4.2, 5)), (sk.L_FOOT, (0, 2.5, 0), (4.6, 2.5, 4))),
    ("dark", (sk.L_FOOT, (0, 2.5, 0), (4.6, 2.5, 4)), (sk.L_FOOT, (1, 1.8, 3.8), (3.8, 1.8, 3))),
    ("left", (sk.L_SHOULDER, (-0.5, -0.5, 0), (6, 5.6, 5.6)), (sk.L_ELBOW, (0, 0, 0), (3.8, 3.8, 3.8))),
    ("left", (sk.L_ELBOW, (1.5, 0, 0), (5, 3.9, 3.9)), (sk.L_WRIST, (0, 0, 0), (2.5, 2.5, 2.6))),
    ("body", (sk.L_WRIST, (4.5, 0, 0), (4.5, 2.1, 3.9)), (sk.L_WRIST, (12, -0.6, 0), (4, 1.4, 3.5))),
    ("left", (sk.L_WRIST, (3.5, -0.5, 2.6), (2, 1.8, 1.8)), (sk.L_WRIST, (8, -1.4, 7.2), (1.5, 1.4, 1.4))),  # the thumb
    ("dark", (sk.L_WRIST, (5.5, -1.3, 0), (3, 1.2, 3)), (sk.L_WRIST, (11, -1.3, 0), (3.4, 1, 2.8))),  # the palm
]


def _mirrored(end: _End) -> _End:
    joint, (x, y, z), radii = end
    return sk.MIRRORED[joint], (-x, y, z), radii


_PARTS = _MIDDLE + _LEFT + [(colour.replace("left", "right"), _mirrored(a), _mirrored(b)) for colour, a, b in _LEFT]
COLOURS = np.array([PALETTE[colour] for colour, *_ in _PARTS])  # (parts, 3) in sRGB
JOINTS = np.array([[end[0] for end in ends] for _, *ends in _PARTS])  # (parts, 2)
CENTRES = np.array([[end[1] for end in ends] for _, *ends in _PARTS], dtype=np.float32) / 100  # (parts, 2, 3)
RADII = np.array([[end[2] for end in ends] for _, *ends in _PARTS], dtype=np.float32) / 100  # (parts, 2, 3)


def outermost(centres: np.ndarray, axes: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The point of each part that lies furthest in each direction, and which of its two ends that point is on.

    Args:
        centres: (..., 2, d) of the two ellipsoids, in space (d = 3) or projected on a plane (d = 2).
        axes: (..., 2, d, 3), which take the unit sphere to each ellipsoid.
        directions: Broadcasts to (..., 2, points, d). The results are (..., points, d) and (..., points).
    """
    stretched = directions @ axes
    stretched /= np.sqrt(np.einsum("...i,...i", stretched, stretched))[..., None]
    points = centres[..., None, :] + stretched @ axes.swapaxes(-1, -2)
    extent = np.einsum("...i,...i", points, directions)
    second = extent[..., 1, :] > extent[..., 0, :]
    return np.where(second[..., None], points[..., 1, :, :], points[..., 0, :, :]), second.astype(int)


class Mesh(NamedTuple):
    """Triangles in the T-pose, in metres. Each vertex has a normal, an sRGB colour and the one joint that moves it."""

    positions: np.ndarray
    normals: np.ndarray
    colours: np.ndarray
    joints: np.ndarray
    triangles: np.ndarray


def mesh(rings: int = 16, sides: int = 20) -> Mesh:
    """Each part as a sphere of normals with its poles along the part, pushed out to the surface."""
    centres = sk.T_POSE.numpy()[JOINTS] + CENTRES
    pole = centres[:, 1] - centres[:, 0]
    across = np.cross(pole, [0, 1e-3, 1])
    frames = np.stack([across, np.cross(pole, across), pole], axis=1)
    frames /= np.linalg.norm(frames, axis=-1, keepdims=True)
    polar, around = np.meshgrid(np.linspace(0.02, np.pi - 0.02, rings), np.arange(sides) * 2 * np.pi / sides)
    sphere = np.stack([np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)], axis=-1)
    normals = sphere.reshape(-1, 3) @ frames
    positions, ends = outermost(centres, RADII[..., None] * np.eye(3), normals[:, None])

    index = np.arange(ends.size).reshape(-1, sides, rings)
    beside = np.roll(index, -1, axis=1)
    a, b, c, d = index[..., :-1], index[..., 1:], beside[..., 1:], beside[..., :-1]
    caps = [np.broadcast_arrays(index[:, :1, 0], index[:, 1:-1, 0], index[:, 2:, 0])]
    caps += [np.broadcast_arrays(index[:, :1, -1], index[:, 2:, -1], index[:, 1:-1, -1])]
    triangles = np.concatenate([np.stack(corners, axis=-1).reshape(-1, 3) for corners in [(a, b, c), (a, c, d), *caps]])
    # A limb's part is rigid. With its far end on the next joint, it would pinch as that one bends or twists.
    carriers = np.where(np.isin(JOINTS[:, 1:], LIMB_HINGES + LIMB_ENDS), JOINTS[:, :1], JOINTS)
    colours, joints = COLOURS.repeat(rings * sides, axis=0), np.take_along_axis(carriers, ends, axis=1)
    return Mesh(positions.reshape(-1, 3), normals.reshape(-1, 3), colours, joints.ravel(), triangles)
