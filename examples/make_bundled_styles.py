"""Remake every bundled style with the default recipe: python examples/make_bundled_styles.py --data data"""

from pathlib import Path

import tyro

from mdm_diffusers import StyleTrainingConfig, train_style
from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.cli.main import plain_errors
from mdm_diffusers.training.bundled_styles import BUNDLED_STYLES, read_style_takes


def main(
    data: Path,
    output: Path = Path("adapters"),
    model: str = DEFAULT_MODEL,
    names: tuple[str, ...] = (),
    overwrite: bool = False,
) -> None:
    """Train the styles that are not yet in the output folder, or with --overwrite all of them.

    Args:
        data: The folder with cmu, mocap, styles and 100STYLE in it; see docs/data.md.
        output: Gets a folder for each style.
        model: The base model.
        names: Only these styles.
        overwrite: Replace the styles that exist.
    """
    if unknown := set(names) - set(BUNDLED_STYLES):
        raise ValueError(f"{min(unknown)} is none of the bundled styles: {', '.join(sorted(BUNDLED_STYLES))}.")
    for name in names or BUNDLED_STYLES:
        if overwrite or not (output / name / StyleTrainingConfig.RESULTS[0]).exists():
            source = BUNDLED_STYLES[name]
            options = {"data": data, "name": name, "output": output / name, "model": model, "overwrite": overwrite}
            config = StyleTrainingConfig(**options, license=source.license, credit=source.credit)
            train_style(config, {name: read_style_takes(data, name)})


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
