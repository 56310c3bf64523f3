"""Exact quantiles of each column of an array that comes in pieces."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

Table = tuple[np.ndarray, np.ndarray]  # sorted values, and how often each occurs

# A table takes several calls for each column, so a wide key's short pieces are gathered first.
_LOOSE_ROWS, _LOOSE_BYTES = 1 << 14, 256 << 20


class Distribution(NamedTuple):
    """The finite values of each column."""

    tables: list[list[Table]]  # for each column; merged only now and then
    loose: list[np.ndarray]  # `[columns, rows]`, in no table yet
    loose_rows: int = 0
    loose_bytes: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> "Distribution":
        """From `[rows, columns]`."""
        if len(values) < _LOOSE_ROWS:
            return cls([], [values.T.copy()], len(values), values.nbytes)
        return cls([[table_of(column)] for column in values.T], [])

    def plus(self, other: "Distribution") -> "Distribution":
        pairs = zip_longest(self.tables, other.tables, fillvalue=list[Table]())
        tables = [_tidied(a + b) for a, b in pairs] if other.tables else self.tables
        rows, size = self.loose_rows + other.loose_rows, self.loose_bytes + other.loose_bytes
        both = Distribution(
            tables, self.loose + (other.loose if other.loose_rows else []), rows, size
        )
        if rows < _LOOSE_ROWS and size < _LOOSE_BYTES:
            return both
        return Distribution(list(map(_tidied, both._columns())), [])

    def quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """`[levels, columns]`."""
        return np.stack([_quantiles(_merged(tables), levels) for tables in self._columns()], 1)

    def _columns(self) -> Iterator[list[Table]]:
        if not self.loose:
            yield from self.tables
            return
        for number, parts in enumerate(zip(*self.loose, strict=True)):
            earlier = self.tables[number] if self.tables else []
            yield [*earlier, table_of(np.concatenate(parts))]


def table_of(column: np.ndarray) -> Table:
    if column.dtype in (np.uint8, np.uint16):
        values = np.flatnonzero(counts := np.bincount(column))
        return values, counts[values]
    return np.unique(column[np.isfinite(column)], return_counts=True)


def _tidied(tables: list[Table]) -> list[Table]:
    """Merging when the rest outgrow the first keeps both time and memory within a factor."""
    return [_merged(tables)] if sum(len(t[0]) for t in tables[1:]) > len(tables[0][0]) else tables


def _merged(tables: list[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    values, counts = map(np.concatenate, zip(*tables, strict=True))
    if counts.sum() < 2 * len(counts):  # mostly distinct, and sorting is far quicker than argsort
        return np.unique(values.repeat(counts), return_counts=True)
    values, places = np.unique(values, return_inverse=True)
    return values, np.bincount(places, counts, len(values)).astype(np.int64)


def _quantiles(table: Table, quantiles: Sequence[float]) -> np.ndarray:
    """As `np.quantile` gives them: linear between the two nearest values."""
    values, ends = table[0].astype(np.float64), np.cumsum(table[1])
    if not len(values):
        return np.zeros(len(quantiles))
    ranks = np.multiply(quantiles, ends[-1] - 1)
    below, above = (values[ends.searchsorted(f(ranks), side="right")] for f in (np.floor, np.ceil))
    return below + (above - below) * (ranks % 1)
