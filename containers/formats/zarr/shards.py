"""A shard is a file of several chunks, with an index of where they lie."""

import struct
from typing import Any, NamedTuple

import numpy as np

from containers.errors import import_extra

NOT_WRITTEN = np.iinfo(np.uint64).max
_MOST_CHUNKS = 1 << 14
_ENTRY = struct.Struct("<QQ")  # a chunk's start and size
USUAL_CODECS: list[dict[str, Any]] = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "crc32c"},
]


class Index(NamedTuple):
    """Of shards whose chunks are whole rows."""

    chunks: int
    is_at_start: bool
    checksum: Any  # a codec

    @classmethod
    def of(cls, settings: dict[str, Any], chunks: int) -> "Index | None":
        """Unless it is of a rare kind, or too long to read for every chunk."""
        codecs = import_extra("numcodecs", "zarr", "this data set")
        is_usual = settings["index_codecs"] == USUAL_CODECS and chunks <= _MOST_CHUNKS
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
            return None if start == size == NOT_WRITTEN else read(start, size)
