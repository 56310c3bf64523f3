"""A container's rows as a store."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from containers import arguments
from containers.container import Container
from containers.schema import Arrays, Field, field_of, gather
from containers.store import FormatStore


class MemoryStore(FormatStore):
    def __init__(self, data: Mapping[str, Any], lengths: Any = None) -> None:
        if not isinstance(data, Mapping) or not (container := Container(data)):
            raise TypeError(f"container must be a mapping of arrays, got {data!r:.80}")
        rows = container.batch_size
        self.lengths = arguments.integers("lengths", [rows] if lengths is None else lengths)
        if self.lengths.sum() != rows:
            raise ValueError(f"lengths adds up to {self.lengths.sum()}, but there are {rows} rows")
        self._columns = container.to(None).map(np.asarray).flatten()
        self.schema = {
            key: Field(column.shape[1:], field_of(column).dtype)
            for key, column in self._columns.items()
        }
        self.in_memory = frozenset(self.schema)

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        for key, target in out.items():
            gather(self._columns[key], frames, target)

    def decodes(self, keys: Collection[str]) -> int:
        return 0

    def __repr__(self) -> str:
        return "container"
