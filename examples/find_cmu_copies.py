"""List the recordings that CMU publishes under several numbers: python examples/find_cmu_copies.py data"""

import csv
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import torch
import tyro

from mdm_diffusers.formats.bvh_reader import BvhFile
from mdm_diffusers.training.corpus.splits import COPIES_NAME

_SAME = 0.5  # centimetres. Takes that are not copies lie 2 or more apart.


def main(data: Path, /) -> None:
    """Copies have the same length and the same root path. An existing list is left alone."""
    by_length = defaultdict(list)
    for path in sorted([*data.glob("cmu/*.bvh"), *data.glob("mocap/cmu_extra/*.bvh")]):
        take = BvhFile(path)
        by_length[take.num_frames].append((path.name, take.select(range(take.num_frames), [0]).translations))
    pairs = [
        (name, other)
        for takes in by_length.values()
        for (name, root), (other, other_root) in combinations(takes, 2)
        if torch.allclose(root, other_root, atol=_SAME)
    ]
    with (data / COPIES_NAME).open("x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("file_name", "same_as"), *pairs])


if __name__ == "__main__":
    tyro.cli(main)
