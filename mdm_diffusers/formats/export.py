"""`export_motion` and `export_clips`: motions to a file, by extension."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import torch

from mdm_diffusers.files import PathLike, as_path, atomic_path
from mdm_diffusers.formats import provenance
from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.formats.character import Character, load_character
from mdm_diffusers.formats.fbx import write_fbx
from mdm_diffusers.formats.gltf import free_clip_name, mannequin_armature, with_clip
from mdm_diffusers.formats.gltf_reader import Armature, clip_names, moving_clips
from mdm_diffusers.formats.targets import RIGGED, check_clip_set, check_output, is_same_file
from mdm_diffusers.motion.kinematics import at_frame_rate
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.preview.webpage import write_html
from mdm_diffusers.retarget.animate import animate
from mdm_diffusers.retarget.travel import without_travel
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import without_rest_rotations

if sys.platform == "win32":
    from pathlib import WindowsPath as _NativePath
else:
    from pathlib import PosixPath as _NativePath


class ExportedPath(_NativePath):
    """The path of an exported file.

    Attributes:
        clip: The name of the clip in a `.glb` or `.fbx`.
        speed: The mean speed that `in_place` removed, in metres a second; for a BVH character, in its own units.
        speeds: From `export_clips`, that speed for each clip.
    """

    clip: str | None = None
    speed: float | None = None
    speeds: Mapping[str, float | None] = {}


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
    overwrite: bool = False,
) -> ExportedPath:
    """Write a motion as `.glb`, `.fbx`, `.bvh`, `.html`, `.mp4`, `.gif` or `.npy`, and return the path.

    A file already at `path` is replaced only once the new one is whole. Missing folders are made.
    A loop has no seam in any format. In `.glb` and `.fbx` it ends on its first pose, so it lasts the whole cycle.

    Args:
        fps: The file's frame rate, from 4 to 240. By default, the motion's own.
        character: A rigged `.glb`, `.gltf` or `.fbx`, or a `.bvh` skeleton, to perform the motion instead of the
            mannequin. To use one many times, pass what `load_character` returns.
        in_place: Remove the travel over the floor, as for a game's walk cycle. The hips still sway, rise and turn.
            The speed removed is the result's `speed`, and is in the `extras` of a glTF clip.
        name: The clip's name in a `.glb` or `.fbx`; by default the file's. One that is taken gets a number.
        root_motion: Put the travel and the turn on a root bone on the floor, rather than on the hips.
        overwrite_character: Allow `path` to be the character's own file.
        overwrite: Replace a rigged file even if another program wrote it, or if it holds a character or clips that
            the new one lacks.

    Raises:
        FileNotFoundError: The character is missing.
        ValueError: The path cannot be written, its format cannot hold what is asked for, `fps` is out of range, or
            the character cannot be read or is not a person.
    """
    if not isinstance(motion, Motion):
        raise ValueError(f"motion must be one Motion, such as pipe(...).motions[0], not a {type(motion).__name__}.")
    path = as_path(path)
    name = name or path.stem
    check_output(path, fps, character, root_motion, overwrite_character, overwrite=overwrite, clips=[name])
    result, kind = ExportedPath(path), Path(path).suffix.lower()
    motion, performer = _on_cpu(motion), None if character is None else load_character(character)
    if kind not in RIGGED:
        if in_place:
            motion, result.speed = without_travel(motion, fps)
        _write_unrigged(motion, Path(path), fps)
        return result

    figure = performer.figure if performer else None
    animation, result.speed = animate(motion, fps, figure, in_place, root_motion)
    if kind == ".bvh":
        animation = animation if motion.cycle is None else animation.cropped(slice(-1))
        _write_bvh(animation, path, performer, root_motion, overwrite)
    else:
        armature = (performer and performer.armature) or mannequin_armature(animation.rig)
        result.clip = free_clip_name(armature.document, name)
        _write_clips(
            {result.clip: (animation, _extras(motion, result.speed))}, armature, path, performer, [name], overwrite
        )
    return result


def export_clips(
    motions: Mapping[str, Motion],
    path: PathLike,
    fps: float | None = None,
    character: PathLike | None = None,
    in_place: bool = False,
    *,
    root_motion: bool = False,
    overwrite_character: bool = False,
    overwrite: bool = False,
) -> ExportedPath:
    """Write one `.glb` or `.fbx` with a clip for each named motion. The arguments are as in `export_motion`.

    `fps` is by default the first motion's. Names are kept exactly, so in the new file a clip takes the place of the
    character's own of that name, with a warning.
    """
    is_named = isinstance(motions, Mapping) and all(isinstance(name, str) and name for name in motions)
    if not (is_named and motions and all(isinstance(motion, Motion) for motion in motions.values())):
        raise ValueError('motions must give names to one or more Motions, as in {"walk": motion}.')
    check_clip_set(path)
    path = as_path(path)
    check_output(path, fps, character, root_motion, overwrite_character, overwrite=overwrite, clips=motions)
    result, performer = ExportedPath(path), None if character is None else load_character(character)
    fps, clips, speeds = fps or next(iter(motions.values())).fps, {}, {}
    figure = performer.figure if performer else None
    for name, motion in motions.items():
        animation, speed = animate(_on_cpu(motion), fps, figure, in_place, root_motion)
        clips[name], speeds[name] = (animation, _extras(motion, speed)), speed
    armature = (performer and performer.armature) or mannequin_armature(animation.rig)
    if taken := [name for name in clip_names(armature.document) if name in motions]:
        warnings.warn(f"In {path}, new clips replace the character's own {', '.join(taken)}.", stacklevel=2)
    _write_clips(clips, armature, path, performer, list(clips), overwrite)
    result.speeds = speeds
    return result


def _on_cpu(motion: Motion) -> Motion:
    return replace(motion, joints=motion.joints.detach().cpu().float())


def _extras(motion: Motion, speed: float | None) -> dict[str, float]:
    return ({} if speed is None else {"speed": speed}) | ({} if motion.cycle is None else {"loop": True})


def _write_bvh(
    animation: Animation, path: Path, character: Character | None, root_motion: bool, overwrite: bool
) -> None:
    if character and character.armature:
        figure = character.figure
        top = reduce(animation.rig.fork, figure.loose, figure.root() if root_motion else figure.hips)
        animation = without_rest_rotations(animation, top)
    own_skeleton = character is not None and character.armature is None
    with atomic_path(path) as draft:
        write_bvh(animation, draft, scale=1 if own_skeleton else 100, own_skeleton=own_skeleton)
        if not overwrite:
            provenance.check_skeleton_kept(path, draft, RIG.names)


def _write_clips(
    clips: dict[str, tuple[Animation, dict[str, float]]],
    armature: Armature,
    path: Path,
    performer: Character | None,
    asked_names: list[str],
    overwrite: bool,
) -> None:
    """Write animations, each with its glTF extras, by name. `asked_names` are from before any was given a number."""
    is_own_file = is_same_file(path, performer)  # then it stays the user's, and gets no stamp
    stamp = "" if is_own_file else provenance.stamp(performer and performer.path, asked_names)
    if is_own_file and path.suffix.lower() == ".fbx" and not overwrite:
        provenance.check_clips_kept(path, moving_clips(armature), clips)
    with atomic_path(path) as draft:
        try:
            if draft.suffix.lower() == ".fbx":
                parts = [*(animation for animation, _ in clips.values()), armature.rig.at_rest()]
                rotations = torch.cat([part.rotations for part in parts])
                reel = replace(parts[0], rotations=rotations, translations=torch.cat([p.translations for p in parts]))
                takes = {name: animation.num_frames for name, (animation, _) in clips.items()}
                write_fbx(with_clip(armature, reel, "takes", {}), draft, reel.fps, takes, stamp)
            else:
                for name, (animation, extras) in clips.items():
                    armature = replace(armature, document=with_clip(armature, animation, name, extras))
                armature.document.add_bytes(stamp.encode())
                armature.document.write(draft)
            if stamp:
                provenance.seal(draft)
        except ValueError as error:
            raise ValueError(f"Cannot write {performer or 'the mannequin'} to {draft.name}: {error}.") from None


def _write_unrigged(motion: Motion, path: Path, fps: float | None) -> None:
    if path.suffix.lower() in (".mp4", ".gif"):
        from mdm_diffusers.formats.video import write_video

        write_video([("", motion)], path, fps)
        return
    with atomic_path(path) as draft:
        if path.suffix.lower() == ".html":
            animation, _ = animate(motion, fps)
            armature = mannequin_armature(animation.rig)
            with_clip(armature, animation, path.stem, _extras(motion, None)).write(draft)
            write_html(draft.read_bytes(), draft, [path.stem], armature.nodes)
        else:
            with draft.open("wb") as file:  # given a name, numpy would add ".npy" to ".NPY"
                np.save(file, at_frame_rate(motion, fps or motion.fps).joints.numpy())
