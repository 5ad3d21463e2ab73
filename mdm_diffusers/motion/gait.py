"""How a person walks, as a few numbers that can be compared: pace, limbs and posture."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ENDS, WRISTS
from mdm_diffusers.motion.motion import FPS, Motion
from mdm_diffusers.motion.rotations import yaw
from mdm_diffusers.motion.signals import blur

# For each trait, a difference that is easy to see. `Gait.differences` counts in these units.
UNITS = {
    "speed": 0.3, "cadence": 0.4, "arm_swing": 0.04, "foot_lift": 0.06, "bounce": 0.015, "head_height": 0.08,
    "posture": 0.08,
}  # fmt: skip
_UPPER_BODY = [joint for joint in range(sk.NUM_JOINTS) if joint not in sk.LOWER_BODY]
_SWING_SPEED = 0.2  # m/s by which a foot must outrun the other to be taking a step


@dataclass(frozen=True, eq=False)
class Gait:
    """The traits of some walks, in metres and seconds.

    Attributes:
        speed: The pelvis's mean speed over the floor.
        cadence: Steps a second.
        arm_swing: The standard deviation of a wrist's place relative to the pelvis.
        foot_lift: The 95th percentile of the ankles' height.
        bounce: The standard deviation of the pelvis's height.
        head_height: The head's mean height.
        posture: (13, 3) the upper body's mean joint positions, relative to the pelvis and facing +Z.
        vigour: As the function `vigour` gives it. It is no part of `distance`.
    """

    speed: float
    cadence: float
    arm_swing: float
    foot_lift: float
    bounce: float
    head_height: float
    posture: Tensor
    vigour: float

    def differences(self, other: "Gait") -> dict[str, float]:
        """How far apart two gaits are in each trait, in `UNITS`."""
        gaps = {name: abs(getattr(self, name) - getattr(other, name)) for name in UNITS}
        gaps["posture"] = gaps["posture"].norm(dim=-1).mean().item()
        return {name: gap / UNITS[name] for name, gap in gaps.items()}

    def distance(self, other: "Gait") -> float:
        """The mean of the `differences`, with posture counted twice."""
        differences = self.differences(other)
        return (sum(differences.values()) + differences["posture"]) / (len(differences) + 1)


def measure_gait(motions: Sequence[Motion]) -> Gait:
    """The gait of `motions` together, on the frames in which the pelvis has over 0.6 of its 80th-percentile speed."""
    clips = [motion.resampled(FPS).joints.float().cpu() for motion in motions]
    speeds = [blur(_velocities(joints[:, sk.PELVIS, ::2]), 5).norm(dim=-1) for joints in clips]
    threshold = 0.6 * torch.cat(speeds).quantile(0.8)
    masks = [speed >= threshold for speed in speeds]

    def pooled(values: Sequence[Tensor]) -> Tensor:
        return torch.cat([each[mask] for each, mask in zip(values, masks, strict=True)])

    poses = pooled([_without_heading(joints) for joints in clips])
    heights = pooled([joints[..., 1] for joints in clips])
    return Gait(
        speed=pooled(speeds).mean().item(),
        cadence=FPS * pooled([step_starts(joints) for joints in clips]).mean().item(),
        arm_swing=poses[:, WRISTS].std(dim=0, correction=0).norm(dim=-1).mean().item(),
        foot_lift=heights[:, ANKLES].quantile(0.95).item(),
        bounce=heights[:, sk.PELVIS].std(correction=0).item(),
        head_height=heights[:, sk.HEAD].mean().item(),
        posture=poses[:, _UPPER_BODY].mean(dim=0),
        vigour=pooled([_limb_speeds(joints) for joints in clips]).mean().item(),
    )


def share_closed(gaits: Sequence[tuple[Gait, Gait, Gait]]) -> float:
    """The share of the distance from the base's walk to the clips' that styled walks close, summed over styles.

    Args:
        gaits: For each style, the gait of the base's walk, of the styled walk and of the style's clips.
    """
    left = sum(styled.distance(clips) for _, styled, clips in gaits)
    return 1 - left / max(sum(base.distance(clips) for base, _, clips in gaits), 1e-9)


def vigour(motions: Sequence[Motion]) -> float:
    """How fast the limbs move in any action: the mean speed of wrists and ankles relative to the pelvis, in m/s."""
    return torch.cat([_limb_speeds(motion.resampled(FPS).joints) for motion in motions]).mean().item()


def _velocities(places: Tensor) -> Tensor:
    """One for each frame of `places` (frames, ...); the last frame repeats the one before."""
    steps = places.diff(dim=0) if len(places) > 1 else torch.zeros_like(places)
    return FPS * steps[torch.arange(len(places)).clamp(max=len(steps) - 1)]


def _limb_speeds(joints: Tensor) -> Tensor:
    return _velocities(joints[:, LIMB_ENDS] - joints[:, :1]).norm(dim=-1).mean(dim=1)


def _without_heading(joints: Tensor) -> Tensor:
    """Joints relative to the pelvis and facing +Z. The heading is smoothed, so the trunk's twist in a stride stays."""
    leftward = blur((joints[:, [sk.L_HIP, sk.L_SHOULDER]] - joints[:, [sk.R_HIP, sk.R_SHOULDER]]).sum(dim=1), FPS // 2)
    return (joints - joints[:, :1]) @ yaw(torch.atan2(-leftward[:, 2], leftward[:, 0]))


def step_starts(joints: Tensor) -> Tensor:
    """(frames,) 1 where the other foot becomes the faster one. That also counts a dragged foot, and a side step."""
    left, right = blur(_velocities(joints[:, ANKLES, ::2]).norm(dim=-1), 1).unbind(dim=1)
    swinging = ((left - right).abs() > _SWING_SPEED).nonzero()[:, 0]
    starts = torch.zeros(len(joints))
    starts[swinging[1:]] = (left > right)[swinging].diff().float()
    return starts
