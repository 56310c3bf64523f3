"""What the shards of an array lack. zarr gives the fill value for it, even in a truncated file."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_NOT_WRITTEN = np.iinfo(np.uint64).max
_CHECKSUM_BYTES = {("bytes",): 0, ("bytes", "crc32c"): 4}  # by the codecs of an index


class Faults(NamedTuple):
    """Chunks, by their first coordinate."""

    absent: set[int]
    truncated: set[int]


def survey(folder: Path, files: Iterable[str], described: dict[str, Any]) -> Faults:
    """`described` is the array's zarr.json. Nothing is found in an index of an unusual kind."""
    faults, [codec, *others] = Faults(set(), set()), described["codecs"]
    settings = codec.get("configuration", {})
    checksum = _CHECKSUM_BYTES.get(tuple(each["name"] for each in settings.get("index_codecs", ())))
    if others or checksum is None:
        return faults
    endian = settings["index_codecs"][0].get("configuration", {}).get("endian", "little")
    dtype, inner = np.dtype(np.uint64).newbyteorder(endian), np.array(settings["chunk_shape"])
    grid = described["chunk_grid"]["configuration"]["chunk_shape"] // inner
    in_array, size = -(-np.array(described["shape"]) // inner), 16 * math.prod(grid) + checksum
    for name in files:
        with suppress(FileNotFoundError), open(folder / name, "rb") as file:
            end = file.seek(0, 2)
            file.seek(0 if settings.get("index_location") == "start" else max(end - size, 0))
            index = np.frombuffer(file.read(size).ljust(size, b"\x7f"), dtype, 2 * math.prod(grid))
            corner = np.array(re.findall(r"\d+", name), int) * grid
            used = index.reshape(*grid, 2)[tuple(slice(max(n, 0)) for n in in_array - corner)]
            is_absent = used[..., 0] == _NOT_WRITTEN
            is_beyond = ~is_absent & (used.sum(-1, float) > end)
            for found, mask in zip(faults, (is_absent, is_beyond), strict=True):
                found.update((corner[0] + np.nonzero(mask)[0]).tolist())
    return faults
