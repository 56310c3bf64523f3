"""What to read: a part of one store, a seeded split of it, or a mixture of several."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from containers import SequenceIndexMap, Store, arguments, open_store
from containers.formats.user import as_format_store
from containers.formats.views.loaded import Loaded
from containers.formats.views.selection import choose
from containers.index_map import Skips
from containers.keys import Patterns
from containers.store import FormatStore
from dataloader.graph.hashing import mix
from dataloader.graph.sources import StoreSource

Source = Store | str | os.PathLike[str]
CHOICES = ("keys", "exclude", "rename", "sequences", "split", "skip")


@dataclass(frozen=True)
class Mixture:
    """Several sources for one SeqDataLoader. docs/sampling.md explains the arguments."""

    sources: Sequence[Source | Mapping[str, Any]]
    _: KW_ONLY
    probabilities: Sequence[float] | None = None
    factors: Sequence[float] | None = None
    length: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sources, list | tuple) or not self.sources:
            raise TypeError(f"sources must be a list of paths or stores, got {self.sources!r:.80}")
        for each in self.sources:
            if isinstance(each, Mapping) and (
                "source" not in each or each.keys() - {"source", *CHOICES}
            ):
                raise ValueError(
                    f"a source's mapping has 'source' and any of {', '.join(CHOICES)}; "
                    f"got {', '.join(map(str, each))}"
                )


def opened(source: Any) -> FormatStore:
    return as_format_store(open_store(source) if isinstance(source, str | os.PathLike) else source)


def store_source(
    source: Any,
    *,
    keys: Patterns | None = None,
    exclude: Patterns | None = None,
    rename: Mapping[str, str] | None = None,
    sequences: Any = None,
    split: str | None = None,
    skip: Skips | None = None,
) -> StoreSource:
    store = choose(opened(source), keys, exclude, rename)
    index = SequenceIndexMap(store.lengths, chosen_sequences(store, sequences, split), skip)
    if store.worth_loading:
        store = Loaded(store, np.unique(index._stored.locate(index._run_starts)[0]))
    return StoreSource(store, index)


def chosen_sequences(store: FormatStore, sequences: Any, split: str | None) -> Any:
    if split is None:
        return sequences
    if sequences is not None:
        raise ValueError("give sequences or split, not both")
    if not isinstance(split, str) or split not in store.splits:
        known = f"It has {', '.join(store.splits)}" if store.splits else "It has none"
        raise ValueError(f"{store} has no split {split!r}. {known}; split_sequences makes your own")
    return list(store.splits[split])


def split_sequences(
    source: Source | Sequence[int], validation: float = 0.1, seed: int = 0
) -> tuple[list[int], list[int]]:
    """Sequences to train and to validate on, from a store, a path or a list of sequences.

    Each has a fixed rank by its number, so sequences that are added later move few others.

    >>> split_sequences(range(10), validation=0.2)
    ([1, 3, 4, 5, 6, 7, 8, 9], [0, 2])
    """
    is_list = isinstance(source, list | tuple | range | np.ndarray)
    members = source if is_list else np.flatnonzero(opened(source).lengths)
    numbers = np.unique(arguments.integers("source", members))
    if not arguments.positive_number("validation", validation) < 1:
        raise ValueError(f"validation is a share of the sequences, below 1; got {validation}")
    if len(numbers) < 2:
        raise ValueError(f"a split needs at least 2 sequences, and there are {len(numbers)}")
    count = min(max(round(validation * len(numbers)), 1), len(numbers) - 1)
    ranked = numbers[mix(arguments.integer("seed", seed), numbers, -6).argsort(kind="stable")]
    return sorted(ranked[count:].tolist()), sorted(ranked[:count].tolist())
