"""What the geometric tests of actions measure in a motion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import find_objects, label

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS, Motion

LEFT, RIGHT = 0, 1
_UP, _LEVEL = np.array([0.0, 1.0, 0.0]), np.array([1.0, 0.0, 1.0])
_MIN_FRAMES = 12


def size(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def speeds(places: np.ndarray, frames: int = 1) -> np.ndarray:
    """The speed of `places` (frames, ..., 3) over each stretch of so many frames."""
    return size(places[frames:] - places[:-frames]) * FPS / frames


def longest_run(flags: np.ndarray) -> int:
    """The most frames in a row that are flagged."""
    return max((run.stop - run.start for (run,) in find_objects(label(flags)[0])), default=0)


def swings(values: np.ndarray, least: float) -> int:
    """How many times `values` move by `least` or more, each time the other way."""
    count, direction, low, high = 0, 0, values[0], values[0]
    for value in values.tolist():
        low, high = min(low, value), max(high, value)
        if (direction <= 0 and value - low >= least) or (direction >= 0 and high - value >= least):
            direction = 1 if direction <= 0 and value - low >= least else -1
            count, low, high = count + 1, value, value
    return count


@dataclass(frozen=True)
class Stroke:
    """One quick movement of a hand, relative to the pelvis.

    Attributes:
        speed: Its peak.
        length: Of its path.
        sweep: The degrees that it passes through, seen from the neck.
        extension: How much farther from the body's vertical axis it ends than it starts.
        reach: Its farthest from that axis.
        ahead: How far it goes in the direction that the body faces at first.
        start: Its height above the shoulder at the start.
        end: That at the end.
    """

    speed: float
    length: float
    sweep: float
    extension: float
    reach: float
    ahead: float
    start: float
    end: float


class Body:
    """A motion at 20 fps, in metres and seconds. Left turns are positive degrees, and pairs are (left, right).

    Attributes:
        forward: The way travelled in the direction that the body faces on the way; `leftward` likewise.
        distance: From the start to the end, over the floor.
        top_speed: The pelvis's over the floor, in half a second.
        turn: Each frame's heading, from that at the start.
        height: Of each joint in each frame; `pelvis`, `head` and `ankles` are parts of it.
        hands: Each wrist's place relative to its shoulder; `hands_up`, `hands_ahead` and `hands_out` are its parts.
        chest: The direction that the chest faces.
        tilt: The trunk's degrees from upright.
    """

    def __init__(self, motion: Motion) -> None:
        joints = motion.joints.numpy(force=True).astype(np.float64)
        self.joints = joints = joints[np.arange(max(len(joints), _MIN_FRAMES)).clip(max=len(joints) - 1)]
        across = (joints[:, [sk.L_HIP, sk.L_SHOULDER]] - joints[:, [sk.R_HIP, sk.R_SHOULDER]]).sum(axis=1)
        heading = np.unwrap(np.arctan2(-across[:, 2], across[:, 0]))
        self.facing = facing = np.stack([np.sin(heading), 0 * heading, np.cos(heading)], axis=-1)
        self.left = np.cross(_UP, facing)
        self.ground = joints[:, sk.PELVIS] * _LEVEL
        steps = np.diff(self.ground, axis=0)
        self.seconds = len(joints) / FPS
        self.forward, self.leftward = (steps * facing[1:]).sum(), (steps * self.left[1:]).sum()
        self.distance = size(steps.sum(axis=0))
        self.top_speed = speeds(self.ground, 10).max()
        self.turn = np.degrees(heading - heading[:3].mean())
        self.height = joints[..., 1]
        self.pelvis, self.head = self.height[:, sk.PELVIS], self.height[:, sk.HEAD]
        self.ankles = self.height[:, [sk.L_ANKLE, sk.R_ANKLE]]
        self.ankle_speed = speeds(joints[:, [sk.L_ANKLE, sk.R_ANKLE]])
        self.wrists = joints[:, [sk.L_WRIST, sk.R_WRIST]]
        self.hands = self.wrists - joints[:, [sk.L_SHOULDER, sk.R_SHOULDER]]
        self.hands_up = self.hands[..., 1]
        self.hands_ahead = (self.hands * facing[:, None]).sum(axis=-1)
        self.hands_out = (self.hands * self.left[:, None]).sum(axis=-1) * [1, -1]
        self.hands_apart = size(self.wrists[:, LEFT] - self.wrists[:, RIGHT])
        self.hand_speed = speeds(self.wrists - joints[:, :1])
        trunk = joints[:, sk.NECK] - joints[:, sk.PELVIS]
        self.trunk = trunk / size(trunk).clip(min=1e-9)[:, None]
        self.tilt = np.degrees(np.arccos(self.trunk[:, 1].clip(-1, 1)))
        chest = np.cross(across, self.trunk)
        self.chest = chest / size(chest).clip(min=1e-9)[:, None]

    @property
    def clearance(self) -> np.ndarray:
        """The height of each frame's lowest joint."""
        return self.height.min(axis=1)

    @property
    def keeps_footing(self) -> bool:
        """It stays upright on the spot, with its feet down."""
        return self.top_speed < 0.8 and self.pelvis.min() > 0.62 and self.ankles.max() < 0.3 and self.tilt.max() < 45

    @cached_property
    def strokes(self) -> list[Stroke]:
        """The stretches in which a hand has over 0.3 of the top speed of either, if they reach half of it."""
        top, found = self.hand_speed.max(), []
        for side in (LEFT, RIGHT):
            for (run,) in find_objects(label(self.hand_speed[:, side] > 0.3 * top)[0]):
                if (speed := self.hand_speed[run, side]).max() >= 0.5 * top:
                    found.append(self._stroke(side, slice(run.start, run.stop + 1), speed))
        return found

    def _stroke(self, side: int, frames: slice, speed: np.ndarray) -> Stroke:
        wrist = self.wrists[frames, side]
        rays, level = wrist - self.joints[frames, sk.NECK], (wrist - self.ground[frames]) * _LEVEL
        rays /= size(rays).clip(min=1e-9)[:, None]
        sweep = np.degrees(np.arccos((rays[1:] * rays[:-1]).sum(axis=-1).clip(-1, 1))).sum()
        reach, up = size(level), self.hands_up[frames, side]
        ahead = (level[reach.argmax()] - level[0]) @ self.facing[0]
        return Stroke(speed.max(), speed.sum() / FPS, sweep, reach[-1] - reach[0], reach.max(), ahead, up[0], up[-1])
