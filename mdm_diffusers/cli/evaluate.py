"""`mdm evaluate assets`, `mdm evaluate base`, `mdm evaluate run` and `mdm evaluate prompts`."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from mdm_diffusers.bundled import DEFAULT_MODEL, locate
from mdm_diffusers.evaluation.protocol import BASE_RESULTS, JOBS_NAME, PROMPTS_NAME, RESULTS, Group, Protocol, Split
from mdm_diffusers.files import check_output_folder

if TYPE_CHECKING:
    from mdm_diffusers.evaluation.assets import Assets


@dataclass(frozen=True)
class AssetOptions:
    """What the motions are scored with."""

    assets: Path
    """The output of `mdm evaluate assets`; or, for the paper's protocol, the folder with t2m, glove and save in it."""
    humanml3d: Path | None = None
    """The HumanML3D folder. It chooses the paper's protocol."""
    group: Group = "all"
    """In the paper's protocol, the styles and their classifier."""

    def load(self) -> "Assets":
        if self.group != "all" and not self.humanml3d:
            raise ValueError("--group is for the paper's protocol. Add --humanml3d, or choose --styles instead.")
        if not self.humanml3d and (self.assets / "t2m").is_dir():
            raise ValueError(f"{self.assets} holds the official evaluator. Add --humanml3d, for the paper's protocol.")
        if missing := [folder for folder in (self.assets, self.humanml3d) if folder and not folder.is_dir()]:
            raise FileNotFoundError(f"There is no folder {missing[0]}. `mdm evaluate assets` makes our own assets.")
        from mdm_diffusers.evaluation.assets import OurAssets
        from mdm_diffusers.evaluation.paper import PaperAssets

        return PaperAssets(self.assets, self.humanml3d, self.group) if self.humanml3d else OurAssets(self.assets)


_AssetOptions = Annotated[AssetOptions, tyro.conf.arg(name="")]
_Protocol = Annotated[Protocol, tyro.conf.arg(name="")]


def _assets(data: Path, output: Path, catalogue: Path | None = None) -> None:
    """Train our judge and style classifier, and cache the real motion that they compare with.

    Args:
        data: The folder with cmu, accad, styles and 100STYLE in it; see docs/data.md.
        output: The folder to write.
        catalogue: The repository's folder `corpus`, to keep the real clips of the game moves too.
    """
    from mdm_diffusers.evaluation.build import build_assets

    accuracy = build_assets(data, output, catalogue=catalogue).accuracy["as captured"]
    print(f"Wrote {output}. The classifier's held-out accuracy is {accuracy:.0%}.", file=sys.stderr)


def _base(
    output: Path,
    model: str = DEFAULT_MODEL,
    assets: Path | None = None,
    split: Split = "test",
    takes: int = 4,
    overwrite: bool = False,
) -> None:
    """Test a base on game moves, everyday actions and prompts that it should not know.

    Args:
        output: The folder to write.
        model: The base model: a bundled name, a folder or a Hub id.
        assets: The output of `mdm evaluate assets`, to compare the moves with the real clips.
        split: The prompts: validation for tuning, test for reporting.
        takes: Motions for each prompt.
        overwrite: Replace its results in the output folder.
    """
    check_output_folder(output, BASE_RESULTS, overwrite)
    locate(model, "pipelines")
    if takes < 1:
        raise ValueError(f"--takes must be at least 1, not {takes}.")

    from mdm_diffusers.evaluation.assets import OurAssets
    from mdm_diffusers.evaluation.capabilities import score_base
    from mdm_diffusers.evaluation.capability_report import write_capabilities
    from mdm_diffusers.evaluation.moves import MOVES
    from mdm_diffusers.evaluation.systems import load_pipeline

    real, walk = {}, None
    if stored := assets and OurAssets(assets):
        real = {name: clips for name in MOVES if (clips := stored.motions(f"moves.{name}"))}
        walk = next(iter(stored.motions("walk")), None)
    _print(write_capabilities(score_base(load_pipeline(model), split, takes, real, walk), output))


def _run(
    source: _AssetOptions,
    protocol: _Protocol,
    output: Path,
    model: str = DEFAULT_MODEL,
    adapters: tuple[str, ...] | None = None,
    strengths: tuple[float, ...] = (1.0,),
    motions: tuple[Path, ...] = (),
    table: Path | None = None,
    base: bool = True,
    workers: int | None = None,
    overwrite: bool = False,
) -> None:
    """Measure a table, and write it as JSON, Markdown, a plot and contact sheets.

    Args:
        output: The folder to write. Running again with it does only the jobs that are new or changed.
        model: The base model: a bundled name, a folder or a Hub id.
        adapters: Folders that hold an adapter's folder for each style, or `bundled`: the default with no other row.
        strengths: The adapters' weights. Several give a curve.
        motions: Folders of motions that other systems made for `mdm evaluate prompts`.
        table: A TOML file of further rows; see docs/evaluation.md.
        base: Measure the model with no style too.
        workers: Processes; by default one for each GPU.
        overwrite: Replace results in an output folder that this command did not make.
    """
    check_output_folder(output, RESULTS, overwrite or (output / JOBS_NAME).is_dir())
    locate(model, "pipelines")
    if workers is not None and workers < 1:
        raise ValueError(f"--workers must be at least 1, not {workers}.")
    if not strengths or not all(map(math.isfinite, strengths)):
        raise ValueError("--strengths takes one or more finite numbers.")
    assets = source.load()

    from mdm_diffusers.evaluation.jobs import Entry, run_table
    from mdm_diffusers.evaluation.report import write_report
    from mdm_diffusers.evaluation.systems import FolderSystem
    from mdm_diffusers.evaluation.table import adapter_entries, read_entries, standard_entries, with_bundled_styles

    entries = standard_entries(assets, model if base else None)
    adapters = adapters if adapters is not None else () if motions or table else ("bundled",)
    if "bundled" in adapters:
        protocol = with_bundled_styles(protocol, assets, model)
    for folder in adapters:
        entries += adapter_entries(assets, model, folder, strengths)
    entries += [Entry(str(folder), FolderSystem(folder)) for folder in motions]
    entries += read_entries(table, assets, model) if table else []
    _print(write_report(run_table(entries, assets, protocol, output, workers), assets, protocol, output))


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="")


def _prompts(source: _AssetOptions, protocol: _Protocol, output: Path, overwrite: bool = False) -> None:
    """List the motions that another system must make, to be scored by `mdm evaluate run --motions`.

    Args:
        output: The folder that gets prompts.jsonl, and that the motions go in.
        overwrite: Replace its prompts.jsonl.
    """
    check_output_folder(output, [PROMPTS_NAME], overwrite)
    assets = source.load()

    from mdm_diffusers.evaluation.systems import write_prompts

    print(f"Listed {write_prompts(assets, protocol, output)} motions in {output / PROMPTS_NAME}", file=sys.stderr)


_Assets = Annotated[Any, tyro.conf.subcommand("assets", constructor=_assets)]
_Base = Annotated[Any, tyro.conf.subcommand("base", constructor=_base)]
_Run = Annotated[Any, tyro.conf.subcommand("run", constructor=_run)]
_Prompts = Annotated[Any, tyro.conf.subcommand("prompts", constructor=_prompts)]


def evaluate(step: Annotated[_Assets | _Base | _Run | _Prompts, tyro.conf.arg(name="")]) -> None:
    """Measure a base's actions, and style and text fidelity."""  # tyro has run the subcommand, to build `step`
