"""The one warm pipeline that all visitors share."""

import threading
import uuid
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import torch

from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.performer import generate_for
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.request import Request, Segment, constraints_of
from mdm_diffusers.studio.shots import Part, Shot, Style, styles_of
from mdm_diffusers.styles.adapter_file import StyleAdapter
from mdm_diffusers.styles.adapter_source import resolve_adapter


class Engine:
    """Generates one shot at a time, and sets the pipeline's adapters afresh for each.

    Args:
        model: A bundled name, a folder or a Hub id.
        styles: The folders of the styles that everyone is offered, by name.
    """

    def __init__(self, model: str, styles: Mapping[str, Path], device: torch.device | str = "cpu") -> None:
        self.model = model
        self._pipe = StylizedMotionPipeline.from_pretrained(model).to(device)
        self._pipe.set_progress_bar_config(disable=True)
        self._lock = threading.Lock()
        self._loaded: dict[StyleAdapter, str] = {}
        self.styles: dict[str, Style] = {}
        for name, folder in styles.items():
            self.styles |= styles_of(self.read_style(folder), name, f"{name}/")
        self.generate(Shot((Part.of("a person walks", 20, [(style, 1) for style in self.styles.values()][:1]),), 0))

    def read_style(self, path: Path) -> StyleAdapter:
        with self._lock:
            return resolve_adapter(path, self._pipe.transformer, None, None)

    def warning(self, shot: Shot) -> str:
        """What the visitor should know of a shot's styles. The library's own warnings reach only the console."""
        own = (None, self._pipe.transformer.config.fingerprint)
        adapters = {adapter: None for part in shot.parts for adapter, _ in part.styles}
        names = ["_".join(adapter.tokens) for adapter in adapters if adapter.base.get("fingerprint") not in own]
        return f"Trained on another base model, so it may come out wrong: {', '.join(names)}" if names else ""

    def generate(self, shot: Shot) -> Motion:
        """Raises `CancelledError` once the shot is unwanted."""

        def go_on(*_: object) -> None:
            if shot.unwanted.is_set():
                raise CancelledError

        options: dict[str, Any] = {"generator": torch.Generator().manual_seed(shot.seed), "callback_on_step_end": go_on}
        with self._lock:
            go_on()
            if shot.source:
                (part,) = shot.parts
                self._activate(dict(part.styles))
                options |= {"source": shot.source, "keep": shot.keep, "keyframes": shot.keyframes}
                return self._pipe(part.prompt, **options).motions[0]
            self._activate({})  # a timeline's styles need no loading, which makes a first click on one quicker
            segments = [Segment(part.prompt, part.num_frames, dict(part.styles)) for part in shot.parts]
            request = Request(segments, constraints_of(shot.path, shot.speed), shot.loop)
            return generate_for(shot.character, self._pipe, request, **options)

    def _activate(self, strengths: Mapping[StyleAdapter, float]) -> None:
        if stale := self._loaded.keys() - strengths.keys():
            self._pipe.delete_adapters([self._loaded.pop(adapter) for adapter in stale])
        for adapter in strengths.keys() - self._loaded.keys():
            self._pipe.load_lora_weights(adapter, name := uuid.uuid4().hex)
            self._loaded[adapter] = name
        if strengths:
            self._pipe.set_adapters([self._loaded[adapter] for adapter in strengths], list(strengths.values()))
