"""The parent's side of the cache."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from containers.schema import Field, byte_size
from dataloader.graph.cache import Cache
from dataloader.graph.node import Request
from dataloader.runtime.arena import Arena, table_size
from dataloader.runtime.budget import size_text
from dataloader.runtime.cache import read_ahead, sizing
from dataloader.runtime.cache.claim import Claim
from dataloader.runtime.cache.forecast import Forecast, ShelfName, reads_by_shelf
from dataloader.runtime.cache.plan import SOUND, RowPlan, Uses, WholePlan
from dataloader.runtime.cache.read_ahead import Groups, ReadAhead
from dataloader.runtime.cache.shelf import NO_ROW, Shelf, fields_of
from dataloader.runtime.schedule import Schedule, Step
from dataloader.runtime.tasks import Sampled

# A plan sees between half and all of this many reads per row ahead.
_HORIZON_PER_ROW = 32
_MOST_READS, _FEWEST_STEPS, _MOST_STEPS = 1 << 19, 64, 4096
_SAMPLED_ITEMS = 1024

Sampler = Callable[[int], Sampled | None]


class CachePlanner:
    def __init__(self, schedule: Schedule, arena: Arena, sample: Sampler, workers: int) -> None:
        """`sample` gives one item of a node, to size its rows."""
        self._schedule = schedule
        self._shelves: dict[ShelfName, tuple[Shelf, RowPlan | WholePlan]] = {}
        # For the shelves that read ahead: which rows have not been read since that filled them.
        self._unread: dict[ShelfName, np.ndarray] = {}
        # For a cache on the device: each key's field, and its rows over all shelves.
        self.device_tables: dict[str, tuple[Field, int]] = {}
        nodes = schedule.node.walk()
        names = list(reads_by_shelf(schedule.node, Request.of([])))
        samples = {node: sample(nodes.index(node)) for node, keys in names if not keys}
        widths = {}
        for node, keys in names:
            if keys:
                widths[node, keys] = sum(map(byte_size, fields_of(node, keys).values()))
            elif found := samples[node]:  # with room for text that is a little longer
                widths[node, keys] = found.width + max(found.width // 32, 256)
        self._row_costs: Counter[Cache] = Counter()
        for (node, _), width in widths.items():
            self._row_costs[node] += width + sizing.BOOKKEEPING_PER_ROW
        row_counts = sizing.row_counts(widths)
        # Frames without a row are shared out by the item, and a function's first item runs alone.
        shares_well = schedule.node.schema is not None and (schedule.batch_size or 1) >= 2 * workers
        for (node, keys), width in widths.items():
            if rows := row_counts[node, keys]:
                size = table_size(fields_of(node, keys), rows) if keys else width * rows
                firsts = self._add_device_rows(node, keys, rows) if node.device_keys else ()
                shelf = Shelf(nodes.index(node), keys, rows, arena.allocate(size), firsts)
                reads_ahead = read_ahead.pays(node, keys, rows)
                is_light = shares_well and not (firsts or reads_ahead)
                is_whole = rows == node.bound
                plan = WholePlan(rows) if is_whole else RowPlan(rows, bool(firsts), is_light)
                if found := samples.get(node):
                    shelf = shelf._replace(pickled_format=found.pickled_format)
                    [row] = plan.reserve(Uses(np.array([found.position])), 0, np.arange(1))
                    shelf.items(arena)[row, : len(found.row)] = found.row
                    plan.states[row] = SOUND
                self._shelves[node, keys] = shelf, plan
                if reads_ahead:
                    self._unread[node, keys] = np.zeros(rows, bool)

    def _add_device_rows(self, node: Cache, keys: tuple[str, ...], rows: int) -> tuple[int, ...]:
        firsts = []
        for key, field in fields_of(node, keys).items():
            firsts.append(self.device_tables.get(key, (field, NO_ROW + 1))[1])
            self.device_tables[key] = field, firsts[-1] + rows
        return tuple(firsts)

    @cached_property
    def _reads_per_step(self) -> dict[ShelfName, float]:
        node, size = self._schedule.node, self._schedule.batch_size or 1
        items = min(node.bound, _SAMPLED_ITEMS)
        reads = reads_by_shelf(node, Request.of(np.arange(items)))
        return {name: sum(map(len, parts)) / items * size for name, parts in reads.items()}

    @property
    def steps_of_room(self) -> float:
        """For about how many steps' reads the tightest shelf has rows; 0 if none was seen read."""
        rooms = [
            shelf.row_count / reads
            for name, (shelf, plan) in self._shelves.items()
            if isinstance(plan, RowPlan) and (reads := self._reads_per_step[name])
        ]
        return math.inf if self.holds_all else min(rooms, default=0)

    def check_device_room(self, steps: int) -> None:
        """On the device, every frame of the `steps` that are under way needs a row."""
        caches = [node for node in self._row_costs if node.device_keys]
        shortfall = 0.0
        for (node, _), per_step in self._reads_per_step.items():
            rows = min(max(math.ceil(steps * per_step), 1), node.bound)
            if node in caches:
                shortfall = max(shortfall, rows * self._row_costs[node] / (node.size or 1))
        if shortfall > 1:
            size = sum(node.size or 1 for node in caches)
            raise ValueError(
                f"device_cache_size must hold the frames of the {steps} batches that are under "
                f"way: raise it from {size_text(size)} to over {size_text(size * shortfall)}"
            )

    @property
    def capacity(self) -> int:
        """In shared memory."""
        return sum(s.region.size for s, _ in self._shelves.values() if not s.first_rows)

    @property
    def used(self) -> int:
        return sum(s.region.size * plan.used // s.row_count for s, plan in self._shelves.values())

    @property
    def holds_all(self) -> bool:
        return all(isinstance(plan, WholePlan) for _, plan in self._shelves.values())

    def look_ahead(self, steps: Iterator[Step], forecast: Forecast | None) -> Forecast | None:
        """A forecast that sees far enough into `steps`: the given one, or a new one."""
        if not self._shelves:
            return None
        step = next(steps)
        if forecast and forecast.numbers.get(step.start, math.inf) <= len(forecast.numbers) // 2:
            return forecast
        node = self._schedule.node
        horizon = self._horizon(forecast or Forecast(node, [step], self._shelves))
        return Forecast(node, [step, *itertools.islice(steps, horizon - 1)], self._shelves)

    def _horizon(self, sample: Forecast) -> int:
        per_step = max(sample.reads_per_item, 1) * (self._schedule.batch_size or 1)
        # A shelf with a row for every frame has nothing to decide, but what to read ahead.
        rows = sum(
            shelf.row_count
            for name, (shelf, plan) in self._shelves.items()
            if isinstance(plan, RowPlan) or self._reads_ahead(name)
        )
        steps = max(min(rows * _HORIZON_PER_ROW / per_step, _MOST_STEPS), _FEWEST_STEPS)
        return max(int(min(steps, _MOST_READS / per_step)), 2)

    def steps_held(self, step: Step, most: int, forecast: Forecast) -> int:
        """With `holds_all`: how many steps from this one on have nothing to fill."""
        most = min(most, forecast.steps_from(step))
        for name, (_, plan) in self._shelves.items():
            frames, ends = forecast.reads(name, step, most)
            assert isinstance(plan, WholePlan)
            if (new := np.flatnonzero(plan.lacks(frames))).size:
                most = int(ends.searchsorted(new[0], side="right"))
        return most

    def _reads_ahead(self, name: ShelfName) -> bool:
        shelf, plan = self._shelves[name]
        return name in self._unread and (isinstance(plan, RowPlan) or plan.used < shelf.row_count)

    def read_ahead(
        self, step: Step, items: int, forecast: Forecast, wanted: int, before: int
    ) -> Iterator[Groups]:
        """Before `claim`: the groups that those items miss, and later ones, up to `wanted`.

        The loop has asked for so many items `before`.
        """
        for name in filter(self._reads_ahead, self._unread):
            if name not in forecast.read_aheads:
                uses = forecast.uses[name]
                forecast.read_aheads[name] = ReadAhead(name[0], *self._shelves[name], uses)
            start, stop = forecast.edges(name, step, items)[[0, -1]].tolist()
            reads_before = before * (stop - start) // items
            for groups in forecast.read_aheads[name].admit(start, stop, wanted, reads_before):
                wanted -= len(groups.sizes)
                self._unread[name][groups.fill.rows] = True
                yield groups

    def claim(self, step: Step, items: int, forecast: Forecast) -> list[Claim]:
        """For `items` from the step on."""
        claims = []
        for name, (shelf, plan) in self._shelves.items():
            edges, uses = forecast.edges(name, step, items), forecast.uses[name]
            start, stop = int(edges[0]), int(edges[-1])
            admission, decodes = plan.admit(uses, start, stop), name[0].decodes(name[1])
            frames, fresh = uses.frames[start:stop], admission.new_frames
            if (unread := self._unread.get(name)) is not None:
                fresh = np.r_[fresh, frames[unread[admission.rows] & (admission.rows >= 0)]]
                unread[admission.pinned] = False
            claims.append(Claim(shelf, plan, admission, frames, edges - start, decodes, fresh))
        return claims
