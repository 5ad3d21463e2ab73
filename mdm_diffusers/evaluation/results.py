"""A system's results, and the figures that compare them with the unstyled base's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, harmonic_mean
from typing import Any

from mdm_diffusers.evaluation.assets import Assets
from mdm_diffusers.evaluation.metrics import interval
from mdm_diffusers.evaluation.protocol import NEUTRAL
from mdm_diffusers.motion.gait import Gait, share_closed
from mdm_diffusers.motion.motion import Motion

ALL_STYLES = ""
# Figures that are also given as a share of the base's.
_SHARES = {"actions": "actions_kept", "actions_retimed": "actions_kept_retimed", "hand_speed": "hand_speed_kept"}


@dataclass(frozen=True)
class Run:
    """One seed of a system.

    Attributes:
        records: Each case's kind, prompt, style and action, its verdicts, and the classifier's rank of its style.
        motions: By the index of the case.
        gaits: Of each style's walks; and under `ALL_STYLES`, of all of them together.
        closed: For each style, the share of the way to its clips' gait.
    """

    figures: dict[str, float]
    records: list[dict[str, Any]]
    motions: dict[int, Motion] = field(repr=False)
    gaits: dict[str, Gait] = field(default_factory=dict, repr=False)
    closed: dict[str, float] = field(default_factory=dict)

    def completed(self, assets: Assets, base: "Run | None" = None) -> "Run":
        """With its gait and its overall score. Gait starts from the `base`'s walk, or else from the neutral clips'."""
        gaits = {
            style: (base.gaits[ALL_STYLES] if base else assets.gaits[NEUTRAL], gait, assets.gaits[style])
            for style, gait in self.gaits.items()
            if style in assets.gaits
        }
        figures = self.figures | ({"gait": share_closed([*gaits.values()])} if gaits else {})
        if "actions" in figures:
            style = fmean(min(max(figures[name], 0), 1) for name in ("sra_1", "gait", "vigour") if name in figures)
            figures["overall"] = float(harmonic_mean([style, figures["r_precision_3"], figures["actions"]]))
        return replace(self, figures=figures, closed={style: share_closed([its]) for style, its in gaits.items()})


@dataclass(frozen=True)
class Row:
    """A system's runs. The rows of a `series` are joined by a curve in plots."""

    name: str
    runs: Sequence[Run] = field(repr=False)
    series: str | None = None
    is_base: bool = False

    @property
    def figures(self) -> dict[str, tuple[float, float | None]]:
        """Each figure's mean over the seeds, and half the width of its 95% interval."""
        names = dict.fromkeys(name for run in self.runs for name in run.figures)
        return {n: interval([run.figures[n] for run in self.runs if n in run.figures]) for n in names}

    def shares(self, by: str) -> dict[str, float]:
        """A share for each style or action.

        Args:
            by: For the styles, "style" is top 1 on the captions, "walk" that on the walks, and "gait" the gait. For the
                actions, "action" is the pass rate, and "retimed" that at the base's pace.
        """
        kind = {"style": "caption", "walk": "gait", "action": "action", "retimed": "action"}.get(by)
        found: dict[str, list[float]] = defaultdict(list)
        for run in self.runs:
            for style, closed in run.closed.items() if by == "gait" else ():
                found[style].append(closed)
            for each in (each for each in run.records if each["kind"] == kind and each["rank"]):
                if kind == "action":
                    found[each["action"]].append(each["passed" if by == "action" else by])
                else:
                    found[each["style"]].append(each["rank"] == 1)
        return {name: fmean(found[name]) for name in sorted(found)}

    def against(self, base: "Row", assets: Assets) -> "Row":
        """With the figures that compare it with the unstyled `base`."""
        theirs = {name: mean for name, (mean, _) in base.figures.items()}
        runs = [run.completed(assets, unstyled) for run, unstyled in zip(self.runs, base.runs, strict=True)]
        return replace(self, runs=[replace(run, figures=run.figures | _kept(run, theirs)) for run in runs])

    def worst_actions(self, base: "Row", by: str = "action") -> dict[str, float]:
        """The share that is kept of each action that the base passes at least half the time, worst first."""
        own = self.shares(by)
        kept = {name: own[name] / rate for name, rate in base.shares(by).items() if rate >= 0.5 and name in own}
        return dict(sorted(kept.items(), key=lambda each: each[1]))


def against_base(rows: Sequence[Row], assets: Assets) -> list[Row]:
    """The rows, compared with the base if it is one of them."""
    base = next((row for row in rows if row.is_base), None)
    return [row.against(base, assets) if base else row for row in rows]


def _kept(run: Run, base: Mapping[str, float]) -> dict[str, float]:
    return {
        kept: run.figures[name] / base[name] for name, kept in _SHARES.items() if base.get(name) and name in run.figures
    }
