"""What is slow to find out about a file, kept in the cache folder until the file changes.

An entry is a checksum, a line of JSON that lists the arrays, and their bytes. NumPy's own
archives take longer to load than a frame does, and a shuffle may load one for each read.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from imagecodecs import deflate_crc32 as crc32

from containers.files import cache_folder, read_bytes, replacing

_SMALLEST = 1 << 14  # bytes; a smaller file is read as quickly


def remembered(
    folder: str, path: str, question: object, find: Callable[[], Mapping[str, Any]]
) -> Mapping[str, Any]:
    """`find()`, whose values are arrays or fit JSON. `question` has its version and options."""
    stat = os.stat(path)
    facts = question, path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    saved = cache_folder() / folder / hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError):
        return _decode(read_bytes(saved))
    found = find()
    if stat.st_size >= _SMALLEST:
        with suppress(OSError):
            saved.parent.mkdir(parents=True, exist_ok=True)
            with replacing(saved) as temporary:
                temporary.write_bytes(_encode(found))
    return found


def _encode(found: Mapping[str, Any]) -> bytes:
    arrays = {name: value for name, value in found.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in found.items() if name not in arrays}
    listed = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    line = json.dumps([others, listed]).encode() + b"\n"
    data = b"".join([line, *(array.tobytes() for array in arrays.values())])
    return crc32(data).to_bytes(4) + data


def _decode(data: bytes) -> dict[str, Any]:
    if crc32(data[4:]) != int.from_bytes(data[:4]):
        raise ValueError("damaged")
    at = data.index(b"\n", 4) + 1
    found: dict[str, Any]
    found, listed = json.loads(data[4:at])
    for name, dtype, shape in listed:
        # A copy is aligned, without which NumPy would make one for each search.
        found[name] = np.frombuffer(data, dtype, math.prod(shape), at).reshape(shape).copy()
        at += found[name].nbytes
    return found
