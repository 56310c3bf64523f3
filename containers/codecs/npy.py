"""NumPy's files. np.load parses every header anew, which takes longer than copying the values."""

import io
import math
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import magic, read_array_header_1_0

_USUAL = magic(1, 0)  # the later versions are only for tables with many or non-Latin columns


def load(data: bytes, only: Collection[str] = ()) -> np.ndarray | dict[str, Any]:
    """An array, or an archive's by name: those in `only`, if it has them. They may be read-only."""
    if (array := _viewed(data)) is not None:
        return array
    if isinstance(found := np.load(io.BytesIO(data), allow_pickle=False), np.ndarray):
        return found
    names = only if only and set(only) <= set(found) else found
    members = set(found.zip.namelist())

    def member(name: str) -> Any:
        is_plain = f"{name}.npy" in members and name not in members
        array = _viewed(found.zip.read(f"{name}.npy")) if is_plain else None
        return found[name] if array is None else array

    return {name: member(name) for name in names}


def _viewed(data: bytes) -> np.ndarray | None:
    """None for what is rare or cut short: NumPy judges that."""
    start = 10 + int.from_bytes(data[8:10], "little")
    if not data.startswith(_USUAL):
        return None
    shape, is_fortran, dtype = _header(data[8:start])
    is_whole = min(shape, default=1) > 0 and len(data) == start + math.prod(shape) * dtype.itemsize
    if not (is_whole and dtype.kind in "biufc"):
        return None
    return np.ndarray(shape, dtype, data, start, order="F" if is_fortran else "C")


@lru_cache(256)
def _header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return read_array_header_1_0(io.BytesIO(data))
