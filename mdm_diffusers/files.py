"""Paths as users give them, and writing files so that a crash or a full disk never harms what was there."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"
_UNPORTABLE_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$|^(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(\.|$)', re.I
)


def as_path(path: PathLike) -> Path:
    """A user's path, in which a leading `~` is the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's raises for a file named "~draft.glb")


def check_file_name(name: str) -> None:
    """Raise `ValueError` unless `name` can name a visible file on Windows, macOS and Linux alike."""
    if _UNPORTABLE_NAME.search(name):
        raise ValueError(
            f"{name!r} cannot be a file's name on every system. "
            "Use letters, digits, _ and -, and none of Windows's device names, such as CON, NUL and COM1."
        )


def check_output_folder(folder: Path, results: Iterable[str], overwrite: bool) -> None:
    """Raise `ValueError` if `folder` cannot be written to, or if writing `results` there replaces something unasked."""
    folder = as_path(folder)
    try:
        check_writable(folder / "probe")
    except OSError as error:
        raise ValueError(f"Cannot write to {folder}: {error.strerror}. Choose another output folder.") from None
    if not overwrite and (found := [name for name in results if (folder / name).exists()]):
        raise ValueError(f"{folder / found[0]} exists. Choose another output, or pass --overwrite.")


def check_writable(path: Path) -> None:
    """Raise the `OSError` that writing the file `path` would. It tries, as `os.access` cannot tell on Windows."""
    existing = next((folder for folder in _real(path).parents if folder.exists()), path.parent)
    if existing.is_file():
        raise NotADirectoryError(None, f"{existing} is a file")
    with _scratch_in(existing) as scratch:
        (scratch / path.name).touch()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same name, which takes the place of `path` if the block succeeds.

    If `path` is a symbolic link, the file that it points to is replaced.
    """
    path = as_path(path)
    with _scratch_in(_real(path).parent) as scratch:
        yield scratch / path.name
        _move(scratch / path.name, path)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a scratch folder, whose files are moved into the folder `path` once all of them are written.

    The deepest go first, so an index at the top, which marks the folder as finished, comes after what it lists.
    """
    folder = _real(as_path(path))
    with _scratch_in(folder) as scratch:
        yield scratch
        for draft in sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: -len(file.parts)):
            final = folder / draft.relative_to(scratch)
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)  # a link is not followed: in the Hub's cache, other snapshots share its target


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _move(draft: Path, path: Path) -> None:
    with suppress(OSError):  # there is no file yet, or the file system has no permissions
        shutil.copymode(path, draft)
    draft.replace(_real(path))


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`. Folders that had to be made for it are removed again if they stay empty.

    It is not `tempfile`'s. On Windows, files moved out of that one stay readable by their owner only, and where
    writing is denied it goes on trying other names.
    """
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    scratch = folder / f"{SCRATCH_PREFIX}{secrets.token_hex(6)}"
    try:
        scratch.mkdir(parents=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            for each in missing:
                each.rmdir()
