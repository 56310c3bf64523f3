"""The tasks that fill rows. Shelves share them, as a mixture has many with few new frames each."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dataloader.runtime.cache.plan import FAILED, SOUND, RowPlan, WholePlan
from dataloader.runtime.cache.read_ahead import Groups
from dataloader.runtime.dispatch import Dispatcher, Handler
from dataloader.runtime.pace import Pace
from dataloader.runtime.tasks import Fill, Fills
from dataloader.runtime.workspace import Reply

# Beside a smaller shelf, what a video's decoder keeps by itself may hold all that the shelf cannot.
_ROOMY = 1 << 30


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


class Filler:
    def __init__(self, tasks: Dispatcher, pace: Pace, counts: Counter[str], workers: int) -> None:
        self._tasks, self._pace, self._counts = tasks, pace, counts
        self.wanted = 2 * workers  # further groups, so that each has one to do and one waiting
        self._has_warned_of_size = False

    def filling(self, plan: RowPlan | WholePlan, fill: Fill) -> Filling:
        return Filling(fill, partial(self._filled, plan))

    def _filled(self, plan: RowPlan | WholePlan, rows: np.ndarray, reply: Reply) -> None:
        """An error is not raised here: reading the frame directly raises it for the right batch."""
        plan.states[rows] = np.where(reply.error is None and reply.value.is_sound, SOUND, FAILED)
        if reply.error is None and reply.value.outgrew_rows and not self._has_warned_of_size:
            self._has_warned_of_size = True
            warnings.warn(
                "cache rows are as large as the first item, so larger items are not cached. "
                "Resize or pad before cache()",
                stacklevel=2,
            )

    def send_groups(self, found: list[Groups]) -> None:
        """Each goes whole to one worker, whose decoder goes on from task to task.

        Call it with none too, so that the pace stops allowing for them.
        """
        fillings = [self.filling(each.plan, each.fill) for each in found]
        edges = [0, *itertools.accumulate(size for each in found for size in each.sizes)]
        is_roomy = all(
            isinstance(plan, WholePlan) or fill.shelf.region.size >= _ROOMY
            for plan, fill, _ in found
        )
        for part in self._pace.split(Groups, 0, len(edges) - 1, is_awaited=False):
            groups = part.stop - part.start
            links = self._pace.links(Groups, groups, edges[part.start], edges[part.stop])
            self._send_chain([shared_task(fillings, link) for link in links], groups, is_roomy)

    def _send_chain(self, tasks: list[tuple[Fills, Handler]], groups: int, is_roomy: bool) -> None:
        seconds = list[float]()

        def answered(handle: Handler, reply: Reply) -> None:
            seconds.append(reply.elapsed)
            if len(seconds) == count:
                self.wanted += groups
                self._pace.record(Groups, groups, sum(seconds))
            self._counts.update(reply.counts)
            handle(reply)

        count, self.wanted = len(tasks), self.wanted - groups
        self._tasks.submit_chain(
            (task._replace(keeps_nothing=is_roomy), partial(answered, handle))
            for task, handle in tasks
        )
