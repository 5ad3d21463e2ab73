"""`mdm inspect`."""

import sys
from pathlib import Path

from mdm_diffusers.files import as_path


def inspect(
    file: Path, /, clip: str | None = None, mapping: Path | None = None, tree: bool = False, as_mapping: bool = False
) -> None:
    """Show what is recognised in a clip or a character.

    Args:
        file: A .bvh, .glb, .gltf, .vrm, .vrma, .fbx, .npy or .npz file.
        clip: The clip to look at, in a file that holds several. By default, the rest pose of such a file.
        mapping: A mapping file to apply; by default the one beside the file, if any.
        tree: Print the file's joints with their numbers instead, even if it is not recognised.
        as_mapping: Print a mapping file to edit instead. Save it as NAME.mapping.toml beside the file.
    """
    from mdm_diffusers.formats.inspection import describe

    text = describe(as_path(file), clip, mapping, "tree" if tree else "mapping" if as_mapping else "summary")
    if (
        as_mapping and (sys.stdout.encoding or "").lower() != "utf-8"
    ):  # with TOML's escapes it is still UTF-8 when saved
        text = "".join(letter if letter.isascii() else f"\\U{ord(letter):08x}" for letter in text)
    print(text)
