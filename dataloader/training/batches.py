"""What the trainer needs to know of a batch, whatever its structure."""

import copy
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from containers import torch_bridge
from containers.keys import INFO


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) and leaf.ndim > 0


def _is_plain_list(part: Any) -> bool:
    """Such as token ids, which are slow to visit one by one and hold no array."""
    if type(part) is not list:
        return False
    return set(map(type, part)) <= {int, float, bool, str} or all(map(_is_plain_list, part))


def _leaves(batch: Any, is_leaf: Callable[[Any], bool] = _is_plain_list) -> Iterator[Any]:
    """torch takes a mapping that it does not know, such as a tokenizer's output, for a leaf."""
    for leaf in _pytree.tree_leaves(batch, is_leaf):
        yield from _leaves(dict(leaf), is_leaf) if isinstance(leaf, Mapping) else [leaf]


def _map(fn: Callable[[Any], Any], batch: Any, where: Callable[[Any], bool]) -> Any:
    def apply(leaf: Any) -> Any:
        if not isinstance(leaf, Mapping):
            return fn(leaf) if where(leaf) else leaf
        items = _map(fn, dict(leaf), where)
        if not isinstance(leaf, dict | UserDict):  # a copy of another kind may share its items
            return items
        (same_kind := copy.copy(leaf)).update(items)
        return same_kind

    return _pytree.tree_map(apply, batch, is_leaf=where)


def _first_shape(batch: Any) -> tuple[int, ...]:
    return next((tuple(leaf.shape) for leaf in _leaves(batch) if _has_rows(leaf)), (1,))


def size_of(batch: Any) -> int:
    """The rows of its first array, or else 1. One of ours may have been turned to `[T, B]`."""
    shape = _first_shape(batch)
    is_time_first = shape[1::-1] == getattr(_info(batch).get("is_pad"), "shape", None)
    return shape[len(shape) > 1 and is_time_first]


def _check_first_axis(batch: Any, windows: int) -> None:
    if (found := _first_shape(batch)[0]) != windows:
        raise ValueError(
            f"a batch of {windows} windows must be cut, to leave out those that even out the ranks "
            f"or to fit the memory, but its first array has {found} rows. Keep the windows on the "
            "first axis, and reshape or transpose in the step function"
        )


def rows(batch: Any, start: int, stop: int) -> Any:
    _check_first_axis(batch, size := size_of(batch))

    def is_inner_list(part: Any) -> bool:
        return type(part) in (list, tuple) and part is not batch

    beside_lists = {len(leaf) for leaf in _leaves(batch, is_inner_list) if _has_rows(leaf)}

    def is_column(part: Any) -> bool:
        if not is_inner_list(part):
            return _has_rows(part) and len(part) == size
        if not (counts := {len(leaf) for leaf in _leaves(part) if _has_rows(leaf)}):
            return len(part) == size
        if counts != {size} or size not in beside_lists or len(part) == size:
            raise ValueError(
                f"a batch must be cut, but it holds a list of {len(part)} items with arrays, which "
                "may be its samples or its fields. Stack samples, and put fields in a dict"
            )
        return False

    return _map(lambda column: column[start:stop], batch, is_column)


def on_device(batch: Any, device: torch.device) -> Any:
    """Arrays on the host go to the device; tensors that are on another one stay there."""

    def must_move(leaf: Any) -> bool:
        is_behind = isinstance(leaf, torch.Tensor) and leaf.is_cpu and device.type != "cpu"
        return is_behind or isinstance(leaf, np.ndarray)

    if not any(map(must_move, _leaves(batch))):
        return batch

    def move(leaf: Any) -> Any:
        return torch_bridge.to_tensor(leaf, device) if must_move(leaf) else leaf

    return _map(move, batch, lambda part: must_move(part) or _is_plain_list(part))


def _info(batch: Any) -> Mapping[str, Any]:
    return batch.get(INFO, {}) if isinstance(batch, Mapping) else {}


def without_repeats(batch: Any) -> tuple[Any, int]:
    """And its size. A batch of only repeats stays, so that all ranks step, and has size 0."""
    flags = _info(batch).get("is_repeat")
    if flags is None or not (repeats := int(flags.sum())):
        return batch, size_of(batch)
    if size := len(flags) - repeats:
        _check_first_axis(batch, len(flags))
    return rows(batch, 0, size) if size else batch, size


def describe(batches: tuple[Any, ...]) -> str:
    """The windows in them, for an error."""
    pairs = [
        pair
        for info in map(_info, batches)
        if "sequence" in info
        for pair in zip(info["sequence"].tolist(), info["frame"].tolist(), strict=True)
    ]
    return f"; the batch's windows, as (sequence, frame), are {str(pairs)[1:-1]}" if pairs else ""
