"""Reading the official files without running pickled code."""

import json
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that there is such a file, and name it in any `ValueError`, which gives the cause and the cure."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot convert {path}: {error}.") from None


def read_weights(path: Path) -> dict[str, Any]:
    """The dictionary in a `torch.save` or safetensors file."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch comments on the pickle protocol of foreign files
            content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise ValueError("it holds pickled code, which is never run. Use a file of tensors alone") from None
        raise ValueError("it is not a whole file of weights. Unzip, copy or download it again") from None
    if not isinstance(content, dict):
        raise ValueError("it holds no named weights. Use the file as it was published")
    return content


def read_array(path: Path) -> Tensor:
    """The numbers in a .npy file."""
    try:
        with path.open("rb") as file:
            return torch.from_numpy(np.lib.format.read_array(file, allow_pickle=False).astype(np.float32))
    except (ValueError, TypeError):
        raise ValueError("it is not a whole .npy array of numbers. Copy or download it again") from None


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file."""
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise ValueError("it is not a whole JSON object. Copy or download it again") from None
