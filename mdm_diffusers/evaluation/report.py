"""A table's results as JSON, Markdown, a plot and contact sheets."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

from mdm_diffusers.evaluation.assets import Assets, OurAssets
from mdm_diffusers.evaluation.jobs import shown
from mdm_diffusers.evaluation.paper import PUBLISHED, PaperAssets
from mdm_diffusers.evaluation.protocol import RESULTS, Protocol
from mdm_diffusers.evaluation.results import Row
from mdm_diffusers.files import atomic_folder
from mdm_diffusers.formats.render import contact_sheet
from mdm_diffusers.hub.cards import as_markdown

# Each figure's heading and format.
_MAIN = {
    "overall": ("Overall", ".2f"),
    "gait": ("Gait", ".1%"),
    "vigour": ("Vigour", ".2f"),
    "sra_1": ("SRA top 1", ".1%"),
    "r_precision_3": ("R-precision", ".3f"),
    "actions": ("Actions", ".1%"),
}
_STYLE = {
    "sra_walks": ("Top 1 on walks", ".1%"),
    "sra_beyond_walks": ("Top 1 beyond walks", ".1%"),
    "sra_3": ("Top 3", ".1%"),
    "sra_5": ("Top 5", ".1%"),
}
_KEPT = {
    "actions_kept": ("Actions", ".1%"),
    "actions_kept_retimed": ("Actions, allowing for tempo", ".1%"),
    "hand_speed_kept": ("Hand speed, allowing for tempo", ".1%"),
}
_QUALITY = {
    "fid": ("FID", ".3f"),
    "mm_dist": ("MM Dist", ".3f"),
    "diversity": ("Diversity", ".3f"),
    "skating": ("Skating", ".3f"),
    "skating_raw": ("Raw skating", ".3f"),
    "jerk": ("Jerk (m/s³)", ".0f"),
}
_BASE = {
    "skating_ratio": ("Skating / real", ".2f"),
    "jerk_ratio": ("Jerk / real", ".2f"),
    "fid_real": ("FID of real training motion", ".3f"),
    "fid_ratio": ("FID / that", ".2f"),
    "nearest": ("Nearest training window (cm)", ".1f"),
    "nearest_real": ("For real motion (cm)", ".1f"),
    "too_near": ("Nearer than 95% of real", ".1%"),
}
# For each of a row's `shares`, its name in the JSON and its title.
_DETAILS = {
    "gait": ("gaits", "Gait by style"),
    "walk": ("walks", "Top 1 on walks by style"),
    "style": ("styles", "Top 1 by style"),
    "action": ("actions", "Actions passed"),
    "retimed": ("retimed_actions", "Actions passed, allowing for tempo"),
}
_Figures = Mapping[str, tuple[float, float | None]]


def write_report(rows: Sequence[Row], assets: Assets, protocol: Protocol, output: Path) -> str:
    """Write the files of `RESULTS` to `output`, and return the Markdown."""
    text, (json_name, markdown_name, plot_name, sheets_name) = markdown(rows, assets, protocol), RESULTS
    results = [
        {"name": row.name, "series": row.series}
        | {"figures": {name: {"mean": mean, "interval": half} for name, (mean, half) in row.figures.items()}}
        | {"seeds": [run.figures for run in row.runs]}
        | {name: row.shares(by) for by, (name, _) in _DETAILS.items()}
        for row in rows
    ]
    with atomic_folder(output) as draft:
        whole = {"format": 1, "note": _note(assets, protocol), "protocol": asdict(protocol), "rows": results}
        (draft / json_name).write_text(json.dumps(whole, indent=1) + "\n", encoding="utf-8")
        (draft / markdown_name).write_text(text, encoding="utf-8", newline="\n")
        (draft / sheets_name).mkdir()
        for number, row in enumerate(rows, 1):
            name = re.sub(r"\W+", "-", row.name.lower()).strip("-")[-40:]
            write_sheet(row, draft / sheets_name / f"{number:02}-{name}.png")
        if find_spec("matplotlib"):
            plot(rows, draft / plot_name)
        else:
            warnings.warn("The plot is left out. For it, install matplotlib, which is the extra `plots`.", stacklevel=2)
    return text


def _is_comparable(assets: Assets, protocol: Protocol) -> bool:
    return isinstance(assets, PaperAssets) and assets.is_whole(protocol)


def _note(assets: Assets, protocol: Protocol) -> str:
    if assets.is_paper and not _is_comparable(assets, protocol):
        return f"{assets.note} These are not all its styles and test captions, so no figure of the paper's is shown."
    return assets.note


def markdown(rows: Sequence[Row], assets: Assets, protocol: Protocol) -> str:
    """The tables, with what they were measured on."""
    figures = {row.name: row.figures for row in rows}
    if _is_comparable(assets, protocol):
        figures |= {f"The paper's {name}": {k: (v, None) for k, v in its.items()} for name, its in PUBLISHED.items()}
    captions = protocol.captions or len(assets.items(protocol.split))
    repeats, styles = protocol.action_repeats, len(assets.styles(protocol.styles))
    actions = f" and each action prompt {'once' if repeats == 1 else f'{repeats} times'}" if repeats else ""
    among = "in one style" if styles == 1 else f"shared out among {styles} styles"
    blocks = [
        _note(assets, protocol),
        f"{captions} {protocol.split} captions{actions}, {among}. "
        + (f"Means of {protocol.seeds} seeds, with 95% intervals." if protocol.seeds > 1 else "One seed."),
    ]
    if isinstance(assets, OurAssets):
        accuracy = ", ".join(f"{share:.0%} {name}" for name, share in assets.accuracy.items())
        blocks.append(f"The classifier has {len({*assets.labels.values()})} classes. Held-out top 1: {accuracy}.")
    tables = {
        "Style and text": _MAIN,
        "The classifier": _STYLE,
        "Kept of the base's": _KEPT,
        "Quality": _QUALITY,
        "The base": _BASE,
    }
    blocks += [f"## {title}\n\n{table}" for title, columns in tables.items() if (table := _table(figures, columns))]
    for base in (row for row in rows if row.is_base):
        worst = [
            [row.name, *(_worst(row, base, by) for by in ("action", "retimed"))] for row in rows if row is not base
        ]
        if worst := [line for line in worst if line[1]]:
            blocks.append(f"## The actions least kept\n\n{grid(['', 'As played', 'Allowing for tempo'], worst)}")
    for by, (_, title) in _DETAILS.items():
        columns = {row.name: shares for row in rows if (shares := row.shares(by))}
        lines = [[name, *(f"{its[name]:.0%}" for its in columns.values())] for name in next(iter(columns.values()), ())]
        blocks += [f"## {title}\n\n{grid(['', *columns], lines)}"] if lines else []
    return "\n\n".join(blocks) + "\n"


def _worst(row: Row, base: Row, by: str) -> str:
    return ", ".join(f"{name} {kept:.0%}" for name, kept in [*row.worst_actions(base, by).items()][:3])


def _table(rows: Mapping[str, _Figures], columns: Mapping[str, tuple[str, str]]) -> str:
    columns = {name: column for name, column in columns.items() if any(name in its for its in rows.values())}
    lines = [
        [row, *(" ± ".join(f"{x:{form}}" for x in its.get(n, ()) if x is not None) for n, (_, form) in columns.items())]
        for row, its in rows.items()
        if columns.keys() & its.keys()
    ]
    return grid(["", *(heading for heading, _ in columns.values())], lines) if lines else ""


def grid(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(map(as_markdown, line))} |" for line in (headings, *lines))
    return "\n".join([header, "|---" * len(headings) + "|", *body])


def write_sheet(row: Row, path: Path) -> None:
    """Motions of the first seed, with the verdicts on them, to see whether the numbers are right."""
    run, lines = row.runs[0], []
    for index in shown(run):
        record = run.records[index]
        style = f"{record['style']} (ranked {record['rank']}): " if record["rank"] else ""
        verdict = "" if "passed" not in record else " (passed)" if record["passed"] else " (FAILED)"
        lines.append((f"{style}{record['prompt']}{verdict}", run.motions[index]))
    contact_sheet(lines).save(path)


def plot(rows: Sequence[Row], path: Path) -> None:
    """Style against each measure of text fidelity, with 95% intervals. Up and to the right is better."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series: dict[str, list[_Figures]] = {}
    for row in rows:
        series.setdefault(row.series or row.name, []).append(row.figures)
    measures = {"r_precision_3": "R-precision (top 3 of 32)"}
    measures |= {"actions": "Action tests passed"} if any("actions" in row.figures for row in rows) else {}
    with rc_context({"text.parse_math": False}):
        figure, legend = Figure((2.5 + 4 * len(measures), 4), layout="constrained"), {}
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, (measure, label) in zip(panels, measures.items(), strict=True):
            for number, ((name, group), marker) in enumerate(zip(series.items(), cycle("osD^vPX"), strict=False)):
                if points := [(*its[measure], *its["sra_1"]) for its in group if {measure, "sra_1"} <= its.keys()]:
                    x, dx, y, dy = ([value or 0 for value in column] for column in zip(*points, strict=True))
                    legend[name] = axes.errorbar(x, y, dy, dx, marker=marker, color=f"C{number % 10}", elinewidth=0.6)
            axes.set(xlabel=label, xlim=(-0.02, 1.02), ylim=(-0.03, 1.03))
            axes.grid(alpha=0.3)
        panels[0].set_ylabel("Style accuracy (top 1)")
        figure.legend(legend.values(), legend.keys(), loc="outside right upper", frameon=False)
        figure.savefig(path, dpi=130)
