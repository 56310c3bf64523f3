"""What the trainer needs to know of a batch, whatever its structure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from containers import torch_bridge
from containers.keys import INFO


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) and leaf.ndim > 0


def _leaves(batch: Any) -> list[Any]:
    is_foreign = isinstance(batch, Mapping) and _pytree.tree_is_leaf(batch)
    return _pytree.tree_leaves(dict(batch) if is_foreign else batch)


def size_of(batch: Any) -> int:
    """The rows of its first array, or else 1."""
    return next((len(leaf) for leaf in _leaves(batch) if _has_rows(leaf)), 1)


def rows(batch: Any, start: int, stop: int) -> Any:
    size = size_of(batch)

    def is_column(leaf: Any) -> bool:
        is_texts = isinstance(leaf, list | tuple) and all(isinstance(x, str) for x in leaf)
        return (_has_rows(leaf) or is_texts) and len(leaf) == size

    return _pytree.tree_map(
        lambda x: x[start:stop] if is_column(x) else x, batch, is_leaf=is_column
    )


def on_device(batch: Any, device: torch.device) -> Any:
    """Arrays on the host go to the device; tensors that are on another one stay there."""

    def must_move(leaf: Any) -> bool:
        is_behind = isinstance(leaf, torch.Tensor) and leaf.is_cpu and device.type != "cpu"
        return is_behind or isinstance(leaf, np.ndarray)

    if not any(map(must_move, _leaves(batch))):
        return batch
    move = torch_bridge.to_tensor
    return _pytree.tree_map(lambda x: move(x, device) if must_move(x) else x, batch)


def _info(batch: Any) -> Mapping[str, Any]:
    return batch.get(INFO, {}) if isinstance(batch, Mapping) else {}


def without_repeats(batch: Any) -> tuple[Any, int]:
    """And its size. A batch of only repeats stays, so that all ranks step, and has size 0."""
    size = size_of(batch) - int(
        _info(batch)["is_repeat"].sum() if "is_repeat" in _info(batch) else 0
    )
    return rows(batch, 0, size) if 0 < size < size_of(batch) else batch, size


def describe(batches: tuple[Any, ...]) -> str:
    """The windows in them, for an error."""
    pairs = [
        pair
        for info in map(_info, batches)
        if "sequence" in info
        for pair in zip(info["sequence"].tolist(), info["frame"].tolist(), strict=True)
    ]
    return f"; the batch's windows, as (sequence, frame), are {str(pairs)[1:-1]}" if pairs else ""
