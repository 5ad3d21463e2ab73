"""From an action's takes to single performances of it, and the words that ask for it."""

from collections.abc import Sequence

import torch
from scipy.ndimage import find_objects, label

from mdm_diffusers.motion.kinematics import LIMB_ENDS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.signals import blur, peak
from mdm_diffusers.motion.skeleton import HEAD
from mdm_diffusers.training.clips import Take
from mdm_diffusers.training.style_data import performed_spans

_LONG = 4 * FPS  # a shorter clip is one performance
_MARGIN = FPS // 4  # of stillness that is kept on each side of a strike
_FRAMINGS = (
    "{}", "{}.", "a {}", "a person does a {}", "a person performs a {}.", "someone is doing a {}", "do a {}",
    "the character performs the {}", "a man does the {}.", "a woman does a {}", "a person {}", "{} animation",
)  # fmt: skip


def wordings(phrase: str) -> tuple[str, ...]:
    """The phrase alone, and in the sentences that a user may put around it."""
    return (phrase, *(framing.format(phrase.rstrip(". ")) for framing in _FRAMINGS))


def performances(takes: Sequence[Take]) -> list[Motion]:
    """Each time that the move is done. A long take is cut into its strikes, unless a table has cut it."""
    motions = []
    for take in takes:
        for span, trimmed in zip(take.spans, performed_spans(take), strict=True):
            if span.is_cut or span.stop - span.start <= _LONG:  # a guard that is held at first is no calibration
                motions.append(take.motion.cropped(span.start, span.stop))
            else:
                motions += _strikes(take.motion.cropped(trimmed.start, trimmed.stop))
    return motions


def _strikes(motion: Motion) -> list[Motion]:
    """The stretches between pauses that come near the take's top speed. Random crops would mostly teach waiting."""
    speed = blur(motion.joints[:, [*LIMB_ENDS, HEAD]].diff(dim=0).norm(dim=-1).amax(dim=1), 1)
    resting = speed.quantile(0.2)
    moving = peak((speed >= resting + 0.2 * (speed.max() - resting)).float(), _MARGIN)
    stretches = [frames for (frames,) in find_objects(label(moving.numpy())[0])]
    return [motion.cropped(each.start, each.stop + 1) for each in stretches if speed[each].max() >= 0.6 * speed.max()]


def held(motion: Motion) -> Motion:
    """The motion with its last pose held for a while, as it should be if more time is asked for than it takes."""
    return motion.at(torch.arange(len(motion.joints) + 3 * FPS // 2).clamp(max=len(motion.joints) - 1).double())
