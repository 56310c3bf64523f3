"""Indexables whose `[]` is known to run no user's code, so that it can be done a quicker way."""

import sys
from typing import Any

import numpy as np

from containers.leaves import plain_array
from containers.schema import Arrays


def _is_torchs(data: Any, name: str) -> bool:
    """Not for a subclass, which may have its own `[]`."""
    return type(data) is getattr(sys.modules.get("torch.utils.data"), name, None)


def never_draws(data: Any) -> bool:
    """Not of a list, whose items may be lazy, and draw when they are looked into."""
    if _is_torchs(data, "Subset"):
        is_listed = type(data.indices) in (list, tuple) or never_draws(data.indices)
        return is_listed and never_draws(data.dataset)
    return type(data) is range or _columns(data) is not None


def in_columns(data: Any, positions: np.ndarray) -> tuple[Arrays, np.ndarray] | None:
    """An array of numbers for the path of each leaf, and the rows of those items in them."""
    if _is_torchs(data, "Subset") and never_draws(data):
        found = [data.indices[position] for position in positions.tolist()]
        are_numbers = all(type(each) in (int, np.int64) for each in found)
        return in_columns(data.dataset, np.array(found)) if are_numbers else None
    if not (columns := _columns(data)):
        return None
    is_inside = positions.min() >= 0 and positions.max() < min(map(len, columns.values()))
    return (columns, positions) if is_inside else None


def _columns(data: Any) -> Arrays | None:
    leaves = enumerate(data.tensors) if _is_torchs(data, "TensorDataset") else [("", data)]
    columns = {}
    for path, leaf in leaves:
        array = leaf if type(leaf) is np.ndarray else plain_array(leaf)
        if array is None or array.dtype.kind not in "biufc":
            return None
        columns[str(path)] = array
    return columns
