"""The models and styles that ship with the package."""

import difflib
from pathlib import Path
from typing import Literal

from mdm_diffusers.files import PathLike

Kind = Literal["pipelines", "adapters"]
DEFAULT_MODEL = "mdm-cmu"
DEFAULT_TEXT_ENCODER = "distilbert/distilbert-base-uncased"


def bundled(kind: Kind, base: str | None = DEFAULT_MODEL) -> dict[str, Path]:
    """The bundled folders by name. The styles of an older `base` are kept apart; any other gets the newest's."""
    root = next(folder for folder in Path(__file__).parents[:2] if (folder / "pipelines").is_dir())  # or a checkout's
    apart = {path.name.removeprefix(f"{kind}-"): path for path in root.glob(f"{kind}-*")}
    folder = apart.get(base or "", root / kind)
    return {path.name: path for path in sorted(folder.glob("*")) if path.is_dir()}


def locate(source: PathLike, kind: Kind, base: str | None = None) -> Path | None:
    """The path that `source` names, or else the bundled folder of that name. None means a Hub id.

    A bundled style is the one for the model named `base`, if that has one.
    """
    text, path = str(source), Path(source).expanduser()
    known: dict[str, Path] = {}
    for each in (*bundled("pipelines"), DEFAULT_MODEL, base or DEFAULT_MODEL):
        known |= bundled(kind, each)
    noun = "model" if kind == "pipelines" else "style"
    if text and path.exists():
        if text.lower() in known and path.is_dir() and not any(path.rglob("*.safetensors")):
            raise FileNotFoundError(
                f"The folder {path.absolute()} holds no {noun}, and hides the bundled one of that name. "
                f"Rename it, or name the bundled {noun} by its path, {known[text.lower()]}."
            )
        return path
    if text.lower() in known:
        return known[text.lower()]
    if not path.suffix and "/" not in text and "\\" not in text:
        nearest = difflib.get_close_matches(text.lower(), known, n=1, cutoff=0.4)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        listing = "`mdm styles` lists the bundled ones" if kind == "adapters" else f"Bundled: {', '.join(known)}"
        raise ValueError(f"Unknown {noun} {text!r}. {hint}{listing}; a path or a Hub id also works.")
    is_path = text.startswith((".", "/", "~")) or text.endswith(("/", ".safetensors")) or "\\" in text
    if isinstance(source, str) and text.count("/") == 1 and not is_path:
        return None
    raise FileNotFoundError(f"There is no {noun} at {text}.")
