"""An official checkpoint: its tensors, the args.json beside it, and the variants of MDM that are refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from mdm_diffusers.conversion.files import read_json, read_weights, reading

NUM_HEADS = 4  # never recorded
BERT_WIDTH = 768
CREDIT = (
    "MDM is by Tevet et al. (arXiv:2209.14916) and LoRA-MDM by Sawdayee et al. (arXiv:2503.19557). "
    "The terms of the original checkpoint, and of the data that it was trained on, still apply."
)
# What the official code assumes for a field that args.json lacks.
DEFAULTS: dict[str, Any] = {
    "arch": "trans_enc", "text_encoder_type": "clip", "dataset": "humanml", "diffusion_steps": 1000,
    "noise_schedule": "cosine", "sigma_small": True, "cond_mask_prob": 0.1, "mask_frames": False, "use_ema": False,
    "emb_before_mask": False, "emb_trans_dec": False, "unconstrained": False, "context_len": 0, "pred_len": 0,
    "multi_target_cond": False,
}  # fmt: skip
_SUPPORTED: dict[str, list[Any]] = {
    "arch": ["trans_dec"], "text_encoder_type": ["bert"], "dataset": ["humanml", "100style"], "emb_trans_dec": [False],
    "unconstrained": [False], "context_len": [0], "pred_len": [0], "multi_target_cond": [False],
}  # fmt: skip
_VARIANT_NAMES = {
    "trans_enc": "a transformer encoder", "gru": "a GRU", "clip": "CLIP", "kit": "the KIT skeleton",
    "humanact12": "action labels", "uestc": "action labels", "emb_trans_dec": "a condition token",
    "unconstrained": "no text", "context_len": "prefix completion", "pred_len": "prefix completion",
    "multi_target_cond": "joint targets",
}  # fmt: skip


@dataclass(frozen=True)
class Checkpoint:
    """`weights` are in float32; `args` holds only the fields that args.json has."""

    weights: dict[str, Tensor]
    args: dict[str, Any]

    def setting(self, name: str) -> Any:
        return self.args.get(name, DEFAULTS[name])

    def weight(self, key: str, ndim: int = 2) -> Tensor:
        if key not in self.weights or self.weights[key].ndim != ndim:
            raise ValueError(f"its weight {key} is missing or misshapen. Use the file as it was published")
        return self.weights[key]

    def check_agrees(self, **found: Any) -> None:
        """Refuse an args.json that contradicts the tensors: its other settings would be wrong too, unnoticed."""
        for name, value in found.items():
            if self.args.get(name, value) != value:
                raise ValueError(
                    f"its weights have {name} {value}, but args.json says {self.args[name]}. "
                    "Use the args.json that came with it"
                )


def read_checkpoint(path: Path, *, lora: bool) -> Checkpoint:
    """Read an adapter or a base model, with its averaged weights if it was trained with `use_ema`."""
    with reading(path):
        content = read_weights(path)
    args = _read_args(path.with_name("args.json"))
    with reading(path):
        state = content.get("model_avg") if args.get("use_ema") else None
        state = state or content.get("model", content)
        if not isinstance(state, dict) or not state or not all(map(_is_named_tensor, state.items())):
            raise ValueError("it holds no model weights. Name a file such as model000500000.pt")
        if any(".lora_module." in key for key in state) != lora:
            kind, command = ("not a LoRA", "model") if lora else ("a LoRA", "lora")
            raise ValueError(f"it is {kind} adapter. Use `mdm convert {command}`")
        _check_variant(args if lora else DEFAULTS | args)  # an adapter's variant is its base's, which is checked
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise ValueError("it holds a value that is not finite. Use an earlier checkpoint")
    return Checkpoint({key: tensor.detach().float() for key, tensor in state.items()}, args)


def _is_named_tensor(item: tuple[Any, Any]) -> bool:
    return isinstance(item[0], str) and isinstance(item[1], Tensor)


def _read_args(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Put the args.json that came with the checkpoint beside it.")
    with reading(path):
        args = {name: value for name, value in read_json(path).items() if value is not None}
        for name, default in DEFAULTS.items():
            if not isinstance(args.get(name, default), str if isinstance(default, str) else int | type(default)):
                raise ValueError(f"{name} is {args[name]!r}, not a value like {default!r}. Copy or download it again")
    return args


def _check_variant(args: Mapping[str, Any]) -> None:
    unsupported = [
        f"{_VARIANT_NAMES.get(args[name]) or _VARIANT_NAMES.get(name, 'an unknown option')} ({name} {args[name]})"
        for name, values in _SUPPORTED.items()
        if name in args and args[name] not in values
    ]
    if unsupported:
        raise ValueError(
            f"by its args.json, it is an MDM variant with {' and '.join(unsupported)}. "
            "Use a HumanML3D checkpoint trained with --arch trans_dec --text_encoder_type bert"
        )
