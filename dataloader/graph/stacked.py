"""StackedMap: a map on many small items at once, where a call costs more than an item's bytes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from containers import Container
from containers.schema import TEXT, Arrays, Field, byte_size, is_numeric
from dataloader.graph.mapping import Map
from dataloader.graph.node import Request
from dataloader.graph.reader import Reader
from dataloader.graph.trees import rows_of

_STACK_BYTES = 4 << 20  # few enough to stay in the processor's cache from step to step


def stacked(plain: Map, fn: Callable[..., Any] | None) -> Map:
    """`fn(items, rngs)` does to each row what the map would, with the same keys in its result."""
    fields = plain.child.schema
    if not (fn and fields and all(is_numeric(f) or f.dtype == TEXT for f in fields.values())):
        return plain
    size = _STACK_BYTES // max(sum(map(byte_size, fields.values())), 1)
    return StackedMap(plain, fn, fields, size) if size > 1 else plain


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
            yield from rows_of(table, self._fields, len(part))

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        for part, table in self._results(request, reader):
            first = rows_of({key: table[key][:1] for key in table}, self._fields, 1)
            reader.write_items(self, part[:1], first, fields, out)  # which checks its form
            reader.call(self, part, _scatter, table, out, part.rows, stage="stack")

    def _results(self, request: Request, reader: Reader) -> Iterator[tuple[Request, Arrays]]:
        for part in reader.parts(self.child, request):
            table, keys = reader.table(self.child, part), self._keys(part)
            for start in range(0, len(part), self._size):
                own = slice(start, start + self._size)
                stacks = {key: column[own] for key, column in table.items()}
                yield part[own], self._result(part[own], stacks, keys[own], reader)

    def _result(self, request: Request, table: Arrays, keys: list[int], reader: Reader) -> Arrays:
        rngs = map(np.random.default_rng, keys) if self.random else None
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


def _scatter(table: Arrays, out: Arrays, rows: np.ndarray) -> None:
    for key, column in table.items():
        out[key][rows] = column
