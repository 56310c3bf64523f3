"""The shape and type of each leaf, and arrays made to match."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

TEXT = np.dtype(str)
Arrays = dict[str, np.ndarray]

_MANY = 256  # rows or cells, from which a shortcut gains more than setting it up costs


@dataclass(frozen=True, init=False)
class Field:
    """The shape and dtype of one leaf of one frame. Text of any length has dtype `str`."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, shape: Any, dtype: DTypeLike) -> None:
        kind = np.dtype(dtype)
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        object.__setattr__(self, "dtype", TEXT if kind.kind in "UT" else kind.newbyteorder("="))

    def __str__(self) -> str:
        return f"{'str' if self.dtype == TEXT else self.dtype}{list(self.shape)}"


class Schema(dict[str, Field]):
    """Keys that only some frames have are `partial`: they can be looked up, but are not listed."""

    def __init__(self, fields: Mapping[str, Field], partial: Collection[str] = ()) -> None:
        super().__init__({key: field for key, field in fields.items() if key not in partial})
        self.partial = {key: field for key, field in fields.items() if key in partial}

    def __missing__(self, key: str) -> Field:
        return self.partial[key]


def field_of(array: np.ndarray) -> Field:
    is_text = array.dtype == object and all(isinstance(value, str) for value in array.flat)
    return Field(array.shape, TEXT if is_text else array.dtype)


def is_numeric(field: Field) -> bool:
    """Whether values have a fixed size, so that they can lie in shared memory."""
    return field.dtype.kind not in "UOS"


def byte_size(field: Field) -> int:
    return math.prod(field.shape) * field.dtype.itemsize if is_numeric(field) else 0


def allocate(fields: Mapping[str, Field], rows: int) -> Arrays:
    """Uninitialised arrays. Text is held as objects, since a fixed width would cut it."""
    return {
        key: np.empty((rows, *field.shape), field.dtype if is_numeric(field) else object)
        for key, field in fields.items()
    }


def finish_text(value: Any, field: Field) -> Any:
    """Turn a filled array of `allocate` into what users get."""
    if not (field.dtype == TEXT and isinstance(value, np.ndarray)):
        return value
    if value.dtype != object or value.size < _MANY:
        return value.astype(str)
    # Converting is slow, and the frames of a window mostly have the same text.
    cells = value.ravel()
    starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
    return cells[starts].astype(str).repeat(np.diff(starts, append=len(cells))).reshape(value.shape)


def shared(texts: list[str]) -> list[str]:
    """Equal ones become one object, which takes memory once, and which a worker sends once."""
    return list(map(dict[str, str]().setdefault, texts, texts))


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert to `dtype`. Floats may be rounded; any other change of value is a ValueError."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype, copy=False)
        changed = np.isinf(result) != np.isinf(values) if dtype.kind == "f" else result != values
    if changed.any():
        raise ValueError(f"{values[changed].flat[0]} does not fit {dtype}")
    return result


def gather(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[...] = source[rows]` for valid rows, without the copy in between."""
    if source.dtype == out.dtype and source.flags.c_contiguous:
        source.take(rows, axis=0, out=out, mode="clip")  # the default mode copies to check bounds
    else:
        out[...] = source[rows]


def is_consecutive(rows: np.ndarray) -> bool:
    """Whether there are rows, and each follows the one before."""
    count = len(rows)
    return count == 1 or bool(
        count and rows[-1] - rows[0] == count - 1 and (count == 2 or (rows[1:] > rows[:-1]).all())
    )


def scatter(values: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
    """`out[rows] = values`. NumPy is slow at this unless a row is one element."""
    is_alike = values.dtype == out.dtype and values.shape == (len(rows), *out.shape[1:])
    if is_consecutive(rows):
        out[rows[0] : rows[-1] + 1] = values
    elif is_alike and values.size > len(rows) >= _MANY and _is_dense(values) and _is_dense(out):
        row = np.dtype((np.void, out[:1].nbytes))
        out.reshape(-1).view(row).put(rows, values.reshape(-1).view(row))
    else:
        out[rows] = values


def _is_dense(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and not array.dtype.hasobject


def copy_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray, targets: np.ndarray) -> None:
    """`out[targets] = source[rows]` for at least one row, by the quickest way."""
    is_small = source[:1].nbytes < 4096
    if is_consecutive(targets) and (is_small or source.flags.c_contiguous):
        gather(source, rows, out[targets[0] : targets[-1] + 1])
    elif is_small:
        scatter(source.take(rows, axis=0) if _is_dense(source) else source[rows], out, targets)
    else:  # for large rows a loop is cheaper than the copy in between
        for row, target in zip(rows.tolist(), targets.tolist(), strict=True):
            out[target] = source[row]
