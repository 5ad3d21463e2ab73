"""A `Motion` as an animation of the mannequin or of a character, with its travel where it is asked for."""

from dataclasses import replace

import torch

from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.retarget.figure import Figure
from mdm_diffusers.retarget.posing import pose_figure
from mdm_diffusers.retarget.travel import heading_of, speed_of, step_of, travel_of, with_root_motion, without_travel
from mdm_diffusers.rigs.canonical import under_root, unrolled_animation
from mdm_diffusers.rigs.rig import Animation

_SAME_PLACE = 1e-3  # as a share of the rig's longest bone


def animate(
    motion: Motion,
    fps: float | None = None,
    figure: Figure | None = None,
    in_place: bool = False,
    root_motion: bool = False,
) -> tuple[Animation, float | None]:
    """The animation, and the speed that `in_place` removed. A loop's has one more frame: its first, a cycle later."""
    speed = None
    if in_place and not figure:  # a figure's feet are planted while it still travels
        motion, speed = without_travel(motion, fps)
    animation, frames = unrolled_animation(motion, fps)
    fps, step = animation.fps, step_of(motion, frames)
    # An engine steers by the root. A loop ends as it began, so any turn there would only bend its course.
    heading = heading_of(animation.rotations[:, PELVIS], fps) if step is None else torch.eye(3)[None]
    if figure:
        animation, travel = pose_figure(figure, animation, in_place, step)
        speed, axes = speed_of(travel, fps) if in_place else None, figure.recognition.axes
        if root_motion:
            track = travel @ axes.T * (not in_place)
            animation = with_root_motion(animation, figure.root(), figure.hips, track, axes @ heading @ axes.T)
    elif root_motion:
        travel = travel_of(animation.translations[:, PELVIS], fps, step) * (not in_place)
        animation = with_root_motion(under_root(animation), 0, 1, travel, heading)
    return animation if step is None else _closed(animation.cropped(slice(frames.start, frames.stop + 1))), speed


def _closed(animation: Animation) -> Animation:
    """The last frame made exactly the first, but for the joints that travel."""
    rotations, translations = animation.rotations.clone(), animation.translations.clone()
    rotations[-1] = rotations[0]
    stays = (translations[-1] - translations[0]).norm(dim=-1) < _SAME_PLACE * animation.rig.offsets.abs().max()
    translations[-1, stays] = translations[0, stays]
    return replace(animation, rotations=rotations, translations=translations)
