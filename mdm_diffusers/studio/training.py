"""Training a style or an action in a process of its own, which shares no weights or random state and can be stopped."""

import io
import multiprocessing
import os
import re
import signal
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

from mdm_diffusers.styles.adapter_file import WEIGHT_NAME
from mdm_diffusers.training.config import StyleTrainingConfig
from mdm_diffusers.training.style import train_style

_QUEUE = ThreadPoolExecutor(1, "training")  # each run holds a second copy of the model, so they take turns


class Training:
    """A run that starts when it is its turn, and at its end closes `files`, to delete its clips and output.

    Attributes:
        status: `step` of `steps`, any `warning` or `error`, the `report` of how well it took, and the `stage`:
            waiting, preparing, training, done or failed.
        weights: The adapter file, once it is done.
    """

    def __init__(self, config: StyleTrainingConfig, files: ExitStack) -> None:
        self.status: dict[str, Any] = {"stage": "waiting", "step": 0, "steps": config.steps}
        self.status |= dict.fromkeys(("warning", "error", "report"), "")
        self.weights = b""
        self._config, self._files = config, files
        self._stopping = threading.Event()
        self._future = _QUEUE.submit(self._run)

    def stop(self) -> None:
        """Return once the process has ended and its files are gone."""
        self._stopping.set()
        if not self._future.cancel():
            wait([self._future])
        self._files.close()

    @property
    def has_ended(self) -> bool:
        return self._future.done()

    def _run(self) -> None:
        self.status["stage"] = "preparing"
        try:
            with self._files:
                self._follow_process()
                self.weights = (self._config.output / WEIGHT_NAME).read_bytes()
        except OSError:
            self.status["error"] = self.status["error"] or "Training ended early. The studio's console may say why."
        finally:
            self.status["stage"] = "done" if self.weights else "failed"

    def _follow_process(self) -> None:
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_train, args=(self._config, sender), daemon=True)
        with sender:
            process.start()
        try:
            while not self._stopping.is_set():
                if receiver.poll(0.1):
                    self.status |= receiver.recv()
        except (EOFError, BrokenPipeError):
            pass
        finally:
            process.kill()
            process.join()
            receiver.close()


def _train(config: StyleTrainingConfig, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the server, which then stops this process
    if hasattr(os, "nice"):
        os.nice(5)  # previews come first
    # Being killed must leave nothing behind: no scratch files elsewhere, and no semaphore.
    tempfile.tempdir = str(config.output.parent)
    tqdm.set_lock(threading.RLock())
    found: list[str] = []

    def report(message: Warning | str, *_: object, **__: object) -> None:
        found.append(str(message))
        sender.send({"warning": " ".join(found)})

    warnings.showwarning = report
    try:
        with redirect_stderr(io.StringIO()) as printed:
            train_style(replace(config, on_step=lambda step, _: sender.send({"stage": "training", "step": step})))
        lines = [line for line in printed.getvalue().splitlines() if str(config.output.parent) not in line]
        sender.send({"report": "\n".join(re.sub(r" {2,}", ": ", line, count=1) for line in lines)})
    except ValueError as error:
        sender.send({"error": str(error)})
