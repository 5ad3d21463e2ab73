"""From a style's takes to captioned windows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cycles import as_loop, drifting, treadmill_velocity
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.training.batches import Example
from mdm_diffusers.training.clips import MIN_FRAMES, Span, Take, take_features
from mdm_diffusers.training.layouts import movement_caption

_T_SPAN = 1.2  # metres between the wrists
_FEW_CYCLES = 10 * FPS  # a shorter loop is repeated to this length
_ENOUGH = 10 * FPS  # a T-pose is looked for this far into a take, as long as this much is left


def performed_spans(take: Take) -> list[Span]:
    """A take's spans. One that no table has cut loses its calibration poses."""
    spans = []
    for span in take.spans:
        first, stop = (span.start, span.stop) if span.is_cut else performed(take.features)
        spans.append(replace(span, start=first, stop=stop))
    return spans


def travelling(take: Take) -> Take:
    """A game's walk on the spot with the travel that its feet imply, and a single cycle of a gait several times over.

    Any other take stays as it is.
    """
    motion, spans = take.motion, take.spans
    is_whole = [(span.start, span.stop) for span in spans] == [(0, len(take.features))]
    loop = as_loop(motion) if is_whole and len(motion.joints) < _FEW_CYCLES else motion
    velocity = treadmill_velocity(loop)
    loop = drifting(loop, velocity)
    if is_whole and any(loop.cycle or ()):
        motion = replace(loop.repeated(math.ceil(_FEW_CYCLES / len(loop.joints))), cycle=None)
        spans = (replace(spans[0], stop=len(motion.joints), is_cut=True),)
    elif velocity.any():
        motion = drifting(motion, velocity)
    else:
        return take
    return replace(take, features=take_features(motion), spans=spans, motion=motion)


def clip_examples(takes: Sequence[Take], crop_frames: int) -> list[Example]:
    """Examples to crop from, each drawn by its length. Stretches with no caption are windowed and captioned by rule."""
    return [
        example
        for take in takes
        for span in performed_spans(take)
        for example in captioned(take.features[span.start : span.stop], span.captions, crop_frames)
    ]


def captioned(features: Tensor, captions: tuple[str, ...], crop_frames: int) -> list[Example]:
    """One example under its `captions`; or, if it has none, overlapping windows that are captioned by rule."""
    if captions:
        return [Example(features, captions, len(features))]
    size = crop_frames * 5 // 4
    starts = torch.linspace(0, max(0, len(features) - size), 2 * len(features) // size + 1).long().unique()
    windows = [features[start : start + size] for start in starts]
    return [Example(each, (movement_caption(infer_movement(each)),), len(features) / len(starts)) for each in windows]


def infer_movement(features: Tensor) -> str:
    """How the body travels in a window (frames, 263), in the paper's words: "walking backwards", "standing"..."""
    velocity = features[:, ft.STEP] * FPS
    (sideways, forward), speed = velocity.mean(dim=0).tolist(), velocity.norm(dim=1).mean()
    feet = features[:, ft.VELOCITIES].unflatten(1, (-1, 3))[:, [sk.L_ANKLE, sk.R_ANKLE]].norm(dim=-1).mean() * FPS
    if features[:, ft.HEIGHT].median() < 0.55:
        return "moving low on the ground"
    if speed < 0.2:
        return "standing" if feet < 0.25 else "moving in place"
    gait = "running" if speed > 1.75 else "walking"
    if max(abs(sideways), abs(forward)) < 0.4 * speed:
        return "moving around"
    return f"{gait} sideways" if abs(sideways) > abs(forward) else gait if forward > 0 else f"{gait} backwards"


def performed(features: Tensor) -> tuple[int, int]:
    """A take's start and stop, without an opening or closing T-pose or neutral stance, nor the walk to a T-pose."""
    local = features[:, ft.POSITIONS].unflatten(1, (-1, 3))[:, sk.NECK - 1 :]
    poses = local - features[:, None, ft.HEIGHT] * torch.tensor([0, 1, 0])
    start, tail = (max(_lead_in(each), _walk_in(each)) for each in (poses, poses.flip(0)))
    stop = len(poses) - tail
    return (start, stop) if stop - start >= MIN_FRAMES else (0, len(features))


def _walk_in(poses: Tensor) -> int:
    """Frames until an early T-pose is over: performers walk to their mark as themselves, and calibrate there."""
    shoulders, wrists = poses[:, -6:-4], poses[:, -2:]
    is_level = ((wrists - shoulders)[..., 1].abs() < 0.25).all(dim=1)
    in_t = is_level & ((wrists[:, 0] - wrists[:, 1]).norm(dim=-1) > _T_SPAN)
    spare = max(0, len(poses) - _ENOUGH) // 2
    if not in_t[: min(_ENOUGH, spare)].any():
        return 0
    first = int(in_t.int().argmax())
    held = int(in_t[first:].cumprod(dim=0).sum())
    return min(spare, first + (held + FPS // 2 if held < 3 * FPS else 0))  # held for longer, it is the style


def _lead_in(poses: Tensor) -> int:
    """Frames until an upper body (frames, joints, 3) that opens held or in a T has come over to its usual pose."""
    from_first = (poses - poses[0]).norm(dim=-1).mean(dim=-1)
    wrist_span = (poses[0, -2] - poses[0, -1]).norm()
    held = int((from_first < 0.02).cumprod(dim=0).sum())
    if (held < 5 and wrist_span < 1.3) or held > 0.6 * len(poses):
        return 0
    from_usual = (poses - poses[held:].median(dim=0).values).norm(dim=-1).mean(dim=-1)
    arrival = int((from_usual < from_first).int().argmax())
    return arrival + 5 if from_usual[0] > 0.08 and arrival < held + 4 * FPS else 0
