"""Writing files so that a crash or a full disk never harms what was there."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


def check_output_folder(folder: Path, results: Iterable[str], overwrite: bool) -> None:
    """Raise `ValueError` if `folder` cannot be written to, or if writing `results` there replaces something unasked."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file. Choose another output folder.")
    if not os.access(existing, os.W_OK):
        raise ValueError(f"Cannot write to {existing}. Choose another output folder.")
    if not overwrite and (found := [name for name in results if (folder / name).exists()]):
        raise ValueError(f"{folder / found[0]} exists. Choose another output, or pass --overwrite.")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same name, which takes the place of `path` if the block succeeds."""
    target = Path(path)
    with _scratch_in(target.parent) as scratch:
        yield scratch / target.name
        (scratch / target.name).replace(target)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a scratch folder, whose files are moved into the folder `path` once all of them are written.

    The deepest go first, so an index at the top, which marks the folder as finished, comes after what it lists.
    """
    with _scratch_in(Path(path)) as scratch:
        yield scratch
        for draft in sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: -len(file.parts)):
            final = Path(path, draft.relative_to(scratch))
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`. Folders that had to be made for it are removed again if they stay empty."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=SCRATCH_PREFIX) as scratch:
            yield Path(scratch)
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()
