"""Keeping parts of a source clip."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.cycles import as_loop, drifting, treadmill_velocity
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.signals import blur, envelope, fit_tracks, peak
from mdm_diffusers.motion.splicing import with_kept_rotations
from mdm_diffusers.motion.track import Track
from mdm_diffusers.pipeline.constraints.steering import SETTLED, Peek, Steering
from mdm_diffusers.request import Edit

if TYPE_CHECKING:
    from mdm_diffusers.pipeline.plan import Plan

_FEATURES = torch.arange(ft.NUM_FEATURES)
_PARTS = {
    "lower_body": ft.FEATURE_PARTS != ft.UPPER_BODY,
    "upper_body": (ft.FEATURE_PARTS == ft.UPPER_BODY) | (ft.HEIGHT.stop > _FEATURES),  # it stands on the pelvis
    "trajectory": ft.FEATURE_PARTS == ft.TRAJECTORY,
}
_JOIN_FRAMES = 5  # over twice this many, a gap to a kept frame fades


def keep_mask(keep: Any, keyframes: Sequence[int] | None, frames: int) -> Tensor:
    """Booleans (frames, 263) for `keep` and `keyframes` together."""
    mask = torch.zeros(frames, ft.NUM_FEATURES, dtype=torch.bool)
    wrong = f"keep must be one of {', '.join(_PARTS)}, ends; or booleans that broadcast to ({frames}, 263)"
    if isinstance(keep, str):
        if keep == "ends":
            mask[: max(1, frames // 4)] = mask[3 * frames // 4 :] = True
        elif keep in _PARTS:
            mask[:] = _PARTS[keep]
        else:
            raise ValueError(f"{wrong}; not {keep!r}.")
    elif keep is not None:
        try:
            mask |= torch.as_tensor(keep).cpu().squeeze(0)
        except (TypeError, ValueError, RuntimeError):
            raise ValueError(f"{wrong}. To keep whole frames, use keyframes.") from None
    if keyframes is not None:
        chosen = np.asarray(keyframes).reshape(-1).tolist()
        if not chosen or not all(type(frame) is int and -frames <= frame < frames for frame in chosen):
            raise ValueError(f"keyframes must be frames of the source, from 0 to {frames - 1} at {FPS} fps.")
        mask[chosen] = True
    return mask


class EditSteering(Steering[Edit]):
    """Keeps the masked features. Frames whose trajectory is kept also stay where they are in the world.

    A loop stays a loop, and a gait on the spot stays on the spot.
    """

    keeps_timing = True

    def __init__(self, constraint: Edit, plan: "Plan") -> None:
        super().__init__(constraint, plan)
        clip = constraint.source
        self._clip: Motion | None = None
        self._origin: tuple[complex, float] = (0, 0)
        if not isinstance(clip, Motion):
            is_features = isinstance(clip, Tensor | np.ndarray) and clip.shape[1:] == (ft.NUM_FEATURES,) and len(clip)
            if not is_features or not (features := torch.as_tensor(clip).detach().cpu().float()).isfinite().all():
                raise ValueError("source must be a Motion, as from load_motion, or finite features (frames, 263).")
            self._source = features
            return
        clip, loop = clip.resampled(FPS), as_loop(clip).resampled(FPS)
        # A clip that ends on a copy of its first pose is a frame shorter as a loop, unless frames are counted.
        counts_frames = constraint.keyframes is not None or not isinstance(constraint.keep, str | None)
        asked = plan.request.segments[0].num_frames or (len(clip.joints) if counts_frames else None)
        self.is_loop = loop.cycle is not None and asked in (None, len(loop.joints))
        self._clip = clip = loop if self.is_loop else clip
        self._treadmill = treadmill_velocity(clip)  # the model knows gaits only as they travel
        clip = drifting(clip, self._treadmill)
        whole, own = clip.unrolled(FPS)
        joints = whole.joints.detach().cpu().double()
        if abs(sk.joints_to_bones(joints).norm(dim=-1).mean() / sk.BONE_LENGTHS.mean() - 1) > 0.05:
            joints = ft.to_canonical_skeleton(joints)  # which scales the travel too
        self._source = plan.model.representation.encode(replace(whole, joints=joints))[own]
        first = ft.local_joints(self._source[0]).double()
        ours, theirs = (torch.complex(p[:, 2], p[:, 0]) for p in (first, joints[own.start]))
        self._origin = complex(theirs[0]), float(((theirs - theirs[0]) * ours.conj()).sum().angle())

    def natural_frames(self, tempo: float) -> int:
        return max(2, round(len(self._source) / tempo)) if len(self._source) > 1 else 1

    def start(self, peek: Peek) -> None:
        if (frames := self.plan.frames) > len(self._source):
            raise ValueError(f"The source has {len(self._source)} frames, so the edit cannot have {frames}.")
        self._source, self._mask = self._source[:frames], self._kept(frames)
        self.given = self._source.where(self._mask, math.nan)
        self._on_track = self._mask[:, ft.TRACK].all(dim=1)
        self._has_gaps = bool((self._on_track.any() or self.is_loop) and not self._on_track.all())
        positions = self._mask[:, ft.POSITIONS].unflatten(1, (sk.NUM_JOINTS - 1, 3)).all(dim=-1)
        self.held = envelope(torch.cat([self._mask[:, ft.HEIGHT], positions], dim=1).float(), 3)

    def _kept(self, frames: int) -> Tensor:
        return keep_mask(self.constraint.keep, self.constraint.keyframes, frames)

    def apply(self, prediction: Tensor, snr: float) -> None:
        source, mask = self._source, self._mask
        if snr == math.inf and (partly := mask.any(dim=0) & ~mask.all(dim=0)).any():
            prediction[:, partly] = _joined(prediction[:, partly], source[:, partly], mask[:, partly])
        prediction[mask] = source[mask]
        if self._has_gaps:
            pins, free = np.flatnonzero(np.r_[self._on_track, self.is_loop]), (~self._on_track).float()
            give = (free * (0.01 + blur(-peak(-free, 2), 4))).numpy()
            steps = Track.of(prediction).through(pins, Track.of(source)[pins], give).steps()
            prediction[:, ft.TRACK] = steps.where(~mask[:, ft.TRACK], source[:, ft.TRACK])
            # While the gait can still change, the model is told the way, so that the legs take it too.
            self.given = (prediction if snr < SETTLED else source).where(
                mask | (_PARTS["trajectory"] & (snr < SETTLED)), math.nan
            )

    def origin(self, features: Tensor) -> tuple[complex, float]:
        return self._origin

    def finish(self, motion: Motion) -> Motion:
        if self._clip is None or self.held is None:
            return motion
        motion = drifting(motion, -self._treadmill)
        if self.is_loop and self._clip.cycle == (0, 0):
            motion = replace(motion, cycle=(0, 0))
        tail = self._clip.tail if self.plan.frames == len(self._clip.joints) else 1
        return with_kept_rotations(replace(motion, tail=tail), self._clip.cropped(0, self.plan.frames), self.held)


def _joined(generated: Tensor, source: Tensor, kept: Tensor) -> Tensor:
    """Features (frames, n) eased into the source's where those are `kept`."""
    generated = torch.lerp(generated, blur(generated, 2), envelope(kept.float(), 2))
    misses = fit_tracks(((source - generated) * kept)[..., None], 1e-6 + 1e4 * kept)[..., 0]
    return generated + misses * envelope(kept.float(), _JOIN_FRAMES)
