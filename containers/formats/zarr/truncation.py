"""Finding the truncated files of which zarr or a codec would give other values, and no error."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from containers.formats.zarr.shards import NOT_WRITTEN, USUAL_CODECS

# That many first bytes of a file, or last ones for a negative number; and the file's size.
Peeked = tuple[bytes, int]

LENIENT_CODECS = ("blosc", "jpeg")
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_JPEG_TAIL = 1 << 16  # bytes in which to look for the end, as padding may follow it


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
    if codec == "jpeg":
        tail, _ = peek(-_JPEG_TAIL)
        return tail.rfind(_JPEG_END) <= tail.rfind(_JPEG_SCAN)
    return False


def lost_chunks(
    peek: Callable[[str, int], Peeked], files: Iterable[str], described: dict[str, Any], depth: int
) -> set[int]:
    """What truncated shards lack, by first coordinate, of which each spans `depth`."""
    lost, settings = set[int](), described["codecs"][-1]["configuration"]
    layout, *checksums = settings.get("index_codecs") or USUAL_CODECS
    is_at_end = settings.get("index_location") != "start"
    if is_at_end and checksums:  # the index is lost first, which that shows
        return lost
    endian = layout.get("configuration", {}).get("endian", "little")
    dtype, shard = np.dtype(np.uint64).newbyteorder(endian), described["chunk_grid"]
    size = (
        16 * math.prod(shard["configuration"]["chunk_shape"]) // math.prod(settings["chunk_shape"])
    )
    for name in files:
        with suppress(FileNotFoundError):
            data, total = peek(name, -size if is_at_end else size)
            index = np.frombuffer(data.ljust(size, b"\x7f"), dtype).reshape(depth, -1, 2)
            is_written = (index != NOT_WRITTEN).any(-1)
            is_lost = is_written & (index.sum(-1, float) > total)
            is_lost |= is_at_end and not _is_index(index[is_written], total - size)
            first = int(re.findall(r"\d+", name)[0]) * depth
            lost.update((first + np.nonzero(is_lost)[0]).tolist())
    return lost


def _is_index(entries: np.ndarray, own_start: int) -> bool:
    """Whether a shard's last bytes list chunks that do not overlap, and that end just there."""
    starts, sizes = np.unique(entries, axis=0).astype(float).T
    ends = np.r_[0, starts + sizes]
    return bool(sizes.all() and (starts >= ends[:-1]).all() and ends[-1] == own_start)
