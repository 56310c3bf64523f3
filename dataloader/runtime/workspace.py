"""Where tasks run: the graph, the shared memory, and a reader that uses the cache's rows."""

import mmap
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from containers.schema import Arrays, Field, byte_size, copy_rows
from dataloader.graph.cache import Cache
from dataloader.graph.mapping import Map
from dataloader.graph.node import Node, Redirect, Request
from dataloader.graph.reader import InColumns, Reader, evaluate
from dataloader.graph.selection import Concat
from dataloader.graph.sources import IndexableSource
from dataloader.runtime.arena import Arena
from dataloader.runtime.cache.shelf import Shelf
from dataloader.runtime.environment import HEAP_ARRAY, HEAP_TOTAL
from dataloader.runtime.heartbeat import Heartbeat

T = TypeVar("T")

# Frames that are read together share decodes and a remote store's latency, so a task with a larger
# share of misses is read whole. The pooled shuffle misses the frame at each end of a run.
_FEW_MISSES = 0.02


class Lookup(NamedTuple):
    """The row of each frame that a task is expected to read, or -1."""

    shelf: Shelf
    frames: np.ndarray
    rows: np.ndarray

    def rows_of(self, frames: np.ndarray) -> np.ndarray:
        if np.array_equal(frames, self.frames):
            return self.rows
        distinct, numbers = np.unique(np.concatenate([self.frames, frames]), return_inverse=True)
        rows = np.full(len(distinct), -1)
        rows[numbers[: len(self.frames)]] = self.rows
        return rows[numbers[len(self.frames) :]]


class Task(Protocol):
    def run(self, space: "Workspace") -> Any: ...

    def subject(self) -> tuple[int, Request]:
        """The node, by its place in the graph's walk, and the items that the task is about."""


class Reply(NamedTuple):
    value: Any
    error: Any  # an exception; between processes, a Failure
    counts: Counter[str]
    seconds: dict[str, float]  # by stage
    elapsed: float


class Workspace(Reader):
    def __init__(self, root: Node, arena: Arena, heartbeat: Heartbeat | None = None) -> None:
        """Without a heartbeat, this is the user's own process."""
        super().__init__()
        self.root, self.arena, self._heartbeat = root, arena, heartbeat
        self.nodes = root.walk()
        self._numbers = {node: number for number, node in enumerate(self.nodes)}
        self._seeds_globals = any(isinstance(node, Map | IndexableSource) for node in self.nodes)
        self._lookups: dict[tuple[Node, tuple[str, ...]], Lookup] = {}
        # Where to note the rows of frames that are cached on the device, by key.
        self.device_rows: Arrays = {}

    def perform(self, task: Task, one_by_one: bool = False) -> Reply:
        self.counts, self.seconds, self._lookups = Counter(), {}, {}
        self.frames_per_read = 1 if one_by_one else None
        value, error, started = None, None, time.perf_counter()
        try:
            keep_globals = self._seeds_globals and self._heartbeat is None
            value = evaluate(lambda: task.run(self), keep_globals)
        except Exception as caught:
            error = caught
        return Reply(value, error, self.counts, self.seconds, time.perf_counter() - started)

    def use(self, lookups: list[Lookup]) -> None:
        self._lookups = {(self.nodes[each.shelf.node], each.shelf.keys): each for each in lookups}

    def call(self, node: Node, request: Request, fn: Callable[..., T], *args: Any, stage: str) -> T:
        if self._heartbeat is None:
            return super().call(node, request, fn, *args, stage=stage)
        self._heartbeat.enter(self._numbers[node], request)
        result = super().call(node, request, fn, *args, stage=stage)
        self._heartbeat.leave()  # not on the way out of sys.exit, which is the sample's doing
        return result

    def _rows(self, node: Node, request: Request) -> tuple[Shelf, np.ndarray] | None:
        if not isinstance(node, Cache):
            return None
        if not (lookup := self._lookups.get((node, node.worth_keeping(request.keys)))):
            return None
        return lookup.shelf, lookup.rows_of(request.positions)

    def fill(self, node: Node, request: Request, out: Arrays) -> None:
        if not (found := self._rows(node, request)):
            node.fill(request, out, self)
            return
        shelf, rows = found
        if node.schema is None:
            shelf.format.copy(shelf.items(self.arena), rows, out, request.rows)
            return
        if not (hit := rows >= 0).all():
            node.fill(request[~hit], out, self)
            request, rows = request[hit], rows[hit]
        if not len(request):
            return
        if shelf.first_rows:
            for key, first in zip(shelf.keys, shelf.first_rows, strict=True):
                self.device_rows[key][request.rows] = first + rows
        else:
            for key, column in shelf.columns(self.arena, node).items():
                copy_rows(column, rows, out[key], request.rows)
        if rest := {key: out[key] for key in out if key not in shelf.keys}:
            node.fill(request, rest, self)

    def items(self, node: Node, request: Request) -> list[Any]:
        if node.schema is not None or not (found := self._rows(node, request)):
            return super().items(node, request)
        shelf, rows = found
        load, table = shelf.format.load, shelf.items(self.arena)
        fresh = iter(super().items(node, request[rows < 0]))
        return [load(table[row]) if row >= 0 else next(fresh) for row in rows.tolist()]

    def in_columns(self, node: Node, request: Request) -> InColumns | None:
        while isinstance(node, Redirect):
            node, request = node.child, node.redirect(request)
        if isinstance(node, Concat):
            return self._joined_columns(node, request)
        if node.schema or not (found := self._rows(node, request)) or not found[0].format.fields:
            return None
        shelf, rows = found
        is_held = shelf.format.have_columns(shelf.items(self.arena), rows)
        return InColumns(shelf.format.fields, shelf.format.fits_container, is_held)

    def _joined_columns(self, node: Concat, request: Request) -> InColumns | None:
        """Of the parts whose leaves are like the first one's."""
        first, is_held = None, np.zeros(len(request), bool)
        for child, part in node.locate(request.into()):
            if len(part) and (found := self.in_columns(child, part)):
                first = first or found
                is_held[part.rows] = found.is_held & (found.form == first.form)
        return first and first._replace(is_held=is_held)

    def parts(self, node: Node, request: Request) -> list[Request]:
        """A few large items at a time, since fresh pages cost more than the copy from the cache."""
        step = _fitting_the_heap(node.schema) if node.schema else len(request)
        if step >= len(request) or not self._is_served_by_cache():
            return [request]
        return [request[at : at + step] for at in range(0, len(request), step)]

    def _is_served_by_cache(self) -> bool:
        rows = [lookup.rows for lookup in self._lookups.values()]
        return sum((each < 0).sum() for each in rows) < _FEW_MISSES * sum(map(len, rows))


def _fitting_the_heap(schema: dict[str, Field]) -> int:
    """How many items. One part still lives while the next is read."""
    sizes = [max(byte_size(field), 1) for field in schema.values()]
    return max(min((HEAP_ARRAY - mmap.PAGESIZE) // max(sizes), HEAP_TOTAL // 2 // sum(sizes)), 1)
