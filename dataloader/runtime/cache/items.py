"""How an item that a function made lies in a row of the cache.

It is pickled, so a hit has exactly the types of a miss. If its leaves are like those of the cache's
first item, they lie ahead of the pickle in fixed places, from which many rows are copied at once:

    where the item's pickle starts | numbers | a pickle of the texts | the item without those
"""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from containers.leaves import is_tensor, plain_array, torch_bridge
from containers.schema import TEXT, Arrays, byte_size, copy_rows, field_of
from dataloader.graph.pickling import pickled
from dataloader.graph.trees import copy_arrays, fits_container, map_leaves

_HEAD = 8


@dataclass(frozen=True)
class _Ahead:
    """Stands in the pickle for a tensor or a text, as `...` does for an array of numbers."""

    text_type: type[str] | None = None
    strides: tuple[int, ...] = ()


class RowFormat:
    def __init__(self, first: Any) -> None:
        leaves, self._form = _leaves_and_form(first)
        self.fields = {key: field_of(leaf) for key, leaf in leaves.items()}
        self.fits_container = bool(leaves) and fits_container(first)
        self._places, self._end = dict[str, slice](), _HEAD
        for key, field in self.fields.items():
            if field.dtype != TEXT:
                self._places[key] = slice(self._end, self._end + byte_size(field))
                self._end += byte_size(field)

    def dump(self, item: Any, room: float) -> np.ndarray:
        """The row's bytes. They exceed `room` only if a mere pickle does."""

        def taken_out(key: str, leaf: Any) -> Any:
            if key in texts:
                is_whole = type(leaf) in (str, np.str_) and len(leaf) == len(texts[key])
                return _Ahead(text_type=type(leaf)) if is_whole else leaf
            if type(leaf) is np.ndarray:
                return ...
            return _Ahead(strides=leaf.stride()) if is_tensor(leaf) else leaf

        item = copy_arrays(item)  # as a miss has it: plain dicts, and arrays in C order
        leaves, form = _leaves_and_form(item) if self.fields else ({}, None)
        if leaves and form == self._form:
            texts = {key: leaf.tolist() for key, leaf in leaves.items() if key not in self._places}
            numbers = [leaves[key].tobytes() for key in self._places]
            row = _row([*numbers, pickle.dumps(texts)], map_leaves(taken_out, item))
            if len(row) <= room:
                return row
        return _row([], item)

    def load(self, row: np.ndarray) -> Any:
        def put_back(key: str, leaf: Any) -> Any:
            if leaf is not ... and type(leaf) is not _Ahead:
                return leaf
            if leaf is not ... and leaf.text_type:
                return leaf.text_type(texts[key])
            field = self.fields[key]
            array = np.ndarray(field.shape, field.dtype, row, self._places[key].start)
            return array.copy() if leaf is ... else torch_bridge().tensor_of(array, leaf.strides)

        start = int.from_bytes(row.data[:_HEAD], "little")
        item = pickle.loads(row.data[start:])  # which ignores the rest of the row
        if start == _HEAD:
            return item
        texts = pickle.loads(row.data[self._end :])
        return map_leaves(put_back, item)

    def have_columns(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Which of these rows can be given to `copy`. A row of -1 cannot."""
        return (rows >= 0) & (table[:, :_HEAD].view("<i8")[rows, 0] > _HEAD)

    def copy(self, table: np.ndarray, rows: np.ndarray, out: Arrays, targets: np.ndarray) -> None:
        assert self.have_columns(table, rows).all()
        for key in out.keys() & self._places.keys():
            field = self.fields[key]
            column = table[:, self._places[key]].view(field.dtype)
            copy_rows(column.reshape(len(table), *field.shape), rows, out[key], targets)
        if text_keys := out.keys() - self._places.keys():
            for row, target in zip(rows.tolist(), targets.tolist(), strict=True):
                texts = pickle.loads(table[row, self._end :].data)
                for key in text_keys:
                    out[key][target] = texts[key]


unpickle_format: Callable[[bytes], RowFormat] = lru_cache(pickle.loads)


def _row(ahead: list[bytes], item: Any) -> np.ndarray:
    start = (_HEAD + sum(map(len, ahead))).to_bytes(_HEAD, "little")
    return np.frombuffer(b"".join([start, *ahead, pickled(item)]), np.uint8)


def _leaves_and_form(item: Any) -> tuple[Arrays, Any]:
    """The leaves by path, or none unless all are numbers or text; and what like items share."""
    pairs: list[tuple[str, np.ndarray | None]] = []
    hollow = map_leaves(lambda path, leaf: pairs.append((path, _as_column(leaf))), item)
    leaves = {path: array for path, array in pairs if array is not None}
    kinds = [(a.shape, "U" if a.dtype.kind == "U" else a.dtype.str) for a in leaves.values()]
    return leaves if len(leaves) == len(pairs) else {}, (_nesting(hollow), kinds)


def _nesting(tree: Any) -> Any:
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        return [(name, _nesting(branch)) for name, branch in tree.items()]
    return tuple(map(_nesting, tree))


def _as_column(leaf: Any) -> np.ndarray | None:
    if type(leaf) not in (np.ndarray, bool, int, float, str) and not isinstance(leaf, np.generic):
        leaf = plain_array(leaf)
    array = np.asarray(leaf)
    return array if array.dtype.kind in "biufcU" and array.dtype.isnative and array.size else None
