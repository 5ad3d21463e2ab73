"""`mdm export`, and the options of every command that writes a motion."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from mdm_diffusers.formats.targets import check_converter, check_output

if TYPE_CHECKING:
    from mdm_diffusers.formats.character import Character
    from mdm_diffusers.motion.motion import Motion


@dataclass(frozen=True)
class Destination:
    """The file to write.

    Attributes:
        output: The file to write: .glb, .fbx, .bvh, .html, .mp4, .gif or .npy.
        character: Your own rigged .glb, .gltf or .fbx, or a .bvh skeleton, to perform the motion.
        fps: The file's frame rate; 20 by default.
        in_place: Remove the travel over the floor, and print its speed.
        root_motion: Put the travel and the turn on a root bone on the floor.
        name: The new clip's name in a .glb or .fbx; by default the file's.
        overwrite_character: Allow the output to be the character's own file.
    """

    output: Annotated[Path, tyro.conf.arg(aliases=["-o"])]
    character: Path | None = None
    fps: float | None = None
    in_place: bool = False
    root_motion: bool = False
    name: str | None = None
    overwrite_character: bool = False

    def check(self) -> None:
        """Raise what `write` would. Torch is imported only to recognise a character, so call it after other checks."""
        check_output(self.output, self.fps, self.character, self.root_motion, self.overwrite_character)
        if self._performer and self.root_motion:
            self._performer.figure.root()

    @cached_property
    def _performer(self) -> "Character | None":
        if self.character is None:
            return None
        from mdm_diffusers.formats.character import load_character

        return load_character(self.character)

    def write(self, motion: "Motion", *notes: str) -> None:
        """Export the motion, and say so on stderr with the `notes`."""
        from mdm_diffusers.formats.export import export_motion

        options = {"root_motion": self.root_motion, "overwrite_character": self.overwrite_character}
        path = export_motion(motion, self.output, self.fps, self._performer, self.in_place, name=self.name, **options)
        if path.speed is not None:
            unit = "units" if self._performer and not self._performer.armature else "m"
            notes = (f"speed {path.speed:.2f} {unit}/s", *notes)
        if path.clip and self.character:
            notes = (f"clip {path.clip}", *notes)
        print(f"Wrote {path}" + (f" ({', '.join(notes)})" if notes else ""), file=sys.stderr)


DestinationOptions = Annotated[Destination, tyro.conf.arg(name="")]


def export(
    source: Path, /, destination: DestinationOptions, clip: str | None = None, mapping: Path | None = None
) -> None:
    """Convert a motion file to another format or character. Only the body is carried over, not the fingers.

    Args:
        source: The motion: .bvh, .glb, .gltf, .fbx or .npy.
        clip: Which clip to read, if the source has several.
        mapping: A mapping file that overrides what is recognised in the source.
    """
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {source}.")
    if destination.output.exists() and destination.output.samefile(source) and destination.character != source:
        raise ValueError(f"{source} would be replaced by its own conversion. Choose another output.")
    check_converter(source)
    destination.check()

    from mdm_diffusers.formats.load import load_motion

    destination.write(load_motion(source, clip=clip, mapping=mapping))
