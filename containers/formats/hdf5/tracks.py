"""One key's data sets, one in each episode, as numbers, text or image files."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from containers.errors import DataError
from containers.formats.hdf5 import plain
from containers.formats.hdf5.episodes import as_data_errors, row_bytes
from containers.formats.recent import Memory
from containers.formats.tracks import PictureTrack, Track, read_chunked
from containers.schema import byte_size, copy_rows, is_consecutive

_OPEN_DATASETS = 256  # in one file
_SLAB_BYTES = 1 << 16  # below this, one read of many rows is as quick as that of one

Runs = Iterable[tuple[int, np.ndarray]]  # a first frame, and the array for it and the next ones


class _Storage(NamedTuple):
    """What a process remembers of a data set, so that it need not open it again."""

    length: int
    step: int  # frames that have to be decompressed together
    rows: plain.Rows | None

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> "_Storage":
        is_filtered = dataset.chunks and dataset.id.get_create_plist().get_nfilters()
        return cls(len(dataset), dataset.chunks[0] if is_filtered else 1, plain.locate(dataset))

    @property
    def nbytes(self) -> int:
        return 500 + (self.rows.starts.nbytes if self.rows else 0)


class Numbers(Track):
    def __init__(self, key: str, places: Sequence[tuple[str, str]], memory: Memory) -> None:
        self.key, self._places, self._memory = key, places, memory

    def file(self, sequence: int, frame: int) -> str:
        path, group = self._places[sequence]
        return path if group == "/" else f"{path}:{group}"

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        first, stop = int(frames[0]), int(frames[-1]) + 1
        if (storage := self._storage(sequence, stop)).step > 1:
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

    def _storage(self, sequence: int, stop: int) -> _Storage:
        storage = self._memory.chunk((sequence, self.key), lambda: self._use(sequence, _Storage.of))
        if stop > storage.length:
            raise self._changed(sequence)
        return storage

    def _changed(self, sequence: int) -> DataError:
        return DataError(f"{self.file(sequence, 0)} has changed; open the data set again")

    def _chunk(self, sequence: int, storage: _Storage, first: int) -> np.ndarray:
        def load(dataset: h5py.Dataset) -> np.ndarray:
            return self._slice(dataset, first, first + storage.step)

        return self._memory.chunk(
            (sequence, self.key, first), lambda: self._use(sequence, load, storage.length)
        )

    def _slice(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset[start:stop]

    def _fill(self, sequence: int, storage: _Storage, runs: Runs) -> None:
        def fill(dataset: h5py.Dataset) -> None:
            for first, target in runs:
                target[...] = self._slice(dataset, first, first + len(target))

        if not (storage.rows and self._fill_plainly(storage.rows, runs)):
            self._use(sequence, fill, storage.length)

    def _fill_plainly(self, rows: plain.Rows, runs: Runs) -> bool:
        """Not if the file has changed, since the rows may have moved."""

        def fill(file: plain.File) -> bool:
            if not rows.is_in(file):
                return False
            for first, target in runs:
                if target.dtype == rows.field.dtype and target.flags.c_contiguous:
                    rows.read(file, first, target)
                else:
                    rows.read(file, first, own := np.empty(target.shape, rows.field.dtype))
                    target[...] = own
            return True

        with as_data_errors(f"{self.key!r} in {rows.path}"):
            is_done = self._memory.using((rows.path, "plain"), lambda: plain.File(rows.path), fill)
        if not is_done:
            self._memory.clear()
        return is_done

    def _use(self, sequence: int, fn: Callable[[h5py.Dataset], Any], length: int = 0) -> Any:
        path, group = self._places[sequence]
        name = f"{group.rstrip('/')}/{self.key}"

        def use(opened: tuple[h5py.File, dict[str, h5py.Dataset]]) -> Any:
            file, datasets = opened
            if (dataset := datasets.get(name)) is None:
                if len(datasets) >= _OPEN_DATASETS:
                    datasets.clear()
                dataset = file[name]
                if dataset.id.fileno == file.id.fileno and not dataset.is_virtual:
                    datasets[name] = dataset  # any other would hold more files open
            if len(dataset) < length:
                raise self._changed(sequence)
            return fn(dataset)

        with as_data_errors(f"{name} in {path}"):  # chunks are kept by us, within one limit
            return self._memory.using(path, lambda: (h5py.File(path, "r", rdcc_nbytes=0), {}), use)


class Text(Numbers):
    def _slice(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset.asstr("utf-8")[start:stop]


class Encoded(PictureTrack, Numbers):
    def image_file(self, sequence: int, frame: int) -> bytes:
        storage = self._storage(sequence, frame + 1)
        if storage.rows:
            [row] = target = np.empty((1, *storage.rows.field.shape), np.uint8)
            if self._fill_plainly(storage.rows, [(frame, target)]):
                return row.tobytes().rstrip(b"\0")

        def read(dataset: h5py.Dataset) -> Any:
            if (step := storage.step) == 1 or dataset.dtype == object:
                return dataset[frame]
            first = frame - frame % step
            name = sequence, self.key, first
            return self._memory.chunk(name, lambda: dataset[first : first + step])[frame % step]

        return row_bytes(self._use(sequence, read, storage.length)).rstrip(b"\0")
