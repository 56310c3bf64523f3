"""What to read: a part of one store, a seeded split of it, or a mixture of several."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from containers import SequenceIndexMap, Store, arguments, open_store
from containers.errors import add_context
from containers.formats.user import as_format_store
from containers.formats.views.loaded import Loaded
from containers.formats.views.selection import choose, renamed
from containers.index_map import Skips
from containers.keys import OTHERS, Patterns, match, matching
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


def choices_by_source(mixture: Mixture, **common: Any) -> list[dict[str, Any]]:
    """Arguments for `store_source`. A key must pass both its source's patterns and the common."""
    if common["sequences"] is not None or common["skip"] is not None:
        raise ValueError("sequences and skip concern one source; give them in its mapping")
    if common["rename"] is not None:
        raise ValueError("rename concerns one source; give it in its mapping")
    listed: list[dict[str, Any]] = [
        dict(each) if isinstance(each, Mapping) else {"source": each} for each in mixture.sources
    ]
    for number, own in enumerate(listed):
        with naming_source(number):
            own["source"] = store = renamed(opened(own["source"]), own.pop("rename", None))
            for name in ("keys", "exclude"):
                own[name] = None if own.get(name) is None else store.match(own[name], name)
    names = [list(own["source"].fields()) for own in listed]
    shares = shared_out({name: common[name] for name in ("keys", "exclude")}, names)
    for own, share in zip(listed, shares, strict=True):
        if "keys" in share:
            wanted = own["source"].match(share["keys"], "keys")
            own["keys"] = [key for key in wanted if own["keys"] is None or key in own["keys"]]
        own["exclude"] = [*(own["exclude"] or ()), *share.get("exclude", ())]
        if own.get("sequences") is None and own.get("split") is None:
            own["split"] = common["split"]
    return listed


@contextmanager
def naming_source(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        add_context(error, f"source {number} of the mixture")
        raise


def shared_out(options: dict[str, Any], names: list[list[str]]) -> list[dict[str, Any]]:
    """For each source, the options with only those of their patterns that match there."""
    everything, shares = list(dict.fromkeys(key for own in names for key in own)), []
    options = {n: [v] if isinstance(v, str) else v for n, v in options.items() if v is not None}
    for name, patterns in options.items():
        match([each for each in patterns if each != OTHERS], everything, name)
    for own in names:
        shares.append(
            {name: matching_patterns(patterns, own) for name, patterns in options.items()}
        )
    return shares


def matching_patterns(patterns: Any, chains: Collection[str]) -> Any:
    kept = [each for each in patterns if each == OTHERS or matching(each, chains)]
    return (
        {pattern: patterns[pattern] for pattern in kept} if isinstance(patterns, Mapping) else kept
    )


def opened(source: Any) -> FormatStore:
    if isinstance(source, Mixture):
        raise TypeError("this takes one path or store, not a Mixture; give its sources one by one")
    return as_format_store(open_store(source) if isinstance(source, str | os.PathLike) else source)


def store_source(source: Any, **choices: Any) -> StoreSource:
    """With the small keys in memory."""
    store, index = chosen_frames(source, **choices)
    if store.worth_loading:
        store = Loaded(store, np.unique(index._stored.locate(index._run_starts)[0]))
    return StoreSource(store, index)


def chosen_frames(
    source: Any,
    *,
    keys: Patterns | None = None,
    exclude: Patterns | None = None,
    rename: Mapping[str, str] | None = None,
    sequences: Any = None,
    split: str | None = None,
    skip: Skips | None = None,
) -> tuple[FormatStore, SequenceIndexMap]:
    store = choose(opened(source), keys, exclude, rename)
    return store, SequenceIndexMap(store.lengths, chosen_sequences(store, sequences, split), skip)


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
