"""The one warm pipeline that all pages share, and the styles that it is asked for."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from mdm_diffusers.bundled import bundled
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.repertoire import KnownAction
from mdm_diffusers.request import Request, Segment
from mdm_diffusers.studio.calls import stop_if_abandoned
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.adapter_source import resolve_adapter
from mdm_diffusers.styles.prompts import token_of, tokens_in, with_styles


@dataclass(frozen=True)
class PickableStyle:
    """An adapter, and one of its tokens if it has several.

    Attributes:
        origin: The name under which the adapter is offered, or the id of its uploaded file.
    """

    label: str
    origin: str
    adapter: StyleAdapter
    token: str | None = None


def styles_in(adapter: StyleAdapter, origin: str, label: str) -> dict[str, PickableStyle]:
    """An adapter's styles by their keys: its only one under `label`, or several under their own names."""
    if len(adapter.tokens) < 2:
        return {origin: PickableStyle(label, origin, adapter)}
    return {f"{origin}/{name}": PickableStyle(name, origin, adapter, token_of(name)) for name in adapter.tokens}


def with_tokens(prompt: str, styles: Iterable[PickableStyle]) -> str:
    """The prompt with the tokens that choose these styles among the others of their adapters."""
    tokens = [style.token for style in styles if style.token]
    return with_styles(prompt, [[each] for each in dict.fromkeys([*tokens_in(prompt), *tokens])]) if tokens else prompt


class Engine:
    """No adapter is ever loaded into the pipeline. Each request names its own, so one page cannot affect another.

    Args:
        model: A bundled name, a folder or a Hub id.
        styles: The folders of the styles that everyone is offered, by name.
    """

    def __init__(self, model: str, styles: Mapping[str, Path], device: torch.device | str = "cpu") -> None:
        self.model = model
        self._pipe = StylizedMotionPipeline.from_pretrained(model).to(device)
        self._pipe.set_progress_bar_config(disable=True)
        self._lock = threading.Lock()
        self.fingerprint = self._pipe.transformer.config.fingerprint
        own = bundled("adapters", self._pipe.transformer.config.name)
        self.bundled = {name for name, folder in styles.items() if own.get(name) == folder}  # found by name anywhere
        self.styles: dict[str, PickableStyle] = {}
        for name, folder in styles.items():
            self.styles |= styles_in(self.read_adapter(folder), name, name)
        first = [style.adapter for style in self.styles.values() if not style.token][:1]
        self._pipe.generate(Request([Segment("a person walks", 20, first)], seed=0))  # so that no click is the first

    @property
    def actions(self) -> tuple[KnownAction, ...]:
        return self._pipe.repertoire.actions if self._pipe.repertoire else ()

    @contextmanager
    def turn(self) -> Iterator[StylizedMotionPipeline]:
        """The pipeline, once no other call is using it."""
        with self._lock:
            stop_if_abandoned()
            yield self._pipe

    def read_adapter(self, path: Path) -> StyleAdapter:
        with self.turn() as pipe:
            return resolve_adapter(path, pipe.transformer, None, None)
