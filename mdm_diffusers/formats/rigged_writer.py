"""Writing animations of the mannequin or of a character as GLB, FBX, BVH or a web page."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from mdm_diffusers.files import atomic_path
from mdm_diffusers.formats import provenance
from mdm_diffusers.formats.bvh_writer import write_bvh
from mdm_diffusers.formats.character import Character
from mdm_diffusers.formats.fbx import write_fbx
from mdm_diffusers.formats.gltf import mannequin_armature, with_clip
from mdm_diffusers.formats.gltf_reader import Armature, moving_clips
from mdm_diffusers.formats.targets import is_same_file
from mdm_diffusers.preview.webpage import write_html
from mdm_diffusers.rigs.canonical import RIG, under_root
from mdm_diffusers.rigs.rig import Animation
from mdm_diffusers.rigs.world import without_rest_rotations


@dataclass(frozen=True)
class AnimatedClip:
    """An animation, and the `extras` of its glTF clip. That of a loop ends on its first pose."""

    animation: Animation
    extras: dict[str, Any]
    has_root_motion: bool = False


def write_rigged(
    clips: Mapping[str, AnimatedClip], path: Path, character: Character | None, asked: Collection[str], overwrite: bool
) -> None:
    """Write clips by name. A BVH file has them one after another.

    Args:
        asked: The clips' names before any was given a number.
    """
    if not character and any(clip.has_root_motion for clip in clips.values()):  # then all need the root bone
        clips = {
            name: clip if clip.has_root_motion else replace(clip, animation=under_root(clip.animation))
            for name, clip in clips.items()
        }
    with atomic_path(path) as draft:
        if path.suffix.lower() == ".bvh":
            _write_bvh(clips.values(), draft, character)
            if not overwrite:
                provenance.check_skeleton_kept(path, draft, RIG.names)
            return
        armature = (character and character.armature) or mannequin_armature(next(iter(clips.values())).animation.rig)
        is_own_file = is_same_file(path, character)  # then it stays the user's, and gets no stamp
        if is_own_file and path.suffix.lower() == ".fbx" and not overwrite:
            provenance.check_clips_kept(path, moving_clips(armature), clips)
        try:
            _write_scene(
                clips,
                armature,
                draft,
                "" if is_own_file else provenance.stamp(path, character.path if character else None, asked),
            )
        except ValueError as error:
            raise ValueError(f"Cannot write {character or 'the mannequin'} to {draft.name}: {error}.") from None
        if path.suffix.lower() == ".html":
            write_html(draft.read_bytes(), draft, [*clips], armature.nodes, character.figure if character else None)


def _joined(parts: list[Animation], fps: float) -> Animation:
    rotations, translations = zip(*((part.rotations, part.translations) for part in parts), strict=True)
    return Animation(parts[0].rig, torch.cat(rotations), torch.cat(translations), fps)


def _write_bvh(clips: Collection[AnimatedClip], path: Path, character: Character | None) -> None:
    parts = [clip.animation.cropped(slice(-1 if "loop" in clip.extras else None)) for clip in clips]
    animation = _joined(parts, parts[0].fps)
    if character and character.armature:
        figure, has_root = character.figure, any(clip.has_root_motion for clip in clips)
        top = reduce(animation.rig.fork, figure.loose, figure.root() if has_root else figure.hips)
        animation = without_rest_rotations(animation, top)
    elif character:
        animation = character.repair.undone(animation)
    own_skeleton = character is not None and character.armature is None
    write_bvh(animation, path, scale=1 if own_skeleton else 100, own_skeleton=own_skeleton)


def _write_scene(clips: Mapping[str, AnimatedClip], armature: Armature, path: Path, stamp: str) -> None:
    """Write an FBX if the name says so, or else a GLB."""
    if path.suffix.lower() == ".fbx":
        parts = [clip.animation for clip in clips.values()]
        reel = _joined([*parts, armature.rig.at_rest()], parts[0].fps)
        takes = {name: clip.animation.num_frames for name, clip in clips.items()}
        write_fbx(with_clip(armature, reel, "takes", {}), path, reel.fps, takes, stamp)
    else:
        for name, clip in clips.items():
            armature = replace(armature, document=with_clip(armature, clip.animation, name, clip.extras))
        armature.document.add_bytes(stamp.encode())
        armature.document.write(path)
    if stamp:
        provenance.seal(path)
