"""What a motion can be exported to. This module imports nothing heavy, so a command can fail early."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mdm_diffusers.files import PathLike, as_path, check_file_name, check_writable

EXTENSIONS = (".bvh", ".glb", ".html", ".mp4", ".gif", ".png", ".npy", ".vrma")  # these need no other program
RIGGED = (".glb", ".fbx", ".bvh", ".vrm", ".vrma")
POSED = (*RIGGED, ".html")  # these hold a skeleton
SETS = (".glb", ".fbx", ".vrm", ".html", ".png")  # these hold several clips
_FOR_ANY = (".glb", ".fbx", ".bvh", ".html")
# What each kind of character can be written as.
CHARACTERS = {".glb": _FOR_ANY, ".gltf": _FOR_ANY, ".fbx": _FOR_ANY, ".vrm": POSED, ".bvh": (".bvh",)}
T_POSE_CLIP = "T-Pose"
MAX_SHEET_ROWS = 200
FPS_RANGE = (4, 240)


def check_output(
    path: PathLike,
    fps: float | None = None,
    character: PathLike | None = None,
    root_motion: bool | str = False,
    overwrite_character: bool = False,
    *,
    overwrite: bool = False,
    clips: Collection[str] | None = None,
    t_pose: bool = False,
) -> None:
    """Raise `ValueError` or `FileNotFoundError` if `export_motion` would refuse these. Leaves nothing on the disk.

    `clips` are the names of the clips to write, if they are known.
    """
    path = as_path(path)
    kind = path.suffix.lower()
    if fps is not None and not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise ValueError(f"fps must be between {FPS_RANGE[0]} and {FPS_RANGE[1]}, not {fps}.")
    try:
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file in it, such as {path / 'motion.glb'}.")
        if kind not in EXTENSIONS + RIGGED:
            raise ValueError(f"Cannot write {path}: its extension is unknown. Use {', '.join(EXTENSIONS)} or .fbx.")
        check_writable(path)
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another folder or name.") from None
    if root_motion not in (False, True, "vertical"):
        raise ValueError(f'root_motion must be True, False or "vertical", not {root_motion!r}.')
    if t_pose and (kind not in (*_FOR_ANY, ".vrm") or T_POSE_CLIP in (clips or ())):
        raise ValueError(f"The T-pose needs one of {', '.join(_FOR_ANY)}, and no other clip named {T_POSE_CLIP}.")
    if root_motion and kind not in (*_FOR_ANY, ".vrm", ".png"):
        raise ValueError(f"A {kind} file has no root bone. Write {', '.join(_FOR_ANY)}, or omit root motion.")
    if kind == ".vrm" and character is None:
        raise ValueError("A .vrm file is an avatar. Name yours as the character, or write a .vrma for any avatar.")
    if character is not None:
        check_character(character)
        character = as_path(character)
        # A contact sheet draws the mannequin, for a look at a set that is made for the character.
        if kind not in (kinds := CHARACTERS[character.suffix.lower()]) and kind != ".png":
            raise ValueError(f"A {kind} file cannot hold {character}. Write {', '.join(kinds)}, or omit the character.")
    if is_same_file(path, character):
        if not (overwrite_character or overwrite):
            raise ValueError(
                f"{path} is the character itself. Choose another name, "
                "or pass overwrite_character=True (--overwrite-character)."
            )
    elif kind in RIGGED and path.exists() and not overwrite:
        from mdm_diffusers.formats.provenance import check_replaceable

        check_replaceable(path, character, clips)
    check_converter(path)


def is_same_file(path: Path, other: PathLike | None) -> bool:
    return other is not None and path.exists() and path.samefile(other)


def clip_files(
    path: PathLike, names: Collection[str], character: PathLike | None = None, format: str | None = None
) -> dict[Path, list[str]]:
    """The files that `export_clips` writes, each with the names of its clips. Raises `ValueError` if it cannot."""
    path = as_path(path)
    if path.suffix and not path.is_dir():
        if path.suffix.lower() not in SETS or format is not None:
            raise ValueError(
                f"{path} cannot hold several clips{f' as {format}' if format else ''}. "
                f"Write {', '.join(SETS)}, or name a folder and choose its files' format (--format)."
            )
        if path.suffix.lower() == ".png" and len(names) > MAX_SHEET_ROWS:
            raise ValueError(f"A contact sheet holds up to {MAX_SHEET_ROWS} clips. Write an .html, or a folder.")
        return {path: list(names)}
    for name in names:
        check_file_name(name)
    if len({name.casefold() for name in names}) < len(names):
        raise ValueError("Two clips' names differ only in letter case, so they cannot both be files. Rename one.")
    is_skeleton = isinstance(character, str | os.PathLike) and Path(character).suffix.lower() == ".bvh"
    extension = (format or ("bvh" if is_skeleton else "glb")).lower().lstrip(".")
    return {path / f"{name}.{extension}": [name] for name in names}


def check_character(path: PathLike) -> None:
    """Raise `FileNotFoundError` or `ValueError` unless there is a file of a kind that can be a character."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"character must be the path of a rigged file, not {path!r}.")
    if not as_path(path).is_file():
        raise FileNotFoundError(f"There is no character file {path}.")
    if Path(path).suffix.lower() not in CHARACTERS:
        raise ValueError(f"Cannot use {path} as a character. Use one of {', '.join(CHARACTERS)}.")
    check_converter(path)


def check_converter(path: PathLike) -> None:
    """Raise `ValueError` if a file needs Blender or ffmpeg and there is none."""
    if Path(path).suffix.lower() == ".fbx":
        from mdm_diffusers.formats.fbx import blender_command

        blender_command()
    elif Path(path).suffix.lower() == ".mp4":
        import imageio_ffmpeg

        with suppress(RuntimeError):
            if shutil.which(imageio_ffmpeg.get_ffmpeg_exe()):
                return
        raise ValueError("MP4 needs ffmpeg. Put it on the PATH or name it in IMAGEIO_FFMPEG_EXE, or write a .gif.")
