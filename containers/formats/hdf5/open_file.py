"""An open file, with as many of its data sets open as a few MiB allow."""

import math

import h5py

# HDF5 may hold one chunk of each open data set, up to this size. With none, it would read a
# chunk that splits the rows a few bytes at a time.
_HELD_CHUNK = 1 << 20
_DATASET_BYTES, _FILE_BYTES = 16 << 10, 4 << 20  # the least for one; the most for those of a file


class OpenFile:
    def __init__(self, path: str) -> None:
        self._file = h5py.File(path, "r", rdcc_nbytes=_HELD_CHUNK, rdcc_nslots=1)
        self._datasets, self._held = dict[str, h5py.Dataset](), 0

    def __getitem__(self, name: str) -> h5py.Dataset:
        if (dataset := self._datasets.get(name)) is None:
            if self._held >= _FILE_BYTES:
                self._datasets, self._held = {}, 0
            dataset = self._file[name]
            # Any other would hold more files open.
            if dataset.id.fileno == self._file.id.fileno and not dataset.is_virtual:
                size = math.prod(dataset.chunks or [0]) * dataset.dtype.itemsize
                self._held += max(size * (size <= _HELD_CHUNK), _DATASET_BYTES)
                self._datasets[name] = dataset
        return dataset
