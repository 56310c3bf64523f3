"""What a worker is doing, in shared memory, so that it can be read after a crash or a hang."""

from typing import NamedTuple

import numpy as np

from dataloader.graph.node import Request

_CAPACITY = 256
_TICKS, _TASK, _NODE, _COUNT, _POSITIONS = range(5)
_EPOCHS = _POSITIONS + _CAPACITY
SIZE = 8 * (_EPOCHS + _CAPACITY)


class Activity(NamedTuple):
    node: int  # its place in the graph's walk
    request: Request


class Heartbeat:
    def __init__(self, memory: np.ndarray) -> None:
        self._cells = memory.view(np.int64)

    @property
    def ticks(self) -> int:
        return int(self._cells[_TICKS])

    @property
    def task(self) -> int:
        """The number of the running task, or 0."""
        return int(self._cells[_TASK])

    def begin_task(self, number: int) -> None:
        self._cells[_COUNT] = 0
        self._cells[_TASK] = number

    def enter(self, node: int, request: Request) -> None:
        cells, count = self._cells, min(len(request), _CAPACITY)
        cells[_POSITIONS : _POSITIONS + count] = request.positions[:count]
        cells[_EPOCHS : _EPOCHS + count] = request.epochs[:count]
        cells[_NODE] = node
        cells[_COUNT] = count  # last, so that a kill in between leaves no false record

    def leave(self) -> None:
        self._cells[_COUNT] = 0
        self._cells[_TICKS] += 1

    def activity(self) -> Activity | None:
        cells = self._cells.copy()
        if not (count := cells[_COUNT]):
            return None
        request = Request.of(cells[_POSITIONS:][:count], cells[_EPOCHS:][:count])
        return Activity(int(cells[_NODE]), request)
