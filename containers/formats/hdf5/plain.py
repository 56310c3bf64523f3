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

from containers.formats.hdf5 import heap
from containers.schema import Field, byte_size

# Listing smaller chunks takes longer than reading them, and listing more would hold up a batch.
_SMALLEST_CHUNK, _MOST_CHUNKS = 1 << 10, 1 << 14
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
    refer_to_heap: bool = False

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

    def bytes_of(self, file: File, row: int) -> bytes | None:
        """Of a whole row, unless it is for the library to judge."""
        self.read(file, row, stored := np.empty((1, *self.field.shape), np.uint8))
        data = stored.tobytes()
        return heap.read(file.fileno(), data) if self.refer_to_heap else data

    def band(self, file: File, number: int, first: int, stop: int) -> np.ndarray:
        """These of its rows, as `[*grid, rows, *a chunk's part of a row]`."""
        places, width = self.places[number], self.field.dtype.itemsize
        part = math.prod(self.chunk[1:]) * width
        start_row, count = (0, self.chunk[0]) if self.filters else (first, stop - first)
        chunks = np.empty((places.size // 3, count * part), np.uint8)
        listed = places.reshape(-1, 3).tolist()
        for chunk, (start, size, is_compressed) in zip(chunks, listed, strict=True):
            if is_compressed:
                file.fill(memoryview(stored := bytearray(size)), start)
                decode: Any = getattr(imagecodecs, _DECODERS[self.filters[-1]])
                if len(decode(stored, out=chunk)) < len(chunk):
                    raise OSError("a chunk is too short")
            else:
                file.fill(chunk.data, start + start_row * part)
        if _SHUFFLE in self.filters and width > 1:
            planes, chunks = chunks.reshape(len(chunks), width, -1), np.empty_like(chunks)
            for byte in range(width):
                chunks[:, byte::width] = planes[:, byte]
        wanted = chunks[:, (first - start_row) * part : (stop - start_row) * part]
        values = (wanted if wanted.size == chunks.size else wanted.copy()).view(self.field.dtype)
        return values.reshape(*places.shape[:-1], -1, *self.chunk[1:])


def join(band: np.ndarray, rows: slice, sides: tuple[int, ...]) -> np.ndarray:
    """These rows of a band, without what its chunks hold beyond the sides."""
    axes = len(sides)
    tiles = band[(slice(None),) * axes + (rows,)]
    tiles = tiles.transpose([axes, *(n + part for n in range(axes) for part in (0, axes + 1))])
    joined = np.empty(tiles.shape, tiles.dtype)
    if math.prod(last := tiles.shape[-2:]) <= 4:  # NumPy would copy a pixel at a time
        for channel in np.ndindex(last):
            joined[..., *channel] = tiles[..., *channel]
    else:
        joined[...] = tiles
    padded = (math.prod(tiles.shape[n : n + 2]) for n in range(1, tiles.ndim, 2))
    return joined.reshape(len(tiles), *padded)[:, *map(slice, sides)]


def locate(dataset: h5py.Dataset, room: int, only_whole: bool) -> Rows | None:
    """Numbers, unless their places would take more bytes than `room`."""
    is_plain = dataset.dtype.kind in "iuf" and dataset.dtype.isnative
    return _locate(dataset, dataset.dtype, room, only_whole) if is_plain else None


def locate_bytes(dataset: h5py.Dataset, room: int) -> Rows | None:
    """The same for rows that each hold a file."""
    if heap.holds_bytes_of(dataset):
        rows = _locate(dataset, np.dtype((np.uint8, (heap.REFERENCE.size,))), room, True)
        return rows and rows._replace(refer_to_heap=True)
    if dataset.dtype.kind == "S":
        return _locate(dataset, np.dtype((np.uint8, (dataset.dtype.itemsize,))), room, True)
    return locate(dataset, room, only_whole=True)


def _locate(dataset: h5py.Dataset, cell: np.dtype, room: int, only_whole: bool) -> Rows | None:
    """`cell` is an element as it lies in the file."""
    shape, file = dataset.shape, dataset.file
    if not all(shape) or sys.platform == "win32":
        return None
    # Some versions of HDF5 count a user block into their addresses, and some do not.
    if file.userblock_size or file.driver != "sec2":
        return None
    if file.mode != "r":  # this process has it open to write too, and may not have flushed
        return None
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return None  # such as 12 bits within 16
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(n)[0] for n in range(settings.get_nfilters())]
    if filters and not (filters[-1] in _DECODERS and filters[:-1] in ([], [_SHUFFLE])):
        return None
    chunk = dataset.chunks or shape
    if only_whole and (filters or chunk[1:] != shape[1:]):
        return None
    most, size = min(room // 24, _MOST_CHUNKS), math.prod(chunk) * cell.itemsize
    places = _chunks(dataset, size, len(filters), most) if dataset.chunks else _whole(dataset, size)
    if places is None:
        return None
    path, stamp = os.path.realpath(file.filename), _stamp(file.id.get_vfd_handle())
    field = Field(shape[1:] + cell.shape, cell.base)
    return Rows(path, stamp, field, chunk + cell.shape, filters, places)


def _whole(dataset: h5py.Dataset, size: int) -> np.ndarray | None:
    start = dataset.id.get_offset()
    return None if start is None else np.array([start, size, 0], ndmin=dataset.ndim + 1)


def _chunks(dataset: h5py.Dataset, size: int, filters: int, most: int) -> np.ndarray | None:
    """If all were written."""
    chunk, found = np.array(dataset.chunks), list[h5py.h5d.StoreInfo]()
    grid = -(-np.array(dataset.shape) // chunk)
    can_list = hasattr(dataset.id, "chunk_iter")  # older HDF5 cannot
    if can_list and size >= _SMALLEST_CHUNK and grid.prod() <= most:
        dataset.id.chunk_iter(found.append)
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
