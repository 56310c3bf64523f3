"""Where frames are decoded in groups, a miss brings in all of its group that is needed soon.

Otherwise every worker would decode a group for itself, and again whenever it is next wanted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from containers.index_map import Spans
from containers.store import GroupSize
from dataloader.graph.cache import Cache
from dataloader.graph.node import Request
from dataloader.graph.sources import StoreSource
from dataloader.runtime.cache.plan import RowPlan, Uses, WholePlan
from dataloader.runtime.cache.shelf import Shelf
from dataloader.runtime.tasks import Fill

# Bytes and frames. To decode a smaller group again can be quicker than to plan not to.
_SMALLEST = GroupSize(1 << 19, 8)
# With rows for fewer groups, workers would wait for each other, and not decode side by side.
_FEWEST_GROUPS = 4
# In distinct frames for each row: how far ahead misses are looked for, and their neighbours.
_LEAD, _SIGHT = 0.5, 1.5
# A loop may end soon, so both are also held to these multiples of what it has asked for so far.
_EARLY_LEAD, _EARLY_SIGHT = 1, 4
# Misses are looked for in blocks of reads, and in so many at most for one job.
_SHORTEST_BLOCK, _MOST_BLOCKS = 32, 32


class Groups(NamedTuple):
    """Frames to fill, group by group in the order of their need."""

    plan: RowPlan | WholePlan
    fill: Fill
    sizes: list[int]


def pays(cache: Cache, keys: tuple[str, ...], row_count: int) -> bool:
    stores = (node.store for node in cache.walk() if isinstance(node, StoreSource))
    largest = max((store.group_size(keys or store.schema) for store in stores), default=GroupSize())
    has_room = row_count >= min(_FEWEST_GROUPS * largest.frames, cache.bound)
    is_large = largest.nbytes >= _SMALLEST.nbytes and largest.frames >= _SMALLEST.frames
    return is_large and has_room and not cache.device_keys


def _group_numbers(cache: Cache, keys: tuple[str, ...], frames: np.ndarray) -> np.ndarray:
    """From 0 on, and equal for those of the cache's frames that are decoded together."""
    found, before = -1 - frames, 0
    for node, part in cache.trace(Request.of(frames)):
        if isinstance(node, StoreSource):
            stored = node.index._frames(part.positions)
            found[part.rows] = before + node.store.groups(stored, keys or node.store.schema)
            before = int(found.max(initial=before)) + 1
    return np.unique(found, return_inverse=True)[1]


class ReadAhead:
    """For one shelf, through one forecast."""

    def __init__(self, cache: Cache, shelf: Shelf, plan: RowPlan | WholePlan, uses: Uses) -> None:
        self._shelf, self._plan, self._uses, count = shelf, plan, uses, len(uses.frames)
        frames, firsts, inverse = np.unique(uses.frames, return_index=True, return_inverse=True)
        self._groups = _group_numbers(cache, shelf.keys, frames)[inverse]
        self._by_group = np.sort(self._groups * count + np.arange(count))
        # Far sight has some frames filled in vain, which costs more if a function makes them.
        rows = shelf.row_count if shelf.keys or isinstance(plan, WholePlan) else shelf.row_count / 2
        shares = (np.array([_LEAD, _SIGHT]) * rows).astype(int)
        self._lead, self._sight = np.r_[np.sort(firsts), count].take(shares, mode="clip").tolist()
        self._cursor = 0  # the read up to which misses have been looked for

    def admit(self, start: int, stop: int, wanted: int, before: int) -> Iterator[Groups]:
        """For the reads `start` to `stop`; and for later ones, until there are `wanted` groups.

        The loop has asked for about so many reads `before`.
        """
        step = max(stop - start, _SHORTEST_BLOCK)
        end = min(start + min(self._lead, _EARLY_LEAD * before), len(self._groups))
        sight = start + min(self._sight, _EARLY_SIGHT * before)
        later = range(max(self._cursor, stop), end, step)[:_MOST_BLOCKS]
        for first, last in [(start, stop), *((at, min(at + step, end)) for at in later)]:
            self._cursor = max(self._cursor, last)
            if found := self._admit(range(first, last), range(start, max(sight, last))):
                wanted -= len(found.sizes)
                yield found
            if wanted <= 0:
                return

    def _admit(self, block: range, sight: range) -> Groups | None:
        is_miss = self._plan.lacks(self._uses.frames[block.start : block.stop])
        misses = block.start + np.flatnonzero(is_miss)
        if not misses.size:
            return None
        reads = self._reads_of(np.unique(self._groups[misses]), sight.start, sight.stop)
        frames, firsts = np.unique(self._uses.frames[reads], return_index=True)
        reads = np.sort(reads[firsts[self._plan.lacks(frames)]])
        rows = self._plan.reserve(self._uses, sight.start, reads)
        reads = reads[: len(rows)]
        _, firsts, inverse = np.unique(self._groups[reads], return_index=True, return_inverse=True)
        order = np.lexsort([frames := self._uses.frames[reads], firsts[inverse]])
        fill, sizes = Fill(self._shelf, frames[order], rows[order]), np.bincount(inverse)
        return Groups(self._plan, fill, sizes[firsts.argsort()].tolist()) if len(rows) else None

    def _reads_of(self, groups: np.ndarray, start: int, stop: int) -> np.ndarray:
        count = len(self._groups)
        first, end = self._by_group.searchsorted(groups * count + [[start], [min(stop, count)]])
        owner, offset = (found := Spans(end - first)).locate(np.arange(found.total))
        return self._by_group[first[owner] + offset] % count
