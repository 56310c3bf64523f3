"""What is slow to find out about files, kept in the cache folder until one of them changes.

An entry is a line of JSON, the arrays that it lists, each at a multiple of 64 bytes, and a checksum
of the line and of the whole. NumPy's own archives take longer to load than a frame does, and cannot
be mapped. An entry can always be made again, so any doubt about it counts as its absence.
"""

import hashlib
import json
import mmap
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from imagecodecs import deflate_crc32

from containers.files import cache_folder, read_bytes, replacing
from containers.stamps import Stamp

Facts = Mapping[str, Any]  # arrays, and what JSON can hold

MANY_SEQUENCES = 100  # fewer are quick to open and load
_SMALLEST = 1 << 14  # bytes; a smaller file is read as quickly as an entry
_MOST_CHECKED = 64 << 20  # bytes; a larger entry is mapped so that it need not be read
_ALIGNMENT, _CHECKSUMS = 64, struct.Struct("<II")
_crc32: Any = deflate_crc32  # it takes any buffer


class Entry:
    """The answer to a question. A newer one, under another stamp, takes its place."""

    def __init__(self, kind: str, question: object, stamp: Stamp) -> None:
        name = hashlib.sha256(ascii(question).encode()).hexdigest()[:32]
        self.path, self._stamp = cache_folder() / kind / name, stamp
        self.takes_offers = True

    def load(self, mapped: bool = False) -> dict[str, Any] | None:
        """Its arrays are read-only. Mapping costs a descriptor."""
        with suppress(OSError, ValueError, TypeError, struct.error):
            data = self._map() if mapped else read_bytes(self.path)
            body, line = memoryview(data)[: -_CHECKSUMS.size], data[: data.find(b"\n") + 1]
            of_line, of_body = _CHECKSUMS.unpack(data[len(body) :])
            if _crc32(line) != of_line:
                return None
            header, at = json.loads(line), len(line)
            if header["stamp"] != self._stamp.digest:
                return None
            if not (mapped and len(data) > _MOST_CHECKED) and _crc32(body) != of_body:
                return None
            found: dict[str, Any] = header["facts"]
            for name, (shape, dtype) in header["arrays"].items():
                if np.dtype(dtype).hasobject:
                    return None
                found[name] = np.ndarray(shape, dtype, data, at := at + -at % _ALIGNMENT)
                at += found[name].nbytes
            return found if at == len(body) else None
        return None

    def _map(self) -> mmap.mmap:
        with open(self.path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def save(self, found: Facts) -> None:
        arrays = {name: value for name, value in found.items() if isinstance(value, np.ndarray)}
        header = {
            "stamp": self._stamp.digest,
            "facts": {name: value for name, value in found.items() if name not in arrays},
            "arrays": {name: (array.shape, array.dtype.str) for name, array in arrays.items()},
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as temporary, open(temporary, "wb") as file:
            file.write(line := json.dumps(header).encode() + b"\n")
            checksum = _crc32(line)
            for array in arrays.values():
                for part in bytes(-file.tell() % _ALIGNMENT), array.ravel().view(np.uint8).data:
                    file.write(part)
                    checksum = _crc32(part, checksum) if len(part) else checksum
            file.write(_CHECKSUMS.pack(_crc32(line), checksum))

    def offer(self, found: Facts) -> None:
        """Save it if the folder can be written, and JSON can hold its names."""
        with suppress(OSError, TypeError):
            if self.takes_offers:
                self.save(found)

    def trim_kind(self, size: int) -> None:
        """Remove the oldest entries of this kind until they take no more bytes than that."""
        with suppress(OSError):
            stats = {path: path.stat() for path in self.path.parent.iterdir()}
            for path in sorted(stats, key=lambda path: -stats[path].st_mtime_ns):
                if (size := size - stats[path].st_size) < 0:
                    path.unlink()


def remembered(kind: str, question: object, stamp: Stamp, find: Callable[[], Facts]) -> Facts:
    if stamp.largest < _SMALLEST:
        return find()
    entry = Entry(kind, question, stamp)
    if (saved := entry.load()) is not None:
        return saved
    stamp.settle()
    entry.offer(found := find())
    return found
