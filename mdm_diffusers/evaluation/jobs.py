"""Running a table: one job for each row and seed, spread over the devices, and kept so that none is done twice."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from mdm_diffusers.evaluation.assets import (
    Assets,
    OurAssets,
    digest,
    gait_records,
    load_record,
    read_gaits,
    reading,
    save_record,
    sources,
)
from mdm_diffusers.evaluation.base_report import score_base_seed
from mdm_diffusers.evaluation.cases import draw_cases
from mdm_diffusers.evaluation.protocol import JOBS_NAME, Protocol
from mdm_diffusers.evaluation.results import Row, Run, against_base
from mdm_diffusers.evaluation.scoring import System, score_seed
from mdm_diffusers.motion.motion import Motion

_SCORING_MODULES = ("actions", "base_report", "body", "judge", "metrics", "moves", "scoring", "t2m")
_worker: dict[str, Any] = {}


@dataclass(frozen=True)
class Entry:
    """A row to measure.

    Attributes:
        system: None is real motion. Its runs are kept if it has a method `key(assets, protocol)` that returns a digest
            of its weights and settings. With several workers it must be picklable, and find its own device: "cuda".
        series: Rows of one series are joined by a curve.
        is_base: The unstyled model. It gets the base's report, and the others' actions are given as a share of its.
    """

    name: str
    system: System | None
    series: str | None = None
    is_base: bool = False


_Job = tuple[Entry, Protocol, int, Path]


def run_table(
    entries: Sequence[Entry], assets: Assets, protocol: Protocol, output: Path, workers: int | None = None
) -> list[Row]:
    """Check every entry, then do the jobs that `output` does not hold yet, by default with a worker for each GPU."""
    paths, pending = job_paths(entries, assets, protocol, output), {}
    for entry, its in zip(entries, paths, strict=True):
        for seed, path in enumerate(its):
            if not path.exists() or (entry.system and not hasattr(entry.system, "key")):
                pending[path] = (entry, protocol, seed, path)
    count = min(workers or torch.cuda.device_count(), len(pending))
    done = _spread([*pending.values()], assets, count) if count > 1 else map(do_job, pending.values(), repeat(assets))
    for _ in tqdm(done, "Scoring", len(pending), disable=None if pending else True):
        pass
    return against_base([load_row(entry, its, assets) for entry, its in zip(entries, paths, strict=True)], assets)


def load_row(entry: Entry, paths: Sequence[Path], assets: Assets) -> Row:
    return Row(entry.name, [_load(path).completed(assets) for path in paths], entry.series, entry.is_base)


def job_paths(entries: Sequence[Entry], assets: Assets, protocol: Protocol, output: Path) -> list[list[Path]]:
    """Where each entry's seeds are kept. A name changes with anything that the results depend on."""
    names = [entry.name for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two rows are named {twice[0]!r}. Give each a name of its own.")
    code = sources("motion/*", *(f"evaluation/{name}" for name in _SCORING_MODULES))
    real = [item.features for item in assets.items(protocol.split) if assets.is_paper]  # ours are in the digest
    common = digest(assets.digest, protocol.batch_size, *code, *real)
    seeds = [digest(draw_cases(assets, protocol, seed), seed) for seed in range(protocol.seeds)]
    paths = []
    for entry in entries:
        keyed = getattr(entry.system, "key", None)
        parts = (common, keyed(assets, protocol) if keyed else entry.system and entry.name, entry.is_base)
        paths.append([output / JOBS_NAME / f"{digest(*parts, seed)}.safetensors" for seed in seeds])
    return paths


def _spread(jobs: Sequence[_Job], assets: Assets, count: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    numbers = context.SimpleQueue()
    for number in range(count):
        numbers.put(number)
    threads = max(1, torch.get_num_threads() // count)
    pool = ProcessPoolExecutor(count, context, _start_worker, (numbers, threads, type(assets), assets.source))
    try:
        yield from (each.result() for each in as_completed([pool.submit(do_job, job) for job in jobs]))
    except BrokenProcessPool:
        raise ValueError("A worker died, perhaps for lack of memory. Run it again with fewer workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(numbers: Any, threads: int, load: Callable[..., Assets], source: tuple[Any, ...]) -> None:
    torch.set_num_threads(threads)
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(numbers.get() % gpus)
    _worker["assets"] = load(*source)


def do_job(job: _Job, assets: Assets | None = None) -> None:
    """Score one seed of an entry, and keep the run at the job's path."""
    (entry, protocol, seed, path), assets = job, assets or _worker["assets"]
    if entry.is_base and isinstance(assets, OurAssets):
        run = score_base_seed(entry.system, assets, protocol, seed)
    else:
        run = score_seed(entry.system, assets, protocol, seed)
    motions = {str(index): run.motions[index].joints for index in shown(run)}
    save_record(path, motions, {"figures": run.figures, "records": run.records, "gaits": gait_records(run.gaits)})


def _load(path: Path) -> Run:
    with reading(path, "Delete it, to do its job again"):
        motions, facts = load_record(path)
        shown = {int(index): Motion(each) for index, each in motions.items()}
        return Run(facts["figures"], facts["records"], shown, read_gaits(facts["gaits"]))


def shown(run: Run) -> list[int]:
    """The cases for a contact sheet, whatever their verdicts: the last action or caption of up to twelve styles."""
    shared_out = [(index, each) for index, each in enumerate(run.records) if each["kind"] in ("caption", "action")]
    return [*{record["style"]: index for index, record in shared_out}.values()][:12]
