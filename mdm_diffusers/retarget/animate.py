"""A `Motion` as an animation of the mannequin or of a character, with its travel where it is asked for."""

from dataclasses import replace

import torch

from mdm_diffusers.motion.motion import Motion, RootMotion
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.retarget.posing import pose_figure
from mdm_diffusers.retarget.recording import Recording
from mdm_diffusers.retarget.travel import climb_of, heading_of, shifted, speed_of, step_of, travel_of, with_root_motion
from mdm_diffusers.rigs.canonical import as_animation, ready_to_play, under_root
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import moving_joints

_SAME_PLACE = 1e-3  # as a share of the rig's longest bone


def animate(
    motion: Motion,
    fps: float | None = None,
    figure: Figure | None = None,
    in_place: bool = False,
    root_motion: RootMotion = False,
    *,
    closed: bool = False,
) -> tuple[Animation, float | None]:
    """The animation, and the speed that `in_place` removed. A loop's has one more frame: its first, a cycle later.

    Args:
        figure: The character. Without one, the animation is of `canonical.RIG`, under a root if `root_motion`.
        closed: Give any other motion, too, a frame for the moment at which it ends.
    """
    played, frames = ready_to_play(motion, fps, closed)
    fps, step, vertical = played.fps, step_of(motion, frames), root_motion == "vertical"
    if figure:
        own = motion.on(figure.rig, fps, closed) if isinstance(motion, Recording) else None
        if own and (in_place or root_motion) and set(moving_joints(own)) & set(figure.rig.lineage(figure.hips)[:-1]):
            own = None  # its root has travel of its own, which would add to the new
        animation = own or pose_figure(figure, played, frames.start)
        hips, axes, scale = figure.hips, figure.recognition.axes, figure.scale
    else:
        animation = as_animation(played)
        hips, axes, scale = PELVIS, torch.eye(3), 1.0
    speed = None
    if in_place or root_motion:
        track = figure.track(animation) if figure else played.joints[:, PELVIS]
        travel = travel_of(track, played, None if step is None else scale * step, vertical)
        travel[:, ::2] += (track - travel)[frames.start, ::2].clone()
        shifts = -travel * in_place
        if vertical and step is not None:
            travel[:, 1] = (torch.arange(len(travel)) - frames.start) * scale * climb_of(motion) / fps
            shifts[:, 1] = travel[:, 1] * (not in_place)
        if shifts.any():
            animation = shifted(animation, hips, shifts @ axes.T)
        speed = speed_of(travel, fps) if in_place else None
    if root_motion:
        # An engine steers by the root. A loop ends as it began, so any turn there would only bend its course.
        heading = heading_of(played) if step is None else torch.eye(3)[None]
        animation, root, hips = (animation, figure.root(), hips) if figure else (under_root(animation), 0, hips + 1)
        animation = with_root_motion(animation, root, hips, travel @ axes.T * (not in_place), axes @ heading @ axes.T)
    return animation if step is None else _closed(animation.cropped(slice(frames.start, frames.stop + 1))), speed


def _closed(animation: Animation) -> Animation:
    """The last frame made exactly the first, but for the joints that travel."""
    rotations, translations = animation.rotations.clone(), animation.translations.clone()
    rotations[-1] = rotations[0]
    stays = (translations[-1] - translations[0]).norm(dim=-1) < _SAME_PLACE * animation.rig.offsets.abs().max()
    translations[-1, stays] = translations[0, stays]
    return replace(animation, rotations=rotations, translations=translations)
