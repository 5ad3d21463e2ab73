"""Remake every bundled style with the default recipe: python examples/make_bundled_styles.py --data data"""

from pathlib import Path

import tyro

from mdm_diffusers import StyleTrainingConfig, train_style
from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.cli.main import plain_errors

CMU = {
    "license": "other",
    "credit": "Learned from takes of subjects 137 and 142 of the CMU Graphics Lab Motion Capture Database "
    "(mocap.cs.cmu.edu, created with funding from NSF EIA-0196217), in Bruce Hahne's BVH conversion. CMU allows "
    "any use, also in products, but not resale of the data itself. The captions are model-labelled.",
}
HUNDRED_STYLE = {
    "license": "cc-by-4.0",
    "credit": "Learned from takes of 100STYLE, by Ian Mason, Sebastian Starke and Taku Komura (2022, "
    "doi:10.5281/zenodo.8127870), under CC BY 4.0, retargeted to our skeleton. Credit them when you use this style.",
}


def main(data: Path, output: Path = Path("adapters"), model: str = DEFAULT_MODEL, overwrite: bool = False) -> None:
    """Train the styles that are not yet in the output folder, or with --overwrite all of them.

    Args:
        data: The folder with styles and 100STYLE in it; see docs/data.md.
        output: Gets a folder for each style.
        model: The base model.
        overwrite: Replace the styles that exist.
    """
    folders = [path for path in sorted((data / "styles").glob("*/")) if path.name != "neutral"]
    styles = {folder.name: (folder, CMU) for folder in folders}
    styles |= dict.fromkeys(("aeroplane", "angry", "in_the_dark", "karate_chop"), (data / "100STYLE", HUNDRED_STYLE))
    for name, (clips, terms) in styles.items():
        if overwrite or not (output / name / StyleTrainingConfig.RESULTS[0]).exists():
            options = {"data": clips, "name": name, "output": output / name, "model": model, "overwrite": overwrite}
            train_style(StyleTrainingConfig(**options, **terms))


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
