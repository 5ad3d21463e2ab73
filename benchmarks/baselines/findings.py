"""What is read across rows: style at equal text fidelity, the way that half strength goes, and motions side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mdm_diffusers.evaluation.jobs import shown
from mdm_diffusers.evaluation.report import grid
from mdm_diffusers.evaluation.results import ALL_STYLES, Row
from mdm_diffusers.files import atomic_folder
from mdm_diffusers.formats.render import contact_sheet


def style_at(points: Sequence[tuple[float, float]], fidelity: float) -> float:
    """The most style that a method reaches at a text `fidelity` or better, from its (fidelity, style) points.

    The line joins the points that no other beats in both, so a bad setting does not count against the method. Beyond
    either end it is level, so a method that never follows the text so well is given its style at its best fidelity.
    """
    best = sorted({(x, y) for x, y in points if not any(u >= x and v >= y and u + v > x + y for u, v in points)})
    return float(np.interp(fidelity, [x for x, _ in best], [y for _, y in best]))


def at_fidelity(fidelity: float, base: Row, curve: Sequence[Row]) -> float:
    """A method's top 1 at an R-precision. Its curve starts at the base, which is strength 0."""
    return style_at([(precision(row), row.figures["sra_1"][0]) for row in (base, *curve)], fidelity)


def precision(row: Row) -> float:
    return row.figures["r_precision_3"][0]


def equal_text_table(ours: Row, base: Row, curves: dict[str, list[Row]]) -> str:
    """Markdown: each method's top 1 where it follows the text as well as `ours` does, and ours as a multiple of it."""
    lines = []
    for name, curve in curves.items():
        found, fidelities = at_fidelity(precision(ours), base, curve), [*map(precision, curve)]
        ratio = f"{ours.figures['sra_1'][0] / found:.2f}" if found else ""
        lines.append([name, f"{min(fidelities):.3f} to {max(fidelities):.3f}", f"{found:.1%}", ratio])
    title = f"## At our R-precision, {precision(ours):.3f}"
    return f"{title}\n\n{grid(['', 'Its R-precision', 'Its top 1', 'Ours / that'], lines)}\n"


def share_of_the_way(base: Row, part: Row, whole: Row, trait: str) -> float:
    """How far the walks of `part` go from the base's towards those of `whole` in a trait, fitted over the styles."""
    along = total = 0.0
    for plain, some, full in zip(base.runs, part.runs, whole.runs, strict=True):
        for style in full.gaits.keys() - {ALL_STYLES}:
            gaits = plain.gaits[ALL_STYLES], some.gaits[style], full.gaits[style]
            start, middle, end = (torch.as_tensor(getattr(gait, trait)) for gait in gaits)
            along += ((middle - start) * (end - start)).sum().item()
            total += (end - start).square().sum().item()
    return along / total


def write_side_by_side(rows: Sequence[Row], folder: Path) -> None:
    """A sheet for each style: one prompt of the first seed, whatever its verdicts, as each row's system moves to it."""
    with atomic_folder(folder) as draft:
        for index in shown(rows[0].runs[0]):
            lines = []
            for row in rows:
                record = row.runs[0].records[index]
                action = "" if "passed" not in record else ", passed" if record["passed"] else ", FAILED"
                label = f"{row.name}: {record['prompt']} (style ranked {record['rank']}{action})"
                lines.append((label, row.runs[0].motions[index]))
            contact_sheet(lines).save(draft / f"{record['style']}.png")
