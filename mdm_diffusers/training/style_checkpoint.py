"""Which run a style's checkpoint belongs to, and continuing one that version 0.1.0 left."""

import hashlib
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.training.config import CHECKPOINT_NAME, StyleTrainingConfig

_PREFIX = "style:"  # the identities of 0.1.0 have none
_OLD_MODEL = "mdm-cmu"
_OLD_FAST_RECIPE = {"steps": 150, "learning_rate": 4e-3, "crop_frames": 80}


def run_identity(config: StyleTrainingConfig, facts: object) -> str:
    """A digest of the `facts` that decide the weights. A run of 0.1.0 keeps its own, which cannot be recomputed."""
    old = _old_checkpoint(config)
    return old["identity"] if old else _PREFIX + hashlib.sha256(repr(facts).encode()).hexdigest()


def continuing(config: StyleTrainingConfig) -> StyleTrainingConfig:
    """The config; or, beside a checkpoint of 0.1.0, with the base, layers and recipe that it was begun with."""
    if not (old := _old_checkpoint(config)):
        return config
    warnings.warn(
        f"Continuing the run of version 0.1.0 in {config.output} with its own base and layers. Its clips cannot be "
        f"compared with these. To start again with today's recipe, delete its {CHECKPOINT_NAME}.",
        stacklevel=3,
    )
    factors = {name: weight for name, weight in old["weights"].items() if ".lora_A." in name}
    layers = {name.split(".lora_A.")[0].rsplit(".")[-1] for name in factors}
    changes: dict[str, Any] = {
        "model": _OLD_MODEL if config.model == DEFAULT_MODEL else config.model,
        "rank": len(next(iter(factors.values()))),
        "adapt_cross_attention": True,
        "adapt_q": "to_q" in layers,
        "adapt_output": "to_out" in layers,
        "adapt_feed_forward": "linear1" in layers,
    }
    if config.recipe == "fast":
        defaults = config.RECIPES["fast"]
        changes |= {name: value for name, value in _OLD_FAST_RECIPE.items() if getattr(config, name) == defaults[name]}
    return replace(config, **changes, adapt_frames=False, token=True, anchor=False, tempo=1.0)


def _old_checkpoint(config: StyleTrainingConfig) -> dict[str, Any] | None:
    """The output folder's checkpoint, if it is a style's from 0.1.0. The training loop reports any that is damaged."""
    with suppress(Exception):
        state = torch.load(config.output / CHECKPOINT_NAME, map_location="cpu", weights_only=True)
        is_style = any(".lora_A." in name for name in state["weights"]) and not config.action
        return state if is_style and not state["identity"].startswith(_PREFIX) else None
    return None
