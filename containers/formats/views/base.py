"""View: passes everything on to the store below."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from containers.remembered import Entry
from containers.schema import Arrays, Field, Schema, allocate
from containers.store import FormatStore, GroupSize, RowStore


class View(RowStore):
    """A subclass reads the `changed` keys itself, or gives frames and keys other names."""

    def __init__(self, store: FormatStore, changed: Mapping[str, Field] | None = None) -> None:
        self._store, self._changed = store, changed or {}
        self.lengths, self.fps, self.splits = store.lengths, store.fps, store.splits
        self.in_memory, self.worth_loading = store.in_memory, store.worth_loading
        self.frames_per_read, self.likes_order = store.frames_per_read, store.likes_order
        self.schema = self._schema()

    def _schema(self) -> Schema:
        fields = self._store.fields() | dict(self._changed)
        return Schema(fields, partial=fields.keys() - self._store.schema.keys())

    def _frames(self, frames: Any) -> Any:
        """Their numbers in the store below."""
        return frames

    def _key(self, key: str) -> str:
        """Its name in the store below."""
        return key

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        if plain := {self._key(key): out[key] for key in out if key not in self._changed}:
            self._store.read_rows(self._frames(frames), plain, rows)
        if changed := {key: out[key] for key in out if key in self._changed}:
            self._read_changed(frames, changed, rows)

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        raise NotImplementedError

    def _stored(self, frames: np.ndarray, key: str) -> np.ndarray:
        arrays = allocate({key: self._store.schema[key]}, len(frames))
        self._store.read_into(frames, arrays)
        return arrays[key]

    def decodes(self, keys: Collection[str]) -> int:
        return self._store.decodes([self._key(key) for key in keys])

    def group_size(self, keys: Collection[str]) -> GroupSize:
        return self._store.group_size([self._key(key) for key in keys])

    def groups(self, frames: np.ndarray, keys: Collection[str]) -> np.ndarray:
        return self._store.groups(self._frames(frames), [self._key(key) for key in keys])

    def gaps(self) -> list[str]:
        return self._store.gaps()

    def lacks(self) -> list[str]:
        return self._store.lacks()

    def ignored(self) -> list[str]:
        return self._store.ignored()

    def entry_for(self, keys: Sequence[str]) -> Entry | None:
        if self._changed.keys() & keys or self.lengths is not self._store.lengths:
            return None
        return self._store.entry_for([self._key(key) for key in keys])

    def sources(self, frames: np.ndarray) -> list[str]:
        return self._store.sources(self._frames(frames))

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return self._store.known_faults([self._key(key) for key in keys])

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        return self._store.stored_size(self._key(key), self._frames(frames))

    def image_file(self, frame: int, key: str) -> bytes | None:
        if key in self._changed:
            return None
        return self._store.image_file(self._frames(frame), self._key(key))

    def image_files(self, frames: np.ndarray, key: str) -> list[bytes | None]:
        if key in self._changed:
            return [None] * len(frames)
        return self._store.image_files(self._frames(frames), self._key(key))

    def pictures(self, frames: np.ndarray, key: str) -> Iterator[np.ndarray]:
        if key in self._changed:
            return super().pictures(frames, key)
        return self._store.pictures(self._frames(frames), self._key(key))

    def file_of(self, frame: int) -> str | None:
        return self._store.file_of(self._frames(frame))

    def __repr__(self) -> str:
        return repr(self._store)
