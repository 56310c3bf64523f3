"""The graph below SeqDataLoader's transform, for one source or for a mixture."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from containers import keys, machine
from containers.formats.views.selection import renamed
from containers.imaging import kinds
from dataloader.dataset import Dataset
from dataloader.graph.hashing import mix
from dataloader.graph.mixing import counts_for
from dataloader.graph.sources import StoreSource
from dataloader.runtime.state import Facts, facts_of
from dataloader.sources import Mixture, opened, store_source
from dataloader.transforms import Resize


@dataclass(frozen=True)
class Recipe:
    choices: dict[str, Any]  # for `store_source`
    window: dict[str, Any]  # for `Dataset.window`
    resizes: list[Resize]
    cache_size: int | None
    one_per_sequence: bool
    shuffle: bool
    pool: int | None
    seed: int
    raises_early: bool

    def for_one(self, source: Any) -> tuple[Dataset, Facts]:
        frames = self._frames(store_source(source, **self.choices), self.resizes)
        windows = self._windows(frames, self.window, self.cache_size, self.seed)
        ordered = self._ordered(windows, self.pool, self.seed)
        return ordered, {
            "data": frames.data_facts(),
            "selection": frames.selection_facts(),
            "window": "; ".join(node.label() for node in windows._node.walk()[:-2]),
            "shuffle": ordered._node.label() if self.shuffle else "off",
            "seed": str(self.seed),
        }

    def for_mixture(self, mixture: Mixture) -> tuple[Dataset, Facts]:
        """A pattern need match in only one source. Cache and pool are shared out by weight."""
        listed: list[Mapping[str, Any]] = [
            each if isinstance(each, Mapping) else {"source": each} for each in mixture.sources
        ]
        if self.choices["sequences"] is not None or self.choices["skip"] is not None:
            raise ValueError("sequences and skip concern one source; give them in its mapping")
        if self.choices["rename"] is not None:
            raise ValueError("rename concerns one source; give it in its mapping")
        stores = [renamed(opened(each["source"]), each.get("rename")) for each in listed]
        names = [[*store.schema, *store.partial] for store in stores]
        shared = _shared_out({n: self.choices[n] for n in ("keys", "exclude")}, names)
        sources = []
        for store, each, patterns in zip(stores, listed, shared, strict=True):
            split = None if "sequences" in each else self.choices["split"]
            own = {name: each[name] for name in each if name not in ("source", "rename")}
            sources.append(store_source(store, **patterns | {"split": split} | own))
        names = [list(source.store.schema) for source in sources]
        parts = list(map(self._frames, sources, _resizes_for(self.resizes, sources)))
        by_key = {n: v for n, v in self.window.items() if isinstance(v, Mapping)}
        shapes = [self.window | own for own in _shared_out(by_key, names)]
        sizes = [len(self._windows(*pair, 0, 0)) for pair in zip(parts, shapes, strict=True)]
        counts = counts_for(sizes, mixture.probabilities, mixture.factors, mixture.length)
        cache_size = machine.default_cache_size() if self.cache_size is None else self.cache_size
        ordered = []
        for number, (frames, shape, count) in enumerate(zip(parts, shapes, counts, strict=True)):
            seed, share = int(mix(self.seed, number, -7)[0] >> 33), count / sum(counts)
            windows = self._windows(frames, shape, int(cache_size * share), seed)
            ordered.append(self._ordered(windows, self.pool and int(self.pool * share) + 1, seed))
        mixed = Dataset.mix(*ordered, probabilities=counts, length=sum(counts), seed=self.seed)
        return mixed, facts_of(mixed._node)

    def _frames(self, source: StoreSource, resizes: list[Resize]) -> StoreSource:
        for resize in resizes:
            source = StoreSource(resize._on_store(source.store), source.index)
        if self.raises_early:
            source.raise_known_faults()
        return source

    def _windows(
        self, frames: StoreSource, shape: dict[str, Any], cache_size: int | None, seed: int
    ) -> Dataset:
        windows = Dataset(frames).cache(cache_size).window(**shape)
        if not windows:
            raise ValueError(
                f"there are no windows in the {frames.length} frames of {frames.store} that "
                "sequences= and skip= leave. Choose more, shorten the window, or use short='pad'"
            )
        return windows.one_per_sequence(seed) if self.one_per_sequence else windows

    def _ordered(self, windows: Dataset, pool: int | None, seed: int) -> Dataset:
        return windows.shuffle(seed, buffer_size=pool) if self.shuffle else windows


def _shared_out(options: dict[str, Any], names: list[list[str]]) -> list[dict[str, Any]]:
    """For each source, the options with only those of their patterns that match there."""
    everything, shares = list(dict.fromkeys(key for own in names for key in own)), []
    options = {n: [v] if isinstance(v, str) else v for n, v in options.items() if v is not None}
    for name, patterns in options.items():
        keys.match([each for each in patterns if each != keys.OTHERS], everything, name)
    for own in names:
        shares.append({name: _matching(patterns, own) for name, patterns in options.items()})
    return shares


def _matching(patterns: Any, chains: Collection[str]) -> Any:
    kept = [each for each in patterns if each == keys.OTHERS or keys.matching(each, chains)]
    return (
        {pattern: patterns[pattern] for pattern in kept} if isinstance(patterns, Mapping) else kept
    )


def _resizes_for(resizes: list[Resize], sources: list[StoreSource]) -> list[list[Resize]]:
    schemas, shares = [source.store.schema for source in sources], [list[Resize]() for _ in sources]
    for resize in resizes:
        everything = {key: field for schema in schemas for key, field in schema.items()}
        kinds.some_pictures(everything, resize._keys, "Resize")
        for schema, share in zip(schemas, shares, strict=True):
            own = copy(resize)
            own._keys = resize._keys and tuple(_matching(resize._keys, schema))
            share += [own] if own._keys or (own._keys is None and kinds.pictures(schema)) else []
    return shares
