"""Model cards. They name models by Hub id or by name alone, never by a local path."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from huggingface_hub import ModelCardData

from mdm_diffusers.bundled import locate
from mdm_diffusers.files import atomic_path
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.prompts import token_of, with_styles

CARD_NAME, PREVIEW_NAME = "README.md", "preview.gif"
Loader = Literal["load_lora_weights", "from_pretrained"]
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_PROMPT = "a person walks forward"
_TAGS = ("mdm", "text-to-motion", "human-motion")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#]")


def write_style_card(
    folder: Path, adapter: StyleAdapter, *, model: str, license: str, facts: Mapping[str, str], credit: str = ""
) -> None:
    """Write an adapter's card, which shows the folder's preview if that has been written.

    Args:
        folder: The adapter's folder.
        adapter: The adapter.
        model: Its base, as given to `from_pretrained`.
        license: A Hub identifier, such as cc-by-4.0.
        facts: Rows of plain text for the card's table, by label.
        credit: A paragraph of plain text on the data's authors and terms.
    """
    base = _hub_id(model) or _last_part(adapter.base.get("name") or model)
    tokens = [token_of(style) for style in adapter.tokens]
    calls = [f"pipe = StylizedMotionPipeline.from_pretrained({_quoted(_hub_id(model) or _folder_name(model))})"]
    calls += [f"pipe.load_lora_weights({_quoted(_folder_name(folder))})"]
    listing = ", ".join(f"`{token}`" for token in tokens)
    summary = f"A motion style for {as_markdown(base)}: a rank-{adapter.rank} LoRA-MDM adapter."
    if tokens:
        several = f"Choose a style by putting its token in the prompt: {listing}."
        summary += " " + (several if len(tokens) > 1 else f"Loading it adds its token, {listing}, to the prompt.")
    data = ModelCardData(base_model=base, license=license, tags=[*_TAGS, "lora", "motion-style"])
    title = ", ".join(adapter.tokens) or _folder_name(folder)
    _write(folder, data, title, summary, _snippet(calls, [tokens]), facts, credit)


def write_pipeline_card(
    folder: Path,
    *,
    name: str | None = None,
    license: str = "other",
    facts: Mapping[str, str] | None = None,
    credit: str = "",
    baked: Sequence[StyleAdapter] = (),
) -> None:
    """Write a pipeline's card. `name` is by default the folder's, and `baked` are the styles in its weights."""
    name = name or _folder_name(folder)
    tokens = [[token_of(style) for style in adapter.tokens] for adapter in baked]
    summary = f"A Motion Diffusion Model (MDM), which turns a sentence into 3D human motion. {_baked_note(baked)}"
    base = next((_last_part(adapter.base["name"]) for adapter in baked if adapter.base.get("name")), None)
    data = ModelCardData(base_model=base, license=license, tags=list(_TAGS))
    snippet = _snippet([f"pipe = StylizedMotionPipeline.from_pretrained({_quoted(name)})"], tokens)
    _write(folder, data, name, summary.strip(), snippet, facts or {}, credit)


def note_baked_styles(folder: Path, baked: Sequence[StyleAdapter]) -> None:
    """Add the baked styles to a card that was written for their base."""
    card, note = (folder / CARD_NAME).read_bytes(), _baked_note(baked).encode()
    if note not in card:
        (folder / CARD_NAME).write_bytes(card.rstrip() + b"\n\n" + note + b"\n")


def point_at(card: str, loader: Loader, repo_id: str, subfolder: str | None = None) -> str:
    """The card with its first call of `loader` changed to load `repo_id`."""
    arguments = _quoted(repo_id) + (f", subfolder={_quoted(subfolder)}" if subfolder else "")
    return re.sub(rf"(?<=\b{loader}\(){_STRING}(?:, subfolder={_STRING})?", lambda _: arguments, card, count=1)


def _baked_note(baked: Sequence[StyleAdapter]) -> str:
    listing = ", ".join(f"`{token_of(style)}`" for adapter in baked for style in adapter.tokens)
    return listing and f"Styles baked into these weights: {listing}."


def _snippet(calls: Sequence[str], adapters: Sequence[Sequence[str]]) -> str:
    prompt = with_styles(_PROMPT, [tokens[:1] for tokens in adapters if len(tokens) > 1])
    lines = ["from mdm_diffusers import StylizedMotionPipeline, export_motion", "", *calls]
    lines += [f"motion = pipe({_quoted(prompt)}).motions[0]", 'export_motion(motion, "walk.glb")']
    return "\n".join(["```python", *lines, "```"])


def _write(
    folder: Path, data: ModelCardData, title: str, summary: str, snippet: str, facts: Mapping[str, str], credit: str
) -> None:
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


def as_markdown(text: str) -> str:
    """One line of Markdown that shows `text` as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _hub_id(model: str) -> str | None:
    with suppress(ValueError, FileNotFoundError):
        return None if locate(model, "pipelines") else model
    return None


def _folder_name(folder: str | Path) -> str:
    return Path(folder).expanduser().resolve().name


def _last_part(name: str) -> str:
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1]
