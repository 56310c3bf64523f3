"""Fewer keys, other names, fewer frames."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from containers import arguments, keys
from containers.container import Container
from containers.formats.views.base import View
from containers.index_map import SequenceIndexMap, Spans, limit_lengths
from containers.schema import Schema
from containers.store import FormatStore


class _Named(View):
    """`names` maps each key to its name in the store below."""

    def __init__(
        self, store: FormatStore, names: Mapping[str, str], partial: Collection[str] = ()
    ) -> None:
        self._names, self._partial = names, partial
        super().__init__(store)
        self.in_memory = {key for key in names if names[key] in store.in_memory}
        self.worth_loading = {key for key in names if names[key] in store.worth_loading}

    def _schema(self) -> Schema:
        return Schema(
            {key: self._store.schema[old] for key, old in self._names.items()}, self._partial
        )

    def _key(self, key: str) -> str:
        return self._names[key]


def choose(
    store: FormatStore,
    wanted: keys.Patterns | None,
    exclude: keys.Patterns | None,
    rename: Mapping[str, str] | None = None,
) -> FormatStore:
    """The patterns refer to the new names."""
    store = renamed(store, rename)
    return _Named(store, {key: key for key in store.choose(wanted, exclude)})


def renamed(store: FormatStore, rename: Mapping[str, str] | None) -> FormatStore:
    """`rename` maps key chains, or their beginnings, to new ones."""
    if not (renames := arguments.text_mapping("rename", rename)):
        return store
    for old, new in renames.items():
        if not isinstance(new, str):
            raise TypeError(f"rename[{old!r}] must be text, got {new!r}; exclude= leaves keys out")
    chains = [*store.schema, *store.partial]
    for old in renames.keys() - {prefix for key in chains for prefix in keys.prefixes(key)}:
        raise keys.unknown_key(old, chains, "rename")

    def new_name(key: str) -> str:
        if key.startswith(keys.PRESENT):
            return keys.PRESENT + new_name(key.removeprefix(keys.PRESENT))
        old = next((each for each in reversed(keys.prefixes(key)) if each in renames), None)
        return key if old is None else f"{renames[old]}{key[len(old) :]}"

    names: dict[str, str] = {}
    for key in chains:
        if (other := names.setdefault(new_name(key), key)) != key:
            raise ValueError(f"rename gives both {other!r} and {key!r} the name {new_name(key)!r}")
    Container(names)  # raises if one key would lie inside another
    return _Named(store, names, [new_name(key) for key in store.partial])


class Shortened(View):
    """The first frames of the first sequences."""

    def __init__(self, store: FormatStore, lengths: Any) -> None:
        super().__init__(store)
        self.lengths = limit_lengths(repr(store), store.lengths, lengths)
        self.splits = {
            name: [each for each in members if each < len(self.lengths)]
            for name, members in store.splits.items()
        }
        self._ours, self._theirs = Spans(self.lengths), Spans(store.lengths)

    def _frames(self, frames: Any) -> Any:
        sequence, frame = self._ours.locate(frames)
        return self._theirs.edges[sequence] + frame

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return iter(())


class Stretches(View):
    """The frames that `index` chooses, with a sequence for each stretch of them without a gap."""

    def __init__(self, store: FormatStore, index: SequenceIndexMap) -> None:
        super().__init__(store)
        self.lengths, self._index = index._run_lengths(), index
        origins, _ = index._stored.locate(index._run_starts)
        self.splits = {
            name: np.flatnonzero(np.isin(origins, members)).tolist()
            for name, members in store.splits.items()
        }

    def _frames(self, frames: Any) -> Any:
        return self._index._frames(frames)

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return iter(())
