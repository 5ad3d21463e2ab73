"""What the stage draws: the mannequin or a character, sent once, and clips of it, which hold no mesh."""

import base64
from pathlib import Path
from typing import Any

from torch import Tensor

from mdm_diffusers.formats.character import Character
from mdm_diffusers.formats.gltf import mannequin_armature
from mdm_diffusers.formats.gltf_file import Gltf
from mdm_diffusers.formats.gltf_reader import clip_names, read_armature
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.motion.signals import continuous_quaternions
from mdm_diffusers.preview.webpage import stance
from mdm_diffusers.retarget.animate import animate
from mdm_diffusers.rigs.canonical import RIG
from mdm_diffusers.rigs.rig import Rig


class Puppet:
    """A character as glTF nodes, or else the mannequin."""

    def __init__(self, character: Character | None) -> None:
        self._figure = character.figure if character else None
        if character is None:
            self._armature = mannequin_armature(RIG)
        else:
            self._armature = character.armature or read_armature(_without_mesh(character.figure.rig))
        self.stance = stance(self._armature.nodes, self._figure)
        self.has_fingers = bool(self._figure and any(hand.fingers for hand in self._figure.hands))
        self.clip_names = clip_names(self._armature.document)

    def write_glb(self, path: Path) -> None:
        document = self._armature.document.copy()
        document.json.pop("animations", None)
        document.write(path)

    def clip(self, motion: Motion, in_place: bool) -> dict[str, Any]:
        """For the player's `Actor.clipOf`: each node's own transform at each key, posed as `export_motion` poses it."""
        in_place = in_place if motion.in_place is None else motion.in_place
        armature, animation = self._armature.as_stored(animate(motion, figure=self._figure, in_place=in_place)[0])
        (rotations, translations), nodes = armature.to_tracks(animation), armature.nodes
        joints = [joint for joint, node in enumerate(nodes) if node >= 0]
        return {
            "nodes": [nodes[joint] for joint in joints],
            "rotations": _packed(continuous_quaternions(rotations)[:, joints]),
            "translations": _packed(translations[:, joints]),
            "fps": animation.fps,
            "loop": motion.cycle is not None,
        }


def _without_mesh(rig: Rig) -> Gltf:
    """A BVH skeleton. Both formats' joints are read depth first, so their order stays."""
    pairs = zip(rig.offsets.tolist(), rig.children, strict=True)
    nodes = [{"translation": offset, "children": children} for offset, children in pairs]
    return Gltf({"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": nodes})


def _packed(values: Tensor) -> str:
    return base64.b64encode(values.transpose(0, 1).numpy().astype("<f4").tobytes()).decode()
