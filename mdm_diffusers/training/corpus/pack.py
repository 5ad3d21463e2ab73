"""The assembled corpus as one small file, which can travel to the machine that trains on it."""

import json
import zipfile
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import roma
import torch

from mdm_diffusers.files import atomic_path
from mdm_diffusers.motion import skeleton as sk
from mdm_diffusers.pipeline.repertoire import KnownAction
from mdm_diffusers.training.corpus import poses as ps
from mdm_diffusers.training.excerpts import PLAYS, ExcerptTable

# Values are stored as whole multiples of these: the root's features, then each joint's rotation vector in radians.
_UNITS = torch.tensor(
    [1e-4, 1e-4, 1e-4, 4e-4, *((1e-3 if j in sk.LOWER_BODY[:7] else 2.5e-3) for j in range(22) for _ in range(3))]
)
_CHUNK = 20_000  # frames converted at a time


@dataclass(frozen=True, eq=False)
class Corpus:
    """Excerpts in the "rotations" representation, and the actions that they show.

    Attributes:
        actions: Each known action, and all of its captions that the repertoire is to recognise it by.
        descriptions: Captions of whatever else it shows.
    """

    table: ExcerptTable
    actions: dict[KnownAction, list[str]]
    descriptions: list[str]

    def save(self, path: Path) -> None:
        """Only the root and the rotations are kept, as rounded second differences in time, which compress well."""
        parts = []
        for features in self.table.features.split(_CHUNK):
            poses = ps.to_poses(features)
            vectors = roma.rotmat_to_rotvec(ps.unchained(ps.rotations_of(poses))).flatten(1)
            parts.append((torch.cat([poses[:, ps.ROOT], vectors], dim=1) / _UNITS).round().short())
        values = np.ascontiguousarray(torch.cat(parts).numpy().T)
        changes = np.diff(values, n=2, prepend=np.zeros((len(values), 2), np.int16))
        folded = ((changes << 1) ^ (changes >> 15)).view(np.uint16)  # small either way, so the high byte is 0
        actions = [(asdict(action), captions) for action, captions in self.actions.items()]
        text = {"caption_sets": self.table.caption_sets, "actions": actions, "descriptions": self.descriptions}
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez_compressed(
                file,
                low=folded.astype(np.uint8),
                high=(folded >> 8).astype(np.uint8),
                clip_starts=self.table.clip_starts,
                rows=self.table.rows,
                text=np.frombuffer(json.dumps(text).encode(), np.uint8),
            )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path) as file:
                folded = file["high"].astype(np.uint16) << 8 | file["low"]
                starts, rows, text = file["clip_starts"], file["rows"], json.loads(file["text"].tobytes())
        except (KeyError, TypeError, ValueError, OSError, zipfile.BadZipFile):
            raise ValueError(f"{path} is not a corpus. Make one with examples/assemble_corpus.py.") from None
        changes = (folded >> 1).view(np.int16) ^ -(folded & 1).view(np.int16)
        values = torch.from_numpy(changes.cumsum(axis=1, dtype=np.int16).cumsum(axis=1, dtype=np.int16).T)

        following = torch.arange(1, len(values) + 1)
        following[np.r_[starts[1:], len(values)] - 1] -= 1
        cycles = rows[rows["play"] == PLAYS.index("cycle")]
        following[cycles["start"] + cycles["length"] - 1] = torch.from_numpy(cycles["start"].astype(np.int64))
        edges, parts = [*starts[np.unique(starts // _CHUNK, return_index=True)[1]], len(values)], []
        for start, stop in pairwise(edges):
            root, vectors = (values[start:stop] * _UNITS).tensor_split([ps.ROOT.stop], dim=1)
            rotations = ps.chained(roma.rotvec_to_rotmat(vectors.unflatten(1, (-1, 3))))
            parts.append(ps.to_features(ps.with_rotations(root, rotations), following[start:stop] - start))
        table = ExcerptTable(torch.cat(parts), starts, rows, [*map(tuple, text["caption_sets"])])
        actions = {KnownAction(**row | {"wordings": tuple(row["wordings"])}): each for row, each in text["actions"]}
        return cls(table, actions, text["descriptions"])
