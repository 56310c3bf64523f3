"""Data sets whose rows lie in the file as they do in memory, and are read past the library.

Opening a file or a data set costs HDF5 more than reading a frame, and few can be kept open.
"""

import io
import os
import sys
from typing import NamedTuple

import h5py
import numpy as np

from containers.schema import Field, byte_size

_SMALLEST_CHUNK = 1 << 10  # bytes; listing smaller ones takes longer than reading them


class File(io.FileIO):
    def __del__(self) -> None:
        self.close()


class Rows(NamedTuple):
    path: str
    stamp: tuple[int, ...]  # of the file, when they were located
    field: Field
    starts: np.ndarray  # of the chunks, in the file
    step: int  # rows in a chunk

    def is_in(self, file: File) -> bool:
        return _stamp(file.fileno()) == self.stamp

    def read(self, file: File, first: int, out: np.ndarray) -> None:
        """The rows from `first` on. `out` is contiguous, and of their type."""
        rest, size = out.data.cast("B"), byte_size(self.field)
        chunk, row = divmod(first, self.step)
        while rest:
            file.seek(int(self.starts[chunk]) + row * size)
            part, rest = rest[: (self.step - row) * size], rest[(self.step - row) * size :]
            while part:
                if not (count := file.readinto(part)):
                    raise OSError("the file is truncated")
                part = part[count:]
            chunk, row = chunk + 1, 0


def locate(dataset: h5py.Dataset) -> Rows | None:
    dtype, file = dataset.dtype, dataset.file
    if not (dtype.kind in "iuf" and dtype.isnative and dataset.size and sys.platform != "win32"):
        return None
    # Some versions of HDF5 count a user block into their addresses, and some do not.
    if file.userblock_size or file.driver != "sec2":
        return None
    if dataset.id.get_type() != h5py.h5t.py_create(dtype):  # such as 12 bits within 16
        return None
    field = Field(dataset.shape[1:], dtype)
    starts = _chunk_starts(dataset, field) if dataset.chunks else [dataset.id.get_offset()]
    if None in starts:
        return None
    step, stamp = (dataset.chunks or dataset.shape)[0], _stamp(file.id.get_vfd_handle())
    return Rows(os.path.abspath(file.filename), stamp, field, np.array(starts), step)


def _chunk_starts(dataset: h5py.Dataset, field: Field) -> list[int | None]:
    step, *sides = dataset.chunks
    if (
        tuple(sides) != field.shape
        or step * byte_size(field) < _SMALLEST_CHUNK
        or dataset.id.get_create_plist().get_nfilters()
        or not hasattr(dataset.id, "chunk_iter")  # which depends on the version of HDF5
    ):
        return [None]
    found: dict[int, int] = {}
    dataset.id.chunk_iter(lambda each: found.update({each.chunk_offset[0]: each.byte_offset}))
    return [found.get(row) for row in range(0, len(dataset), step)]


def _stamp(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns
