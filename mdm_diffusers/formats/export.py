"""`export_motion`: a `Motion` to a file, by extension."""

import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdm_diffusers.files import PathLike, atomic_path
from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.formats.canonical import to_animation, under_root
from mdm_diffusers.formats.character import Character, load_character
from mdm_diffusers.formats.fbx import write_fbx
from mdm_diffusers.formats.figure import Figure
from mdm_diffusers.formats.gltf import mannequin_armature, with_clip
from mdm_diffusers.formats.posing import pose_figure
from mdm_diffusers.formats.rig import Animation
from mdm_diffusers.formats.targets import RIGGED, check_output
from mdm_diffusers.formats.travel import heading_of, speed_of, travel_of, with_root_motion
from mdm_diffusers.formats.webpage import write_html
from mdm_diffusers.formats.world import without_rest_rotations
from mdm_diffusers.motion.kinematics import at_frame_rate
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.skeleton import PELVIS

if sys.platform == "win32":
    from pathlib import WindowsPath as _NativePath
else:
    from pathlib import PosixPath as _NativePath


class ExportedPath(_NativePath):
    """The path of an exported file.

    Attributes:
        clip: The name of the clip in a `.glb` or `.fbx`.
        speed: The mean speed that `in_place` removed, in metres a second; for a BVH character, in its own units.
    """

    clip: str | None = None
    speed: float | None = None


def export_motion(
    motion: Motion,
    path: PathLike,
    fps: float | None = None,
    character: PathLike | None = None,
    in_place: bool = False,
    *,
    name: str | None = None,
    root_motion: bool = False,
    overwrite_character: bool = False,
) -> ExportedPath:
    """Write a motion as `.glb`, `.fbx`, `.bvh`, `.html`, `.mp4`, `.gif` or `.npy`, and return the path.

    A file already at `path` is replaced only once the new one is whole. Missing folders are made.

    Args:
        fps: The file's frame rate, from 4 to 240. By default, the motion's own.
        character: A rigged `.glb`, `.gltf` or `.fbx`, or a `.bvh` skeleton, to perform the motion instead of the
            mannequin. To use one many times, pass what `load_character` returns.
        in_place: Remove the travel over the floor, as for a game's walk cycle. The hips still sway, rise and turn.
            The speed removed is the result's `speed`, and is in the `extras` of a glTF clip.
        name: The clip's name in a `.glb` or `.fbx`; by default the file's. One that is taken gets a number.
        root_motion: Put the travel and the turn on a root bone on the floor, rather than on the hips.
        overwrite_character: Allow `path` to be the character's own file.

    Raises:
        FileNotFoundError: The character is missing.
        ValueError: The path cannot be written, its format cannot hold what is asked for, `fps` is out of range, or
            the character cannot be read or is not a person.
    """
    if not isinstance(motion, Motion):
        raise ValueError(f"motion must be one Motion, such as pipe(...).motions[0], not a {type(motion).__name__}.")
    check_output(path, fps, character, root_motion, overwrite_character)
    result, kind = ExportedPath(path), Path(path).suffix.lower()
    motion = Motion(motion.joints.detach().cpu().float(), motion.fps)
    performer = None if character is None else load_character(character)
    if in_place and not performer:
        travel = travel_of(motion.joints[:, PELVIS], motion.fps)
        motion, result.speed = Motion(motion.joints - travel[:, None], motion.fps), speed_of(travel, motion.fps)
    if kind not in RIGGED:
        _write_unrigged(motion, Path(path), fps)
        return result

    animation = to_animation(motion, fps)
    heading = heading_of(animation.rotations[:, PELVIS], animation.fps) if root_motion else None
    if performer:
        animation, result.speed = _on_figure(performer.figure, animation, in_place, heading)
        if kind == ".bvh" and performer.armature:
            top = performer.figure.root() if root_motion else performer.figure.hips
            top = reduce(animation.rig.fork, performer.figure.loose, top)
            animation = without_rest_rotations(animation, top)
    elif heading is not None:
        travel = travel_of(animation.translations[:, PELVIS], animation.fps) * (not in_place)
        animation = with_root_motion(under_root(animation), 0, 1, travel, heading)
    with atomic_path(path) as draft:
        result.clip = _write_rigged(animation, draft, performer, name or draft.stem, result.speed)
    return result


def _on_figure(
    figure: Figure, canonical: Animation, in_place: bool, heading: Tensor | None
) -> tuple[Animation, float | None]:
    """The figure's animation, and the speed removed from it. Its feet are planted while it still travels."""
    axes, fps = figure.recognition.axes, canonical.fps
    animation, travel = pose_figure(figure, canonical, in_place)
    if heading is not None:
        track = travel @ axes.T * (not in_place)
        animation = with_root_motion(animation, figure.root(), figure.hips, track, axes @ heading @ axes.T)
    return animation, speed_of(travel, fps) if in_place else None


def _write_rigged(
    animation: Animation, path: Path, character: Character | None, name: str, speed: float | None
) -> str | None:
    """Write the file, and return the name of its clip."""
    kind, armature = path.suffix.lower(), character.armature if character else None
    if kind == ".bvh":
        own_skeleton = character is not None and armature is None
        write_bvh(animation, path, scale=1 if own_skeleton else 100, own_skeleton=own_skeleton)
        return None
    armature = armature or mannequin_armature(animation.rig)
    if kind == ".fbx":
        rest = animation.rig.at_rest()
        rotations = torch.cat([animation.rotations, rest.rotations])
        animation = replace(
            animation, rotations=rotations, translations=torch.cat([animation.translations, rest.translations])
        )
    document = with_clip(armature, animation, name, {} if speed is None else {"speed": speed})
    try:
        write_fbx(document, path, animation.fps) if kind == ".fbx" else document.write(path)
    except ValueError as error:
        raise ValueError(f"Cannot write {character or 'the mannequin'} to {path.name}: {error}.") from None
    return document.json["animations"][-1]["name"]


def _write_unrigged(motion: Motion, path: Path, fps: float | None) -> None:
    if path.suffix.lower() in (".mp4", ".gif"):
        from mdm_diffusers.formats.video import write_video

        write_video([("", motion)], path, fps)
        return
    with atomic_path(path) as draft:
        if path.suffix.lower() == ".html":
            write_html(to_animation(motion, fps), draft)
        else:
            with draft.open("wb") as file:  # given a name, numpy would add ".npy" to ".NPY"
                np.save(file, at_frame_rate(motion, fps or motion.fps).joints.numpy())
