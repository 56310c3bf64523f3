"""Batch: consecutive items stacked on a new first axis."""

from typing import Any

import numpy as np

from containers.index_map import Spans
from containers.schema import allocate
from dataloader.graph.node import Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.trees import Layout


class Batch(Node):
    def __init__(self, child: Node, size: int, drop_last: bool) -> None:
        super().__init__(child)
        self.size, self.drop_last, self.schema = size, drop_last, None
        if child.length is not None:
            self.length = child.length // size if drop_last else -(-child.length // size)

    def label(self) -> str:
        return f"batch({self.size}{', drop_last=True' * self.drop_last})"

    def _sizes(self, positions: np.ndarray) -> np.ndarray:
        return np.minimum(self.child.bound - positions * self.size, self.size)

    def redirect(self, request: Request) -> Request:
        sizes = self._sizes(request.positions)
        owner, offset = Spans(sizes).locate(np.arange(sizes.sum()))
        return request.expand(request.positions[owner] * self.size + offset, sizes)

    def items(self, request: Request, reader: Reader) -> list[Any]:
        parts = (self.redirect(request[at : at + 1]).into() for at in range(len(request)))
        return [self._gather(part, reader) for part in parts]

    def _gather(self, part: Request, reader: Reader) -> Any:
        if self.child.schema is None:
            return reader.stack(self.child, part, self.child.lent(part, reader))
        out = allocate(self.child.schema, len(part))
        reader.fill(self.child, part, out)
        return Layout.of_schema(self.child.schema).build(out)

    def row_counts(self) -> int | np.ndarray:
        if self.drop_last or not (self.child.length or 0) % self.size:
            return self.size
        return self._sizes(np.arange(self.finite_length("unbatch")))
