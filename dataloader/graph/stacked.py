"""StackedMap: a map on many small items at once, where a call costs more than an item's bytes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from containers import Container
from containers.schema import TEXT, Arrays, Field, byte_size, is_numeric
from dataloader.graph.mapping import Map
from dataloader.graph.node import Request
from dataloader.graph.reader import Reader
from dataloader.graph.seeding import generators
from dataloader.graph.trees import rows_of

_STACK_BYTES = 4 << 20  # few enough to stay in the processor's cache from step to step
_FEWEST = 8  # items in those bytes; larger ones lose more by being copied than they gain


def stacked(plain: Map, fn: Callable[..., Any] | None) -> Map:
    """`fn(items, rngs)` does to each row what the map would, with the same keys in its result."""
    if fn and isinstance(below := plain.child, StackedMap):
        return StackedMap(plain, fn, below._fields, below._size)
    fields = plain.child.schema
    if not (fn and fields and all(is_numeric(f) or f.dtype == TEXT for f in fields.values())):
        return plain
    size = _STACK_BYTES // max(sum(map(byte_size, fields.values())), 1)
    return StackedMap(plain, fn, fields, size) if size >= _FEWEST else plain


class StackedMap(Map):
    def __init__(
        self, plain: Map, fn: Callable[..., Any], fields: dict[str, Field], size: int
    ) -> None:
        super().__init__(plain.child, plain.fn, plain.random, plain.seed)
        self._plain, self._for_stacks, self._fields, self._size = plain, fn, fields, size

    @property
    def name(self) -> str:
        return self._plain.name

    def label(self) -> str:
        return self._plain.label()

    def each(self, request: Request, reader: Reader) -> Iterator[Any]:
        for part, table in self._results(request, reader):
            yield from rows_of(_dense(table), self._fields, len(part))

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        for part, table in self._results(request, reader):
            first = rows_of({key: table[key][:1] for key in table}, self._fields, 1)
            reader.write_items(self, part[:1], first, fields, out)  # which checks its form
            reader.call(self, part, _scatter, table, out, part.rows, stage="stack")

    def _inputs(self, request: Request, reader: Reader) -> Iterator[tuple[Request, Arrays]]:
        if isinstance(child := self.child, StackedMap):
            return ((part, _dense(table)) for part, table in child._results(request, reader))
        return ((part, reader.table(child, part)) for part in reader.parts(child, request))

    def _results(self, request: Request, reader: Reader) -> Iterator[tuple[Request, Arrays]]:
        size = _FEWEST // 2  # until it is known how much the items grow
        for part, table in self._inputs(request, reader):
            keys, own = self._keys(part), slice(0, 0)
            while len(some := part[(own := slice(own.stop, own.stop + size))]):
                result = self._result(some, {k: table[k][own] for k in table}, keys[own], reader)
                yield some, result
                made = sum(column[:1].nbytes for column in result.values())
                size = min(self._size, _STACK_BYTES // max(made, 1) + 1)

    def _result(self, request: Request, table: Arrays, keys: list[int], reader: Reader) -> Arrays:
        rngs = generators(keys) if self.random else None
        arguments = self._for_stacks, Container._from_leaves(table), rngs
        try:
            items: Container = reader.call(
                self, request, self._apply, *arguments, stage=self.label()
            )
            return items.flatten()
        except Exception as error:
            failure = error
        for _ in super().each(request, reader):  # one by one, to name the item at fault
            pass
        raise failure


def _dense(table: Arrays) -> Arrays:
    """The next function's sums must not depend on whether this one gave views."""
    return {key: np.ascontiguousarray(column) for key, column in table.items()}


def _scatter(table: Arrays, out: Arrays, rows: np.ndarray) -> None:
    for key, column in table.items():
        out[key][rows] = column
