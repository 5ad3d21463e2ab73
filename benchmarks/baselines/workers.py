"""Processes that train and score for a comparison. Each has a bench of its own, and finished work is not done again."""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from baselines.bench import Bench, Method, OnBench
from baselines.rows import BASE, Line
from mdm_diffusers.evaluation.assets import OurAssets
from mdm_diffusers.evaluation.jobs import Entry, do_job, job_paths, load_row
from mdm_diffusers.evaluation.protocol import Protocol
from mdm_diffusers.evaluation.results import Row

_own: dict[str, Bench] = {}


class Workers:
    """Starts jobs in the order in which they are asked for. With one worker, they are done at once in this process."""

    def __init__(self, bench: Bench, count: int) -> None:
        self.bench, self.assets, self._started = bench, bench.assets, dict[Path, Future[None]]()
        arguments = (bench.assets.source, bench.model, bench.output, bench.styles)
        self._pool: Executor | None = None
        if count > 1:
            threads, context = max(1, torch.get_num_threads() // count), multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(count, context, _start, (threads, *arguments))
        _own["bench"] = bench

    def train(self, lines: Sequence[Line], styles: Sequence[str]) -> list[Future[None]]:
        """Start training the weights that the lines need for the styles."""
        needed = [
            (line, style, path) for line in lines for style in styles if (path := line.method.file(self.bench, style))
        ]
        return [
            self._submit(path, f"Trained {line.series} for {style}", _train, line.method, style)
            for line, style, path in needed
        ]

    def score(self, lines: Sequence[Line], protocol: Protocol) -> list[Future[None]]:
        """Start scoring every seed of the lines, whose weights must be there."""
        return [
            self._submit(path, f"Scored {line.name}, {protocol.split} seed {seed}", _score, line, protocol, seed, path)
            for line in lines
            for seed, path in enumerate(self.paths(line, protocol))
        ]

    def paths(self, line: Line, protocol: Protocol) -> list[Path]:
        return job_paths([_entry(line, self.bench)], self.assets, line.measured_by(protocol), self.bench.output)[0]

    def rows(self, lines: Sequence[Line], protocol: Protocol) -> list[Row]:
        """The rows of those lines that are finished."""
        finished = [line for line in lines if all(map(Path.exists, self.paths(line, protocol)))]
        return [load_row(_entry(line, self.bench), self.paths(line, protocol), self.assets) for line in finished]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _submit(self, path: Path, note: str, *job: Any) -> Future[None]:
        if path not in self._started:
            if self._pool and not path.exists():
                self._started[path] = self._pool.submit(_noted, note, *job)
            else:
                if not path.exists():
                    _noted(note, *job)
                self._started[path] = Future()
                self._started[path].set_result(None)
        return self._started[path]


def _entry(line: Line, bench: Bench) -> Entry:
    return Entry(line.name, OnBench(line.method, bench), line.series, is_base=line.name == BASE)


def _start(threads: int, source: tuple[Any, ...], *arguments: Any) -> None:
    torch.set_num_threads(threads)
    _own["bench"] = Bench(OurAssets(*source), *arguments)


def _noted(note: str, job: Any, *arguments: Any) -> None:
    start = time.monotonic()
    with warnings.catch_warnings(action="ignore"):  # of unfamiliar prompts
        job(*arguments)
    print(f"{note} in {time.monotonic() - start:.0f} s", file=sys.stderr)


def _train(method: Method, style: str) -> None:
    method.train(_own["bench"], style)


def _score(line: Line, protocol: Protocol, seed: int, path: Path) -> None:
    do_job((_entry(line, _own["bench"]), line.measured_by(protocol), seed, path), _own["bench"].assets)
