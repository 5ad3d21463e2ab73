"""`export_motion` and `export_clips`: motions to a file, by extension."""

import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdm_diffusers.files import PathLike, as_path, atomic_path
from mdm_diffusers.formats.character import Character, load_character, vrma_performer
from mdm_diffusers.formats.gltf import free_clip_name
from mdm_diffusers.formats.gltf_reader import clip_names
from mdm_diffusers.formats.rigged_writer import AnimatedClip, write_rigged
from mdm_diffusers.formats.targets import POSED, T_POSE_CLIP, check_output, clip_files
from mdm_diffusers.motion.events import find_events
from mdm_diffusers.motion.fingers import with_hands
from mdm_diffusers.motion.motion import FPS, Motion, RootMotion
from mdm_diffusers.motion.resampling import at_frame_rate
from mdm_diffusers.motion.skeleton import T_POSE
from mdm_diffusers.retarget.animate import animate
from mdm_diffusers.retarget.seams import with_seams_closed
from mdm_diffusers.retarget.travel import without_travel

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
    root_motion: RootMotion = False,
    hands: str | None = None,
    t_pose: bool = False,
    overwrite_character: bool = False,
    overwrite: bool = False,
) -> ExportedPath:
    """Write a motion as `.glb`, `.fbx`, `.bvh`, `.vrma`, `.vrm`, `.html`, `.mp4`, `.gif`, `.png` or `.npy`.

    A file already at `path` is replaced only once the new one is whole. Missing folders are made.
    The clip lasts as long as the motion, at any frame rate, and a loop has no seam.

    Args:
        fps: The file's frame rate, from 4 to 240. By default, the motion's own, or 20 for `.npy`.
        character: A rigged `.glb`, `.gltf`, `.vrm` or `.fbx`, or a `.bvh` skeleton, to perform the motion instead of
            the mannequin. To use one many times, pass what `load_character` returns.
        in_place: Remove the travel over the floor, as for a game's walk cycle. The hips still sway, rise and turn.
            The speed removed is the result's `speed`, and is in the `extras` of a glTF clip.
        name: The clip's name in a `.glb` or `.fbx`; by default the file's. One that is taken gets a number.
        root_motion: Put the travel and the turn on a root bone on the floor, rather than on the hips. With
            "vertical", climbing is travel too, as on a ladder.
        hands: A pose for a character's fingers: relaxed, fist, grip, open or point. Give one for both hands, two as
            in "open,grip" (left, right), or one as in "right:grip".
        t_pose: Also write the T-pose, for setting up retargeting: as a BVH's first frame, or as the clip "T-Pose".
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
    result = ExportedPath(as_path(path))
    asked = name = name or result.stem
    check_output(
        result, fps, character, root_motion, overwrite_character, overwrite=overwrite, clips=[name], t_pose=t_pose
    )
    performer = None if character is None else load_character(character)
    if result.suffix.lower() in (".glb", ".fbx", ".vrm"):
        armature = performer and performer.armature
        result.clip = name = free_clip_name(armature.document, name) if armature else name
    motions = _with_hands({name: motion}, hands, performer)
    speeds = _write(motions, Path(result), fps, performer, in_place, root_motion, t_pose, overwrite, [asked])
    result.speed = speeds[name]
    return result


def export_clips(
    motions: Mapping[str, Motion],
    path: PathLike,
    fps: float | None = None,
    character: PathLike | None = None,
    in_place: bool = False,
    *,
    root_motion: RootMotion = False,
    hands: str | None = None,
    t_pose: bool = False,
    format: str | None = None,
    overwrite_character: bool = False,
    overwrite: bool = False,
) -> ExportedPath:
    """Write named motions as one `.glb`, `.fbx`, `.html` or `.png`, or to a folder as a file each.

    The arguments are as in `export_motion`. A motion's own `in_place` and `root_motion` come before them, and `fps`
    is by default the first motion's. Names are kept exactly, so in the new file a clip takes the place of the
    character's own of that name, with a warning.

    Args:
        path: A file, or a folder: one that exists, or a name with no extension.
        format: The extension of the files in a folder. By default `glb`, or `bvh` for a BVH character.
    """
    is_named = isinstance(motions, Mapping) and all(isinstance(name, str) and name for name in motions)
    if not (is_named and motions and all(isinstance(motion, Motion) for motion in motions.values())):
        raise ValueError('motions must give names to one or more Motions, as in {"walk": motion}.')
    result, files = ExportedPath(as_path(path)), clip_files(path, motions, character, format)
    for file, names in files.items():
        check_output(
            file, fps, character, root_motion, overwrite_character, overwrite=overwrite, clips=names, t_pose=t_pose
        )
    performer = None if character is None else load_character(character)
    motions = _with_hands(motions, hands, performer)
    if performer and performer.armature:
        document = performer.armature.document
        if result not in files:  # a clip's file holds that clip alone
            document = document.copy()
            document.json.pop("animations", None)
            performer = replace(performer, armature=replace(performer.armature, document=document))
        taken = [name for name in clip_names(document) if name in motions]
        if taken and result.suffix.lower() in (".glb", ".vrm"):
            warnings.warn(f"In {path}, new clips replace the character's own {', '.join(taken)}.", stacklevel=2)
    speeds: dict[str, float | None] = {}
    for file, names in files.items():
        chosen = {name: motions[name] for name in names}
        speeds |= _write(
            chosen, file, fps, performer, in_place, root_motion, t_pose, overwrite, names, motions.values()
        )
    result.speeds = speeds
    return result


def _with_hands(motions: Mapping[str, Motion], hands: str | None, performer: Character | None) -> Mapping[str, Motion]:
    if hands is None:
        return motions
    motions = {name: with_hands(motion, hands) for name, motion in motions.items()}
    if not (performer and any(hand.fingers for hand in performer.figure.hands)):
        warnings.warn(f"hands has no effect, because {performer or 'the mannequin'} has no fingers.", stacklevel=3)
    return motions


def _write(
    motions: Mapping[str, Motion],
    path: Path,
    fps: float | None,
    performer: Character | None,
    in_place: bool,
    root_motion: RootMotion,
    t_pose: bool,
    overwrite: bool,
    asked_names: list[str],
    whole_set: Collection[Motion] = (),
) -> dict[str, float | None]:
    """Write one file, and return the speed that was removed from each motion. They may join any of `whole_set`."""
    kind = path.suffix.lower()
    performer = vrma_performer(performer) if kind == ".vrma" else performer
    figure = performer.figure if performer else None
    fps = fps or (FPS if kind == ".npy" else next(iter(motions.values())).fps)
    clips, drawn, speeds = {}, {}, dict[str, float | None].fromkeys(motions)
    if t_pose:
        flat = Motion(T_POSE[None], fps, fingers=torch.eye(3).expand(1, 2, 5, 3, 3, 3))
        armature = performer and performer.armature
        name = free_clip_name(armature.document, T_POSE_CLIP) if armature else T_POSE_CLIP
        clips[name] = AnimatedClip(animate(flat, fps, figure)[0], {})
    posed = cache(lambda motion, still, root: animate(motion, fps, figure, still, root)[0])
    for name, motion in motions.items():
        still = in_place if motion.in_place is None else motion.in_place
        root = root_motion if motion.root_motion is None else motion.root_motion
        if kind in POSED:
            if motion.root_motion and figure and not figure.roots:  # one manifest serves any character
                warnings.warn(f"The skeleton has no root bone, so the travel of {name} is on the hips.", stacklevel=3)
                root = False
            closed = kind != ".bvh" and (motion.is_generated or fps != motion.fps)
            animation, speeds[name] = animate(motion, fps, figure, still, root, closed=closed)
            if figure:
                animation = with_seams_closed(animation, motion, whole_set, partial(posed, still=still, root=root))
            extras = _extras(motion, speeds[name], (animation.num_frames - 1) / fps)
            clips[name] = AnimatedClip(animation, extras, bool(root))
        else:
            drawn[name] = replace(motion, joints=motion.joints.detach().cpu().float())
            if still:
                drawn[name], speeds[name] = without_travel(drawn[name], fps)
    if kind in POSED:
        write_rigged(clips, path, performer, asked_names, overwrite)
    else:
        _write_unrigged(drawn, path, fps)
    return speeds


def _extras(motion: Motion, speed: float | None, seconds: float) -> dict[str, Any]:
    """The `extras` of the motion's glTF clip, which lasts so many `seconds`."""
    extras: dict[str, Any] = {} if speed is None else {"speed": speed}
    if motion.cycle is not None:
        extras["loop"], motion = True, replace(motion, fps=len(motion.joints) / seconds)
    if events := find_events(motion):
        extras["events"] = [asdict(event) for event in events]
    return extras


def _write_unrigged(motions: Mapping[str, Motion], path: Path, fps: float) -> None:
    """Write a contact sheet of the motions, or the only one as a video or an array."""
    kind, motion = path.suffix.lower(), next(iter(motions.values()))
    if kind in (".mp4", ".gif"):
        from mdm_diffusers.formats.video import write_video

        write_video([("", motion)], path, fps)
        return
    with atomic_path(path) as draft, draft.open("wb") as file:  # given a name, numpy would add ".npy" to ".NPY"
        if kind == ".png":
            from mdm_diffusers.formats.render import contact_sheet

            contact_sheet(list(motions.items())).save(file, "png")
        else:
            np.save(file, at_frame_rate(motion, fps).joints.numpy())
            if fps != FPS:  # `np.load` stops after the first array, and `load_motion` reads on
                np.save(file, float(fps))
