"""The chunks that truncated shards have lost. zarr would give other values for them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

_NOT_WRITTEN = np.iinfo(np.uint64).max


def lost_chunks(folder: Path, files: Iterable[str], described: dict[str, Any]) -> set[int]:
    """By their first coordinate, for the array with this zarr.json."""
    lost, settings = set[int](), described["codecs"][0].get("configuration", {})
    # An index at the end is lost first, which its checksum shows.
    if settings.get("index_location") != "start":
        return lost
    endian = settings["index_codecs"][0].get("configuration", {}).get("endian", "little")
    dtype, inner = np.dtype(np.uint64).newbyteorder(endian), np.array(settings["chunk_shape"])
    grid = described["chunk_grid"]["configuration"]["chunk_shape"] // inner
    size = 16 * math.prod(grid)
    for name in files:
        with suppress(FileNotFoundError), open(folder / name, "rb") as file:
            index = np.frombuffer(file.read(size).ljust(size, b"\x7f"), dtype).reshape(*grid, 2)
            is_lost = (index[..., 0] != _NOT_WRITTEN) & (index.sum(-1, float) > file.seek(0, 2))
            first = int(re.findall(r"\d+", name)[0]) * grid[0]
            lost.update((first + np.nonzero(is_lost)[0]).tolist())
    return lost
