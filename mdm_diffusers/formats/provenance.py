"""Telling our own exports from users' files, so that nothing is lost when an output is replaced.

A GLB or an FBX that we write holds a stamp: which file its character came from, the names of the clips that we added,
and a checksum of the whole file, which fails once another program has changed it. A BVH has no room for a stamp, and
is known by the way its numbers are written. This module does not import torch, so a command can fail early.
"""

import json
import os
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mdm_diffusers.formats.gltf_file import GENERATOR, MAX_BYTES, Gltf, expecting_gltf

_BLANK = b"0" * 8
_STAMP = re.compile(GENERATOR.encode() + rb" ([0-9a-f]{8}) (\[[ -~]*\])\n")
_OUR_BVH = re.compile(rb"\n\tOFFSET( -?\d+\.\d{5}){3}\r?\n.*\nFrame Time: \d\.\d{12}\r?\n-?\d+\.\d{4} ", re.S)
_BVH_JOINT = re.compile(rb"^\t*(ROOT|JOINT) (.*?)\r?$", re.M)
_BVH_HEADER_BYTES = 2**20


class _Origin(NamedTuple):
    """A character's file: its name, and checksums of its contents and of the way to it from the output."""

    name: str
    contents: int
    place: int

    @classmethod
    def of(cls, character: Path, output: Path) -> "_Origin":
        way = os.path.realpath(character)
        with suppress(ValueError):  # it is on another of Windows's drives
            way = os.path.relpath(way, os.path.realpath(output))
        return cls(character.name, zlib.crc32(character.read_bytes()), zlib.crc32(os.fsencode(Path(way).as_posix())))

    def is_same(self, other: "_Origin") -> bool:
        """A character may be worked on, or be moved, between two exports. Its name alone says nothing."""
        return self.contents == other.contents or self.place == other.place


def stamp(path: Path, character: Path | None, clips: Collection[str]) -> str:
    """The text to put anywhere in a new GLB or FBX that is meant for `path`, before `seal` is called on the file."""
    origin = _Origin.of(character, path) if character and character.is_file() else None
    return f"{GENERATOR} {_BLANK.decode()} {json.dumps([origin, *clips])}\n"


def seal(path: Path) -> None:
    """Fill in the checksum of a file's stamp."""
    data = path.read_bytes()
    with path.open("r+b") as file:
        file.seek(data.rindex(GENERATOR.encode() + b" " + _BLANK) + len(GENERATOR) + 1)
        file.write(b"%08x" % zlib.crc32(data))


def check_replaceable(path: Path, character: Path | None, clips: Collection[str] | None) -> None:
    """Raise `ValueError` if the rigged file at `path` is not ours, or if it holds what its replacement would lack.

    Args:
        character: The new file's character. None is the mannequin.
        clips: The names of the new clips, if they are known.
    """
    if not path.is_file() or not path.stat().st_size:
        return
    if (held := _stamped(path)) is None:
        raise refusal(path, "was made or changed by another program")
    origin, its_clips = held[0] and _Origin(*held[0]), held[1:]
    if origin and not (character and origin.is_same(_Origin.of(character, path))):
        which = "another character named" if character and character.name == origin.name else "the character"
        raise refusal(path, f"holds {which} {origin.name}, which the new file would not")
    if clips is not None:
        check_clips_kept(path, its_clips, clips)


def check_clips_kept(path: Path, old: Collection[str], new: Collection[str]) -> None:
    """Raise `ValueError` if the file at `path` has `old` clips that are not among the `new`."""
    if lost := [name for name in old if name not in new]:
        more = f" and {len(lost) - 5} more" * (len(lost) > 5)
        raise refusal(path, f"holds clips that the new file would not: {', '.join(lost[:5])}{more}")


def check_skeleton_kept(path: Path, draft: Path, mannequin: Collection[str]) -> None:
    """Raise `ValueError` if the BVH at `path` has joints that are neither the `mannequin`'s nor in its `draft`."""
    if path.is_file():
        kept = {name for _, name in _BVH_JOINT.findall(_start(draft))} | {name.encode() for name in mannequin}
        if any(kind == b"JOINT" and name not in kept for kind, name in _BVH_JOINT.findall(_start(path))):
            raise refusal(path, "holds a character's skeleton, which the new file would not")


def refusal(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} exists, and {cause}. Choose another name, or pass overwrite=True (--overwrite).")


def _stamped(path: Path) -> list[Any] | None:
    """The character's `_Origin`, or None, and then the names of the clips; or None if the file is not ours."""
    if path.suffix.lower() == ".bvh":
        return [None] if _OUR_BVH.search(_start(path)) else None
    if path.stat().st_size > 2 * MAX_BYTES:
        return None
    data = path.read_bytes()
    if stamps := list(_STAMP.finditer(data)):  # any but the last came with the character
        start, end = stamps[-1].span(1)
        checksum = zlib.crc32(memoryview(data)[end:], zlib.crc32(_BLANK, zlib.crc32(memoryview(data)[:start])))
        return json.loads(stamps[-1][2]) if checksum == int(stamps[-1][1], 16) else None
    with suppress(ValueError), expecting_gltf():  # the mannequin as version 0.1 wrote it, with no stamp
        if (contents := Gltf.read(path).json)["asset"].get("generator") == GENERATOR:
            return [None, *(clip["name"] for clip in contents["animations"])]
    return None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_BVH_HEADER_BYTES)
