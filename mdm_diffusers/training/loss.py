"""MDM's training loss."""

from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn

from mdm_diffusers.motion.features import FEATURE_PARTS
from mdm_diffusers.training.batches import Batch


def denoising_loss(
    model: nn.Module, scheduler: DDPMScheduler, batch: Batch, feature_weights: Tensor | None = None
) -> Tensor:
    """Each item's mean squared error in predicting its clean features, at unit scale: (batch,).

    Args:
        model: An `MDMTransformer`, perhaps wrapped for several processes.
        scheduler: Gives the noise schedule.
        batch: The motions, captions, timesteps and noise.
        feature_weights: (263,) what each feature's squared error is multiplied by.
    """
    noisy = scheduler.add_noise(batch.sample, batch.noise, batch.timesteps)
    given = None if batch.known is None else batch.sample.where(batch.known[..., FEATURE_PARTS], torch.nan)
    config: Any = getattr(model, "module", model).config
    t = batch.timesteps
    if config.cosine_steps:  # such a model reads the noise level from the timestep; the paper's never rescales it
        t = (t + 1) * config.cosine_steps / scheduler.config.num_train_timesteps - 1
    prediction = model(noisy, t, batch.text, batch.text_mask, batch.lengths, batch.drop_text, batch.known, given)
    error = (prediction - batch.sample).square()
    if feature_weights is not None:
        error = error * feature_weights.to(error)
    valid = torch.arange(error.shape[1], device=error.device) < batch.lengths[:, None]
    return (error.mean(dim=-1) * valid).sum(dim=1) / batch.lengths / config.signal_scale**2
