"""Systems to score: the pipeline, a folder of motions made elsewhere, and controls that ignore the text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled
from mdm_diffusers.evaluation.assets import Assets, OurAssets, digest, sources
from mdm_diffusers.evaluation.protocol import PROMPTS_NAME, Protocol
from mdm_diffusers.evaluation.scoring import as_motion, draw_cases, requests
from mdm_diffusers.files import atomic_path
from mdm_diffusers.formats.arrays import stored_features
from mdm_diffusers.formats.load import LOADERS, load_motion
from mdm_diffusers.hub.fetch import fetch
from mdm_diffusers.motion.features import POSITIONS
from mdm_diffusers.motion.motion import Motion


@lru_cache(maxsize=1)
def _pipeline(folder: Path, stamp: object) -> Any:
    from accelerate import PartialState

    from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline

    pipe = StylizedMotionPipeline.from_pretrained(folder).to(PartialState().device)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def _contents(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".safetensors", ".txt"))


@dataclass(frozen=True)
class PipelineSystem:
    """`StylizedMotionPipeline`, giving raw features.

    Attributes:
        model: A bundled name, a folder or a Hub id.
        adapters: A folder with an adapter's folder for each style; "bundled"; or None for no adapter.
        strength: The adapters' weight.
        ending: Is added to each prompt, as " in {style} style." is for prompting.
        every_sentence: Add the ending in place of every full stop, as the paper's evaluation does.
        options: For the pipeline's call, such as `style_guidance`.
    """

    model: str = DEFAULT_MODEL
    adapters: str | Path | None = "bundled"
    strength: float = 1.0
    ending: str = ""
    every_sentence: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def _folder(self) -> Path:
        return fetch(self.model, "pipelines", ["*.json", "*.safetensors", "*.txt"])

    def _adapter(self, style: str) -> Path:
        folders = bundled("adapters").values() if self.adapters == "bundled" else Path(str(self.adapters)).glob("*/")
        if found := [folder for folder in folders if folder.name.lower() == style and _contents(folder)]:
            return found[0]
        raise FileNotFoundError(
            f"There is no adapter {style} in {self.adapters}. Add its folder, or choose the styles."
        )

    def key(self, assets: Assets, protocol: Protocol) -> str:
        """Identifies the settings, the weights and the code, and checks that the weights are there."""
        adapters = [self._adapter(style) for style in assets.styles(protocol.styles) if self.adapters]
        files = [path for folder in (self._folder(), *adapters) for path in _contents(folder)]
        files += sources("model/*", "pipeline/**/*", "styles/*", "evaluation/systems")
        return digest(self.strength, self.ending, self.every_sentence, sorted(self.options.items()), *files)

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor:
        folder = self._folder()
        pipe = _pipeline(folder, tuple(path.stat().st_mtime_ns for path in _contents(folder)))
        pipe.unload_lora_weights()
        if self.adapters:
            pipe.load_lora_weights(self._adapter(style))
            pipe.set_adapters(pipe.get_active_adapters(), self.strength)
        if ending := self.ending.replace("{style}", style if "<" in self.ending else style.replace("_", " ")):
            split = [p.replace(".", ending) if "." in p else p + ending.rstrip(".") for p in prompts]
            prompts = split if self.every_sentence else [prompt.rstrip(". ") + ending for prompt in prompts]
        generator = torch.Generator().manual_seed(seed)
        return pipe(prompts, lengths, generator=generator, output_type="pt", **self.options).motions


@dataclass(frozen=True)
class Control:
    """A cheat that ignores the text: it replays the style's longest clip, or holds its most typical pose."""

    clips: Mapping[str, Sequence[Tensor]]
    frozen: bool

    def key(self, assets: Assets, protocol: Protocol) -> str:
        return digest("control", self.frozen)

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> list[Motion]:
        clip, generator = max(self.clips[style], key=len), torch.Generator().manual_seed(seed)
        if self.frozen:
            poses = clip[:, POSITIONS]
            pose = as_motion(clip[(poses - poses.mean(dim=0)).norm(dim=1).argmin(), None]).joints
            return [Motion(pose.expand(length, -1, -1)) for length in lengths]
        starts = [int(torch.randint(max(1, len(clip) - length), (), generator=generator)) for length in lengths]
        return [as_motion(clip[(at + torch.arange(n)) % len(clip)]) for at, n in zip(starts, lengths, strict=True)]


def controls(assets: OurAssets) -> dict[str, Control]:
    return {"Frozen pose": Control(assets.clips, frozen=True), "Replayed clip": Control(assets.clips, frozen=False)}


@dataclass(frozen=True)
class FolderSystem:
    """Motion files of any format that `load_motion` reads, named as `write_prompts` asks."""

    folder: Path

    def _find(self, names: Sequence[str]) -> list[Path]:
        files = {path.stem.lower(): path for path in self.folder.glob("*") if path.suffix.lower() in LOADERS}
        if missing := [name for name in names if name not in files]:
            raise FileNotFoundError(
                f"{self.folder} has no motion named {missing[0]}. Make one for each line that `mdm evaluate prompts` "
                "writes, with the same options as here."
            )
        return [files[name] for name in names]

    def key(self, assets: Assets, protocol: Protocol) -> str:
        return digest(*self._find([line["name"] for line in _prompt_lines(assets, protocol)]))

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> list[Motion | Tensor]:
        outputs: list[Motion | Tensor] = []
        for path, length in zip(self._find(_names(prompts, lengths, style, seed)), lengths, strict=True):
            motion, features = load_motion(path), stored_features(path)
            if len(motion.joints) < length - 1:
                raise ValueError(f"{path} has {len(motion.joints)} frames at 20 fps. Make it {length} frames long.")
            outputs.append(motion if features is None else features)
        return outputs


def _names(prompts: list[str], lengths: list[int], style: str, seed: int) -> list[str]:
    """A name fits one request alone, so motions that were made for other options are never scored."""
    return [f"{style}-{digest(seed, *case)[:12]}" for case in enumerate(zip(prompts, lengths, strict=True))]


def _prompt_lines(assets: Assets, protocol: Protocol) -> list[dict[str, Any]]:
    return [
        {"name": name, "prompt": prompt, "frames": length, "style": style}
        for seed in range(protocol.seeds)
        for _, prompts, lengths, style, its in requests(draw_cases(assets, protocol, seed), protocol.batch_size, seed)
        for name, prompt, length in zip(_names(prompts, lengths, style, its), prompts, lengths, strict=True)
    ]


def write_prompts(assets: Assets, protocol: Protocol, folder: Path) -> int:
    """List the motions that a `FolderSystem` needs, one JSON object a line, and return their number."""
    lines = [json.dumps(line) + "\n" for line in _prompt_lines(assets, protocol)]
    with atomic_path(folder / PROMPTS_NAME) as draft:
        draft.write_text("".join(lines), encoding="utf-8", newline="\n")
    return len(lines)
