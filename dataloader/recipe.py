"""The graph below SeqDataLoader's transform, for one source or for a mixture."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers import machine
from containers.imaging import kinds
from dataloader.dataset import Dataset
from dataloader.graph.cache import Cache, worth_a_device
from dataloader.graph.hashing import mix
from dataloader.graph.mixing import counts_for
from dataloader.graph.node import Node
from dataloader.graph.shuffle import AMPLE_ROWS, frames_in_use, rounded_pool, sliding_span
from dataloader.graph.sources import StoreSource
from dataloader.graph.window import Window
from dataloader.runtime.cache.shares import shared_by_weight
from dataloader.runtime.cache.sizing import row_cost
from dataloader.runtime.state import Facts, facts_of
from dataloader.sources import (
    Mixture,
    choices_by_source,
    matching_patterns,
    naming_source,
    shared_out,
    store_source,
)
from dataloader.transforms import Resize


@dataclass(frozen=True)
class Recipe:
    choices: dict[str, Any]  # for `store_source`
    window: dict[str, Any]  # for `Dataset.window`
    resizes: list[Resize]
    cache_size: int | None
    caches_on_device: bool
    one_per_sequence: bool
    shuffle: bool
    pool: int | None
    whole_runs: bool | None
    seed: int
    world_size: int
    raises_early: bool

    def for_one(self, source: Any) -> tuple[Dataset, Facts]:
        frames = self._frames(store_source(source, **self.choices), self.resizes)
        windows = self._windows(
            self._cached(frames, self.cache_size, [frames]), self.window, self.seed
        )
        ordered = self._ordered(windows, self.pool, self.seed)
        return ordered, {
            "data": frames.data_facts(),
            "selection": frames.selection_facts(),
            "window": "; ".join(node.label() for node in windows._node.walk()[:-2]),
            "shuffle": ordered._node.label() if self.shuffle else "off",
            "seed": str(self.seed),
        }

    def for_mixture(self, mixture: Mixture) -> tuple[Dataset, Facts]:
        """A pattern need match in only one source. The pool is shared out by weight."""
        sources = []
        for number, choices in enumerate(choices_by_source(mixture, **self.choices)):
            with naming_source(number):
                sources.append(store_source(**choices))
        names = [list(source.store.schema) for source in sources]
        parts = list(map(self._frames, sources, _resizes_for(self.resizes, sources)))
        by_key = {n: v for n, v in self.window.items() if isinstance(v, Mapping)}
        shapes, plain = [self.window | own for own in shared_out(by_key, names)], []
        for number, (frames, shape) in enumerate(zip(parts, shapes, strict=True)):
            with naming_source(number):
                plain.append(self._windows(self._cached(frames, 0, parts), shape, 0)._node)
        sizes = [windows.bound for windows in plain]
        counts = counts_for(sizes, mixture.probabilities, mixture.factors, mixture.length)
        # Not rounded up, or the one odd window of a count could add 512 to its pool.
        pools = [self.pool and max(round(self.pool * n / sum(counts)), 1) for n in counts]
        total = machine.default_cache_size() if self.cache_size is None else self.cache_size
        needs = zip(*map(self._cache_needs, plain, pools), strict=True)
        caches, ordered = shared_by_weight(total, counts, *needs), []
        for number, (frames, shape) in enumerate(zip(parts, shapes, strict=True)):
            seed = int(mix(self.seed, number, -7)[0] >> 33)
            windows = self._windows(self._cached(frames, caches[number], parts), shape, seed)
            ordered.append(self._ordered(windows, pools[number], seed))
        mixed = Dataset.mix(*ordered, probabilities=counts, length=sum(counts), seed=self.seed)
        return mixed, facts_of(mixed._node)

    def _cache_needs(self, windows: Node, pool: int | None) -> tuple[int, int]:
        """The bytes for a source's pool, and for all of it. A device needs room by the batch."""
        [cache] = [node for node in windows.walk() if isinstance(node, Cache)]
        rows = cache.bound
        if pool and isinstance(windows, Window) and not self.caches_on_device:
            slides = bool(sliding_span(windows)) and not self.whole_runs
            in_use = frames_in_use(windows, rounded_pool(pool), slides)
            rows = min(int(AMPLE_ROWS * in_use / self.world_size), rows)
        return rows * row_cost(cache), cache.bound * row_cost(cache)

    def _frames(self, source: StoreSource, resizes: list[Resize]) -> StoreSource:
        for resize in resizes:
            source = StoreSource(resize._on_store(source.store), source.index)
        if self.raises_early:
            source.raise_known_faults()
        return source

    def _cached(self, frames: StoreSource, size: int | None, sources: list[StoreSource]) -> Cache:
        if not self.caches_on_device:
            return Cache(frames, size)
        return Cache(frames, size, worth_a_device([source.store for source in sources]))

    def _windows(self, cache: Cache, shape: dict[str, Any], seed: int) -> Dataset:
        windows, frames = Dataset(cache).window(**shape), cache.child
        assert isinstance(frames, StoreSource)
        if not windows:
            remedies = ["Choose more", "shorten the window"]
            remedies += ["use short='pad'"] if shape["short"] == "drop" else []
            remedies += ["widen anchor_range"] if np.any(shape["anchor_range"]) else []
            raise ValueError(
                f"there are no windows in the {frames.length} frames of {frames.store} that "
                f"sequences=, split= and skip= leave. {', or '.join(remedies)}"
            )
        return windows.one_per_sequence(seed) if self.one_per_sequence else windows

    def _ordered(self, windows: Dataset, pool: int | None, seed: int) -> Dataset:
        if not self.shuffle:
            return windows
        return windows.shuffle(seed, buffer_size=pool, whole_runs=self.whole_runs)


def _resizes_for(resizes: list[Resize], sources: list[StoreSource]) -> list[list[Resize]]:
    schemas, shares = [source.store.schema for source in sources], [list[Resize]() for _ in sources]
    for resize in resizes:
        everything = {key: field for schema in schemas for key, field in schema.items()}
        kinds.some_pictures(everything, resize._keys, "Resize")
        for schema, share in zip(schemas, shares, strict=True):
            own = copy(resize)
            own._keys = resize._keys and tuple(matching_patterns(resize._keys, schema))
            share += [own] if own._keys or (own._keys is None and kinds.pictures(schema)) else []
    return shares
