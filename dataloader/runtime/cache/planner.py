"""The parent's side of the cache."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from containers.machine import default_cache_size
from containers.schema import byte_size
from dataloader.graph.node import Request
from dataloader.runtime.arena import Arena, table_size
from dataloader.runtime.cache.forecast import Forecast, ShelfName, reads_by_shelf
from dataloader.runtime.cache.plan import FAILED, FILLING, SOUND, Admission, RowPlan, Uses
from dataloader.runtime.cache.shelf import Shelf, fields_of
from dataloader.runtime.schedule import Schedule, Step
from dataloader.runtime.workspace import Lookup

# A plan sees between half and all of this many reads per row ahead.
_HORIZON_PER_ROW = 32
_MOST_READS, _FEWEST_STEPS, _MOST_STEPS = 1 << 19, 64, 4096
_BOOKKEEPING_PER_ROW = 160

Sampler = Callable[[int], tuple[int, np.ndarray] | None]


class Claim(NamedTuple):
    """One step's hold on the rows of one shelf."""

    shelf: Shelf
    plan: RowPlan
    admission: Admission
    frames: np.ndarray
    edges: np.ndarray  # where each item's reads begin
    decodes: int  # files per row

    def is_ready(self) -> bool:
        return not (self.plan.states[self.admission.pinned] == FILLING).any()

    def _sound_rows(self, reads: slice) -> np.ndarray:
        rows = self.admission.rows[reads]
        return np.where((rows >= 0) & (self.plan.states[rows] == SOUND), rows, -1)

    def lookup(self, items: slice) -> Lookup:
        reads = slice(self.edges[items.start], self.edges[items.stop])
        rows = self._sound_rows(reads).tolist()
        return self.shelf, dict(zip(self.frames[reads].tolist(), rows, strict=True))

    def hits(self) -> int:
        """The files that this step is spared: a frame's first read, which fills it, is no hit."""
        filled = self.plan.states[self.admission.new_rows] == SOUND
        return int((self._sound_rows(slice(None)) >= 0).sum() - filled.sum()) * self.decodes

    def mark(self, rows: np.ndarray, is_sound: bool | np.ndarray) -> None:
        self.plan.states[rows] = np.where(is_sound, SOUND, FAILED)


class CachePlanner:
    def __init__(self, schedule: Schedule, arena: Arena, sample: Sampler) -> None:
        """`sample` gives the position and pickle of one item of a node, to size its rows."""
        self._schedule = schedule
        self._shelves: dict[ShelfName, tuple[Shelf, RowPlan]] = {}
        nodes = schedule.node.walk()
        names = list(reads_by_shelf(schedule.node, Request.of([])))
        samples = {node: sample(nodes.index(node)) for node, keys in names if not keys}
        widths = {}
        for node, keys in names:
            if keys:
                widths[node, keys] = sum(map(byte_size, fields_of(node, keys).values()))
            elif found := samples[node]:  # with room for text that is a little longer
                widths[node, keys] = len(found[1]) + max(len(found[1]) // 32, 256)
        row_costs: Counter[object] = Counter()
        for (node, _), width in widths.items():
            row_costs[node] += width + _BOOKKEEPING_PER_ROW
        sharers = sum(getattr(node, "size", 0) is None for node in row_costs)
        for (node, keys), width in widths.items():
            budget = default_cache_size() // sharers if node.size is None else node.size
            if rows := min(budget // row_costs[node], node.finite_length("cache")):
                size = table_size(fields_of(node, keys), rows) if keys else width * rows
                shelf = Shelf(nodes.index(node), keys, rows, arena.allocate(size))
                self._shelves[node, keys] = shelf, (plan := RowPlan(rows))
                if found := samples.get(node):
                    shelf.pickles(arena)[0, : len(found[1])] = found[1]
                    plan.release(plan.admit(Uses(np.array([found[0]])), 0, 1).pinned)
                    plan.states[0] = SOUND

    @property
    def capacity(self) -> int:
        return sum(shelf.region.size for shelf, _ in self._shelves.values())

    @property
    def used(self) -> int:
        return sum(s.region.size * plan.used // s.row_count for s, plan in self._shelves.values())

    def look_ahead(self, step: Step, forecast: Forecast | None) -> Forecast | None:
        """A forecast that sees far enough beyond `step`: the given one, or a new one."""
        if not self._shelves:
            return None
        if forecast and forecast.numbers.get(step.start, math.inf) <= len(forecast.numbers) // 2:
            return forecast
        steps = itertools.islice(self._schedule.steps(step.start), self._horizon(step))
        return Forecast(self._schedule.node, list(steps), self._shelves)

    def _horizon(self, step: Step) -> int:
        reads = reads_by_shelf(self._schedule.node, step.request)
        per_item = sum(len(part) for parts in reads.values() for part in parts) / len(step.request)
        per_step = max(per_item, 1) * (self._schedule.batch_size or 1)
        # A shelf with a row for every frame has nothing to decide.
        rows = sum(
            s.row_count for (n, _), (s, _) in self._shelves.items() if s.row_count != n.length
        )
        steps = max(min(rows * _HORIZON_PER_ROW / per_step, _MOST_STEPS), _FEWEST_STEPS)
        return max(int(min(steps, _MOST_READS / per_step)), 2)

    def claim(self, step: Step, forecast: Forecast) -> list[Claim]:
        claims = []
        for name, (shelf, plan) in self._shelves.items():
            edges, uses = forecast.edges(name, step), forecast.uses[name]
            start, stop = int(edges[0]), int(edges[-1])
            admission, decodes = plan.admit(uses, start, stop), name[0].decodes(name[1])
            claims.append(
                Claim(shelf, plan, admission, uses.frames[start:stop], edges - start, decodes)
            )
        return claims
