"""Metrics of steps, reduced over batches and ranks without waiting for the device at each."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dataloader.training.world import World

REDUCERS = "mean", "sum", "min", "max"

_MOST_WAITING = 256


def as_metrics(result: Any, source: str) -> dict[str, torch.Tensor]:
    """From a loss, or from a mapping of numbers."""
    metrics: dict[str, Any] = {}
    for key, value in (result if isinstance(result, Mapping) else {"loss": result}).items():
        if not isinstance(value, torch.Tensor | np.ndarray | np.generic | int | float):
            raise TypeError(
                f"{source} must give a loss or a dict of numbers, but {key!r} is {value!r:.60}"
            )
        is_tensor = isinstance(value, torch.Tensor)
        metrics[key] = value if is_tensor else torch.from_numpy(np.array(value, np.float64))
    return metrics


def widened(value: torch.Tensor) -> torch.Tensor:
    return value.detach().to(torch.promote_types(value.dtype, torch.float32))


class Tally:
    """`reducers` names one of REDUCERS for all keys, or for some. Means are weighted by samples."""

    def __init__(self, reducers: str | Mapping[str, str] = "mean") -> None:
        self._reducers = reducers
        self._rows: defaultdict[str, list[tuple[Any, int]]] = defaultdict(list)

    def _reducer(self, key: str) -> str:
        return (
            self._reducers if isinstance(self._reducers, str) else self._reducers.get(key, "mean")
        )

    def add(self, metrics: Mapping[str, torch.Tensor], samples: int) -> None:
        for key, value in metrics.items() if samples else ():
            value = getattr(widened(value), self._reducer(key))()
            self._rows[key].append((value, samples))
            if len(self._rows[key]) > _MOST_WAITING:
                self._rows[key] = [self._reduced(key, self._rows[key])]

    def _reduced(self, key: str, rows: list[tuple[Any, int]]) -> tuple[float, int]:
        values, samples = [float(value) for value, _ in rows], [count for _, count in rows]
        if (reducer := self._reducer(key)) == "mean":
            return float(np.average(values, weights=samples)), sum(samples)
        return float(getattr(np, reducer)(values)), sum(samples)

    def state_dict(self) -> dict[str, Any]:
        return {key: [[float(value), n] for value, n in rows] for key, rows in self._rows.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rows = defaultdict(list, {key: [*map(tuple, rows)] for key, rows in state.items()})

    def result(self, world: World) -> dict[str, float]:
        """Over all ranks, each of which must ask."""
        shares = world.gather({key: self._reduced(key, rows) for key, rows in self._rows.items()})
        keys = dict.fromkeys(key for share in shares for key in share)
        return {k: self._reduced(k, [each[k] for each in shares if k in each])[0] for k in keys}
