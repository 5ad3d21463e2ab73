"""Model cards."""

from collections.abc import Mapping
from pathlib import Path

from mdm_diffusers.files import atomic_path
from mdm_diffusers.pipeline.adapter_file import StyleAdapter

CARD_NAME, PREVIEW_NAME = "README.md", "preview.gif"


def write_style_card(
    folder: Path, adapter: StyleAdapter, *, model: str, license: str, facts: Mapping[str, str]
) -> None:
    with atomic_path(folder / CARD_NAME) as draft:
        draft.write_text(f"# {', '.join(adapter.tokens)}\n", encoding="utf-8")
