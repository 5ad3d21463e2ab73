"""What a base does on the first try: game moves, everyday actions, and saying that it does not know a prompt."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean, median
from typing import Any

import roma
import torch
from torch import Tensor

from mdm_diffusers.evaluation import metrics
from mdm_diffusers.evaluation.actions import EVERYDAY, UNLISTED, waves
from mdm_diffusers.evaluation.body import LEFT, RIGHT, Body
from mdm_diffusers.evaluation.moves import MOVES, STRIKES, holds_rifle
from mdm_diffusers.evaluation.protocol import Split, wordings
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.joint_rotations import world_rotations
from mdm_diffusers.motion.kinematics import WRISTS
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.rotations import yaw
from mdm_diffusers.pipeline.known_actions import UnfamiliarPromptWarning

TESTS = {"moves": MOVES, "everyday": EVERYDAY, "unlisted": UNLISTED}
Clips = Mapping[str, Sequence[Motion]]
_BATCH = 256


@dataclass(frozen=True)
class Sample:
    prompt: str
    motion: Motion
    passed: bool


@dataclass(frozen=True)
class Capabilities:
    """A base's figures.

    Attributes:
        figures: Those over all actions; docs/evaluation.md defines them.
        details: The figures behind some of those, for each action.
        samples: By the group of tests and the action.
    """

    figures: dict[str, float]
    details: dict[str, dict[str, float]]
    samples: dict[str, dict[str, list[Sample]]] = field(repr=False)


def score_base(
    pipe: Any, split: Split, takes: int = 2, real: Clips | None = None, walk: Motion | None = None, seed: int = 0
) -> Capabilities:
    """Generate every wording of the tests at its natural length, and measure the motions as users get them.

    Args:
        pipe: A `StylizedMotionPipeline`, on any device.
        takes: Motions for each wording.
        real: The real clips of each game move, for the figures that compare with them.
        walk: A walk, for waving over its legs.
    """
    prompts, generator = wordings(split), torch.Generator().manual_seed(seed)

    def sample(cases: Sequence[tuple[str, str, Callable[[Body], bool]]], **options: Any) -> dict[str, list[Sample]]:
        found, repeated = defaultdict(list), [case for case in cases for _ in range(takes)]
        for batch in (repeated[start : start + _BATCH] for start in range(0, len(repeated), _BATCH)):
            with warnings.catch_warnings(action="ignore", category=UnfamiliarPromptWarning):  # counted below
                motions = pipe([prompt for _, prompt, _ in batch], generator=generator, **options).motions
            for (name, prompt, passes), motion in zip(batch, motions, strict=True):
                found[name].append(Sample(prompt, motion, bool(passes(Body(motion)))))
        return dict(found)

    samples = {
        group: sample([(name, prompt, passes) for name, passes in tests.items() for prompt in prompts[group][name]])
        for group, tests in TESTS.items()
    }
    samples["rifle"] = sample([("two hands", prompt, holds_rifle) for prompt in prompts["other"]["rifle"]])
    if walk:
        cases = [("over a walk", prompt, _waves_either_hand) for prompt in prompts["other"]["wave"] * 4]
        samples["wave"] = sample(cases, source=walk, keep="lower_body")
    details = {g: {name: fmean(s.passed for s in its) for name, its in each.items()} for g, each in samples.items()}
    moves = {name: [metrics.without_holds(each.motion) for each in its] for name, its in samples["moves"].items()}
    if takes > 1:
        details["variety"] = {name: _variety(its, takes) for name, its in moves.items()}
    figures = {}
    if real:
        clips = {name: [*map(metrics.without_holds, its)] for name, its in real.items()}
        details |= _against_each_move(moves, clips)
        figures = _against_all_moves(moves, clips)
    figures = {name: fmean(its.values()) for name, its in details.items() if its} | figures
    tested = [prompt for group in TESTS for its in prompts[group].values() for prompt in its]
    for name, its in (prompts["familiarity"] | {"actions": tested}).items():
        figures[f"flagged_{name}"] = fmean(is_flagged(pipe, prompt) for prompt in its)
    return Capabilities(figures, details, samples)


def is_flagged(pipe: Any, prompt: str) -> bool:
    """Whether the pipeline warns of the prompt or refuses it."""
    with warnings.catch_warnings(action="error", category=UnfamiliarPromptWarning):
        try:
            pipe(prompt, 20, num_inference_steps=1, output_type="pt")
        except (UnfamiliarPromptWarning, ValueError):
            return True
    return False


def _waves_either_hand(body: Body) -> bool:
    return waves(body, LEFT) or waves(body, RIGHT)


def _outline(motion: Motion) -> Tensor:
    """Sixteen evenly spaced poses (16, 22, 3), each over the origin, of the motion turned to start facing +Z."""
    x, _, z = Body(motion).facing[0]
    poses = motion.joints[torch.linspace(0, len(motion.joints) - 1, 16).round().long()]
    return (poses - poses[:, :1] * torch.tensor([1, 0, 1])) @ yaw(torch.tensor([x]).atan2(torch.tensor([z])))[0].float()


def _apart(first: Tensor, second: Tensor) -> float:
    """The mean distance between the joints of two outlines, in centimetres."""
    return 100 * (first - second).norm(dim=-1).mean().item()


def _variety(motions: Sequence[Motion], takes: int) -> float:
    groups = ([*map(_outline, motions[start : start + takes])] for start in range(0, len(motions), takes))
    return fmean(_apart(*pair) for group in groups for pair in combinations(group, 2))


def _against_each_move(moves: Clips, real: Clips) -> dict[str, dict[str, float]]:
    details: dict[str, dict[str, float]] = {"strike_speed": {}, "nearest": {}, "nearest_real": {}}
    for name, clips in real.items():
        if limbs := STRIKES.get(name):
            ours, theirs = (median(metrics.peak_speed(m.joints, limbs) for m in its) for its in (moves[name], clips))
            details["strike_speed"][name] = ours / theirs
        outlines = [(index, _outline(each)) for index, clip in enumerate(clips) for each in (clip, clip.mirrored())]
        nearest = (min(_apart(ours, theirs) for _, theirs in outlines) for ours in map(_outline, moves[name]))
        details["nearest"][name] = median(nearest)
        if len(clips) > 1:
            others = (min(_apart(one, other) for j, other in outlines if j != i) for i, one in outlines[::2])
            details["nearest_real"][name] = median(others)
    return details


def _against_all_moves(moves: Clips, real: Clips) -> dict[str, float]:
    """Each measure's mean over the moves, as a multiple of the real clips'."""
    measures: dict[str, Callable[[Motion], float]] = {
        "jerk_ratio": lambda motion: metrics.jerk(motion.joints),
        "skating_ratio": lambda motion: metrics.foot_skating(motion.joints),
        "head_ratio": lambda motion: _movement(motion, [sk.HEAD], [sk.SPINE3]),
        "wrist_ratio": lambda motion: _movement(motion, WRISTS, [sk.L_ELBOW, sk.R_ELBOW]),
    }
    totals = {
        name: [sum(fmean(map(measure, clips[move])) for move in real) for clips in (moves, real)]
        for name, measure in measures.items()
    }
    return {name: ours / theirs for name, (ours, theirs) in totals.items() if theirs}


def _movement(motion: Motion, joints: Sequence[int], parents: Sequence[int]) -> float:
    """The mean angle of `joints`, relative to their `parents`, from their mean orientation in the motion."""
    world = world_rotations(motion.joints) if motion.rotations is None else motion.rotations
    local = world[:, list(parents)].mT @ world[:, list(joints)]
    return roma.rotmat_geodesic_distance(local, roma.special_procrustes(local.mean(dim=0))).mean().item()
