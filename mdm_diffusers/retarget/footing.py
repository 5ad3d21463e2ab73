"""Planting a figure's feet where a motion plants its own.

On other proportions, copied rotations let the feet slip and sink. The body moves to make up for most of that, and the
legs bend for the rest. `joints` is the motion, in metres; the figure is in canonical axes and its own units.
"""

import torch
from torch import Tensor

from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import ANKLES, LIMB_ROOTS, TOES
from mdm_diffusers.motion.motion import FPS
from mdm_diffusers.motion.rotations import arc, rotate
from mdm_diffusers.motion.signals import blur, envelope, fit_tracks, ramp
from mdm_diffusers.retarget.figure import Figure

HEEL_HEIGHT = -sk.T_POSE_BONES[TOES, 1]  # of the motion's ankles, when the soles are flat on the floor
_UP = torch.tensor([0.0, 1.0, 0.0])
_LEVEL = 1 - _UP
_LARGE_FOOT = 0.2  # metres from ankle to ball, on a person


def foot_rotations(figure: Figure, source: Tensor, joints: Tensor) -> tuple[Tensor, Tensor]:
    """The rotations (frames, 2, 3, 3) of the feet and the toes, from the motion's in `source` (frames, 22, 3, 3).

    Near the floor a cartoon's large feet tilt less, or the heels would lever the body up at each step. Toes bend
    rather than enter the floor; a rig does not say how long they are, so they are taken to be as long as the foot.
    """
    feet, toes, heights = source[:, ANKLES], source[:, TOES], joints[:, TOES, 1:2].clamp(min=0)
    size = figure.feet.norm(dim=-1, keepdim=True) / figure.scale
    upright = ramp(feet[..., 1, 1:2], -0.7, -0.1)  # not so when kneeling
    levers = upright * ramp(feet[..., 1, 2:], 0.3, 0)  # nor with the toes raised
    calm = (1 - _LARGE_FOOT / size).clamp(min=0) * ramp(heights, 0.4, 0.15) * levers
    feet, toes = (arc(part[..., 1], torch.lerp(part[..., 1], _UP, calm)) @ part for part in (feet, toes))

    pointing, over = toes[..., 2], toes[..., 1]
    lowest = ((1 - calm) * heights / (figure.feet[:, 2:] / figure.scale)).clamp(max=1).asin()
    bend = (torch.atan2(-pointing[..., 1:2], over[..., 1:2]) - lowest).clamp(min=0) * upright * ramp(heights, 0.3, 0.15)
    return feet, arc(pointing, bend.cos() * pointing + bend.sin() * over) @ toes


def footing(figure: Figure, rotations: Tensor, positions: Tensor, joints: Tensor, fps: float) -> tuple[Tensor, Tensor]:
    """The body's shift (frames, 3) and the ankles' positions (frames, 2, 3) that plant the feet as in `joints`."""
    body, scale, rate = figure.body, figure.scale, fps / FPS
    hips, knees, ankles = ([getattr(leg, part) for leg in body.legs] for part in ("upper", "middle", "lower"))
    feet, ankles_at = rotate(rotations[:, ankles], figure.feet), positions[:, ankles]
    toes_up = joints[:, TOES, 1] - joints[:, ANKLES, 1] + HEEL_HEIGHT

    # A sole is as high as the motion's, to scale. Where that is near the floor, the body rises or falls with it.
    soles = joints[:, ANKLES, 1] - HEEL_HEIGHT + toes_up.clamp(max=0)
    own_soles = ankles_at[..., 1] - figure.ankle_height + (feet - figure.feet)[..., 1].clamp(max=0)
    rise, low = scale * soles - own_soles, ramp(soles, 0.1, 0)
    lift = (rise * (low + 1e-2)).sum(dim=1) / (low + 1e-2).sum(dim=1)
    under = ramp(joints[:, LIMB_ROOTS[:2], 1] - soles, 0, 0.3).amax(dim=1)  # not so in a handstand
    trunk = positions[:, [*body.spine, body.head, *knees], 1].amin(dim=1)
    lift = blur(lift * under, round(2 * rate)).maximum(0.04 * scale - trunk)

    # The point that bears a foot is its ball, unless the toes are raised. It moves as the motion's does, to scale.
    on_ball = ramp((toes_up[1:] + toes_up[:-1]) / 2, 0.05, 0.02)[..., None]
    wanted = torch.lerp(joints[:, ANKLES].diff(dim=0), joints[:, TOES].diff(dim=0), on_ball)
    slip = (scale * wanted - ankles_at.diff(dim=0) - on_ball * feet.diff(dim=0)) * _LEVEL
    planted = ramp((wanted * _LEVEL).norm(dim=-1) * fps, 0.6, 0.1)
    bearing = (planted * low[1:]).sum(dim=1, keepdim=True)
    steps = (slip * (planted * low[1:])[..., None]).sum(dim=1, keepdim=True) / bearing[..., None].clamp(min=1)
    shift = fit_tracks(torch.zeros_like(feet), torch.ones_like(low), 100 * rate**2, steps)
    offsets = fit_tracks(torch.zeros_like(feet), torch.ones_like(low), rate**2 * 1e6**planted, slip - shift.diff(dim=0))
    targets = ankles_at + shift + offsets
    targets[..., 1] += torch.lerp(lift[:, None].maximum(rise - scale * soles / 2), rise, low)

    # The body comes down where a leg would not reach. A knee snaps near the leg's full length, so some slack stays.
    shift = shift[:, 0] + lift[:, None] * _UP
    thighs, shins = positions[:, knees] - positions[:, hips], ankles_at - positions[:, knees]
    span = torch.lerp((thighs + shins).norm(dim=-1), thighs.norm(dim=-1) + shins.norm(dim=-1), 0.5)
    legs = positions[:, hips] + shift[:, None] - targets
    excess = legs[..., 1] - (span**2 - (legs * _LEVEL).square().sum(dim=-1)).clamp(min=0).sqrt()
    crouch = (excess * low * ramp(legs[..., 1] / scale, 0.3, 0.5)).amax(dim=1).clamp(0, 0.15 * scale)
    return shift - envelope(crouch, round(2 * rate))[:, None] * _UP, targets
