"""How near an unstyled model comes to real motion, and whether it copies its training clips."""

from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from mdm_diffusers.evaluation.assets import OurAssets
from mdm_diffusers.evaluation.cases import draw_cases
from mdm_diffusers.evaluation.metrics import fid, foot_skating, jerk
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.evaluation.results import Run
from mdm_diffusers.evaluation.scoring import System, as_motion, score_seed
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.motion.features import local_joints
from mdm_diffusers.training.clips import take_features

_JOINTS = [sk.PELVIS, sk.HEAD, sk.L_KNEE, sk.R_KNEE, sk.L_ANKLE, sk.R_ANKLE, *range(sk.L_ELBOW, sk.NUM_JOINTS)]
_STRIDE, _POSES = 4, 10  # a window of two seconds


def key_poses(features: Tensor) -> Tensor:
    """Every fourth frame's main joints, over the origin and facing forward: (poses, 30)."""
    return local_joints(features[::_STRIDE])[:, _JOINTS].flatten(1)


def nearest_training_distance(clips: list[Tensor], poses: Tensor) -> Tensor:
    """From the middle two seconds of each clip that has them to the nearest window of `poses`.

    The distance is the root mean square over the joints, in metres. Every alignment of the frames is tried.
    """
    span = _STRIDE * _POSES
    queries = [
        key_poses(clip[(len(clip) - span) // 2 + offset :][: span - _STRIDE + 1]).flatten()
        for clip in clips
        if len(clip) >= span
        for offset in range(_STRIDE)
    ]
    windows, batch = poses.float().unfold(0, _POSES, 1).mT, torch.stack(queries)
    nearest = torch.stack([torch.cdist(batch, chunk.flatten(1)).amin(dim=1) for chunk in windows.split(4096)])
    return nearest.amin(dim=0).view(-1, _STRIDE).amin(dim=1) / (_POSES * len(_JOINTS)) ** 0.5


def score_base_seed(system: System | None, assets: OurAssets, protocol: Protocol, seed: int) -> Run:
    """`score_seed`, with figures that compare it with the real motions of the same captions."""
    run, items = score_seed(system, assets, protocol, seed), assets.items(protocol.split)
    real = [items[case.item].features for case in draw_cases(assets, protocol, seed) if case.kind == "caption"]
    figures = dict(run.figures)
    for name, measure in {"skating": foot_skating, "jerk": jerk}.items():
        reference = fmean(measure(as_motion(each).joints) for each in real)
        if reference:
            figures[f"{name}_ratio"] = figures[name] / reference

    training, generator = assets.tensors["training.embeddings"], torch.Generator().manual_seed(seed)
    held_out = assets.judge.score([item.features for item in items])
    draws = (torch.randperm(len(training), generator=generator)[: len(real)] for _ in range(10))
    figures["fid_real"] = fmean(fid(training[draw], held_out) for draw in draws)
    figures["fid_ratio"] = figures["fid"] / figures["fid_real"]

    samples = [take_features(run.motions[index]) for index in range(len(real))]
    ours, theirs = (nearest_training_distance(each, assets.tensors["training.poses"]) for each in (samples, real))
    figures["nearest"], figures["nearest_real"] = 100 * ours.median().item(), 100 * theirs.median().item()
    figures["too_near"] = (ours < theirs.quantile(0.05)).float().mean().item()
    return replace(run, figures=figures)
