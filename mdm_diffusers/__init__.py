"""Text to stylized 3D human motion: LoRA-MDM on diffusers and PEFT."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that `mdm --help` does not wait for torch.
_MODULES = {
    "Clip": "request.clips",
    "LimbTarget": "request.constraints",
    "MDMTransformer": "model.transformer",
    "Motion": "motion.motion",
    "Request": "request",
    "Segment": "request",
    "StyleTrainingConfig": "training.config",
    "StylizedMotionPipeline": "pipeline.pipeline",
    "Waypoint": "motion.waypoints",
    "denoising_loss": "training.loss",
    "export_clips": "formats.export",
    "export_motion": "formats.export",
    "find_events": "motion.events",
    "generate_clips": "pipeline.clip_set",
    "load_motion": "formats.load",
    "push_style": "styles.publishing",
    "read_manifest": "request.clips",
    "read_path": "request.readers",
    "read_timeline": "request.readers",
    "train_style": "training.style",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "ModelMixin":  # diffusers looks for it in a component's library, to learn how to load the component
        return import_module("diffusers").ModelMixin
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
