"""Time a styled motion beside the reference recipe, in one run: python benchmarks/speed.py (Linux or macOS)"""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from memory import peak_bytes
from reference import ReferenceModel

from mdm_diffusers import StylizedMotionPipeline, export_motion
from mdm_diffusers.formats.targets import EXTENSIONS

PROMPT, FRAMES = "a person dances", 196


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The median time, after one run to warm up."""
    job()
    return statistics.median(timeit.repeat(job, number=1, repeat=repeats))


def main() -> None:
    pipe = StylizedMotionPipeline.from_pretrained("mdm-cmu")
    pipe.set_progress_bar_config(disable=True)
    times = {"Plain motion": seconds(lambda: pipe(PROMPT, FRAMES), 15)}
    times["Loading a style"] = seconds(lambda: pipe.load_lora_weights("chicken"), 5)
    ours = times["Styled motion"] = seconds(lambda: pipe(PROMPT, FRAMES), 15)
    times["Styled motion, each of 16"] = seconds(lambda: pipe([PROMPT] * 16, FRAMES), 3) / 16
    motion = pipe(PROMPT, FRAMES).motions[0]
    with tempfile.TemporaryDirectory() as folder:
        for extension in EXTENSIONS:
            times[f"Export to {extension}"] = seconds(partial(export_motion, motion, Path(folder, f"a{extension}")), 3)
    peak = peak_bytes()

    model = ReferenceModel().eval()
    model.generate([PROMPT], 4)
    reference = timeit.timeit(lambda: model.generate([f"{PROMPT} in sks style."], FRAMES), number=1)
    print(f"{FRAMES} frames, float32, {torch.get_num_threads()} threads\n\n| Job | Time |\n|---|---|")
    for job, time in {"Reference recipe": reference, **times}.items():
        print(f"| {job} | {time * 1000:.0f} ms |")
    print(f"\nA styled motion takes 1/{reference / ours:.0f} of the reference's time.")
    print(f"Peak memory, before the reference is built: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
