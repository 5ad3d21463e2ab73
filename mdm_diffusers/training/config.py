"""Options for training. The commands are generated from these classes, so this module does not import torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(kw_only=True)
class LoopConfig:
    """What every training run needs."""

    output: Path
    """Folder for the result, and for checkpoints until the run ends."""
    steps: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    """Seed for the starting weights and for every batch."""
    checkpoint_every: int = 100
    """Steps between checkpoints. The same command resumes from the last one."""
    gradient_accumulation: int = 1
    """Split each batch into this many passes, to save memory."""
    bfloat16: bool = True
    """Compute in bfloat16 where the hardware has it."""
    overwrite: bool = False
    """Replace a finished result in the output folder."""

    def __post_init__(self) -> None:
        self.output = Path(self.output)
        self._require_positive("steps", "batch_size", "learning_rate", "checkpoint_every", "gradient_accumulation")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")


@dataclass(kw_only=True)
class BaseTrainingConfig(LoopConfig):
    """Train a text-to-motion model from nothing."""

    data: tuple[Path, ...]
    """Folders of clips, each with a metadata.csv. Only the train split is used, less the validation takes."""
    steps: int = 6400
    """Optimiser steps."""
    batch_size: int = 64
    """Motions in a step, over all processes."""
    learning_rate: float = 2e-3
    """Muon's peak rate. AdamW, on the parameters outside the layers' matrices, takes half of it."""
    latent_dim: int = 320
    """Width of the transformer: a multiple of 64."""
    num_layers: int = 6
    """Decoder layers."""
    ff_size: int = 896
    """Width of the feed-forward blocks."""
    geometric_share: float = 0.25
    """Share of the samples that are windows captioned by rule."""
    known_share: float = 0.3
    """Share of the samples in which some parts are given, as in editing."""
    text_encoder: str = "distilbert/distilbert-base-uncased"
    """Hub id or folder of the frozen DistilBERT."""
