"""Learn a style: accelerate launch examples/train_style.py --data clips/ --name zombie --output zombie/"""

import tyro

from mdm_diffusers.cli.main import plain_errors, train

if __name__ == "__main__":
    with plain_errors():
        tyro.cli(train)
