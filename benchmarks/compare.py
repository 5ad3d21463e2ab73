"""Compare our styles with the paper's method, at its best settings, and with its baselines, on one base:

python benchmarks/compare.py --assets runs/assets --output runs/comparison --workers 16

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
from mdm_diffusers.evaluation.protocol import EIGHT_STYLES, Protocol
from mdm_diffusers.evaluation.report import write_report
from mdm_diffusers.evaluation.results import Row
from mdm_diffusers.files import atomic_path

_PROTOCOL = Protocol(action_repeats=2, walks=4, batch_size=128)


def main(
    assets: Path,
    output: Path,
    model: str = DEFAULT_MODEL,
    adapters: str = "bundled",
    workers: int = 1,
    protocol: Protocol = _PROTOCOL,
    search_styles: tuple[str, ...] = EIGHT_STYLES,
    finalists: int = 2,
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
    bench = Bench(judges, model, output, judges.styles(protocol.styles))
    tuning = replace(protocol, split="validation", styles=search_styles, action_repeats=0, walks=0)
    own, smoodi, searched = own_lines(adapters), smoodi_lines(smoodi_steps), paper_lines(SEARCH)
    with closing(Workers(bench, workers)) as pool:
        # The workers take jobs in order, so those that others wait for come before those that only fill the time.
        smoodi_trained = pool.train(smoodi, bench.styles)
        jobs = pool.score(own[:2], protocol)
        trained = pool.train(searched, tuning.styles)
        jobs += pool.score(own[2:], protocol)
        _finish(trained)
        tuned = pool.score([*own[:2], *searched], tuning)
        jobs += pool.score(untrained_lines()[:2], protocol)
        _finish(tuned)
        search = pool.rows([*own[:2], *searched], tuning)
        paper = paper_lines(best_trainings(search)[:finalists])
        trained = pool.train(paper, bench.styles)
        _finish(smoodi_trained)
        jobs += pool.score(smoodi, protocol)
        _finish(trained)
        jobs += pool.score([*paper, *untrained_lines()], protocol)
        write_report(search, judges, tuning, output / "search")
        pool.rows([], protocol, controls=True)  # this process has nothing else to do
        _finish(jobs)
        report(pool, [*own, *paper, *smoodi, *untrained_lines()], protocol, output / "comparison")


def _finish(jobs: Sequence[Future[None]]) -> None:
    """Wait for the jobs. One that fails costs only its own row."""
    for error in {str(error): error for job in wait(jobs).done if (error := job.exception())}.values():
        print(f"A job failed: {error!r}\n{error.__cause__ or ''}", file=sys.stderr)


def best_trainings(search: Sequence[Row]) -> list[Training]:
    """The paper's ways of training, from the most style at our R-precision to the least."""
    rows = {row.name: row for row in search}
    curves = {each: [rows[line.name] for line in paper_lines([each]) if line.name in rows] for each in SEARCH}
    return sorted(SEARCH, key=lambda each: -findings.at_equal_text(rows[OURS], rows[BASE], curves[each]))


def report(pool: Workers, lines: Sequence[Line], protocol: Protocol, folder: Path) -> None:
    rows = pool.rows(lines, protocol, controls=True)
    named, curves = {row.name: row for row in rows}, defaultdict(list)
    for row in rows:
        if row.series not in (None, BASE, OURS):
            curves[PAPER if row.series.startswith(PAPER) else row.series].append(row)
    base, ours, half = (named[line.name] for line in lines[:3])
    text = findings.equal_text_table(ours, base, curves)
    if protocol.walks:
        ways = (f"{findings.share_of_the_way(base, half, ours, t):.0%} in {t}" for t in ("speed", "posture"))
        text += f"\nStrength 0.5 goes this far from the base's walk to that at strength 1: {', '.join(ways)}.\n"
    order = [row.series for row in rows]  # a curve joins its rows in their order
    ordered = sorted(
        rows, key=lambda row: (order.index(row.series), -row.figures["r_precision_3"][0] * bool(row.series))
    )
    write_report(ordered, pool.assets, protocol, folder)
    with atomic_path(folder / "findings.md") as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
    findings.write_side_by_side([base, ours, *(curve[0] for curve in curves.values())], folder / "methods")
    print(f"Wrote {folder}", file=sys.stderr)


if __name__ == "__main__":
    with plain_errors():
        tyro.cli(main)
