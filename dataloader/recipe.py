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
from dataloader.graph.shuffle import rounded_pool
from dataloader.graph.sources import StoreSource
from dataloader.runtime.cache.planner import row_cost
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
        shapes, sizes = [self.window | own for own in shared_out(by_key, names)], []
        for number, (frames, shape) in enumerate(zip(parts, shapes, strict=True)):
            with naming_source(number):
                sizes.append(len(self._windows(Cache(frames, 0), shape, 0)))
        counts = counts_for(sizes, mixture.probabilities, mixture.factors, mixture.length)
        # Not rounded up, or the one odd window of a count could add 512 to its pool.
        pools = [self.pool and max(round(self.pool * n / sum(counts)), 1) for n in counts]
        caches, ordered = self._cache_sizes(parts, counts, pools), []
        for number, (frames, shape) in enumerate(zip(parts, shapes, strict=True)):
            seed = int(mix(self.seed, number, -7)[0] >> 33)
            windows = self._windows(self._cached(frames, caches[number], parts), shape, seed)
            ordered.append(self._ordered(windows, pools[number], seed))
        mixed = Dataset.mix(*ordered, probabilities=counts, length=sum(counts), seed=self.seed)
        return mixed, facts_of(mixed._node)

    def _cache_sizes(
        self, parts: list[StoreSource], counts: list[int], pools: list[int | None]
    ) -> list[int]:
        """By the bytes of each source's pool, or without pools by its windows."""
        costs = [row_cost(self._cached(frames, None, parts)) for frames in parts]
        weights = [
            rounded_pool(pool) * cost if pool and count else count
            for count, pool, cost in zip(counts, pools, costs, strict=True)
        ]
        total = machine.default_cache_size() if self.cache_size is None else self.cache_size
        wholes = [frames.bound * cost for frames, cost in zip(parts, costs, strict=True)]
        return _divided(total, weights, wholes)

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


def _divided(total: int, weights: list[int], limits: list[int]) -> list[int]:
    """Shares by weight. What one cannot use goes to the others, and the last takes the rest."""
    shares, weight = [0] * len(weights), sum(weights)
    for at in sorted(np.flatnonzero(weights), key=lambda at: limits[at] / weights[at]):
        share = total * weights[at] // weight
        shares[at] = share if weight == weights[at] else min(share, limits[at])
        total, weight = total - shares[at], weight - weights[at]
    return shares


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
