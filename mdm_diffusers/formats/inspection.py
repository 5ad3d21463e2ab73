"""What is recognised in a file, as text."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mdm_diffusers.formats.bvh_reader import BvhFile
from mdm_diffusers.formats.gltf_reader import clip_names, read_clip
from mdm_diffusers.formats.load import (
    DOCUMENT_READERS,
    Performance,
    default_clip,
    load_motion,
    open_armature,
    opening,
    read_take,
    skeleton_take,
    study,
)
from mdm_diffusers.retarget.to_motion import LEG_LENGTH
from mdm_diffusers.rigs.axes import axis_name
from mdm_diffusers.rigs.mapping import RigMapping, mapping_beside
from mdm_diffusers.rigs.rig import Rig, RigFrames

_UNITS = {"metres": 1, "decimetres": 0.1, "inches": 0.0254, "centimetres": 0.01, "millimetres": 0.001}


def describe(path: Path, clip: str | None, mapping: Path | None, view: Literal["summary", "tree", "mapping"]) -> str:
    """A summary of the file, its tree of joints, or a mapping file that states all that was recognised."""
    if path.suffix.lower() == ".npy":
        frames = len(load_motion(path, clip=clip, mapping=mapping).joints)
        return f"{path}: {frames} frames on the canonical skeleton, with no rig"
    with opening(path, clip, mapping) as overrides:
        take, overrides, clips = _take_or_rest(path, overrides)
        if view == "tree":
            return _tree(take.rig)
        performance = study(take, overrides)
    stated = _as_mapping(performance, overrides)
    if view == "mapping":
        return stated.to_toml()
    rows = {"file": path, "mapping": mapping or mapping_beside(path), "clips": ", ".join(clips), "clip": stated.clip}
    rows |= _summary(performance, stated)
    return "\n".join(f"{key:<17}{value}" for key, value in rows.items() if value)


def _take_or_rest(path: Path, mapping: RigMapping) -> tuple[RigFrames, RigMapping, list[str]]:
    """The chosen clip, or the rest pose if there is none to choose or many; its mapping; and the clips' names."""
    if path.suffix.lower() == ".bvh":
        return skeleton_take(path, mapping.fps), mapping, []
    if path.suffix.lower() not in DOCUMENT_READERS:
        return *read_take(path, mapping), []
    armature, mapping = open_armature(path, mapping)
    clip = mapping.clip or default_clip(armature, path)
    return read_clip(armature, clip) if clip else armature.rig.at_rest(), mapping, clip_names(armature.document)


def _tree(rig: Rig) -> str:
    lineages = sorted(map(rig.lineage, range(len(rig.names))))
    return "\n".join(f"{joint:>4} {'  ' * len(above)}{rig.names[joint] or '(no name)'}" for *above, joint in lineages)


def _as_mapping(performance: Performance, overrides: RigMapping) -> RigMapping:
    take, found, origins = performance.take, performance.found, performance.repair.origins
    names = take.rig.names

    def is_unique(name: str) -> bool:
        return bool(name) and name.isprintable() and names.count(name) == 1

    return replace(
        overrides,
        up=axis_name(found.axes[:, 1]),
        mirrored=bool(found.axes.det() < 0),
        fps=round(take.fps, 6) if isinstance(take, BvhFile) else overrides.fps,
        skip_frames=performance.first,
        joints={
            part: names[joint] if is_unique(names[joint]) else origins[joint]
            for part, joint in found.body.parts().items()
            if origins[joint] >= 0
        },
    )


def _summary(performance: Performance, stated: RigMapping) -> dict[str, str]:
    take, found = performance.take, performance.found
    unit = LEG_LENGTH / found.leg_length
    name = min(_UNITS, key=lambda name: abs(math.log(_UNITS[name] / unit)))
    guess = f"probably {name}" if 0.8 < _UNITS[name] / unit < 1.25 else f"{100 * unit:.3g} cm each, for an adult"
    frames = f"{take.num_frames} at {take.fps:.4g} fps, {take.num_frames / take.fps:.1f} s"
    facing = f"stands, facing {axis_name(found.axes[:, 2])}"
    rows = {
        "frames": frames if take.num_frames > 1 else "a single pose",
        "calibration": f"{performance.first} opening frame(s) left out" if performance.first else "none",
        "units": f"{guess} (a leg is {found.leg_length:.3g} long)",
        "up": str(stated.up),
        "mirrored": "yes, and is turned back" if stated.mirrored else "no",
        "rest pose": facing if found.stands_at_rest else "not a standing body; the T-pose is measured on the motion",
        "joints": f"{len(take.rig.names)}, of which {len(found.body.joints())} are used",
    }
    body = found.body
    lacking = {"neck"} if body.neck == body.head else set()
    for side, arm, leg in zip(("left", "right"), body.arms, body.legs, strict=True):
        lacking |= {f"{side}_collar"} if arm.base in body.spine else set()
        lacking |= {f"{side}_toe"} if leg.tip == leg.lower else set()
    for part in body.parts():
        joint = "none" if part in lacking else stated.joints.get(part, "none")
        rows[part] = joint if isinstance(joint, str) else f"joint {joint}"
    return rows
