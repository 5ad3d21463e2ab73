"""The server's copies of the users' files. The page holds the originals, so any of these can be dropped at any time."""

import re
import shutil
import tempfile
from collections.abc import AsyncIterable
from pathlib import Path

from mdm_diffusers.files import atomic_path, check_file_name

MAX_FILE_BYTES, MAX_KEPT_BYTES, MAX_NAME_BYTES = 200_000_000, 2_000_000_000, 160


class MissingFilesError(Exception):
    """Its arguments are the ids of the files that the page must send before it asks again."""


class Uploads:
    """Files by the random ids that their page gave them. No request lists them, so the id is also the key to a file."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mdm-studio-")
        self._files: dict[str, tuple[Path, int]] = {}  # with their sizes, the oldest first

    def close(self) -> None:
        self._folder.cleanup()

    async def add(self, file_id: str, name: str, chunks: AsyncIterable[bytes]) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", file_id):
            raise ValueError("A file's id is 32 hexadecimal digits.")
        path = path_in(Path(self._folder.name, file_id), name)
        if file_id in self._files:
            return
        with atomic_path(path) as draft, draft.open("wb") as file:
            async for chunk in chunks:
                file.write(chunk)
        self._files[file_id] = path, path.stat().st_size
        while sum(size for _, size in [*self._files.values()]) > MAX_KEPT_BYTES:
            shutil.rmtree(self._files.pop(next(iter(self._files)))[0].parent, ignore_errors=True)

    def paths(self, *file_ids: str) -> list[Path]:
        if missing := [each for each in file_ids if each not in self._files]:
            raise MissingFilesError(*missing)
        return [self._files[each][0] for each in file_ids]

    def path(self, file_id: str) -> Path:
        return self.paths(file_id)[0]


def path_in(folder: Path, *names: str) -> Path:
    """A path below `folder`, for names that came from the page."""
    for name in names:
        check_file_name(name)
        if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
            raise ValueError(f"{name[:60]!r} cannot be a file's name here. Give it 1 to {MAX_NAME_BYTES} bytes.")
    return folder.joinpath(*names)
