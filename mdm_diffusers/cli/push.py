"""`mdm push`."""

import sys
from pathlib import Path


def push(folder: Path, repo_id: str, /, public: bool = False) -> None:
    """Publish a style on the Hugging Face Hub: its adapter, card and preview. Log in first, with `hf auth login`.

    Args:
        folder: The style's folder, as `mdm train` writes it.
        repo_id: The repo, as USER/NAME. It is made if need be.
        public: Make a new repo public. An existing one stays as it is.
    """
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    from mdm_diffusers.styles.publishing import push_style

    print(f"Pushed {folder} to {push_style(folder, repo_id, private=not public)}", file=sys.stderr)
