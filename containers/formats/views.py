"""Stores that show another store with a change: fewer keys or frames, other dtypes, other sizes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from containers import arguments, keys
from containers.errors import DataError
from containers.imaging import geometry, kinds
from containers.index_map import Spans, limit_lengths
from containers.schema import TEXT, Arrays, Field, allocate, cast
from containers.store import FormatStore, RowStore


class _View(RowStore):
    def __init__(
        self, store: FormatStore, changed: Mapping[str, Field], chains: Iterable[str] | None = None
    ) -> None:
        self._store, self._changed = store, changed
        self.lengths, self.fps, self.splits = store.lengths, store.fps, store.splits
        self.in_memory, self.frames_per_read = store.in_memory, store.frames_per_read
        self.schema = {key: changed.get(key) or store.schema[key] for key in chains or store.schema}

    def _own(self, frames: Any) -> Any:
        """The numbers of these frames in the store below."""
        return frames

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        if plain := {key: out[key] for key in out if key not in self._changed}:
            self._store.read_rows(self._own(frames), plain, rows)
        if changed := {key: out[key] for key in out if key in self._changed}:
            self._read_changed(frames, changed, rows)

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        raise NotImplementedError

    def _stored(self, frames: np.ndarray, chains: Collection[str]) -> Arrays:
        arrays = allocate({key: self._store.schema[key] for key in chains}, len(frames))
        self._store.read_into(frames, arrays)
        return arrays

    def decodes(self, keys: Collection[str]) -> int:
        return self._store.decodes(keys)

    def gaps(self) -> list[str]:
        return self._store.gaps()

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return self._store.known_faults(keys)

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        return self._store.stored_size(key, self._own(frames))

    def image_file(self, frame: int, key: str) -> bytes | None:
        return None if key in self._changed else self._store.image_file(self._own(frame), key)

    def file_of(self, frame: int) -> str | None:
        return self._store.file_of(self._own(frame))

    def __repr__(self) -> str:
        return repr(self._store)


class Chosen(_View):
    def __init__(
        self, store: FormatStore, wanted: keys.Patterns | None, exclude: keys.Patterns | None
    ) -> None:
        super().__init__(store, {}, store.choose(wanted, exclude))


class Shortened(_View):
    """The first frames of the first sequences."""

    def __init__(self, store: FormatStore, lengths: Any) -> None:
        super().__init__(store, {})
        self.lengths = limit_lengths(repr(store), store.lengths, lengths)
        self.splits = {
            name: [each for each in members if each < len(self.lengths)]
            for name, members in store.splits.items()
        }
        self._ours, self._theirs = Spans(self.lengths), Spans(store.lengths)

    def _own(self, frames: Any) -> Any:
        sequence, frame = self._ours.locate(frames)
        return self._theirs.edges[sequence] + frame

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return iter(())


class Converted(_View):
    def __init__(self, store: FormatStore, dtypes: Any) -> None:
        changed = {}
        for key, dtype in keys.assign(arguments.dtypes(dtypes), store.schema, "dtypes").items():
            if (dtype == TEXT) != ((field := store.schema[key]).dtype == TEXT):
                raise ValueError(f"dtypes: {key!r} is {field}; text and numbers do not convert")
            if dtype != field.dtype:
                changed[key] = Field(field.shape, dtype)
        super().__init__(store, changed)

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        for key, values in self._stored(frames, out).items():
            try:
                out[key][rows] = cast(values, out[key].dtype)
            except ValueError as error:
                raise DataError(f"in {key!r} of {self}, {error}. Give it a wider type") from None


class Resized(_View):
    """Pictures at other sizes, with their intrinsics scaled to match."""

    def __init__(self, store: FormatStore, sizes: Mapping[str, geometry.Size]) -> None:
        schema = dict(store.schema)
        sizes = {key: size for key, size in sizes.items() if size != schema[key].shape[:2]}
        moves = {key: geometry.Move.resizing(schema[key].shape, sizes[key]) for key in sizes}
        self._moves = {
            key: geometry.common_move(key, described, moves)
            for key, described in kinds.intrinsics(schema, sizes).items()
        }
        self._blended = {key for key in sizes if kinds.is_colour(key, schema[key])}
        changed = {k: Field(sizes[k] + schema[k].shape[2:], schema[k].dtype) for k in sizes}
        for key in self._moves:
            changed[key] = Field(schema[key].shape, geometry.intrinsics_dtype(schema[key].dtype))
        super().__init__(store, changed)
        self.in_memory = frozenset(store.in_memory) - sizes.keys()

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        for key, target in out.items():
            if key in self._moves:
                stored = self._stored(frames, [key])[key]
                target[rows] = self._moves[key].apply(stored, is_matrix=stored.ndim == 3)
                continue
            for at in np.argsort(frames):  # one at a time, since the originals may be huge
                picture = self._stored(frames[at : at + 1], [key])[key][0]
                geometry.resize(picture, target[rows[at]], key in self._blended)
