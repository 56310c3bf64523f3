"""Where in its parquet file each image of a row group lies, so that one can be read alone.

Arrow reads the group once and says what each row holds. An image is served from its place only
while its checksum is that of Arrow's bytes.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from imagecodecs import deflate_crc32 as crc32

from containers.formats.lerobot import pages, parquet
from containers.index_map import Spans
from containers.remembered import remembered
from containers.stamps import Stamp

_VERSION = 1
_LENGTH = 4  # the bytes that usually lie between two images


class Place(NamedTuple):
    start: int = 0
    stop: int = 0
    decompressed: int = 0  # the size of those bytes then, or 0 if they are not compressed
    skipped: int = 0
    size: int = 0  # 0 for a row that has no image file
    checksum: int = 0


def load(path: str, group: int, key: str, opened: Callable[[], Any]) -> np.ndarray:
    """A `Place` for each row, or none at all if the column is stored in another way."""

    def find() -> dict[str, np.ndarray]:
        with opened() as file:
            return {"places": np.array(_find(path, file, group, key), np.int64)}

    return remembered("images", (path, group, key), Stamp([path], _VERSION), find)["places"]


def read(path: str, places: np.ndarray, row: int) -> bytes | None:
    """None leaves it to Arrow, which also says what is wrong."""
    if row < len(places) and (place := Place(*places[row].tolist())).size:
        with suppress(OSError, ValueError):
            data = _bytes(path, place.start, place.stop)
            data = pages.decompress(data, place.decompressed) if place.decompressed else data
            if crc32(data := data[place.skipped : place.skipped + place.size]) == place.checksum:
                return data
    return None


def _bytes(path: str, start: int, stop: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(stop - start)


def _find(path: str, file: Any, group: int, key: str) -> list[Place]:
    with suppress(*pages.FAULTS):
        for number in range(len(file.schema)):
            if file.schema.column(number).path in (key, f"{key}.bytes"):
                batches = parquet.large_rows(file, [group], [key])
                # Arrow vets the footer first, as asking for a damaged field aborts the process.
                batches = chain(list(islice(batches, 1)), batches)
                column = _Column(path, file.metadata.row_group(group).column(number))
                return column.places(cell for batch in batches for cell in batch[key].to_pylist())
    return []


class _Column:
    """The decompressed bytes of one row group's column."""

    def __init__(self, path: str, facts: Any) -> None:
        if facts.compression not in ("SNAPPY", "UNCOMPRESSED"):
            raise ValueError("another codec")
        self._start = facts.dictionary_page_offset or facts.data_page_offset
        stored = _bytes(path, self._start, self._start + facts.total_compressed_size)
        whole = pages.Block(0, len(stored), len(stored), is_compressed=False)
        self._blocks = list(pages.blocks(stored)) if facts.compression == "SNAPPY" else [whole]
        self._sizes = Spans(np.array([block.size for block in self._blocks]))
        self._plain = bytearray()
        for start, stop, size, is_compressed in self._blocks:
            data = stored[start:stop]
            self._plain += pages.decompress(data, size) if is_compressed else data

    def places(self, cells: Iterable[Any]) -> list[Place]:
        """Images lie in the order of their rows, but a dictionary holds a repeated one once."""
        places, earlier, end = list[Place](), dict[int, int](), 0
        for cell in cells:
            data = cell.get("bytes") if isinstance(cell, dict) else cell
            if not (data and isinstance(data, bytes)):
                places.append(Place())
                continue
            guesses = end + _LENGTH, earlier.get(checksum := crc32(data), end)
            at = next((at for at in guesses if self._plain.startswith(data, at)), None)
            earlier[checksum] = at = self._plain.index(data, end) if at is None else at
            places.append(Place(*self._span(at, at + len(data)), len(data), checksum))
            end = max(end, at + len(data))
        return places

    def _span(self, start: int, stop: int) -> tuple[int, int, int, int]:
        (first, last), (skipped, _) = self._sizes.locate(np.array([start, stop - 1]))
        begin = self._start + self._blocks[first].start
        if not self._blocks[first].is_compressed:
            return begin + skipped, begin + skipped + stop - start, 0, 0
        size = self._sizes.edges[last + 1] - self._sizes.edges[first]
        return begin, self._start + self._blocks[last].stop, size, skipped
