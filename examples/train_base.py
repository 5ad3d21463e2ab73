"""Train a base model: accelerate launch examples/train_base.py --data data/cmu data/accad --output runs/mdm-cmu"""

import tyro

from mdm_diffusers.cli.main import plain_errors
from mdm_diffusers.training.base import train_base
from mdm_diffusers.training.config import BaseTrainingConfig

if __name__ == "__main__":
    with plain_errors():
        train_base(tyro.cli(BaseTrainingConfig))
