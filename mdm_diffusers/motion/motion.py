"""`Motion`: the positions and rotations of the joints over time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from mdm_diffusers.limits import FPS as FPS
from mdm_diffusers.motion.rotations import MIRROR, mirrored, yaw
from mdm_diffusers.motion.signals import interpolated, interpolated_rotations
from mdm_diffusers.motion.skeleton import MIRRORED, NUM_JOINTS

RootMotion = bool | Literal["vertical"]
_MARGIN_SECONDS = 4  # after this long, no filter shows where a motion ends
_ROTATION_SHAPES = {"rotations": (NUM_JOINTS,), "fingers": (2, 5, 3)}


@dataclass(frozen=True, eq=False)
class Motion:
    """A person moving.

    Attributes:
        joints: (frames, 22, 3) positions in metres, Y up, floor at 0, in HumanML3D's joint order.
        fps: Frames per second.
        cycle: Set if the motion is a loop: after the last frame comes the first again, this far on in x and z.
        rotations: (frames, 22, 3, 3), each joint's rotation in the world from `skeleton.T_POSE`. They agree with
            `joints`, and add what positions cannot show: the head, the hands, the toes and the twist of each bone.
            A motion without them has them guessed on export.
        fingers: (frames, 2, 5, 3, 3, 3), as `motion.fingers` describes. A motion without them has relaxed hands.
        tail: How long the last frame lasts, in frames. It is 0 for a clip that ends on its last key, as in glTF.
        is_generated: Its length was asked for. A glTF or FBX clip lasts only until its last key, so it gets one more
            at the moment when it ends. Any other motion gets that key only when its frame rate changes.
        in_place, root_motion: If set, this motion is exported so, whatever the export's own options of these names.
    """

    joints: Tensor
    fps: float = FPS
    cycle: tuple[float, float] | None = None
    rotations: Tensor | None = None
    fingers: Tensor | None = None
    tail: float = 1
    is_generated: bool = False
    in_place: bool | None = None
    root_motion: RootMotion | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "joints", torch.as_tensor(self.joints))
        if self.joints.shape[1:] != (NUM_JOINTS, 3) or len(self.joints) == 0:
            raise ValueError(f"joints must have the shape (frames, 22, 3), not {tuple(self.joints.shape)}.")
        if not self.joints.isfinite().all():
            raise ValueError("joints hold a value that is not finite.")
        if not 0 < self.fps < math.inf:
            raise ValueError(f"fps must be a positive number, not {self.fps}.")
        if not 0 <= self.tail < math.inf:
            raise ValueError(f"tail must be a number of frames from 0 up, not {self.tail}.")
        if self.cycle is not None:
            object.__setattr__(self, "tail", 1)
            try:
                x, z = map(float, self.cycle)
            except (TypeError, ValueError):
                x = z = math.nan
            if not math.isfinite(x + z):
                raise ValueError(f"cycle must be a loop's travel in metres, as (x, z); not {self.cycle!r}.")
            object.__setattr__(self, "cycle", (x, z))
        for name, shape in _ROTATION_SHAPES.items():
            if (value := getattr(self, name)) is not None:
                value, shape = torch.as_tensor(value).detach().to(self.joints), (len(self.joints), *shape, 3, 3)
                if value.shape != shape or not value.isfinite().all():
                    raise ValueError(f"{name} must be finite and have the shape {shape}; it has {tuple(value.shape)}.")
                object.__setattr__(self, name, value)

    @property
    def seconds(self) -> float:
        """How long the motion lasts."""
        return (len(self.joints) - 1 + self.tail) / self.fps

    def _with(self, joints: Tensor, change: Callable[[Tensor], Tensor], **fields: Any) -> "Motion":
        """A copy with these joints and `fields`, and with `change` made to the rotations and fingers that it has."""
        values = {name: getattr(self, name) for name in _ROTATION_SHAPES}
        fields |= {name: change(value) for name, value in values.items() if value is not None}
        return replace(self, joints=joints, **fields)

    def cropped(self, start: int | None = None, stop: int | None = None) -> "Motion":
        """The frames from `start` up to `stop`, counted as in a slice. The result is not a loop."""
        return self._with(self.joints[start:stop], lambda values: values[start:stop], cycle=None, tail=1)

    def picked(self, frames: Tensor) -> "Motion":
        """The `frames` of these numbers, which may repeat. The result is not a loop."""
        return self._with(self.joints[frames], lambda values: values[frames], cycle=None, tail=1)

    def moved(self, heading: float = 0, shift: Tensor | Sequence[float] = (0, 0, 0)) -> "Motion":
        """The motion rotated to its left about the origin by `heading` radians, then shifted by (x, y, z) metres."""
        rotation = yaw(self.joints.new_tensor(float(heading)))
        joints = self.joints @ rotation.T + torch.as_tensor(shift).to(self.joints)
        cycle = self.cycle and tuple((rotation[::2, ::2] @ rotation.new_tensor(self.cycle)).tolist())
        rotations = None if self.rotations is None else rotation @ self.rotations
        return replace(self, joints=joints, cycle=cycle, rotations=rotations)

    def repeated(self, count: int, first: int = 0) -> "Motion":
        """A loop of `count` cycles of this one, from the cycle number `first` on."""
        if self.cycle is None or count < 1:
            raise ValueError("Only a loop can be repeated, once or more. Generate it with loop=True.")
        x, z = self.cycle
        shifts = torch.arange(first, first + count).to(self.joints)[:, None] * self.joints.new_tensor([x, 0, z])
        joints = (self.joints + shifts[:, None, None]).flatten(0, 1)
        return self._with(joints, lambda values: torch.cat([values] * count), cycle=(count * x, count * z))

    def unrolled(self, fps: float) -> tuple["Motion", slice]:
        """A motion with ends that filters may see, and the frames of it, once it is at `fps`, that stand for this one.

        A loop is repeated on both sides, at the nearest pace that gives its cycle a whole number of those frames.
        """
        if self.cycle is None:
            return self, slice(0, None)
        frames = max(1, round(len(self.joints) * fps / self.fps))
        laps = math.ceil(_MARGIN_SECONDS * fps / frames)
        whole = replace(self.repeated(2 * laps + 1, -laps), fps=fps * (len(self.joints) / frames), cycle=None)
        return whole, slice(laps * frames, (laps + 1) * frames)

    def frame_times(self, fps: float, closed: bool = False) -> Tensor:
        """The times of the frames that this motion has at `fps`. If `closed`, the last is when the motion ends."""
        count = int((len(self.joints) - 1) * fps / self.fps + 0.01) + 1  # the slack is for a rounded frame time
        if len(self.joints) > 1 and (closed or fps > self.fps):
            count = max(count, int(self.seconds * fps + 0.5) + closed)
        return torch.arange(count, dtype=torch.float64) / fps

    def resampled(self, fps: float, closed: bool = False) -> "Motion":
        """The same motion at another frame rate, by cubic splines through its positions and rotations.

        A loop gets a whole number of frames, so its length may change by half of one. Any other motion keeps its
        length; if `closed`, it gets a frame for the moment at which it ends, as a glTF clip needs.
        """
        if len(self.joints) == 1 or not 0 < fps < math.inf or (fps == self.fps and not closed):
            return replace(self, fps=fps)
        whole, frames = self.unrolled(fps)
        times = whole.frame_times(fps, closed)[frames]
        tail = 1 if self.cycle else max(0, self.seconds * fps - (len(times) - 1))
        return replace(whole.at(times * whole.fps), fps=fps, cycle=self.cycle, tail=tail)

    def at(self, frames: Tensor) -> "Motion":
        """The poses at these `frames`, which may have fractions."""
        return self._with(interpolated(self.joints, frames), lambda values: interpolated_rotations(values, frames))

    def mirrored(self) -> "Motion":
        """The motion as a mirror shows it: left and right change places."""
        joints = self.joints[:, MIRRORED] * MIRROR.to(self.joints)
        rotations = None if self.rotations is None else mirrored(self.rotations[:, MIRRORED])
        fingers = None if self.fingers is None else mirrored(self.fingers.flip(1))
        cycle = self.cycle and (-self.cycle[0], self.cycle[1])
        return replace(self, joints=joints, cycle=cycle, rotations=rotations, fingers=fingers)


def on_floor(joints: Tensor) -> Tensor:
    """Shift joints (frames, 22, 3) so that the floor is at 0. A few frames of noise may stay below it."""
    floor = joints[..., 1].amin(dim=1).quantile(0.1)
    return joints - floor * joints.new_tensor([0, 1, 0])
