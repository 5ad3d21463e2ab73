"""Generating for a character, whose size is not a person's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from mdm_diffusers.files import PathLike
from mdm_diffusers.formats.character import load_character
from mdm_diffusers.limits import FPS
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.kinematics import LIMBS
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.reaching import TIPS, Goal, reached
from mdm_diffusers.pipeline.constraints.targets import TOLERANCE, approach, goals_of, warn_of_miss
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.request import FollowPath, ReachTargets, Request
from mdm_diffusers.request.constraints import LimbTarget
from mdm_diffusers.retarget.animate import animate
from mdm_diffusers.retarget.figure import Figure

_CORRECTIONS = 12
_LIKE_A_PERSON = 0.25  # by which the ratio of arms to legs may differ from a person's


def size_of(character: PathLike | None) -> float:
    """The length of its legs, as a multiple of a person's. A BVH skeleton has no unit, and counts as a person."""
    performer = None if character is None else load_character(character)
    return float(performer.figure.scale) if performer and performer.armature else 1.0


def generate_for(character: PathLike | None, pipe: StylizedMotionPipeline, request: Request, **options: Any) -> Motion:
    """The motion, such that the request's speed, path and targets hold in the character's world as it performs."""
    performer = None if character is None else load_character(character)
    if any(isinstance(each, FollowPath | ReachTargets) or getattr(each, "speed", None) for each in request.constraints):
        request = replace(request, size=size_of(performer))
    reach = next((each for each in request.constraints if isinstance(each, ReachTargets)), None)
    if not (reach and performer and performer.armature):
        return pipe.generate(request, **options).motions[0]
    figure, others = performer.figure, [each for each in request.constraints if each is not reach]
    if not any(each.decides_travel for each in others):
        others.append(approach(reach, _arm_scale(figure)))
    aims = reach
    if abs(_arm_scale(figure) / figure.scale - 1) > _LIKE_A_PERSON:  # a first take shows where the body will be
        first = pipe.generate(replace(request, constraints=[*others, reach]), **options).motions[0]
        aims = ReachTargets([_for_a_person(target, figure, first) for target in reach.targets])
    motion = pipe.generate(replace(request, constraints=[*others, aims]), **options).motions[0]
    return _reached_by(figure, motion, goals_of(reach.targets, len(motion.joints)))


def _arm_scale(figure: Figure) -> float:
    """The length of its arms, as a multiple of a person's."""
    bones = figure.t_pose[figure.limbs[2:]].diff(dim=1).norm(dim=-1)
    return float(bones.sum() / sk.BONE_LENGTHS[LIMBS[2:, 1:]].sum())


def _for_a_person(target: LimbTarget, figure: Figure, motion: Motion) -> LimbTarget:
    """A hand's target, moved to where it is as easy for a person of the figure's legs as it is for the figure."""
    if "foot" in target.limb:
        return target
    legs, arms = figure.scale, _arm_scale(figure)
    shoulder = float((figure.t_pose[figure.limbs[2, 0]] - figure.t_pose[figure.limbs[0, 2]])[1]) + figure.ankle_height
    height = float(sk.T_POSE[sk.L_SHOULDER, 1]) * min(target.y / shoulder, 1) + max(target.y - shoulder, 0) / arms
    x, _, z = (legs * motion.joints[min(round(target.time * FPS), len(motion.joints) - 1), sk.PELVIS]).tolist()
    return target._replace(x=x + (target.x - x) * legs / arms, y=legs * height, z=z + (target.z - z) * legs / arms)


def _reached_by(figure: Figure, motion: Motion, goals: Sequence[Goal]) -> Motion:
    """The motion bent until the figure, whose arms and trunk are not a person's, meets goals in its own world."""
    frames, limbs, places = map(list, zip(*goals, strict=True))
    tips = torch.tensor([leg.tip for leg in figure.body.legs] + [arm.lower for arm in figure.body.arms])[limbs]
    scales = torch.tensor([figure.scale] * 2 + [max(figure.scale, _arm_scale(figure))] * 2)[limbs, None]
    aims, attempts, attempt = motion.joints[frames, torch.tensor(TIPS)[limbs]], [], motion
    for _ in range(_CORRECTIONS):
        positions = animate(attempt, figure=figure)[0].world()[1]
        misses = torch.stack(places) - positions[frames, tips] @ figure.recognition.axes
        attempts.append((misses.norm(dim=-1), attempt))
        if misses.norm(dim=-1).max() < TOLERANCE / 4:
            break
        aims = aims + 0.7 * misses / scales
        attempt = reached(motion, [*map(Goal, frames, limbs, aims)])
    distances, motion = min(attempts, key=lambda each: each[0].max())
    warn_of_miss(goals, distances)
    return motion
