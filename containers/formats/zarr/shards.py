"""A shard is a file of several chunks, with an index of where they lie."""

import math
import re
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from containers.errors import import_extra

Head = Callable[[str, int], tuple[bytes, int]]  # that many first bytes of a file, and its size

_NOT_WRITTEN = np.iinfo(np.uint64).max
_MOST_CHUNKS = 1 << 14
_ENTRY = struct.Struct("<QQ")  # a chunk's start and size
_USUAL_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


class Index(NamedTuple):
    """Of shards whose chunks are whole rows."""

    chunks: int
    is_at_start: bool
    checksum: Any  # a codec

    @classmethod
    def of(cls, settings: dict[str, Any], chunks: int) -> "Index | None":
        """Unless it is of a rare kind, or too long to read for every chunk."""
        codecs = import_extra("numcodecs", "zarr", "this data set")
        is_usual = settings["index_codecs"] == _USUAL_CODECS and chunks <= _MOST_CHUNKS
        if not (is_usual and hasattr(codecs, "CRC32C")):
            return None
        return cls(chunks, settings.get("index_location") == "start", codecs.CRC32C())

    def read(self, path: str, number: int) -> bytes | None:
        """That chunk of a shard, unless it is empty. Nothing is kept, so nothing goes stale."""
        with open(path, "rb") as file:
            total = file.seek(0, 2)

            def read(start: int, size: int) -> bytes:
                if not 0 <= start <= total - size:
                    raise ValueError("a shard is truncated")
                file.seek(start)
                return file.read(size)

            size = _ENTRY.size * self.chunks + 4
            entries = self.checksum.decode(read(0 if self.is_at_start else total - size, size))
            start, size = _ENTRY.unpack_from(entries, _ENTRY.size * number)
            return None if start == size == _NOT_WRITTEN else read(start, size)


def lost_chunks(head: Head, files: Iterable[str], described: dict[str, Any]) -> set[int]:
    """What truncated shards lack, by first coordinate. zarr would give other values for them."""
    lost, settings = set[int](), described["codecs"][0].get("configuration", {})
    # An index at the end is lost first, which its checksum shows.
    if settings.get("index_location") != "start":
        return lost
    endian = settings["index_codecs"][0].get("configuration", {}).get("endian", "little")
    dtype, inner = np.dtype(np.uint64).newbyteorder(endian), np.array(settings["chunk_shape"])
    grid = described["chunk_grid"]["configuration"]["chunk_shape"] // inner
    size = 16 * math.prod(grid)
    for name in files:
        with suppress(FileNotFoundError):
            start, total = head(name, size)
            index = np.frombuffer(start.ljust(size, b"\x7f"), dtype).reshape(*grid, 2)
            is_lost = (index[..., 0] != _NOT_WRITTEN) & (index.sum(-1, float) > total)
            first = int(re.findall(r"\d+", name)[0]) * grid[0]
            lost.update((first + np.nonzero(is_lost)[0]).tolist())
    return lost
