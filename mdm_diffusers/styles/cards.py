"""The cards of styles and of pipelines. They name models by Hub id or by name alone, never by a local path."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import ModelCardData

from mdm_diffusers.bundled import locate
from mdm_diffusers.files import as_path
from mdm_diffusers.hub.cards import CARD_NAME, as_markdown, point_at, quoted, write_card
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.prompts import token_of, with_styles

_PROMPT = "a person walks forward"
_TAGS = ("mdm", "text-to-motion", "human-motion")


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
    calls = [f"pipe = StylizedMotionPipeline.from_pretrained({quoted(_hub_id(model) or _folder_name(model))})"]
    calls += [f"pipe.load_lora_weights({quoted(_folder_name(folder))})"]
    listing = ", ".join(f"`{token}`" for token in tokens)
    kind = "An action" if adapter.action else "A motion style"
    summary = f"{kind} for {as_markdown(base)}: a rank-{adapter.rank} LoRA-MDM adapter."
    if tokens:
        several = f"Choose a style by putting its token in the prompt: {listing}."
        summary += " " + (several if len(tokens) > 1 else f"Loading it adds its token, {listing}, to the prompt.")
    data = ModelCardData(base_model=base, license=license, tags=[*_TAGS, "lora", "motion-style"])
    title = ", ".join(adapter.names) or _folder_name(folder)
    snippet = _snippet(calls, [tokens], adapter.action.phrase if adapter.action else _PROMPT)
    write_card(folder, data, title, summary, snippet, facts, credit)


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
    snippet = _snippet([f"pipe = StylizedMotionPipeline.from_pretrained({quoted(name)})"], tokens)
    write_card(folder, data, name, summary.strip(), snippet, facts or {}, credit)


def adopt_card(draft: Path, folder: Path, baked: Sequence[StyleAdapter]) -> None:
    """Make the card in `draft`, which came with a loaded pipeline, describe that pipeline as saved in `folder`."""
    card = (draft / CARD_NAME).read_bytes().decode(errors="replace")
    card = point_at(card, "from_pretrained", _folder_name(folder))
    if (note := _baked_note(baked)) not in card:
        card = f"{card.rstrip()}\n\n{note}\n"
    (draft / CARD_NAME).write_bytes(card.encode())


def _baked_note(baked: Sequence[StyleAdapter]) -> str:
    listing = ", ".join(f"`{token_of(name) if each.tokens else name}`" for each in baked for name in each.names)
    return listing and f"Styles baked into these weights: {listing}."


def _snippet(calls: Sequence[str], adapters: Sequence[Sequence[str]], prompt: str = _PROMPT) -> str:
    prompt = with_styles(prompt, [tokens[:1] for tokens in adapters if len(tokens) > 1])
    lines = ["from mdm_diffusers import StylizedMotionPipeline, export_motion", "", *calls]
    lines += [f"motion = pipe({quoted(prompt)}).motions[0]", 'export_motion(motion, "walk.glb")']
    return "\n".join(["```python", *lines, "```"])


def _hub_id(model: str) -> str | None:
    with suppress(ValueError, FileNotFoundError):
        return None if locate(model, "pipelines") else model
    return None


def _folder_name(folder: str | Path) -> str:
    return as_path(folder).resolve().name


def _last_part(name: str) -> str:
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1]
