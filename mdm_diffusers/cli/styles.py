"""`mdm styles`."""

from mdm_diffusers.bundled import bundled


def styles() -> None:
    """List the bundled styles."""
    print("\n".join(bundled("adapters")))
