"""The leaves of a graph."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from containers import SequenceIndexMap
from containers.errors import is_from_pillow, mark_damaged
from containers.schema import Arrays, Field, allocate, copy_rows
from containers.store import FormatStore
from dataloader.graph import plain_data
from dataloader.graph.hashing import digest, mix
from dataloader.graph.node import Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.seeding import seed_globals
from dataloader.graph.trees import copy_arrays

_NAMED = 8  # the most sequences or items that one message names


class StoreSource(Node):
    """The chosen frames of a store."""

    def __init__(self, store: FormatStore, index: SequenceIndexMap) -> None:
        super().__init__()
        self.store, self.index = store, index
        self.length = len(index)
        self.schema = dict(store.schema)

    def label(self) -> str:
        return f"from_store({self.store})"

    def order_facts(self) -> str:
        return f"{self.data_facts()}; {self.selection_facts()}"

    def data_facts(self) -> str:
        lengths = self.store.lengths
        return f"{len(lengths)} sequences, {lengths.sum()} frames, lengths {digest(lengths)}"

    def selection_facts(self) -> str:
        runs = self.index._run_starts, self.index._run_lengths()
        return f"{self.length} frames in {len(runs[0])} runs, {digest(*runs)}"

    def raise_known_faults(self) -> None:
        """Fail now on damage that opening the store revealed, and not hours into an epoch."""
        assert self.schema is not None
        for key, faults in zip(self.schema, self.store.known_faults(self.schema), strict=False):
            if faults.size and (positions := self.index._positions(faults)).size:
                out = allocate({key: self.schema[key]}, 1)
                self.fill(Request.of(positions[:1]), out, Reader())

    def fill(self, request: Request, out: Arrays, reader: Reader) -> None:
        frames = self.index._frames(request.positions)
        if plain := {key: out[key] for key in out if key in self.store.in_memory}:
            step = reader.frames_per_read or max(len(frames), 1)
            for at in range(0, len(frames), step):
                self._read(request[at : at + step], frames[at : at + step], plain, reader)
        if not (decoded := {key: out[key] for key in out if key not in plain}):
            return
        # Each frame is decoded once, into the first row that wants it.
        _, firsts, inverse = np.unique(frames, return_index=True, return_inverse=True)
        order = firsts if self.store.likes_order else np.sort(firsts)
        step = reader.frames_per_read or self.store.frames_per_read
        for start in range(0, len(order), step):
            part = order[start : start + step]
            self._read(request[part], frames[part], decoded, reader)
        reader.counts["frames_decoded"] += len(order) * self.store.decodes(decoded)
        for row, first in zip(request.rows, request.rows[firsts[inverse]], strict=True):
            if row != first:
                for array in decoded.values():
                    array[row] = array[first]

    def _read(self, request: Request, frames: np.ndarray, out: Arrays, reader: Reader) -> None:
        try:
            reader.call(
                self, request, self.store.read_rows, frames, out, request.rows, stage="read"
            )
            return
        except Exception as error:
            if isinstance(error, ValueError) or is_from_pillow(error):
                mark_damaged(error)
            if len(request) == 1:
                raise
            failure = error
        for at in range(len(request)):  # one by one, to name the frame at fault
            self._read(request[at : at + 1], frames[at : at + 1], out, reader)
        raise failure

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        return self.index._run_lengths(close_gaps)

    def origin(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.index._stored.locate(self.index._frames(positions))

    def row_counts(self) -> int | None:
        counts = {field.shape[:1] for field in (self.schema or {}).values()}
        return counts.pop()[0] if len(counts) == 1 and () not in counts else None

    def describe(self, request: Request) -> str:
        positions = np.unique(request.positions)
        sequences, frames = self.origin(positions)
        parts = []
        for sequence in np.unique(sequences)[:_NAMED]:
            own = sequences == sequence
            file = self.store.file_of(int(self.index._frames(positions[own][:1])[0]))
            plural = "s" if own.sum() > 1 else ""
            parts.append(f"sequence {sequence}, frame{plural} {_ranges(frames[own])}")
            parts[-1] += f", {'first ' * len(plural)}file {file}" if file else ""
        return "; ".join(parts) + ("; and more" if len(np.unique(sequences)) > _NAMED else "")


class IndexableSource(Node):
    """Anything with `len` and `[]`. Its items count as the frames of one sequence."""

    def __init__(self, data: Any, seed: int) -> None:
        super().__init__()
        self.data, self.seed = data, seed
        self.length, self._may_draw = len(data), not plain_data.never_draws(data)

    def label(self) -> str:
        return f"from_indexable({type(self.data).__name__})"

    def order_facts(self) -> str:
        return f"{self.length} items, seed {self.seed}"

    def items(self, request: Request, reader: Reader) -> list[Any]:
        return list(self._read(request, reader, self._copy))

    def lent(self, request: Request, reader: Reader) -> Iterator[Any]:
        return self._read(request, reader, self._get)

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        found = plain_data.in_columns(self.data, request.positions) if len(request) > 1 else None
        super().write(request[:1] if found else request, fields, out, reader)
        if found:  # the first item has shown that they fit
            columns, rows = found
            for path, column in columns.items():
                copy_rows(column, rows, out[path], request.rows)

    def _read(self, request: Request, reader: Reader, get: Callable[..., Any]) -> Iterator[Any]:
        keys = mix(self.seed, request.epochs, request.positions, -1).tolist()
        for at, position in enumerate(request.positions.tolist()):
            yield reader.call(self, request[at : at + 1], get, position, keys[at], stage="read")

    def _get(self, position: int, key: int) -> Any:
        if self._may_draw:
            seed_globals(key)
        return self.data[position]

    def _copy(self, position: int, key: int) -> Any:
        return copy_arrays(self._get(position, key))

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        return np.array([self.length])

    def origin(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(positions), positions

    def describe(self, request: Request) -> str:
        positions = np.unique(request.positions)
        return f"item{'s' * (len(positions) > 1)} {_ranges(positions)}"


def _ranges(numbers: np.ndarray) -> str:
    """Sorted numbers as "3-5, 9"."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    named = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:_NAMED]]
    return ", ".join(named) + (", ..." if len(runs) > _NAMED else "")


def decoded_in_groups(root: Node) -> FormatStore | None:
    """A store below in which one frame costs as much as many neighbours."""
    stores = (node.store for node in root.walk() if isinstance(node, StoreSource))
    return next((store for store in stores if store.decodes_in_groups(store.schema)), None)
