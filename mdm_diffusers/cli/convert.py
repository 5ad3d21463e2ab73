"""`mdm convert model` and `mdm convert lora`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import tyro

from mdm_diffusers.bundled import DEFAULT_TEXT_ENCODER


def _model(
    checkpoint: Path,
    /,
    mean: Path,
    std: Path,
    output: Path,
    name: str | None = None,
    text_encoder: str = DEFAULT_TEXT_ENCODER,
    overwrite: bool = False,
) -> None:
    """Turn an official MDM checkpoint into a pipeline folder.

    Args:
        checkpoint: A file such as model000500000.pt, with its args.json beside it.
        mean: HumanML3D's Mean.npy.
        std: HumanML3D's Std.npy.
        output: The folder to write.
        name: The model's name, which adapters record; by default the output folder's.
        text_encoder: Hub id or folder of the DistilBERT that the pipeline loads.
        overwrite: Replace a pipeline in the output folder.
    """
    from mdm_diffusers.conversion.model import convert_model

    convert_model(checkpoint, mean, std, output, name=name, text_encoder=text_encoder, overwrite=overwrite)
    print(f"Wrote {output}", file=sys.stderr)


def _lora(
    checkpoint: Path, /, token_embeddings: Path, output: Path, model: str | None = None, overwrite: bool = False
) -> None:
    """Turn an official LoRA-MDM checkpoint into an adapter folder.

    Args:
        checkpoint: A file such as model000004000.pt, with its args.json beside it.
        token_embeddings: The official extended_bert folder, or a .npy of its word embeddings or their last five rows.
        output: The folder to write.
        model: The converted base that it was trained on, to check it against and to record.
        overwrite: Replace an adapter in the output folder.
    """
    from mdm_diffusers.conversion.lora import convert_lora

    convert_lora(checkpoint, token_embeddings, output, model=model, overwrite=overwrite)
    print(f"Wrote {output}", file=sys.stderr)


_Model = Annotated[Any, tyro.conf.subcommand("model", constructor=_model)]
_Lora = Annotated[Any, tyro.conf.subcommand("lora", constructor=_lora)]


def convert(kind: Annotated[_Model | _Lora, tyro.conf.arg(name="")]) -> None:
    """Convert an official MDM model or LoRA-MDM adapter."""  # tyro has run the subcommand, to build `kind`
