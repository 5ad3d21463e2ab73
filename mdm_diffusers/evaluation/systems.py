"""Systems to score: the pipeline, a folder of motions made elsewhere, and controls that ignore the text."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mdm_diffusers.bundled import DEFAULT_MODEL, bundled
from mdm_diffusers.evaluation.assets import Assets, OurAssets, digest, sources
from mdm_diffusers.evaluation.cases import draw_cases, requests
from mdm_diffusers.evaluation.protocol import PROMPTS_NAME, Protocol
from mdm_diffusers.evaluation.scoring import as_motion
from mdm_diffusers.files import atomic_path
from mdm_diffusers.formats.arrays import stored_features
from mdm_diffusers.formats.load import LOADERS, load_motion
from mdm_diffusers.hub.fetch import fetch
from mdm_diffusers.motion.features import POSITIONS
from mdm_diffusers.motion.motion import Motion
from mdm_diffusers.pipeline.known_actions import UnfamiliarPromptWarning
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, read_adapter


def _model_folder(model: str) -> Path:
    return fetch(model, "pipelines", ["*.json", "*.safetensors", "*.txt"])


def load_pipeline(model: str) -> Any:
    """The model on the best device. It is loaded again only if its files have changed."""
    folder = _model_folder(model)
    return _pipeline(folder, tuple(path.stat().st_mtime_ns for path in _contents(folder)))


@lru_cache(maxsize=1)
def _pipeline(folder: Path, stamp: object) -> Any:
    from accelerate import PartialState

    from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline

    pipe = StylizedMotionPipeline.from_pretrained(folder).to(PartialState().device)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def _contents(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".safetensors", ".txt"))


def adapter_folder(adapters: str | Path, style: str, model: str) -> Path:
    """A style's folder in the folder `adapters`, or with "bundled" among the `model`'s bundled styles."""
    folders = bundled("adapters", model).values() if adapters == "bundled" else Path(adapters).glob("*/")
    if found := [folder for folder in folders if folder.name.lower() == style and _contents(folder)]:
        return found[0]
    raise FileNotFoundError(f"There is no adapter {style} in {adapters}. Add its folder, or choose the styles.")


def adapter_tempo(folder: Path, style: str) -> float:
    """The pace of the adapter's only style, or else of that which is named `style`."""
    adapter, _ = read_adapter(folder / WEIGHT_NAME)
    return adapter.tempos.get(adapter.names[0] if len(adapter.names) == 1 else style, 1.0)


@dataclass(frozen=True)
class PipelineSystem:
    """`StylizedMotionPipeline`.

    Attributes:
        model: A bundled name, a folder or a Hub id.
        adapters: A folder with an adapter's folder for each style; "bundled"; or None for no adapter.
        strength: The adapters' weight.
        ending: Is added to each prompt, as " in {style} style." is for prompting.
        as_paper: As in the paper's evaluation, put the ending in place of every full stop, and give raw features if
            they are HumanML3D's.
        options: For the pipeline's call, such as `style_guidance`.
    """

    model: str = DEFAULT_MODEL
    adapters: str | Path | None = "bundled"
    strength: float = 1.0
    ending: str = ""
    as_paper: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def _adapter(self, style: str) -> Path:
        return adapter_folder(str(self.adapters), style, self.model)

    def tempo(self, style: str) -> float:
        own = adapter_tempo(self._adapter(style), style) if self.adapters else 1
        return own**self.strength * self.options.get("tempo", 1)

    def key(self, assets: Assets, protocol: Protocol) -> str:
        """Identifies the settings, the weights and the code, and checks that the weights are there."""
        adapters = [self._adapter(style) for style in assets.styles(protocol.styles) if self.adapters]
        files = [path for folder in (_model_folder(self.model), *adapters) for path in _contents(folder)]
        files += sources("model/*", "pipeline/**/*", "styles/*", "evaluation/systems")
        return digest(self.strength, self.ending, self.as_paper, sorted(self.options.items()), *files)

    def __call__(self, prompts: list[str], lengths: list[int], style: str, seed: int) -> Tensor | list[Motion]:
        pipe = load_pipeline(self.model)
        pipe.unload_lora_weights()
        if self.adapters:
            pipe.load_lora_weights(self._adapter(style))
            pipe.set_adapters(pipe.get_active_adapters(), self.strength)
        if ending := self.ending.replace("{style}", style if "<" in self.ending else style.replace("_", " ")):
            split = [p.replace(".", ending) if "." in p else p + ending.rstrip(".") for p in prompts]
            prompts = split if self.as_paper else [prompt.rstrip(". ") + ending for prompt in prompts]
        generator = torch.Generator().manual_seed(seed)
        kind = "pt" if self.as_paper and pipe.transformer.config.representation == "humanml3d" else "motion"
        with warnings.catch_warnings(action="ignore", category=UnfamiliarPromptWarning):
            return pipe(prompts, lengths, generator=generator, output_type=kind, **self.options).motions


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
