"""Compare our styles with the paper's method, at its best settings, and with its baselines, on one base:

python benchmarks/compare.py --assets runs/assets --output runs/comparison

Finished work is kept, so the command resumes.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import tyro
from baselines import findings
from baselines.adapted import Training
from baselines.bench import Bench
from baselines.rows import BASE, OURS, PAPER, SEARCH, Line, own_lines, paper_lines, smoodi_lines, untrained_lines
from baselines.smoodi import SMooDi
from baselines.workers import Workers

from mdm_diffusers.bundled import DEFAULT_MODEL
from mdm_diffusers.cli.main import plain_errors
from mdm_diffusers.evaluation.assets import OurAssets
from mdm_diffusers.evaluation.jobs import run_table
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.evaluation.report import write_report
from mdm_diffusers.evaluation.results import Row, against_base
from mdm_diffusers.evaluation.table import standard_entries, with_bundled_styles
from mdm_diffusers.files import atomic_path

_PROTOCOL = Protocol(action_repeats=2, walks=4, batch_size=128)
_SEARCH_STYLES = ("old", "aeroplane", "strut", "depressed")  # two strong, two subtle
_FIDELITY = 0.9  # of the base's R-precision


def main(
    assets: Path,
    output: Path,
    model: str = DEFAULT_MODEL,
    adapters: str = "bundled",
    workers: int = 1,
    protocol: Protocol = _PROTOCOL,
    search_styles: tuple[str, ...] = _SEARCH_STYLES,
    finalists: int = 1,
    smoodi_steps: int = SMooDi.steps,
) -> None:
    """Tune the paper's method on `validation`, then score every method. The reports go to `search` and `comparison`.

    Args:
        assets: What `mdm evaluate assets` wrote.
        output: Gets the reports, and keeps the trained weights and the scores.
        model: The base model.
        adapters: Our adapters for that model, in a folder for each style; or `bundled`.
        workers: Processes. They share one GPU if there is one.
        search_styles: The styles on which the paper's method is tuned.
        finalists: How many of its best ways of training are then used for every style.
        smoodi_steps: Training steps of SMooDi's encoder and adaptor.
    """
    judges = OurAssets(assets)
    protocol = with_bundled_styles(protocol, judges, model)
    bench = Bench(judges, model, output, judges.styles(protocol.styles))
    tuning = for_tuning(protocol, search_styles)
    own, searched = own_lines(adapters), paper_lines(SEARCH)
    smoodi, untrained = smoodi_lines(smoodi_steps), untrained_lines()
    with closing(Workers(bench, workers)) as pool:
        # The workers take jobs in order, so those that others wait for come before those that only fill the time.
        smoodi_trained = pool.train(smoodi, bench.styles)
        trained = pool.train(searched, tuning.styles)
        jobs = pool.score(untrained[:1], protocol)
        _finish(trained)
        tuned = pool.score([own[0], *searched], tuning)
        jobs += pool.score(own, protocol)
        _finish(tuned)
        search = pool.rows([own[0], *searched], tuning)
        paper = best_lines(search, finalists)
        trained = pool.train(paper, bench.styles)
        _finish(smoodi_trained)
        jobs += pool.score(smoodi, protocol)
        _finish(trained)
        jobs += pool.score([*paper, *untrained], protocol)
        write_report(search, judges, tuning, output / "search")
        controls = run_table(standard_entries(judges, None), judges, protocol, output, workers=1)
        _finish(jobs)
        rows = pool.rows([*own, *paper, *smoodi, *untrained], protocol)
    report(against_base([*controls, *rows], judges), judges, protocol, output / "comparison")


def for_tuning(protocol: Protocol, styles: tuple[str, ...]) -> Protocol:
    seeds = min(2, protocol.seeds)
    return replace(protocol, split="validation", styles=styles, captions=None, action_repeats=0, walks=0, seeds=seeds)


def _finish(jobs: Sequence[Future[None]]) -> None:
    """Wait for the jobs. One that fails costs only its own row."""
    for error in {str(error): error for job in wait(jobs).done if (error := job.exception())}.values():
        print(f"A job failed: {error!r}\n{error.__cause__ or ''}", file=sys.stderr)


def best_lines(search: Sequence[Row], count: int) -> list[Line]:
    """The curves of the `count` ways of training with the most style at `_FIDELITY`.

    The first line is the best one's point that is nearest to that fidelity, and is measured in full.
    """
    base, rows = search[0], {row.name: row for row in search}
    fidelity = _FIDELITY * findings.precision(base)

    def style(training: Training) -> float:
        return findings.at_fidelity(
            fidelity, base, [rows[line.name] for line in paper_lines([training]) if line.name in rows]
        )

    best = sorted(SEARCH, key=style, reverse=True)[:count]
    scored = [line for line in paper_lines(best[:1]) if line.name in rows]
    main = min(scored, key=lambda line: abs(findings.precision(rows[line.name]) - fidelity))
    return [replace(main, brief=False), *(line for line in paper_lines(best) if line != main)]


def report(rows: Sequence[Row], assets: OurAssets, protocol: Protocol, folder: Path) -> None:
    curves = defaultdict(list)
    for row in rows:
        if row.series not in (None, BASE, OURS):
            curves[PAPER if row.series.startswith(PAPER) else row.series].append(row)
    base, ours, half = (row for row in rows if row.series in (BASE, OURS))
    text = findings.equal_text_table(ours, base, curves)
    if protocol.walks:
        ways = (f"{findings.share_of_the_way(base, half, ours, t):.0%} in {t}" for t in ("speed", "posture"))
        text += f"\nStrength 0.5 goes this far from the base's walk to that at strength 1: {', '.join(ways)}.\n"
    order = [row.series for row in rows]  # a curve joins its rows in their order
    ordered = sorted(rows, key=lambda row: (order.index(row.series), -findings.precision(row) * bool(row.series)))
    write_report(ordered, assets, protocol, folder)
    with atomic_path(folder / "findings.md") as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
    findings.write_side_by_side([base, ours, *(curve[0] for curve in curves.values())], folder / "methods")
    print(f"Wrote {folder}", file=sys.stderr)


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
