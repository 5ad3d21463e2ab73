"""`mdm inspect`."""

from pathlib import Path


def inspect(
    file: Path, /, clip: str | None = None, mapping: Path | None = None, tree: bool = False, as_mapping: bool = False
) -> None:
    """Show what is recognised in a clip or a character.

    Args:
        file: A .bvh, .glb, .gltf, .fbx or .npy file.
        clip: The clip to look at, in a file that holds several. By default, the rest pose of such a file.
        mapping: A mapping file to apply; by default the one beside the file, if any.
        tree: Print the file's joints with their numbers instead, even if it is not recognised.
        as_mapping: Print a mapping file to edit instead. Save it as NAME.mapping.toml beside the file.
    """
    from mdm_diffusers.formats.inspection import describe

    print(describe(file, clip, mapping, "tree" if tree else "mapping" if as_mapping else "summary"))
