"""The statistics of one key, gathered in pieces. Quantiles are exact: no value is approximated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from containers.schema import Arrays

Table = tuple[np.ndarray, np.ndarray]  # sorted values, and how often each occurs


class Tally(NamedTuple):
    """Of the finite values in each column of a `[rows, columns]` array."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray
    rows: int
    tables: list[list[Table]]  # for each column; merged only now and then

    @classmethod
    def of(cls, values: np.ndarray, with_tables: bool) -> "Tally":
        wide = np.ascontiguousarray(values.T, np.float64)
        is_finite = np.isfinite(wide)
        count = is_finite.sum(1)
        mean = wide.sum(1, where=is_finite) / np.maximum(count, 1)
        squares = np.square(wide - mean[:, None]).sum(1, where=is_finite)
        low = wide.min(1, where=is_finite, initial=np.inf)
        high = wide.max(1, where=is_finite, initial=-np.inf)
        tables = [[_table(column)] for column in values.T] if with_tables else []
        return cls(count, mean, squares, low, high, len(values), tables)

    def plus(self, other: "Tally") -> "Tally":
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Tally(
            count,
            self.mean + shift * share,
            self.squares + other.squares + shift**2 * self.count * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.rows + other.rows,
            [_tidied(a + b) for a, b in zip(self.tables, other.tables, strict=True)],
        )

    def result(self, quantiles: Sequence[float], shape: tuple[int, ...]) -> Arrays:
        """NaN where a column has no finite value."""
        found = {"mean": self.mean, "std": np.sqrt(self.squares / np.maximum(self.count, 1))}
        found |= {"min": self.low, "max": self.high}
        columns = [_quantiles(_merged(tables), quantiles) for tables in self.tables]
        found |= {
            quantile_name(q): np.array([c[n] for c in columns]) for n, q in enumerate(quantiles)
        }
        found = {name: np.where(self.count, values, np.nan) for name, values in found.items()}
        return {name: each.reshape(shape) for name, each in (found | {"count": self.count}).items()}


def quantile_name(quantile: float) -> str:
    """0.01 is "q01", and 0.999 is "q99.9"."""
    whole, point, rest = f"{quantile * 100:.10g}".partition(".")
    return f"q{whole.zfill(2)}{point}{rest}"


def _table(column: np.ndarray) -> Table:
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
