"""The one warm pipeline that all visitors share."""

import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.adapter_file import StyleAdapter
from mdm_diffusers.pipeline.adapter_source import resolve_adapter
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.pipeline.prompts import keep_tokens


@dataclass(frozen=True)
class Shot:
    """All that decides a motion. Adapters compare by identity, so two of the same name are never confused."""

    prompt: str
    num_frames: int
    seed: int
    styles: tuple[tuple[StyleAdapter, float], ...] = ()

    def unstyled(self) -> "Shot":
        return Shot(keep_tokens(self.prompt, ()), self.num_frames, self.seed)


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
        self.max_frames: int = self._pipe.transformer.config.max_frames
        self.styles = {name: self.read_style(folder) for name, folder in styles.items()}
        warm_up = tuple((adapter, 0.0) for adapter in list(self.styles.values())[:1])
        self.generate(Shot("a person walks", min(20, self.max_frames), 0, warm_up))

    def read_style(self, path: Path) -> StyleAdapter:
        with self._lock:
            return resolve_adapter(path, self._pipe.transformer, None, None)

    def warning(self, shot: Shot) -> str:
        """What the visitor should know of a shot's styles. The library's own warnings reach only the console."""
        own = (None, self._pipe.transformer.config.fingerprint)
        names = ["_".join(style.tokens) for style, _ in shot.styles if style.base.get("fingerprint") not in own]
        return f"Trained on another base model, so it may come out wrong: {', '.join(names)}" if names else ""

    def generate(self, shot: Shot) -> Motion:
        strengths = dict(shot.styles)
        with self._lock:
            # An unstyled shot unloads nothing, since the styled one beside it tends to come again.
            if strengths and (stale := self._loaded.keys() - strengths.keys()):
                self._pipe.delete_adapters([self._loaded.pop(adapter) for adapter in stale])
            for adapter in strengths.keys() - self._loaded.keys():
                self._pipe.load_lora_weights(adapter, name := uuid.uuid4().hex)
                self._loaded[adapter] = name
            self._pipe.set_adapters([self._loaded[adapter] for adapter in strengths], list(strengths.values()))
            generator = torch.Generator().manual_seed(shot.seed)
            return self._pipe(shot.prompt, shot.num_frames, generator=generator).motions[0]
