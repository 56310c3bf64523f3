"""Data sets whose bytes are stored as they are or with h5py's codecs, read past the library.

Opening a file or a data set costs HDF5 more than reading a frame, and few can be kept open.
"""

import io
import math
import os
import sys
from typing import Any, NamedTuple

import h5py
import imagecodecs
import numpy as np

from containers.schema import Field, byte_size

_SMALLEST_CHUNK = 1 << 10  # bytes; listing smaller ones takes longer than reading them
_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_DECODERS = {h5py.h5z.FILTER_DEFLATE: "deflate_decode", h5py.h5z.FILTER_LZF: "lzf_decode"}


class File(io.FileIO):
    def fill(self, out: memoryview, start: int) -> None:
        self.seek(start)
        while out:
            if not (count := self.readinto(out)):
                raise OSError("the file is truncated")
            out = out[count:]

    def __del__(self) -> None:
        self.close()


class Rows(NamedTuple):
    """Where the chunks lie. A band is those that hold the same rows."""

    path: str
    stamp: tuple[int, ...]  # of the file, when they were located
    field: Field
    chunk: tuple[int, ...]
    filters: list[int]
    places: np.ndarray  # [bands, *the grid of a row, 3]: start, size, whether it is compressed

    @property
    def are_whole(self) -> bool:
        """Whether each lies in the file as it does in memory."""
        return not self.filters and self.chunk[1:] == self.field.shape

    def is_in(self, file: File) -> bool:
        return _stamp(file.fileno()) == self.stamp

    def read(self, file: File, first: int, out: np.ndarray) -> None:
        """Whole rows from `first` on. `out` is contiguous, and of their type."""
        rest, size, step = out.data.cast("B"), byte_size(self.field), self.chunk[0]
        band, row = divmod(first, step)
        while rest:
            file.fill(rest[: (step - row) * size], self.places.item(3 * band) + row * size)
            rest, band, row = rest[(step - row) * size :], band + 1, 0

    def band(self, file: File, number: int, first: int, stop: int) -> np.ndarray:
        """These of its rows, as `[*grid, rows, *a chunk's part of a row]`. With filters, all."""
        places, width = self.places[number], self.field.dtype.itemsize
        part = math.prod(self.chunk[1:]) * width
        chunks = np.empty((places.size // 3, (stop - first) * part), np.uint8)
        listed = places.reshape(-1, 3).tolist()
        for chunk, (start, size, is_compressed) in zip(chunks, listed, strict=True):
            if is_compressed:
                file.fill(memoryview(stored := bytearray(size)), start)
                decode: Any = getattr(imagecodecs, _DECODERS[self.filters[-1]])
                if len(decode(stored, out=chunk)) < len(chunk):
                    raise OSError("a chunk is too short")
            else:
                file.fill(chunk.data, start + first * part)
        if _SHUFFLE in self.filters and width > 1:
            planes, chunks = chunks.reshape(len(chunks), width, -1), np.empty_like(chunks)
            for byte in range(width):
                chunks[:, byte::width] = planes[:, byte]
        return chunks.view(self.field.dtype).reshape(*places.shape[:-1], -1, *self.chunk[1:])


def join_row(band: np.ndarray, row: int) -> np.ndarray:
    """One row of a band. Chunks may reach beyond its sides, and then so does the result."""
    axes = band.ndim // 2
    tiles = band[(slice(None),) * axes + (row,)]
    tiles = tiles.transpose([axis + side for axis in range(axes) for side in (0, axes)])
    joined = np.empty(tiles.shape, tiles.dtype)
    if math.prod(last := tiles.shape[-2:]) <= 4:  # NumPy would copy a pixel at a time
        for channel in np.ndindex(last):
            joined[..., *channel] = tiles[..., *channel]
    else:
        joined[...] = tiles
    return joined.reshape([math.prod(tiles.shape[2 * n : 2 * n + 2]) for n in range(axes)])


def locate(dataset: h5py.Dataset) -> Rows | None:
    dtype, shape, file = dataset.dtype, dataset.shape, dataset.file
    if not (dtype.kind in "iuf" and dtype.isnative and all(shape) and sys.platform != "win32"):
        return None
    # Some versions of HDF5 count a user block into their addresses, and some do not.
    if file.userblock_size or file.driver != "sec2":
        return None
    if dataset.id.get_type() != h5py.h5t.py_create(dtype):  # such as 12 bits within 16
        return None
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(n)[0] for n in range(settings.get_nfilters())]
    if filters and not (filters[-1] in _DECODERS and filters[:-1] in ([], [_SHUFFLE])):
        return None
    if (
        places := _chunks(dataset, len(filters)) if dataset.chunks else _one_piece(dataset)
    ) is None:
        return None
    path, stamp = os.path.abspath(file.filename), _stamp(file.id.get_vfd_handle())
    return Rows(path, stamp, Field(shape[1:], dtype), dataset.chunks or shape, filters, places)


def _one_piece(dataset: h5py.Dataset) -> np.ndarray | None:
    start = dataset.id.get_offset()
    return None if start is None else np.array([start, dataset.nbytes, 0], ndmin=dataset.ndim + 1)


def _chunks(dataset: h5py.Dataset, filters: int) -> np.ndarray | None:
    """If all were written."""
    chunk, found = np.array(dataset.chunks), list[h5py.h5d.StoreInfo]()
    size = chunk.prod() * dataset.dtype.itemsize
    if size >= _SMALLEST_CHUNK and hasattr(dataset.id, "chunk_iter"):  # older HDF5 lacks it
        dataset.id.chunk_iter(found.append)
    grid = -(-np.array(dataset.shape) // chunk)
    if len(found) != grid.prod():
        return None
    corners, skipped, starts, sizes = map(np.array, zip(*found, strict=True))
    # A bit for each filter. The last is skipped where it would make a chunk larger.
    if (skipped & ~(1 << filters >> 1)).any() or (corners >= dataset.shape).any():
        return None
    is_compressed = (skipped == 0) & (filters > 0)
    if (sizes > 2 * size).any() or (sizes[~is_compressed] != size).any():
        return None
    places = np.zeros((*grid, 3), np.int64)
    places[*(corners // chunk).T] = np.stack([starts, sizes, is_compressed], axis=1)
    return places if places[..., 0].all() else None


def _stamp(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns
