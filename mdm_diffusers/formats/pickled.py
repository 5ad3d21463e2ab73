"""Reading a pickled dictionary of arrays, such as MDM's `results.npy`, without running anything that it names.

The names that NumPy's own pickles hold lead to inert stand-ins, which only keep their arguments. Any other is refused.
"""

import pickle
from typing import IO, Any

import numpy as np


class _Recorded:
    """A call that was not made."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Recorded]:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype", "scalar"):
            return _Recorded
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def read_pickled_arrays(file: IO[bytes]) -> dict[str, Any]:
    """The numeric arrays and plain values of the dictionary that `numpy.save` pickled. `file` is past the header."""
    try:
        (contents,) = _InertUnpickler(file).load().state[-1]
        return {key: _array(value) if isinstance(value, _Recorded) else value for key, value in contents.items()}
    except (pickle.UnpicklingError, EOFError, MemoryError, LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"it is a pickle, but not a dictionary of NumPy arrays ({error}). "
            "Where it was made, save the joints alone with numpy.save, as (frames, 22, 3)"
        ) from None


def _array(recorded: _Recorded) -> np.ndarray | None:
    if recorded.state is None:  # a scalar
        return None
    _, shape, dtype, is_fortran, data = recorded.state
    if dtype.arguments[0][0] not in "fiu":
        return None
    return np.frombuffer(data, dtype.state[1] + dtype.arguments[0]).reshape(shape, order="F" if is_fortran else "C")
