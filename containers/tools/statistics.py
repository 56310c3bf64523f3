"""The statistics of one key, gathered in pieces. Quantiles are exact: no value is approximated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from containers.schema import Arrays
from containers.tools.quantiles import Distribution, table_of

_MANY_BYTES = 1 << 14  # in a column; from here on, counting them is quicker than widening them


class Tally(NamedTuple):
    """Of the finite values in each column of a `[rows, columns]` array."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean
    low: np.ndarray
    high: np.ndarray
    rows: int
    distribution: Distribution | None  # if quantiles are wanted

    @classmethod
    def of(cls, values: np.ndarray, with_quantiles: bool) -> "Tally":
        if values.dtype == np.uint8 and len(values) >= _MANY_BYTES:
            return cls._of_bytes(values, with_quantiles)
        wide = np.ascontiguousarray(values.T, np.float64)
        is_finite = np.isfinite(wide)
        count = is_finite.sum(1)
        mean = wide.sum(1, where=is_finite) / np.maximum(count, 1)
        squares = np.square(wide - mean[:, None]).sum(1, where=is_finite)
        low = wide.min(1, where=is_finite, initial=np.inf)
        high = wide.max(1, where=is_finite, initial=-np.inf)
        distribution = Distribution.of(values) if with_quantiles else None
        return cls(count, mean, squares, low, high, len(values), distribution)

    @classmethod
    def _of_bytes(cls, values: np.ndarray, with_quantiles: bool) -> "Tally":
        tables, rows, figures = list(map(table_of, values.T)), len(values), []
        for found, counts in tables:
            mean = (found * counts).sum() / rows
            figures.append([mean, (np.square(found - mean) * counts).sum(), found[0], found[-1]])
        means, squares, low, high = np.array(figures, np.float64).T
        distribution = Distribution([[each] for each in tables], []) if with_quantiles else None
        return cls(np.full(len(tables), rows), means, squares, low, high, rows, distribution)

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
            self.distribution and other.distribution and self.distribution.plus(other.distribution),
        )

    def result(self, quantiles: Sequence[float], shape: tuple[int, ...]) -> Arrays:
        """NaN where a column has no finite value."""
        found = {"mean": self.mean, "std": np.sqrt(self.squares / np.maximum(self.count, 1))}
        found |= {"min": self.low, "max": self.high}
        if self.distribution:
            names = map(quantile_name, quantiles)
            found |= zip(names, self.distribution.quantiles(quantiles), strict=True)
        found = {name: np.where(self.count, values, np.nan) for name, values in found.items()}
        return {name: each.reshape(shape) for name, each in (found | {"count": self.count}).items()}


def quantile_name(quantile: float) -> str:
    """0.01 is "q01", and 0.999 is "q99.9"."""
    whole, point, rest = f"{quantile * 100:.10g}".partition(".")
    return f"q{whole.zfill(2)}{point}{rest}"
