"""One key's data sets, one in each episode, as numbers, text or image files."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from containers.errors import has_changed
from containers.formats.hdf5 import plain
from containers.formats.hdf5.episodes import as_data_errors, row_bytes
from containers.formats.hdf5.open_file import OpenFile
from containers.formats.recent import Memory
from containers.formats.tracks import PictureTrack, Track, read_chunked
from containers.schema import TEXT, byte_size, copy_rows, is_consecutive

_SLAB_BYTES = 1 << 16  # below this, one read of many rows is as quick as that of one
_LONG_READ = 16  # rows

Place = tuple[str, str, int]  # an episode's file, group and length
Runs = list[tuple[int, np.ndarray]]  # a first frame, and the array for it and the next ones


class _Storage(NamedTuple):
    """What a process remembers of a data set, so that it need not open it again."""

    step: int  # frames that have to be decompressed together
    rows: plain.Rows | None

    @property
    def nbytes(self) -> int:
        return 500 + self.rows.places.nbytes if self.rows else 0


class _Moved(Exception):
    """The file has changed since its rows were located."""


class Numbers(Track):
    def __init__(self, key: str, places: Sequence[Place], memory: Memory) -> None:
        self.key, self._places, self._memory = key, places, memory

    def file(self, sequence: int, frame: int) -> str:
        path, group, _ = self._places[sequence]
        return path if group == "/" else f"{path}:{group}"

    def group_length(self, sequence: int) -> float:
        return self._storage(sequence).step

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        stop = int(frames[-1]) + 1
        if self.is_small and len(frames) == stop > _LONG_READ:  # as when a loader loads it, once
            values = self._use(sequence, partial(self._slice, start=0, stop=stop))
            copy_rows(values, frames, out, rows)
            return
        storage = self._storage(sequence)
        try:
            self._read(sequence, storage, frames, out, rows)
        except _Moved:
            self._memory.clear()
            storage = self._storage(sequence)._replace(rows=None)
            self._read(sequence, storage, frames, out, rows)

    def _read(
        self,
        sequence: int,
        storage: _Storage,
        frames: np.ndarray,
        out: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        first, stop = int(frames[0]), int(frames[-1]) + 1
        if storage.rows and not storage.rows.are_whole:
            self._join(sequence, storage, frames, out, rows)
        elif storage.step > 1:
            read_chunked(frames, out, rows, storage.step, partial(self._chunk, sequence, storage))
        elif is_consecutive(frames) and is_consecutive(rows):
            self._fill(sequence, storage, [(first, out[rows[0] : rows[-1] + 1])])
        elif self.is_small or (stop - first) * byte_size(self.field) <= _SLAB_BYTES:
            slab = np.empty((stop - first, *out.shape[1:]), out.dtype)
            self._fill(sequence, storage, [(first, slab)])
            copy_rows(slab, frames - first, out, rows)
        else:
            targets = (out[row : row + 1] for row in rows.tolist())
            self._fill(sequence, storage, list(zip(frames.tolist(), targets, strict=True)))

    def _storage(self, sequence: int) -> _Storage:
        return self._memory.note((sequence, self.key), lambda: self._look(sequence))

    def _look(self, sequence: int) -> _Storage:
        def look(dataset: h5py.Dataset) -> _Storage:
            is_filtered = dataset.chunks and dataset.id.get_create_plist().get_nfilters()
            return _Storage(dataset.chunks[0] if is_filtered else 1, self._locate(dataset))

        return self._use(sequence, look)

    def _locate(self, dataset: h5py.Dataset) -> plain.Rows | None:
        return plain.locate(dataset, self._memory.room_for_notes, self.is_small)

    def _fits(self, dataset: h5py.Dataset) -> bool:
        shape, dtype = dataset.shape[1:] + dataset.dtype.shape, dataset.dtype.base
        is_text = h5py.check_string_dtype(dataset.dtype) is not None
        return shape == self.field.shape and (
            is_text if self.field.dtype == TEXT else np.can_cast(dtype, self.field.dtype)
        )

    def _name(self, sequence: int) -> str:
        return f"{self._places[sequence][1].rstrip('/')}/{self.key}"

    def _length(self, sequence: int) -> int:
        return self._places[sequence][2]

    # Past the library

    def _join(
        self,
        sequence: int,
        storage: _Storage,
        frames: np.ndarray,
        out: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        assert storage.rows
        step = storage.rows.chunk[0]
        for number in dict.fromkeys((frames // step).tolist()):
            own = slice(*frames.searchsorted([number * step, (number + 1) * step]))
            first, last = (places := frames[own] % step)[[0, -1]].tolist()
            joined = self._band(sequence, storage, number, first, last + 1)
            copy_rows(joined, places - first, out, rows[own])

    def _band(
        self, sequence: int, storage: _Storage, number: int, first: int, stop: int
    ) -> np.ndarray:
        """These of its rows. One that is decompressed is kept, and joined whole at its next use."""
        found = storage.rows
        assert found
        name, sides, step = (sequence, self.key, number, "band"), found.field.shape, storage.step

        def read(first: int, stop: int) -> np.ndarray:
            return self._plainly(sequence, found, lambda f: found.band(f, number, first, stop))

        if step == 1:
            return plain.join(read(first, stop), slice(None), sides)
        if (band := self._memory.kept(name)) is None:
            band = read(0, min(step, self._length(sequence) - number * step))
            self._memory.keep(name, band, band.nbytes)
            return plain.join(band, slice(first, stop), sides)
        if band.ndim > 1 + len(sides):
            band = np.ascontiguousarray(plain.join(band, slice(None), sides))
            self._memory.keep(name, band, band.nbytes)
        return band[first:stop]

    def _fill(self, sequence: int, storage: _Storage, runs: Runs) -> None:
        def from_library(dataset: h5py.Dataset) -> None:
            for first, target in runs:
                target[...] = self._slice(dataset, first, first + len(target))

        def from_file(found: plain.Rows, file: plain.File) -> None:
            for first, target in runs:
                if target.dtype == found.field.dtype and target.flags.c_contiguous:
                    found.read(file, first, target)
                else:
                    found.read(file, first, own := np.empty(target.shape, found.field.dtype))
                    target[...] = own

        if storage.rows and storage.rows.are_whole:
            self._plainly(sequence, storage.rows, partial(from_file, storage.rows))
        else:
            self._use(sequence, from_library)

    def _plainly(self, sequence: int, found: plain.Rows, fn: Callable[[plain.File], Any]) -> Any:
        def use(file: plain.File) -> Any:
            if not found.is_in(file):
                raise _Moved
            return fn(file)

        with as_data_errors(f"{self._name(sequence)} in {self._places[sequence][0]}"):
            return self._memory.using((found.path, "plain"), lambda: plain.File(found.path), use)

    # Through the library

    def _chunk(self, sequence: int, storage: _Storage, first: int) -> np.ndarray:
        load = partial(self._slice, start=first, stop=first + storage.step)
        name = sequence, self.key, first
        return self._memory.chunk(name, lambda: self._use(sequence, load))

    def _slice(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset[start:stop]

    def _use(self, sequence: int, fn: Callable[[h5py.Dataset], Any]) -> Any:
        path, name = self._places[sequence][0], self._name(sequence)

        def use(file: OpenFile) -> Any:
            if len(dataset := file[name]) != self._length(sequence) or not self._fits(dataset):
                raise has_changed(self.file(sequence, 0))
            return fn(dataset)

        with as_data_errors(f"{name} in {path}"):
            return self._memory.using(path, lambda: OpenFile(path), use)


class Text(Numbers):
    def _slice(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset.asstr("utf-8")[start:stop]


class Encoded(PictureTrack, Numbers):
    def _locate(self, dataset: h5py.Dataset) -> plain.Rows | None:
        return plain.locate_bytes(dataset, self._memory.room_for_notes)

    def _fits(self, dataset: h5py.Dataset) -> bool:
        """Its rows may have any length, and the decoder judges them."""
        return dataset.dtype.kind not in "iuf" or dataset.dtype == np.uint8

    def image_file(self, sequence: int, frame: int) -> bytes:
        storage = self._storage(sequence)
        if found := storage.rows:
            try:
                if data := self._plainly(sequence, found, partial(found.bytes_of, row=frame)):
                    return data.rstrip(b"\0")
            except _Moved:
                self._memory.clear()

        def read(dataset: h5py.Dataset) -> Any:
            if (step := storage.step) == 1 or dataset.dtype == object:
                return dataset[frame]
            first = frame - frame % step
            name = sequence, self.key, first
            return self._memory.chunk(name, lambda: dataset[first : first + step])[frame % step]

        return row_bytes(self._use(sequence, read)).rstrip(b"\0")
