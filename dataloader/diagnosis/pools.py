"""What a pooled shuffle of a SeqDataLoader needs of the cache, and how often it decodes."""

import math
import warnings
from typing import NamedTuple

from dataloader.graph.cache import Cache
from dataloader.graph.node import Node
from dataloader.graph.shuffle import (
    AMPLE_ROWS,
    LEAST_ROWS,
    POOL_UNIT,
    PooledShuffle,
    Shuffle,
    frames_in_use,
    frames_per_window,
    lanes_of,
    rounded_pool,
    sliding_span,
)
from dataloader.graph.window import Window
from dataloader.runtime.cache.sizing import row_cost

# Windows of a batch from each run. From here on, every pool cost PushT over a tenth in loss.
_CROWDED = 3


class _Source(NamedTuple):
    shuffle: Shuffle
    window: Window
    cache: Cache

    def bytes_in_use(self, pool: int, slides: bool) -> float:
        return frames_in_use(self.window, pool, slides) * row_cost(self.cache)

    @property
    def pool_bytes(self) -> float:
        """As it is. In a mixture, a source that is smaller than its pool is held whole."""
        if isinstance(self.shuffle, PooledShuffle):
            return self.bytes_in_use(self.shuffle.pool, bool(self.shuffle.span))
        return self.bytes_in_use(self.cache.bound, True)


class Pools:
    """Sizes are of the pool over all sources and ranks, and of one rank's cache."""

    def __init__(self, root: Node, world_size: int, whole_runs: bool) -> None:
        """With `one_per_sequence` there are no `sources`, as no two windows share a frame."""
        self.sources = [
            _Source(node, window, cache)
            for node in root.walk()
            if isinstance(node, Shuffle) and isinstance(window := node.child, Window)
            if isinstance(cache := window.child, Cache)
        ]
        self._world_size = world_size
        self._spans = [None if whole_runs else sliding_span(each.window) for each in self.sources]

    @property
    def decodes(self) -> float:
        return max(frames_per_window(source.window) for source in self.sources)

    @property
    def cache_needed(self) -> float:
        """By the pools that the graph has."""
        return LEAST_ROWS * sum(source.pool_bytes for source in self.sources) / self._world_size

    def least_for(self, batch_size: int) -> int:
        """With as many lanes as a global batch has windows. Fewer cost accuracy."""
        lanes = min(lanes_of(POOL_UNIT, span) for span in self._spans)
        return math.ceil(batch_size * self._world_size / lanes) * POOL_UNIT

    def warn_if_narrow(self, pool: int, batch_size: int) -> None:
        if not any(isinstance(source.shuffle, PooledShuffle) for source in self.sources):
            return
        if _CROWDED * rounded_pool(pool) <= (least := self.least_for(batch_size)):
            warnings.warn(
                f"with shuffle_buffer_size={pool}, a batch of {batch_size * self._world_size} "
                "windows (over all ranks) takes several from each run of neighbours, which can "
                f"cost accuracy. From {least} on, it takes one",
                stacklevel=3,
            )

    def largest_within(self, cache_size: int) -> int:
        return (int(cache_size / self._unit_bytes) - self._rounding) * POOL_UNIT

    def cache_for(self, pool: int) -> float:
        return (pool // POOL_UNIT + self._rounding) * self._unit_bytes

    @property
    def _rounding(self) -> int:
        """Units by which the sources' pools may exceed the whole."""
        return len(self.sources) - 1

    @property
    def _unit_bytes(self) -> float:
        pairs = zip(self.sources, self._spans, strict=True)
        most = max(source.bytes_in_use(POOL_UNIT, bool(span)) for source, span in pairs)
        return AMPLE_ROWS * max(most, 1) / self._world_size
