"""What the page draws: the mannequin or a character, sent once, and clips of it, which hold no mesh."""

import base64
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mdm_diffusers.formats.character import Character
from mdm_diffusers.formats.gltf import mannequin_armature
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import Armature, read_armature
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import continuous_quaternions
from mdm_diffusers.motion.skeleton import PELVIS
from mdm_diffusers.retarget.animate import animate
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Rig


class Puppet:
    """A character as glTF nodes, or else the mannequin."""

    def __init__(self, character: Character | None = None) -> None:
        self.character = character
        self._armature = character.armature or _bare(character.figure.rig) if character else mannequin_armature(RIG)

    def write_glb(self, path: Path) -> None:
        """Its `extras` hold the node of each joint, that of the hips, and the matrix that stands it on the stage."""
        hips, placement = PELVIS, torch.eye(4)
        if self.character:
            figure = self.character.figure
            hips = figure.hips
            placement[:, :3] = torch.cat([figure.recognition.axes, -figure.origin[None]]) / figure.scale
        document, nodes = self._armature.document.copy(), self._armature.nodes
        document.json.pop("animations", None)
        document.json["extras"] = {"nodes": nodes, "hips": nodes[hips], "placement": placement.flatten().tolist()}
        document.write(path)

    def clip(self, motion: Motion) -> dict[str, Any]:
        """Each joint's own transform in each frame, posed as `export_motion` poses it. A loop has a frame more."""
        figure = self.character.figure if self.character else None
        animation, is_loop = animate(motion, figure=figure)[0], motion.cycle is not None
        rotations, translations = self._armature.to_tracks(animation)
        tracks = {"rotations": _packed(continuous_quaternions(rotations)), "translations": _packed(translations)}
        return {"fps": animation.fps, "frames": len(rotations) - is_loop, "isLoop": is_loop, **tracks}


def _bare(rig: Rig) -> Armature:
    """A BVH skeleton, with no mesh. Both formats' joints are read depth first, so their order stays."""
    nodes = [
        {"translation": at, "children": below} for at, below in zip(rig.offsets.tolist(), rig.children, strict=True)
    ]
    return read_armature(Gltf({"nodes": nodes}))


def _packed(values: Tensor) -> str:
    return base64.b64encode(values.numpy().astype("<f4").tobytes()).decode()
