"""`convert_lora`: an official LoRA-MDM adapter to ours."""

import itertools
import re
import warnings
from pathlib import Path
from typing import Any

from peft import LoraConfig
from torch import Tensor

from mdm_diffusers.conversion.checkpoint import BERT_WIDTH, CREDIT, NUM_HEADS, Checkpoint, read_checkpoint
from mdm_diffusers.conversion.files import read_array, read_weights, reading
from mdm_diffusers.files import PathLike, as_path, check_output_folder
from mdm_diffusers.hub.cards import CARD_NAME
from mdm_diffusers.motion.features import NUM_FEATURES
from mdm_diffusers.pipeline.pipeline import StylizedMotionPipeline
from mdm_diffusers.styles.adapter_file import WEIGHT_NAME, StyleAdapter, describe_base
from mdm_diffusers.styles.cards import write_style_card
from mdm_diffusers.styles.lora import check_fit

_TOKENS = ("sks", "hta", "oue", "asar", "nips")
_STOCK_VOCABULARY = 30522
_USUAL_BASE = "mdm-humanml3d"  # what the card calls a base that it is not told of, as the docs do
_ALL_LAYERS, _ONE_LAYER = "seqTransDecoder.module.layers.{}.", "seqTransDecoder.layers.{}.module."
_ATTENTIONS = {"self_attn": "self_attn", "multihead_attn": "cross_attn"}


def convert_lora(
    checkpoint: PathLike,
    token_embeddings: PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write an adapter folder, whose tokens are its styles' names in lower case, and return it.

    Args:
        checkpoint: A file such as model000004000.pt, with its args.json beside it.
        token_embeddings: The official extended_bert folder, or a .npy of its word embeddings or their last five rows.
        output: The adapter's folder.
        model: The converted base that it was trained on, to check it against and to record.
        overwrite: Replace an adapter in that folder.
    """
    path, output = as_path(checkpoint), as_path(output)
    check_output_folder(output, (WEIGHT_NAME, CARD_NAME), overwrite)
    official = read_checkpoint(path, lora=True)
    base = None if model is None else StylizedMotionPipeline.from_pretrained(model).transformer
    embeddings = _read_tokens(as_path(token_embeddings), BERT_WIDTH if base is None else base.config.text_dim)
    with reading(path):
        factors, architecture = _factors(official)
        adapter = StyleAdapter(factors, dict(zip(_styles(official), embeddings, strict=False)), architecture)
        if base is not None:
            check_fit(base, adapter, LoraConfig(**adapter.lora_config))
            adapter = StyleAdapter(factors, adapter.tokens, describe_base(base))
    facts = {
        "Source": f"converted from the LoRA-MDM checkpoint {path.name}",
        "Official tokens": ", ".join(map("{} is {}".format, adapter.tokens, _TOKENS)),
    }
    if (mask := official.args.get("inpainting_mask")) == "root_horizontal":
        facts["Trajectory"] = 'fine-tuned for trajectory control: use it with `path=` or `keep="trajectory"`'
    if mask:
        warnings.warn(f"{path} was trained with its {mask} features given, and may be poor without.", stacklevel=2)
    adapter.save(output / WEIGHT_NAME)
    write_style_card(output, adapter, model=str(model or _USUAL_BASE), license="other", facts=facts, credit=CREDIT)
    return output


def _styles(official: Checkpoint) -> list[str]:
    styles = official.args.get("styles")
    names = [str(style).lower() for style in styles] if isinstance(styles, list) else []
    if not 1 <= len(set(names)) == len(names) <= len(_TOKENS):
        raise ValueError(
            f"its args.json has styles {styles!r}. List 1 to {len(_TOKENS)} different ones, in the order of training"
        )
    return names


def _read_tokens(path: Path, width: int) -> Tensor:
    """The embeddings (5, width) of the official tokens."""
    if path.is_dir():
        files = [path / name for name in ("model.safetensors", "pytorch_model.bin") if (path / name).is_file()]
        if not files:
            raise FileNotFoundError(f"{path} has no model.safetensors or pytorch_model.bin. Name extended_bert.")
        path = files[0]
    with reading(path):
        cure = "Use the extended_bert folder that the adapter was trained with"
        if path.suffix.lower() == ".npy":
            table = read_array(path)
        else:
            tables = [value for key, value in read_weights(path).items() if str(key).endswith("word_embeddings.weight")]
            if not tables or not isinstance(table := tables[0], Tensor):
                raise ValueError(f"it has no word embeddings. {cure}")
        if table.shape == (_STOCK_VOCABULARY, width):
            raise ValueError(f"it is the stock DistilBERT, without the style tokens. {cure}")
        if table.shape not in (shapes := [(extra + len(_TOKENS), width) for extra in (0, _STOCK_VOCABULARY)]):
            raise ValueError(f"its embeddings are {tuple(table.shape)}, not {shapes[0]} or {shapes[1]}. {cure}")
        if not (rows := table[-len(_TOKENS) :].detach().float()).isfinite().all():
            raise ValueError(f"it holds a value that is not finite. {cure}")
    return rows


def _factors(official: Checkpoint) -> tuple[dict[str, tuple[Tensor, Tensor]], dict[str, Any]]:
    """Each layer's A and B, and what they tell of the base's architecture."""
    keys = [key for key in official.weights if not key.endswith(".q_zero")]
    layers = sorted({int(match[1]) for key in keys if (match := re.search(r"\.layers\.(\d+)\.", key))}) or [0]
    is_whole = any(key.startswith("seqTransDecoder.module.") for key in keys)
    has_q, has_ff = (any(part in key for key in keys) for part in (".q_", ".linear"))

    factors, unused = {}, set(keys)

    def take(*names: str) -> list[Tensor]:
        unused.difference_update(names)
        return [official.weight(name) for name in names]

    for layer in range(len(layers)) if is_whole else layers:
        prefix = (_ALL_LAYERS if is_whole else _ONE_LAYER).format(layer)
        for (theirs, ours), part in itertools.product(_ATTENTIONS.items(), "kvo" + "q" * has_q):
            down, up = take(*(f"{prefix}{theirs}.lora_module.{part}_{end}.weight" for end in ("in", "out")))
            if part == "o":
                factors[f"layers.{layer}.{ours}.to_out"] = down, up
            else:  # the official code adds these updates transposed
                factors[f"layers.{layer}.{ours}.to_{part}"] = up.T, down.T
        for linear in ("linear1", "linear2") * has_ff:
            down, up = take(*(f"{prefix}{linear}.lora_module.{end}_proj" for end in ("in", "out")))
            factors[f"layers.{layer}.{linear}"] = down.T, up.T
    if unused:
        raise ValueError(f"its weight {min(unused)} is unknown. Use an adapter from the unchanged official code")

    rank, width = factors[f"layers.{layers[0]}.self_attn.to_k"][0].shape
    official.check_agrees(lora_rank=rank, latent_dim=width, no_lora_q=not has_q, lora_ff=has_ff)
    if not is_whole:
        official.check_agrees(lora_layer=layers[0])
    architecture = {"num_features": NUM_FEATURES, "latent_dim": width, "num_heads": NUM_HEADS, "frames_per_token": 1}
    if is_whole:
        official.check_agrees(layers=len(layers))
    if is_whole or "layers" in official.args:
        architecture["num_layers"] = official.args.get("layers", len(layers))
    if has_ff:
        architecture["ff_size"] = len(factors[f"layers.{layers[0]}.linear1"][1])
    return factors, architecture
