"""Train a base model: accelerate launch examples/train_base.py --data data/cmu data/accad --output runs/mdm-cmu"""

import tyro

from mdm_diffusers.training.base import train_base
from mdm_diffusers.training.config import BaseTrainingConfig

if __name__ == "__main__":
    train_base(tyro.cli(BaseTrainingConfig))
