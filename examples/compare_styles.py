"""One prompt in several styles, side by side. It made the README's animation: python examples/compare_styles.py"""

from pathlib import Path

import torch
import tyro

from mdm_diffusers import Motion, StylizedMotionPipeline
from mdm_diffusers.formats.render import contact_sheet
from mdm_diffusers.formats.video import write_video


def main(
    prompt: str = "a person dances",
    styles: tuple[str, ...] = ("chicken", "old", "dinosaur"),
    seed: int = 1,
    output: Path = Path("dance.gif"),
) -> None:
    """Write a GIF or an MP4, or a contact sheet if the output is a PNG."""
    pipe = StylizedMotionPipeline.from_pretrained("mdm-cmu")

    def generate() -> Motion:
        return pipe(prompt, generator=torch.Generator().manual_seed(seed)).motions[0]

    motions = [("unstyled", generate())]
    for style in styles:
        pipe.load_lora_weights(style)
        motions.append((style, generate()))
    if output.suffix == ".png":
        contact_sheet(motions).save(output)
    else:
        write_video(motions, output, size=(220, 280))


if __name__ == "__main__":
    tyro.cli(main)
