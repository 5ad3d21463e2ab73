"""`mdm generate`."""

import re

import tyro

from mdm_diffusers.bundled import DEFAULT_MODEL, locate
from mdm_diffusers.cli.export import DestinationOptions

MAX_SECONDS = 9.8  # MDM's 196 frames


def generate(
    prompt: str,
    /,
    destination: DestinationOptions,
    style: tyro.conf.UseAppendAction[tuple[str, ...]] = (),
    seconds: float = 6,
    seed: int | None = None,
    model: str = DEFAULT_MODEL,
    steps: int | None = None,
    guidance: float | None = None,
) -> None:
    """Turn a sentence into a motion file.

    Args:
        prompt: What the person does, as in "a person dances".
        style: A bundled style, a folder or a Hub id, with an optional strength as in drunk:0.5. Repeat it to mix.
        seconds: The motion's length, up to 9.8.
        seed: Repeats a motion. By default one is drawn, and printed.
        model: The base model: a bundled name, a folder or a Hub id.
        steps: Denoising steps; by default the model's own number.
        guidance: How strongly the prompt is followed; by default the model's own scale.
    """
    if not prompt.strip():
        raise ValueError('The prompt is empty. Describe a motion, as in "a person walks forward".')
    if not 0.05 <= seconds <= MAX_SECONDS:
        raise ValueError(f"--seconds must be from 0.05 to {MAX_SECONDS}, not {seconds:g}.")
    if not 0 <= (seed or 0) < 2**63:
        raise ValueError(f"--seed must be from 0 to 2^63 - 1, not {seed}.")
    strengths = dict(map(_style_and_strength, style))
    for source in strengths:
        locate(source, "adapters")
    locate(model, "pipelines")
    destination.check()

    import torch
    from accelerate import PartialState

    from mdm_diffusers.motion.motion import FPS
    from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline

    pipe = StylizedMotionPipeline.from_pretrained(model).to(PartialState().device)
    pipe.set_progress_bar_config(disable=None, delay=1)
    weights = {}
    for source, strength in strengths.items():
        pipe.load_lora_weights(source)
        weights[pipe.get_active_adapters()[0]] = strength
    pipe.set_adapters(list(weights), list(weights.values()))
    seed = torch.seed() % 10**6 if seed is None else seed
    generator = torch.Generator().manual_seed(seed)
    motion = pipe(prompt, round(seconds * FPS), steps, guidance, generator=generator).motions[0]
    destination.write(motion, f"seed {seed}")


def _style_and_strength(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"(.+):(-?\d*[.,]?\d+)", text)
    return (match[1], float(match[2].replace(",", "."))) if match else (text, 1.0)
