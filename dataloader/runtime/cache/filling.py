"""Shelves share the tasks that fill them, as a mixture has many with a few new frames each."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dataloader.runtime.dispatch import Handler
from dataloader.runtime.tasks import Fill, Fills
from dataloader.runtime.workspace import Reply


class Filling(NamedTuple):
    fill: Fill
    filled: Callable[[np.ndarray, Reply], None]  # hears of each task's rows

    @property
    def size(self) -> int:
        return len(self.fill.rows)

    def part(self, start: int, stop: int) -> Filling:
        shelf, frames, rows = self.fill
        return Filling(Fill(shelf, frames[start:stop], rows[start:stop]), self.filled)


def shared_task(fillings: list[Filling], part: slice) -> tuple[Fills, Handler]:
    """For that part of all their frames, laid end to end."""
    shares, start = [], 0
    for filling in fillings:
        if max(start, part.start) < min(start + filling.size, part.stop):
            shares.append(filling.part(max(part.start - start, 0), part.stop - start))
        start += filling.size

    def answered(reply: Reply) -> None:
        for at, (fill, filled) in enumerate(shares):
            filled(fill.rows, reply._replace(value=reply.value and reply.value[at]))

    return Fills([share.fill for share in shares]), answered
