"""Tempo. A motion is generated at the base's own pace, and then played faster or slower."""

import bisect
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from scipy.ndimage import label

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.resampling import at_frames
from mdm_diffusers.motion.signals import envelope, ramp

_PIN_SPACING = 10  # generated frames. Between nearer pins, rounding would show as a change of pace.
_AIR = 0.05  # metres under the lowest joint
_FLIGHT = 5  # frames in the air that make a jump. A run's flights are shorter, and follow its tempo.
_FALL = (1.2, 1.8)  # metres a second at which a pelvis is no longer lowered, but drops


class Timing:
    """When each generated frame is played.

    Args:
        generated: The length of each segment as it is generated.
        played: And as it is played.
    """

    def __init__(self, generated: Sequence[int], played: Sequence[int], loop: bool) -> None:
        self.lengths, self.played_frames = list(generated), sum(played)
        self.played_lengths = list(played)
        self.is_plain = self.lengths == self.played_lengths
        ends = [*zip(accumulate(generated), accumulate(played), strict=True)]
        last = (ends[-1][0] - (not loop), ends[-1][1] - (not loop))  # a loop ends on its first frame
        self._pins = [(0, 0), *(end for end in ends[:-1] if end[0] < last[0] and end[1] < last[1]), last]

    def played(self, generated: np.ndarray) -> np.ndarray:
        """The played frames, with fractions, at which generated ones come if nothing is in the air."""
        return generated.astype(float) if self.is_plain else np.interp(generated, *np.transpose(self._pins))

    def durations(self) -> np.ndarray:
        """For how many played frames each generated one lasts."""
        steps = np.diff(self.played(np.arange(self._pins[-1][0] + 1)))
        return np.r_[steps, steps[-1] if len(steps) else 1][: sum(self.lengths)]

    def pin(self, played: int) -> int:
        """The generated frame to be played at the frame `played`. From now on it comes on time, jumps or not."""
        if self.is_plain:
            return played
        frame = round(np.interp(played, *np.transpose(self._pins)[::-1]))
        if all(abs(frame - other) >= _PIN_SPACING for other, _ in self._pins):
            bisect.insort(self._pins, (frame, played))
        return frame

    def play(self, motion: Motion, fall_duration: float = 1) -> Motion:
        """A generated motion at its tempo. Each frame of a jump or a fall lasts for `fall_duration` played ones."""
        if self.is_plain:
            return motion
        falling, durations = _under_gravity(motion), []
        for (start, first), (stop, last) in pairwise(self._pins):
            share, even = falling[start:stop], (last - first) / (stop - start)
            # The frames on the ground make up for those in the air, within reason.
            ground = np.clip(
                (last - first - fall_duration * share.sum()) / (1e-9 + (1 - share).sum()), even / 2, even * 2
            )
            steps = ground + share * (fall_duration - ground)
            durations.append(steps * (last - first) / steps.sum())
        times = np.r_[0, np.concatenate(durations).cumsum()]
        frames = np.interp(np.arange(self.played_frames), times, np.arange(len(times)))
        return at_frames(motion, torch.from_numpy(frames))


def _under_gravity(motion: Motion) -> np.ndarray:
    """From 0 to 1 for each frame: whether the body is jumping or falling, its take-off and landing included."""
    whole, frames = motion.unrolled(FPS)
    heights = whole.joints[..., 1]
    rise = heights[:, sk.PELVIS].diff(append=heights[-1:, sk.PELVIS]) * FPS
    runs, _ = label((heights.amin(dim=1) > _AIR).numpy())
    # On stairs or a ladder the body is above the floor too, but it does not gather speed downwards.
    is_ballistic = torch.from_numpy(np.bincount(runs)[runs] * (runs > 0) >= _FLIGHT) & (
        rise.diff(prepend=rise[:1]) < -0.2
    )
    return envelope(torch.maximum(is_ballistic.float(), ramp(-rise, *_FALL)), 2)[frames].double().numpy()
