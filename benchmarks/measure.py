"""Time and peak memory of work that runs in another process, on Linux or macOS.

This module and `speed.py` never import torch: a command's peak memory starts from that of the process that starts it.
"""

import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

Device = Literal["cpu", "cuda"]
_ACTIONS = ("dances", "walks forward", "jumps up", "runs in a circle", "waves", "kicks a ball", "sits down", "punches")


@dataclass(frozen=True)
class Setup:
    """What every workload of a run shares."""

    model: str
    device: Device
    bfloat16: bool
    repeats: int


@dataclass(frozen=True)
class Result:
    """Seconds, peak bytes, and what was made."""

    seconds: float
    memory: int = 0
    output: Any = None

    def scaled(self, factor: float) -> "Result":
        return replace(self, seconds=self.seconds * factor)


def prompts(count: int, start: int = 0, action: str | None = None) -> list[str]:
    """Sentences that all differ, so that no cache can stand in for the text encoder."""
    return [
        f"a person {action or _ACTIONS[index % len(_ACTIONS)]} {index + 2} times"
        for index in range(start, start + count)
    ]


def _peak(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _run(name: str, setup: Setup, *arguments: Any) -> Result:
    workloads = importlib.import_module("workloads")
    with workloads.measured(setup) as peak:
        result = getattr(workloads, name)(setup, *arguments)
    return replace(result, memory=peak[0] if peak else _peak(resource.getrusage(resource.RUSAGE_SELF)))


@cache
def _gpu_process() -> ProcessPoolExecutor:
    """CUDA does not survive a fork, and counts its own peak memory, so one process serves every workload."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def workload(name: str, setup: Setup, *arguments: Any) -> Result:
    """Run a function of `workloads.py`. On the CPU it gets a fork of a process that has only imported the libraries."""
    if setup.device == "cuda":
        return _gpu_process().submit(_run, name, setup, *arguments).result()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mdm_diffusers.training.style", "mdm_diffusers.pipeline.clip_set"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run, name, setup, *arguments).result()


def command(*arguments: str) -> Result:
    """Run Python with the arguments. The output is what it printed."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        log.seek(0)
        if status:
            raise RuntimeError(f"python {' '.join(arguments)} failed:\n{log.read()[-2000:]}")
        return Result(seconds, _peak(usage), log.read())
