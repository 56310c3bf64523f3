"""Which changes to a SeqDataLoader could make it faster, judged by where its time went."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from containers import machine
from dataloader.graph.cache import Cache
from dataloader.graph.shuffle import POOL_UNIT, PooledShuffle, Shuffle, sliding_span
from dataloader.graph.sources import StoreSource, decoded_in_groups
from dataloader.graph.window import Window
from dataloader.runtime.cache.planner import row_cost
from dataloader.runtime.loader import default_workers
from dataloader.runtime.meter import DISPATCH, LOOP, Totals
from dataloader.runtime.schedule import BatchSchedule

WORTHWHILE = 1.1  # a smaller gain is lost in the noise

_MIB = 1 << 20
# Under the pooled shuffle: frames decoded for each window, and cached for each in the pool.
_POOLED_DECODES, _POOLED_ROWS = 1.2, 1.5


class Change(NamedTuple):
    name: str
    text: str
    options: dict[str, Any]  # of the loader
    gain: float | None = None  # as a factor, where the times so far allow an estimate
    ends_decoding: bool = False


@dataclass(frozen=True)
class Advisor:
    schedule: BatchSchedule
    workers: int
    lately: Totals

    def sentence(self) -> str | None:
        if self.lately.bottleneck in (None, LOOP):
            return None
        changes = self.changes()
        best = max(changes, key=lambda change: change.gain or 0, default=None)
        if best and best.gain and best.gain >= WORTHWHILE:
            return f"{best.text}: about {best.gain:.1f}x as fast, by the times so far"
        if self.lately.bottleneck == DISPATCH:
            return "use a larger batch_size: most of the wait is the fixed cost of each batch"
        if self.lately.bottleneck == "read" and self._is_decoding:
            if self._holds_all:
                return "wait: the cache is still filling, and has room for every frame"
            return "call stats(try_for=5), which measures what packing or more workers would gain"
        return None

    def changes(self) -> list[Change]:
        found = [self._more_workers()]
        if self._is_decoding and not self._holds_all:
            pack = Change("pack", "convert it with `framefeed pack --codec fast`", {})
            found += [*self._more_cache(), *self._pool(), pack]
        return found

    @property
    def window_span(self) -> int:
        """The frames from a window's first to its last."""
        windows = (node for node in self.schedule.node.walk() if isinstance(node, Window))
        return max(window.union[-1] - window.union[0] + 1 for window in windows)

    @property
    def _caches(self) -> list[Cache]:
        return [node for node in self.schedule.node.walk() if isinstance(node, Cache)]

    @property
    def _is_decoding(self) -> bool:
        return bool(self.lately.counts["frames_decoded"] and self.lately.items)

    @property
    def _cache_size(self) -> int:
        return sum(machine.default_cache_size() if c.size is None else c.size for c in self._caches)

    @property
    def _whole_size(self) -> int:
        return sum(row_cost(cache) * cache.bound for cache in self._caches)

    @property
    def _holds_all(self) -> bool:
        return self._cache_size >= self._whole_size

    @property
    def _is_on_device(self) -> bool:
        return any(cache.device_keys for cache in self._caches)

    def _capped(self, gain: float) -> float:
        """The loop's own time stays, and so does the loader's in the calling process."""
        rest = self.lately.looping + self.lately.dispatching
        return min(gain, (self.lately.waiting + self.lately.looping) / (rest or 1e-9))

    def _gain_without(self, share_of_reads: float) -> float:
        busy = sum(self.lately.stages.values())
        left = busy - share_of_reads * self.lately.stages["read"]
        return self._capped(busy / (left or 1e-9))

    def _more_workers(self) -> Change:
        """More workers than cores help only where they wait for a disk or a network."""
        if self.workers < (count := default_workers()):
            gain: float | None = self._capped(count / max(self.workers, 1))
        else:
            count, gain = 2 * self.workers, None
        return Change("workers", f"use num_workers={count}", {"num_workers": count}, gain)

    def _more_cache(self) -> Iterator[Change]:
        room = machine.memory().available // 2 // machine.local_ranks()
        size = math.ceil(min(self._whole_size, room) / _MIB) * _MIB
        is_whole = size >= self._whole_size
        if not self._is_on_device and (is_whole or size >= 2 * self._cache_size):
            text = f'use cache_size="{size // _MIB}MiB"' + ", which holds every frame" * is_whole
            gain = self._gain_without(1) if is_whole else None
            yield Change("cache", text, {"cache_size": size}, gain, ends_decoding=is_whole)

    def _pool(self) -> Iterator[Change]:
        nodes, caches = self.schedule.node.walk(), self._caches
        shuffles = [node for node in nodes if isinstance(node, Shuffle)]
        pools = [node for node in shuffles if isinstance(node, PooledShuffle)]
        needs_runs = any(sliding_span(node) and decoded_in_groups(node) for node in shuffles)
        if needs_runs and any(node.span for node in pools):
            text = "use shuffle_whole_runs=True (less varied batches)"
            yield Change("pool", text, {"shuffle_whole_runs": True})
        if pools or not shuffles:
            return
        files = max(cache.decodes(cache.worth_keeping(None)) for cache in caches)
        decodes = self.lately.counts["frames_decoded"] / self.lately.items / files
        size = self._cache_size or machine.default_cache_size()
        rows = size / max(*map(row_cost, caches), 1) * self.schedule.world_size
        pool = int(rows / _POOLED_ROWS / POOL_UNIT) * POOL_UNIT
        likes_order = any(node.store.likes_order for node in nodes if isinstance(node, StoreSource))
        if 0 < pool < self.schedule.node.bound and (decodes > _POOLED_DECODES or likes_order):
            cache = {} if self._cache_size else {"cache_size": size}
            text = f"use shuffle_buffer_size={pool}" + ", shuffle_whole_runs=True" * needs_runs
            text += " with a cache" * bool(cache)
            gain = self._gain_without(max(1 - _POOLED_DECODES / decodes, 0))
            options = {"shuffle_buffer_size": pool, "shuffle_whole_runs": needs_runs} | cache
            yield Change("pool", f"{text} (less varied batches)", options, gain)
