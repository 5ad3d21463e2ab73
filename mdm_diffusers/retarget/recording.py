"""A motion that remembers the take it was read from, so that it returns to its own rig with nothing lost."""

from dataclasses import dataclass, field

import torch

from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import interpolated, interpolated_rotations
from mdm_diffusers.rigs.rig import Animation, Rig, RigFrames


@dataclass(frozen=True, eq=False)
class Recording(Motion):
    """A `Motion` with its take, which has bones that a `Motion` lacks, such as a cape's or a weapon's.

    Anything made from it, even by `dataclasses.replace`, has no take.
    """

    _take: tuple[RigFrames, int, float] | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, motion: Motion, take: RigFrames, first: int) -> "Recording":
        """`motion` must hold every frame of `take` from `first` on."""
        recording = cls(**vars(motion))
        object.__setattr__(recording, "_take", (take, first, recording._checksum()))
        return recording

    def _checksum(self) -> float:
        """Shows whether the tensors were changed in place."""
        parts = (self.joints, self.rotations, self.fingers)
        return sum(float(part.double().numpy().sum()) for part in parts if part is not None)

    def on(self, rig: Rig, fps: float, closed: bool) -> Animation | None:
        """The take at `fps`, if `rig` is its own. `closed` is as in `Motion.resampled`."""
        if self._take is None:
            return None
        take, first, checksum = self._take
        if (take.rig.names, take.rig.parents) != (rig.names, rig.parents) or checksum != self._checksum():
            return None
        rests = [each.at_rest() for each in (take.rig, rig)]
        same_size = torch.allclose(take.rig.offsets, rig.offsets, atol=1e-4 * float(rig.offsets.abs().max()))
        if not (same_size and torch.allclose(rests[0].rotations, rests[1].rotations, atol=1e-3)):
            return None
        own, times = take.select(range(first, take.num_frames)), self.frame_times(fps, closed) * self.fps
        if (fps == self.fps and len(times) == own.num_frames) or own.num_frames == 1:
            return Animation(rig, own.rotations, own.translations, fps)
        return Animation(rig, interpolated_rotations(own.rotations, times), interpolated(own.translations, times), fps)
