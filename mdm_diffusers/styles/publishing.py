"""Publishing a style on the Hugging Face Hub."""

import shutil
import tempfile
from pathlib import Path

from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.files import PathLike, as_path
from mdm_diffusers.hub.cards import CARD_NAME, PREVIEW_NAME
from mdm_diffusers.hub.publish import upload
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter
from mdm_diffusers.styles.cards import write_style_card


def push_style(
    folder: PathLike, repo_id: str, private: bool = True, token: str | None = None, commit_message: str | None = None
) -> str:
    """Publish a style's adapter, card and preview, and nothing else from its folder. Returns the repo's address.

    Args:
        folder: The style's folder. If it has no card, the repo gets a plain one.
        repo_id: USER/NAME, or NAME for your own account. The repo is made if need be.
        private: For a new repo. An existing one stays as it is.
        token: By default the login's.
        commit_message: For the one commit that holds all the files.
    """
    source = as_path(folder)
    if not (source / WEIGHT_NAME).is_file():
        raise FileNotFoundError(f"{source} has no {WEIGHT_NAME}. Name the folder of a trained style.")
    try:
        adapter, _ = read_adapter(source / WEIGHT_NAME)
    except ValueError as error:
        raise ValueError(f"Cannot push the adapter in {source}: {error}.") from None
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "style")
        draft.mkdir()
        for name in (WEIGHT_NAME, CARD_NAME, PREVIEW_NAME):
            if (source / name).is_file():
                shutil.copyfile(source / name, draft / name)
        if not (draft / CARD_NAME).exists():
            write_style_card(draft, adapter, model=adapter.base.get("name") or DEFAULT_MODEL, license="other", facts={})
        return upload(draft, repo_id, "load_lora_weights", private, token, commit_message or "Upload the style")
