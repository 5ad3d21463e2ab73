"""`mdm styles`."""

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled


def styles(model: str = DEFAULT_MODEL) -> None:
    """List the bundled styles.

    Args:
        model: The bundled base that they are for.
    """
    if model not in bundled("pipelines"):
        raise ValueError(f"Styles are bundled for {', '.join(bundled('pipelines'))}; not for {model!r}.")
    print("\n".join(bundled("adapters", model)))
