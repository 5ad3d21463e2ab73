"""MDM's training loss."""

from functools import cache
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn
from torch.nn import functional as F

from mdm_diffusers.motion import features as ft
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.training.batches import Batch

_USUAL_STEP = 0.04  # metres that a moving joint covers in a frame
_PLANTED_WEIGHT = 8


@cache
def _parts_on(device: torch.device) -> Tensor:
    """Copied once, as a CUDA graph cannot copy from the CPU."""
    return ft.FEATURE_PARTS.to(device)


def predict(model: nn.Module, scheduler: DDPMScheduler, batch: Batch) -> Tensor:
    """The model's estimate of `batch.sample`, from that sample with the batch's noise added."""
    noisy = scheduler.add_noise(batch.sample, batch.noise, batch.timesteps)
    values = batch.sample if batch.known_sample is None else batch.known_sample
    given = None if batch.known is None else values.where(batch.known[..., _parts_on(values.device)], torch.nan)
    plain: Any = getattr(model, "module", model)
    t = batch.timesteps
    if plain.config.cosine_steps:  # such a model reads the noise level from the timestep; the paper's never rescales it
        t = (t + 1) * plain.config.cosine_steps / scheduler.config.num_train_timesteps - 1
    return model(noisy, t, batch.text, batch.text_mask, batch.lengths, batch.drop_text, batch.known, given)


def denoising_loss(
    model: nn.Module,
    scheduler: DDPMScheduler,
    batch: Batch,
    feature_weights: Tensor | None = None,
    step_weight: float = 0.0,
) -> Tensor:
    """Each item's mean squared error in predicting its clean features, at unit scale: (batch,).

    Args:
        model: An `MDMTransformer`, perhaps wrapped for several processes.
        scheduler: Gives the noise schedule.
        batch: The motions, captions, timesteps and noise.
        feature_weights: (263,) what each feature's squared error is multiplied by.
        step_weight: Weight of the error in how the joints move through the world, most of all planted feet.
    """
    prediction = predict(model, scheduler, batch)
    plain: Any = getattr(model, "module", model)
    error = (prediction - batch.sample).square() / plain.config.signal_scale**2
    error = (error if feature_weights is None else error * feature_weights.to(error)).mean(dim=-1)
    if step_weight:
        if batch.known is not None:  # sampling puts the given poses back, so the rest has to join up with them
            parts = _parts_on(prediction.device)
            prediction = batch.sample.where(batch.known[..., parts] & (parts != ft.TRAJECTORY), prediction)
        missed = _step_error(plain.denormalize(prediction), plain.denormalize(batch.sample))
        error = error + step_weight * F.pad(missed, (1, 0))
    valid = torch.arange(error.shape[1], device=error.device) < batch.lengths[:, None]
    return (error * valid).sum(dim=1) / batch.lengths


def _step_error(predicted: Tensor, true: Tensor) -> Tensor:
    """(batch, frames - 1) from features. The velocity features do not cover this: decoding never reads them."""
    error = ((_steps(predicted) - _steps(true)) / _USUAL_STEP).square().mean(dim=-1)
    # Weighting by the true contacts would pull every uncertain foot, and with it the whole motion, towards rest.
    feet = torch.stack([error[..., joint] for joint in ft.CONTACT_JOINTS], dim=-1)
    planted = feet * predicted[:, :-1, ft.CONTACTS].detach().clamp(0, 1) ** 4
    return (error.sum(dim=-1) + _PLANTED_WEIGHT * planted.sum(dim=-1)) / sk.NUM_JOINTS


def _steps(features: Tensor) -> Tensor:
    """How each joint moves to the next frame, seen from that frame's facing: (batch, frames - 1, 22, 3)."""
    x, y, z = ft.local_joints(features).unbind(dim=-1)
    angle, (step_x, step_z) = 2 * features[:, :-1, ft.TURN], features[:, :-1, ft.STEP].split(1, dim=-1)
    turned_x = angle.cos() * x[:, :-1] + angle.sin() * z[:, :-1]
    turned_z = angle.cos() * z[:, :-1] - angle.sin() * x[:, :-1]
    return torch.stack([x[:, 1:] + step_x - turned_x, y.diff(dim=1), z[:, 1:] + step_z - turned_z], dim=-1)
