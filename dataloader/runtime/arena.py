"""Shared memory without a name: /dev/shm does not limit it, and it cannot outlive its users."""

import mmap
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from containers.schema import Arrays, Field, byte_size, is_consecutive, is_numeric
from dataloader.runtime import huge_pages

ALIGNMENT = 64

_LARGE = 4 * huge_pages.SIZE


class Region(NamedTuple):
    offset: int
    size: int


class Arena:
    """One growing file, mapped a region at a time. Pages cost memory only once written."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self._size = 0
        self._maps: dict[Region, mmap.mmap] = {}
        self._large: dict[Region, huge_pages.AlignedMap] = {}

    def allocate(self, size: int) -> Region:
        unit = mmap.ALLOCATIONGRANULARITY
        size = max(size + -size % unit, unit)
        region = Region(self._size + -self._size % huge_pages.SIZE * (size >= _LARGE), size)
        end = region.offset + size + huge_pages.SIZE * (size >= _LARGE)
        os.ftruncate(self.descriptor, end)
        self._size = end
        return region

    def view(self, region: Region) -> np.ndarray:
        """A new byte array over the region. Every view made from it keeps it alive."""
        if region not in self._maps:
            if region.size >= _LARGE:
                self._large[region] = huge_pages.AlignedMap(self.descriptor, *region)
                self._maps[region] = self._large[region].data
            else:
                self._maps[region] = mmap.mmap(self.descriptor, region.size, offset=region.offset)
        return np.frombuffer(self._maps[region], np.uint8, region.size)

    def prepare(self, region: Region, columns: Arrays, rows: np.ndarray) -> None:
        """Before these rows of a table in the region are written."""
        if (large := self._large.get(region)) and is_consecutive(rows):
            for column in columns.values():
                if column[: rows[-1] + 1].nbytes >= 2 * huge_pages.SIZE:  # or most may stay unused
                    large.prepare(column[rows[0] : rows[-1] + 1])

    def private_view(self, region: Region) -> np.ndarray:
        """Shares the pages until they are written to."""
        data = mmap.mmap(
            self.descriptor, region.size, access=mmap.ACCESS_COPY, offset=region.offset
        )
        return np.frombuffer(data, np.uint8)

    def resident(self) -> int:
        """The bytes that have been written to."""
        status = os.fstat(self.descriptor)
        return 512 * getattr(status, "st_blocks", status.st_size // 512)

    def discard(self, offset: int, size: int) -> None:
        """Give pages back now, even if a kept batch keeps the file alive."""
        if size and sys.platform == "linux":
            with suppress(OSError), mmap.mmap(self.descriptor, size, offset=offset) as data:
                data.madvise(mmap.MADV_REMOVE)

    def close(self, spared: list[Region]) -> None:
        at = 0
        for region in [*sorted(spared), Region(self._size, 0)]:
            self.discard(at, region.offset - at)
            at = region.offset + region.size
        self._maps.clear()
        self._large.clear()
        os.close(self.descriptor)


def _nameless_file() -> int:
    # In the place of a closed standard stream, it would receive whatever is printed.
    while (vacant := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(vacant, True)
    os.close(vacant)
    if hasattr(os, "memfd_create"):
        return os.memfd_create("framefeed")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def table_size(fields: Mapping[str, Field], rows: int) -> int:
    return sum(_aligned(byte_size(field) * rows) for field in fields.values())


def table(memory: np.ndarray, fields: Mapping[str, Field], rows: int) -> Arrays:
    """`[rows, ...]` arrays for the numeric fields, one after another in `memory`."""
    arrays, at = {}, 0
    for key, field in fields.items():
        if is_numeric(field):
            size = byte_size(field) * rows
            arrays[key] = memory[at : at + size].view(field.dtype).reshape(rows, *field.shape)
            at += _aligned(size)
    return arrays


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
