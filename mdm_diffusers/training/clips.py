"""Folders of clips: motion files with an optional `metadata.csv`, as in Hugging Face's folder data sets."""

import csv
import hashlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from mdm_diffusers.formats.load import load_motion
from mdm_diffusers.motion.motion import FPS, Motion

MIN_FRAMES = 12


@dataclass(frozen=True)
class Span:
    """A stretch of a take, in frames at 20 fps, and what happens in it."""

    start: int
    stop: int
    captions: tuple[str, ...]


@dataclass(frozen=True)
class Take:
    """One motion file and the stretches of it to learn from."""

    path: Path
    motion: Motion
    spans: tuple[Span, ...]


def is_validation(file_name: str) -> bool:
    """Whether a take is in the twentieth of `train` that base models and judges leave out, for tuning."""
    return hashlib.sha256(file_name.encode()).digest()[0] % 20 == 0


def read_takes(folder: Path, split: str = "train") -> list[Take]:
    rows = defaultdict(lambda: defaultdict(list))
    with (folder / "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            if row.get("split", "train") == split:
                rows[row["file_name"]][row.get("start") or 0, row.get("end") or 1e9].append(row["text"])
    takes = []
    for name, spans in tqdm(rows.items(), "Reading clips", disable=None):
        motion = load_motion(folder / name)
        n = len(motion.joints)
        made = [Span(round(float(a) * FPS), min(n, round(float(b) * FPS)), tuple(t)) for (a, b), t in spans.items()]
        takes.append(Take(folder / name, motion, tuple(s for s in made if s.stop - s.start >= MIN_FRAMES)))
    return takes
