"""Finding the truncated files of which zarr or a codec would give other values, and no error."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from containers.formats.zarr.shards import NOT_WRITTEN

# That many first bytes of a file, or last ones for a negative number; and the file's size.
Peeked = tuple[bytes, int]

LENIENT_CODECS = ("blosc", "jpeg")
_JPEG_END, _JPEG_TAIL = b"\xff\xd9", 16  # a few bytes of padding may follow


def last_codec(described: dict[str, Any]) -> str:
    """The one whose output the files hold, by its short name."""
    chain = described.get("codecs") or [
        *(described.get("filters") or ()),
        described.get("compressor"),
    ]
    last: dict[str, Any] = next(filter(None, reversed(chain)), {})
    return short_name(last.get("id") or last.get("name") or "")


def short_name(codec: str) -> str:
    return codec.removeprefix("numcodecs.").removeprefix("imagecodecs_")


def peek_at(data: bytes, size: int) -> Peeked:
    return data[:size] if size > 0 else data[size:], len(data)


def is_cut(peek: Callable[[int], Peeked], codec: str) -> bool:
    if codec == "blosc":  # it trusts its header, and would decode whatever lies behind the file
        header, size = peek(16)
        return size < max(int.from_bytes(header[12:16], "little"), 16)
    return codec == "jpeg" and _JPEG_END not in peek(-_JPEG_TAIL)[0]


def lost_chunks(
    peek: Callable[[str, int], Peeked], files: Iterable[str], described: dict[str, Any]
) -> set[int]:
    """What truncated shards lack, by first coordinate."""
    lost, settings = set[int](), described["codecs"][0].get("configuration", {})
    layout, *checksums = settings.get("index_codecs") or [{}, {}]
    is_at_end = settings.get("index_location") != "start"
    if is_at_end and checksums:  # the index is lost first, which that shows
        return lost
    endian = layout.get("configuration", {}).get("endian", "little")
    dtype, inner = np.dtype(np.uint64).newbyteorder(endian), np.array(settings["chunk_shape"])
    grid = described["chunk_grid"]["configuration"]["chunk_shape"] // inner
    size = 16 * math.prod(grid)
    for name in files:
        with suppress(FileNotFoundError):
            data, total = peek(name, -size if is_at_end else size)
            index = np.frombuffer(data.ljust(size, b"\x7f"), dtype).reshape(*grid, 2)
            is_outside = index.sum(-1, float) > total - size * is_at_end
            is_lost = (index != NOT_WRITTEN).any(-1) & (is_outside | (index[..., 1] == 0))
            is_lost |= is_at_end and is_lost.any()  # what was read is then no index at all
            first = int(re.findall(r"\d+", name)[0]) * grid[0]
            lost.update((first + np.nonzero(is_lost)[0]).tolist())
    return lost
