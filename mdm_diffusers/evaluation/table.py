"""The rows of a table, from the command's options or from a TOML file."""

import inspect
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mdm_diffusers.bundled import bundled
from mdm_diffusers.evaluation.assets import Assets, OurAssets
from mdm_diffusers.evaluation.jobs import Entry
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.evaluation.systems import FolderSystem, PipelineSystem, controls

_TYPES: dict[str, Any] = dict.fromkeys(("name", "series", "motions", "model", "adapters", "ending"), str)
_TYPES |= {"strength": int | float, "options": dict}
_OURS = {"self", "prompt", "num_frames", "num_motions_per_prompt", "generator", "output_type", "return_dict"}


def standard_entries(assets: Assets, model: str | None) -> list[Entry]:
    """Real motion, the controls if there are style clips, and the unstyled `model` if there is one."""
    cheats = controls(assets) if isinstance(assets, OurAssets) else {}
    base = [Entry("Base", PipelineSystem(model, adapters=None), is_base=True)] if model else []
    return [Entry("Real motion", None), *(Entry(name, system) for name, system in cheats.items()), *base]


def with_bundled_styles(protocol: Protocol, assets: Assets, model: str) -> Protocol:
    """If the protocol names no styles, it gets those that are bundled for the `model`: an older base has fewer."""
    return replace(
        protocol, styles=protocol.styles or tuple(sorted({*assets.styles(())} & {*bundled("adapters", model)}))
    )


def adapter_entries(assets: Assets, model: str, adapters: str, strengths: Sequence[float]) -> list[Entry]:
    """A row for each strength."""
    return [
        Entry(f"{adapters}, {each:g}" if len(strengths) > 1 else adapters, system, adapters)
        for each in strengths
        for system in [_pipeline_system(assets, {"model": model, "adapters": adapters, "strength": each})]
    ]


def _pipeline_system(assets: Assets, settings: dict[str, Any]) -> PipelineSystem:
    token: dict[str, Any] = {"ending": " in <{style}> style."} if assets.is_paper and settings["adapters"] else {}
    return PipelineSystem(as_paper=assets.is_paper, **token | settings)


def read_entries(path: Path, assets: Assets, model: str) -> list[Entry]:
    """The `[[row]]` tables of a file. Its paths are relative to the working folder, as the command's are."""
    from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline

    try:
        rows = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("row")
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) and "name" in row for row in rows):
        raise ValueError(f"{path} must hold [[row]] tables, each with a name.")
    options, entries = set(inspect.signature(StylizedMotionPipeline.__call__).parameters) - _OURS, []
    for row in rows:
        wrong = [key for key, value in row.items() if not isinstance(value, _TYPES.get(key, ()))]
        if wrong := wrong or sorted(row.get("options", {}).keys() - options):
            raise ValueError(
                f"{path}, row {row['name']!r}: {wrong[0]} is unknown or of the wrong type. "
                f"A row takes {', '.join(_TYPES)}; its options are those of the pipeline's call."
            )
        name, series, motions = (row.pop(key, None) for key in ("name", "series", "motions"))
        if motions and row:
            raise ValueError(f"{path}, row {name!r}: a folder of motions takes no {next(iter(row))}. Remove one.")
        settings = {"model": model, "adapters": None} | row
        entries.append(
            Entry(name, FolderSystem(Path(motions)) if motions else _pipeline_system(assets, settings), series)
        )
    return entries
