"""Pictures at other sizes, with their intrinsics scaled to match."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from containers.codecs import image
from containers.errors import DataError
from containers.formats.views.base import View
from containers.imaging import geometry, kinds
from containers.schema import Arrays, Field
from containers.store import FormatStore

_FILES_AT_ONCE = 32


class Resized(View):
    """If it is `approximate`, large JPEGs are decoded at a fraction of their size."""

    def __init__(self, store: FormatStore, sizes: Any, approximate: bool = False) -> None:
        fields = store.fields()
        self._sizes, self._approximate = _by_key(fields, sizes), approximate
        moves = {k: geometry.Move.resizing(fields[k].shape, new) for k, new in self._sizes.items()}
        described = kinds.intrinsics(fields, moves)
        self.scaled_intrinsics = {
            key: geometry.common_move(key, described[key], moves) for key in described
        }
        self._described = {picture for pictures in described.values() for picture in pictures}
        self._blended = {key for key in moves if kinds.is_colour(key, fields[key])}
        changed = {k: Field(self._sizes[k] + fields[k].shape[2:], fields[k].dtype) for k in moves}
        for key in self.scaled_intrinsics:
            changed[key] = Field(fields[key].shape, geometry.intrinsics_dtype(fields[key].dtype))
        super().__init__(store, changed)
        self.in_memory = set(store.in_memory) - moves.keys()
        self.worth_loading = set(store.worth_loading) - moves.keys()

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        for key, target in out.items():
            if key in self.scaled_intrinsics:
                stored = self._stored(frames, key)
                target[rows] = self.scaled_intrinsics[key].apply(stored, axes=1)
                continue
            order = np.argsort(frames)
            if self._approximate and key in self._blended and key not in self._described:
                order = order[~self._reduce(key, frames[order], target, rows[order])]
            for at, picture in zip(order, self._store.pictures(frames[order], key), strict=True):
                self._check_size(picture, int(frames[at]), key)
                geometry.resize(picture, target[rows[at]], key in self._blended)

    def _reduce(
        self, key: str, frames: np.ndarray, out: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Which were decoded at a smaller size. The exact way names a damaged one."""
        is_done, field = np.zeros(len(frames), bool), self._store.schema[key]
        starts = range(0, len(frames), _FILES_AT_ONCE)
        parts = (self._store.image_files(frames[at : at + _FILES_AT_ONCE], key) for at in starts)
        for at, data in enumerate(chain.from_iterable(parts)):
            with suppress(ValueError):
                small = image.decode_reduced(data or b"", *self._sizes[key], field)
                if small is not None:
                    geometry.resize(small, out[rows[at]], blends=True)
                    is_done[at] = True
        return is_done

    def _check_size(self, picture: np.ndarray, frame: int, key: str) -> None:
        if key in self._described and picture.shape != (shape := self._store.schema[key].shape):
            raise DataError(
                f"{key!r} is {list(picture.shape)} in {self._store.file_of(frame)}, but "
                f"{list(shape)} elsewhere, so its intrinsics cannot be scaled. Leave them out"
            )


def _by_key(fields: Mapping[str, Field], sizes: Any) -> dict[str, geometry.Size]:
    """From one size, or from a mapping of key patterns in which "" means all other pictures."""
    table, by_key = sizes if isinstance(sizes, Mapping) else {"": sizes}, {}
    for pattern in sorted(table):
        for key in kinds.some_pictures(fields, pattern or None, "resize"):
            by_key[key] = geometry.size_of("resize", table[pattern])
    return by_key
