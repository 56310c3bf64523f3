"""Which changes to a SeqDataLoader could make it faster, judged by where its time went."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from containers import machine
from dataloader.diagnosis.pools import Pools
from dataloader.graph.cache import Cache
from dataloader.graph.shuffle import PooledShuffle, Shuffle, sliding_span
from dataloader.graph.sources import StoreSource, decoded_in_groups
from dataloader.graph.window import Window
from dataloader.runtime.cache.sizing import row_cost
from dataloader.runtime.loader import default_workers
from dataloader.runtime.meter import DISPATCH, LOOP, Totals
from dataloader.runtime.schedule import BatchSchedule

WORTHWHILE = 1.1  # a smaller gain is lost in the noise

_MIB = 1 << 20
_PACK = "convert it with `framefeed pack --codec fast`, with the same keys and options"
_COST = "(less varied batches)"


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
            pack = Change("pack", _PACK, {})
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
    def _room(self) -> int:
        """For a larger cache. What a device has to spare is for the user to say."""
        is_on_device = any(cache.device_keys for cache in self._caches)
        return 0 if is_on_device else machine.memory().available // 2 // machine.local_ranks()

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
        size = _whole_mib(min(self._whole_size, room := self._room))
        is_whole = size >= self._whole_size
        if room and (is_whole or size >= 2 * self._cache_size):
            text = _cache_text(size) + ", which holds every frame" * is_whole
            gain = self._gain_without(1) if is_whole else None
            yield Change("cache", f"use {text}", {"cache_size": size}, gain, ends_decoding=is_whole)

    def _pool(self) -> Iterator[Change]:
        root = self.schedule.node
        if not (shuffles := [node for node in root.walk() if isinstance(node, Shuffle)]):
            return
        needs_runs = bool(sliding_span(root) and decoded_in_groups(root))
        present = [node for node in shuffles if isinstance(node, PooledShuffle)]
        slides = any(node.span for node in present)
        pools = Pools(root, self.schedule.world_size, not slides if present else needs_runs)
        if needs_runs and slides:
            yield Change(
                "pool", f"use shuffle_whole_runs=True {_COST}", {"shuffle_whole_runs": True}
            )
        if pools.sources and not present:
            yield from self._new_pool(pools, needs_runs)
        elif pools.sources and pools.cache_needed > self._cache_size:
            yield from self._matching_pool_and_cache(pools)

    def _pooled_gain(self, pools: Pools) -> float:
        files = max(cache.decodes(cache.worth_keeping(None)) for cache in self._caches)
        decodes = self.lately.counts["frames_decoded"] / self.lately.items / files
        return self._gain_without(max(1 - pools.decodes / decodes, 0))

    def _new_pool(self, pools: Pools, whole_runs: bool) -> Iterator[Change]:
        """The largest that the cache holds; or the least that trains well, with a cache for it."""
        size, gain = self._cache_size or machine.default_cache_size(), self._pooled_gain(pools)
        if (pool := pools.largest_within(size)) < (least := self._least_pool(pools)):
            pool, size = least, _whole_mib(pools.cache_for(least))
            if size > min(self._room, self._whole_size):
                return
        stores = (node.store for node in self.schedule.node.walk() if isinstance(node, StoreSource))
        if pool < self.schedule.node.bound and (gain > 1 or any(s.likes_order for s in stores)):
            text = f"use shuffle_buffer_size={pool}" + ", shuffle_whole_runs=True" * whole_runs
            options = {"shuffle_buffer_size": pool, "shuffle_whole_runs": whole_runs}
            if size != self._cache_size:
                text, options["cache_size"] = f"{text}, {_cache_text(size)}", size
            yield Change("pool", f"{text} {_COST}", options, gain)

    def _matching_pool_and_cache(self, pools: Pools) -> Iterator[Change]:
        if (gain := self._pooled_gain(pools)) < WORTHWHILE:
            return
        if (size := _whole_mib(pools.cache_needed)) <= min(self._room, self._whole_size):
            text = f"use {_cache_text(size)}, which the pool needs"
            yield Change("pool", text, {"cache_size": size}, gain)
        if (pool := pools.largest_within(self._cache_size)) >= self._least_pool(pools):
            text = f"use shuffle_buffer_size={pool}, which the cache can hold {_COST}"
            yield Change("pool", text, {"shuffle_buffer_size": pool}, gain)

    def _least_pool(self, pools: Pools) -> int:
        return pools.least_for(self.schedule.batch_size)


def _whole_mib(size: float) -> int:
    return math.ceil(size / _MIB) * _MIB


def _cache_text(size: int) -> str:
    return f'cache_size="{_whole_mib(size) // _MIB}MiB"'
