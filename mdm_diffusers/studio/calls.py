"""What belongs to one call from the page, in whichever thread it runs: the library's warnings, and being cancelled."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from threading import Event
from typing import Any, TypeVar

Result = TypeVar("Result")
ABANDONED: ContextVar[Event] = ContextVar("abandoned")  # set once the page no longer waits for the answer
_WARNINGS: ContextVar[list[str]] = ContextVar("warnings")
_show_on_console = warnings.showwarning


def stop_if_abandoned(*_: object) -> None:
    if ABANDONED.get(Event()).is_set():
        raise CancelledError


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """The text of each `UserWarning` in the block. `warnings.catch_warnings` would mix up those of several threads."""
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = _collect
    token = _WARNINGS.set(found := list[str]())
    try:
        yield found
    finally:
        _WARNINGS.reset(token)


def _collect(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
    if issubclass(category, UserWarning) and (found := _WARNINGS.get(None)) is not None:
        found.append(str(message))
    else:
        _show_on_console(message, category, *place, **options)


def cached(size: int, function: Callable[..., Result]) -> Callable[..., Result]:
    """`function` with its last results kept. A kept result comes with the warnings that it came with at first."""

    @lru_cache(size)
    def with_warnings(*arguments: Any) -> tuple[Result, list[str]]:
        with collecting_warnings() as found:
            return function(*arguments), found

    def call(*arguments: Any) -> Result:
        result, found = with_warnings(*arguments)
        for text in found:
            warnings.warn(text, stacklevel=2)
        return result

    return call
