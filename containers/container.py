"""Container: nested arrays under key chains."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from containers import arguments, keys, leaves, serialize
from containers.import_hook import when_imported


class Container(MutableMapping[str, Any]):
    """A nested mapping of arrays. Text selects a key; any other index slices every leaf.

    >>> c = Container({"obs": {"state": np.zeros((4, 3))}, "reward": np.arange(4)})
    >>> c["obs/state"].shape, c[1:3].obs.state.shape, c.batch_size
    ((4, 3), (2, 3), 4)
    >>> c
    Container(
      obs:
        state: float64[4, 3]
      reward: int64[4]
    )
    """

    __slots__ = ("__weakref__", "_items")
    __array_ufunc__ = None  # so that comparing it with an array gives False
    _items: dict[str, Any]

    def __init__(self, mapping: Any = (), /, **named: Any) -> None:
        object.__setattr__(self, "_items", {})
        given = mapping._items if type(mapping) is Container else mapping
        for chain, value in dict(given, **named).items():
            if not isinstance(chain, str):
                raise TypeError(f"the keys of a Container are text, got {chain!r}")
            if type(value) is np.ndarray:
                self._insert(chain, value)
            elif not isinstance(value, Mapping):
                self._insert(chain, leaves.as_leaf(value, chain))
            elif (branch := Container(value))._items and self._is_free(chain):
                self._items[chain] = branch
            else:
                for below, leaf in branch.flatten().items():
                    self._insert(f"{chain}/{below}", leaf)

    @staticmethod
    def _holding(items: dict[str, Any]) -> Container:
        """Every batch and window comes this way, so nothing is checked."""
        container = object.__new__(Container)
        object.__setattr__(container, "_items", items)
        return container

    @classmethod
    def _from_leaves(cls, flat: Mapping[str, Any]) -> Container:
        """The inverse of `flatten`; the leaves stay exactly as they are."""
        container = cls()
        container.__setstate__(flat)
        return container

    def _is_free(self, chain: str) -> bool:
        """Whether it is a single name, and a new one."""
        return chain != "" and "/" not in chain and chain not in self._items

    def _insert(self, chain: str, leaf: Any) -> None:
        items, name = (self._items, chain) if self._is_free(chain) else self._holder(chain)
        if name in items:
            raise ValueError(f"the key {chain!r} is given twice")
        items[name] = leaf

    def _holder(self, chain: str) -> tuple[dict[str, Any], str]:
        """The dict that holds the last name of `chain`, made if need be, and that name."""
        *path, name = names = chain.split("/")
        if "" in names:
            raise ValueError(f"the key chain {chain!r} has an empty name")
        node = self
        for step in path:
            if step not in node._items:
                node._items[step] = self._holding({})
            node = node._items[step]
            if not isinstance(node, Container):
                raise ValueError(f"cannot set {chain!r}: {step!r} is a leaf")
        return node._items, name

    def _find(self, chain: str) -> Any:
        node: Any = self
        for name in chain.split("/"):
            if not isinstance(node, Container) or name not in node._items:
                return _ABSENT
            node = node._items[name]
        return node

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return self._map_named(lambda chain, leaf: leaves.take(leaf, index, chain))
        if (found := self._find(index)) is _ABSENT:
            raise keys.unknown_key(index, self.flatten())
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            items, name = self._holder(index)
            is_branch = isinstance(value, Mapping)
            items[name] = Container(value) if is_branch else leaves.as_leaf(value, index)
            return
        pairs = align([self, value], "assign")
        targets = {chain: leaves.with_room(own, new, chain) for chain, (own, new) in pairs.items()}
        # The index, as in c[c.done], or a new value may be a leaf that is about to be written.
        index = leaves.apart(index, targets.values())
        sources = {c: leaves.apart(new, targets.values()) for c, (_, new) in pairs.items()}
        for chain, target in targets.items():
            self[chain] = target
            leaves.put(target, index, sources[chain], chain)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Gives what is stored, which for a mapping or a list is not `default` itself."""
        if key not in self:
            self[key] = default
        return self[key]

    def __getitems__(self, _: Any) -> Any:
        """Torch's DataLoader asks for rows this way, having taken `len` for their number."""
        raise TypeError("len() of a Container counts keys, not rows; use Dataset.from_container")

    def __array__(self, *_: Any, **__: Any) -> Any:
        """NumPy would take it for a list of its keys' names."""
        raise TypeError(
            "a Container is no array. Use Container.stack or Container.concat to join several, "
            "and flatten() for its leaves, as in np.savez(path, **container.flatten())"
        )

    def __delitem__(self, chain: str) -> None:
        if chain not in self:
            raise keys.unknown_key(chain, self.flatten())
        items, name = self._holder(chain)
        del items[name]

    def __getattr__(self, name: str) -> Any:
        if name != "_items" and name in self._items:
            return self._items[name]
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(str(keys.unknown_key(name, self._items)))

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            raise AttributeError(f"{name!r} is part of Container; set this key with c[{name!r}]")
        self[name] = value

    def __contains__(self, chain: object) -> bool:
        return isinstance(chain, str) and self._find(chain) is not _ABSENT

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._items]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        ours, theirs = self.flatten(), Container(other).flatten()
        return ours.keys() == theirs.keys() and all(leaves.equal(ours[k], theirs[k]) for k in ours)

    def __reduce__(self) -> tuple[Any, ...]:
        return Container, (), self.flatten()

    def __setstate__(self, flat: Mapping[str, Any]) -> None:
        for chain, leaf in flat.items():
            self._insert(chain, leaf)

    def __repr__(self) -> str:
        return "\n".join(["Container(", *self._lines("  "), ")"]) if self else "Container()"

    def _lines(self, indent: str) -> Iterator[str]:
        for name, value in self._items.items():
            if isinstance(value, Container):
                yield f"{indent}{name}:"
                yield from value._lines(indent + "  ")
            else:
                yield f"{indent}{name}: {leaves.describe(value)}"

    @property
    def batch_size(self) -> int:
        """The number of rows: the first axis, which all leaves must share."""
        rows = {leaves.row_count(leaf): chain for chain, leaf in self.flatten().items()}
        if len(rows) > 1 or None in rows:
            found = ", ".join(f"{c!r} is {leaves.describe(self[c])}" for c in rows.values())
            raise ValueError(f"the leaves do not share a first axis: {found}")
        return next(iter(rows), 0) or 0

    def flatten(self) -> dict[str, Any]:
        """A plain dict from key chain to leaf. `Container(flat)` nests it again."""
        flat: dict[str, Any] = {}
        for name, value in self._items.items():
            if type(value) is np.ndarray or not isinstance(value, Container):
                flat[name] = value
            else:
                for chain, leaf in value.flatten().items():
                    flat[f"{name}/{chain}"] = leaf
        return flat

    def _map_named(self, fn: Callable[[str, Any], Any], prefix: str = "") -> Container:
        """Branches without leaves are dropped, as by `flatten`."""
        items = {}
        for name, value in self._items.items():
            if type(value) is np.ndarray or not isinstance(value, Container):  # which is slow
                items[name] = fn(prefix + name, value)
            elif (branch := value._map_named(fn, f"{prefix}{name}/"))._items:
                items[name] = branch
        return self._holding(items)

    def map(self, fn: Callable[[Any], Any]) -> Container:
        """A container of `fn(leaf)` for every leaf."""

        def call(chain: str, leaf: Any) -> Any:
            try:
                return leaves.derived(fn(leaf), leaf)
            except Exception as error:
                error.add_note(f"[key {chain!r}]")
                raise

        return self._map_named(call)

    def select(self, *patterns: keys.Patterns) -> Container:
        """Only the leaves that these key chains, prefixes or globs match."""
        return self._from_leaves({chain: self[chain] for chain in self._match(patterns)})

    def prune(self, *patterns: keys.Patterns) -> Container:
        """All but the leaves that these key chains, prefixes or globs match."""
        gone = set(self._match(patterns))
        return self._from_leaves({c: leaf for c, leaf in self.flatten().items() if c not in gone})

    def _match(self, patterns: Iterable[keys.Patterns]) -> list[str]:
        return keys.match(itertools.chain.from_iterable(map(keys.listed, patterns)), self.flatten())

    def merge(self, *others: Mapping[str, Any]) -> Container:
        """The leaves of all. Where several have a key chain, the last wins."""
        flat = self.flatten()
        for other in others:
            flat |= Container(other).flatten()
        return self._from_leaves(flat)

    @classmethod
    def stack(cls, containers: Iterable[Mapping[str, Any]], axis: int = 0) -> Container:
        """Join containers with equal keys along a new axis."""
        return cls._join("stack", containers, axis)

    @classmethod
    def concat(cls, containers: Iterable[Mapping[str, Any]], axis: int = 0) -> Container:
        """Join containers with equal keys along an existing axis."""
        return cls._join("concatenate", containers, axis)

    @classmethod
    def _join(cls, verb: str, containers: Iterable[Mapping[str, Any]], axis: int) -> Container:
        columns = align(list(containers), verb).items()
        return cls._from_leaves({c: leaves.join(verb, parts, axis, c) for c, parts in columns})

    def split(self, size: int | Sequence[int]) -> list[Container]:
        """Views of `size` rows each (the last may be short), or of the listed sizes."""
        rows = self.batch_size
        if not isinstance(size, Iterable):
            step = arguments.integer("size", size, minimum=1)
            return [self[start : start + step] for start in range(0, rows, step)]
        sizes = arguments.integers("size", size)
        if sizes.sum() != rows or (sizes < 0).any():
            raise ValueError(f"size must list counts that add up to the {rows} rows, got {size}")
        return [self[a:b] for a, b in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]

    def to(self, device: Any, non_blocking: bool = False) -> Container:
        """Tensors on a torch device, or NumPy arrays for `None`. Text stays NumPy."""
        return self._map_named(
            lambda chain, leaf: leaves.to_device(leaf, device, chain, non_blocking)
        )

    def scatter(self, devices: Sequence[Any]) -> list[Container]:
        """The rows split in order among `devices`, as evenly as they go."""
        if isinstance(devices, str) or not devices:
            raise ValueError(f"devices must be a list of one or more devices, got {devices!r}")
        size, longer = divmod(self.batch_size, len(devices))
        parts = self.split([size + (number < longer) for number in range(len(devices))])
        return [part.to(device) for part, device in zip(parts, devices, strict=True)]

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write nested JSON. It keeps every value, but not the width of its type."""
        serialize.write_json(self.to(None).flatten(), path)

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> Container:
        """Read nested JSON as bool, int64, text, float32 where that is exact, else float64."""
        return cls._from_leaves(serialize.read_json(path))

    def to_hdf5(self, path: str | os.PathLike[str]) -> None:
        """Write one HDF5 dataset per leaf, with its shape and type."""
        serialize.write_hdf5(self.to(None).flatten(), path)

    @classmethod
    def from_hdf5(cls, path: str | os.PathLike[str]) -> Container:
        """Read every dataset of an HDF5 file."""
        return cls._from_leaves(serialize.read_hdf5(path))


_ABSENT = object()


def align(containers: Sequence[Any], verb: str) -> dict[str, list[Any]]:
    """Key chain -> that leaf of each container."""
    if not containers or not all(isinstance(each, Mapping) for each in containers):
        raise ValueError(f"{verb} needs one or more containers, got {containers!r:.80}")
    flats = [Container(each).flatten() for each in containers]
    for number, flat in enumerate(flats):
        if odd := flat.keys() ^ flats[0].keys():
            raise ValueError(
                f"cannot {verb}: only one of containers 0 and {number} has {min(odd)!r}"
            )
    return {chain: [flat[chain] for flat in flats] for chain in flats[0]}


# Torch's tools must know Container whichever of the two was imported first.
when_imported("torch", leaves.torch_bridge)
