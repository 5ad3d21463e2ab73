"""The layout of a model card, and users' text in one."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from huggingface_hub import ModelCardData

from mdm_diffusers.files import atomic_path

CARD_NAME, PREVIEW_NAME = "README.md", "preview.gif"
Loader = Literal["load_lora_weights", "from_pretrained"]
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]")


def write_card(
    folder: Path, data: ModelCardData, title: str, summary: str, snippet: str, facts: Mapping[str, str], credit: str
) -> None:
    """Write the README of `folder`. `summary` and `snippet` are Markdown; all else is plain text."""
    data.library_name = "mdm-diffusers"
    rows = [f"| {as_markdown(label)} | {as_markdown(value)} |" for label, value in facts.items()]
    blocks = [
        f"---\n{data.to_yaml()}\n---",
        f"# {as_markdown(title)}",
        summary,
        f"![Preview]({PREVIEW_NAME})" if (folder / PREVIEW_NAME).is_file() else "",
        "## Use\n\nWith the `mdm-diffusers` package installed:",
        snippet,
        "\n".join(["## Details\n", "| | |", "|---|---|", *rows]) if rows else "",
        f"## Credit\n\n{as_markdown(credit)}" if credit.strip() else "",
    ]
    with atomic_path(folder / CARD_NAME) as draft:
        draft.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8", newline="\n")


def point_at(card: str, loader: Loader, repo_id: str, subfolder: str | None = None) -> str:
    """The card with its first call of `loader` changed to load `repo_id`."""
    arguments = quoted(repo_id) + (f", subfolder={quoted(subfolder)}" if subfolder else "")
    return re.sub(rf"(?<=\b{loader}\(){_STRING}(?:, subfolder={_STRING})?", lambda _: arguments, card, count=1)


def as_markdown(text: str) -> str:
    """One line of Markdown that shows `text` as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def quoted(text: str) -> str:
    """`text` as a Python string."""
    return json.dumps(text, ensure_ascii=False)
