"""Writing files so that a crash or a full disk never harms what was there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same name, which takes the place of `path` if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=SCRATCH_PREFIX) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        draft.replace(target)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a scratch folder, whose files are moved into the folder `path` once all of them are written."""
    target = Path(path)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=SCRATCH_PREFIX) as scratch:
        yield Path(scratch)
        for draft in [file for file in Path(scratch).rglob("*") if file.is_file()]:
            final = target / draft.relative_to(scratch)
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)
