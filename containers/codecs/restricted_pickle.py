"""Unpickling that admits only NumPy arrays and plain containers.

NumPy's own constructors are never exposed: given forged arguments, they treat bytes as pointers.
Stand-ins collect the arguments, and arrays are then built from plain bytes alone.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np


class _Dtype:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcUS":
            raise pickle.UnpicklingError(f"refused an array of dtype {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    value: np.ndarray

    def __init__(self, *_placeholders: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.value = _from_buffer(data, dtype, shape, "F" if is_fortran else "C").value


def _from_buffer(
    data: Any, dtype: _Dtype, shape: Any = (), order: Any = "C", axes: Any = None
) -> _Array:
    if isinstance(data, str):  # written by Python 2
        data = data.encode("latin1")
    array = _Array()
    values = np.frombuffer(data, dtype.dtype)
    if axes is None:
        array.value = values.reshape(shape, order=order)
    else:
        array.value = values.reshape(shape).transpose(axes)
    return array


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype),
    "numpy.core.numeric._frombuffer": lambda *args: _from_buffer(*args),
    "collections.OrderedDict": OrderedDict,
    # How protocols up to 2 write bytes.
    "_codecs.encode": lambda text, _encoding: str.encode(text, "latin1"),
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if known not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"refused {module}.{name}: a pickle may hold only NumPy arrays and plain "
                "containers. Save it again as such, or as HDF5 or npz"
            )
        # A pickle can set attributes on what it is given, so it gets a throwaway.
        return lambda *args: _ALLOWED[known](*args)


def load(file: IO[bytes]) -> Any:
    return _resolve(_Unpickler(file, encoding="latin1").load())


def _resolve(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _resolve(value) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_resolve(value) for value in node]
    return node.value if isinstance(node, _Array) else node
