"""A user's frame as arrays of the data set's types."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from containers import leaves
from containers.container import Container
from containers.formats.per_frame.columns import needs_float64
from containers.schema import TEXT, Arrays, Field, cast, field_of


def to_arrays(frame: Mapping[str, Any]) -> tuple[Arrays, set[str]]:
    """Copies of the leaves, and the keys of those that have a dtype, as Python's numbers do not."""
    arrays, is_typed = {}, set()
    for key, leaf in Container(_boxed(frame)).flatten().items():
        if np.ma.is_masked(leaf.value):
            raise ValueError(f"{key!r} is a masked array; store its mask under a key of its own")
        if isinstance(leaf.value, str) and leaf.value.endswith("\0"):
            raise ValueError(f"{key!r} ends in a zero character, which NumPy's text drops")
        value = np.array(leaves.to_device(leaves.as_leaf(leaf.value, key), None, key))
        if (field := field_of(value)).dtype != TEXT:
            value = value.astype(field.dtype, copy=False)  # to this machine's byte order
        elif (
            isinstance(leaf.value, list | tuple) and field_of(np.array(leaf.value, object)) != field
        ):
            raise ValueError(f"{key!r} mixes text and numbers")
        arrays[key] = value
        is_typed |= {key} if hasattr(leaf.value, "dtype") else set()
    return arrays, is_typed


class _Box:
    """Keeps Container from turning a list into an array, whose dtype would seem the user's."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _boxed(tree: Any) -> Any:
    return {k: _boxed(v) for k, v in tree.items()} if isinstance(tree, Mapping) else _Box(tree)


def conform(values: Arrays, is_typed: set[str], schema: Mapping[str, Field]) -> Arrays:
    for key in values.keys() - schema.keys():
        raise ValueError(f"it has {key!r}, which the data set lacks; that has {', '.join(schema)}")
    for key, field in schema.items():
        if key not in values:
            raise ValueError(f"it lacks {key!r}")
        if (found := field_of(values[key])) == field:
            continue
        are_numbers = found.dtype.kind in "biuf" and field.dtype.kind in "biufc"
        if key in is_typed or found.shape != field.shape or not are_numbers:
            raise ValueError(f"{key!r} is {found}, but {field} in the data set")
        try:
            values[key] = _convert(values[key], field.dtype)
        except ValueError as error:
            raise ValueError(
                f"in {key!r}, {error}, the type that its first frame gave it"
            ) from None
    return values


def _convert(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounds only as far as reading JSON would: to float32, and never a time stamp."""
    result = cast(values, dtype)
    rounded = values[(result.real.astype(values.dtype) != values) & np.isfinite(values)]
    if rounded.size and (dtype.itemsize < 4 or needs_float64(rounded)):
        raise ValueError(f"{rounded.flat[np.abs(rounded).argmax()]} would be rounded by {dtype}")
    return result
