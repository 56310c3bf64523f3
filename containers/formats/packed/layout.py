"""The files of a packed data set, and where in the index each record is listed."""

import itertools
from collections import Counter
from collections.abc import Mapping

import numpy as np
import xxhash

from containers.formats.stored_keys import StoredKey
from containers.index_map import Spans

LENGTHS, INDEX, SHARDS = "lengths", "index", "shards"
LENGTH = np.dtype("<u4")
ENTRY = np.dtype([("offset", "<u8"), ("size", "<u4"), ("shard", "<u4"), ("check", "<u8")])
SHARD_BYTES = 1 << 30
MAX_SEQUENCES, MAX_FRAMES, MAX_RECORD_BYTES = 1 << 28, 1 << 46, 1 << 31

_LONGEST_READ = 16 << 20


def shard_name(number: int) -> str:
    return f"{SHARDS}/{number:06d}"


def checksum(record: bytes | memoryview, seed: int) -> int:
    """The index has this plus the record's number, so that an entry is valid in one place only."""
    return xxhash.xxh3_64_intdigest(record, seed)


def adjacent(entries: np.ndarray) -> list[slice]:
    """The stretches of `entries` that one read each can fetch."""
    offsets, shards = entries["offset"], entries["shard"]
    is_apart = (offsets[1:] != offsets[:-1] + entries["size"][:-1]) | (shards[1:] != shards[:-1])
    is_apart |= offsets[1:] // _LONGEST_READ != offsets[:-1] // _LONGEST_READ
    edges = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(entries)] if len(entries) else []
    return [slice(*pair) for pair in itertools.pairwise(edges)]


class Numbering:
    """Records are numbered by sequence, then by key, then by frame."""

    def __init__(self, lengths: np.ndarray, keys: Mapping[str, StoredKey]) -> None:
        self.lengths, self.frames = lengths, Spans(lengths)
        self._spans = {key: stored.span for key, stored in keys.items()}
        self._before: dict[str, Counter[int]] = {}
        spans: Counter[int] = Counter()
        for key, span in self._spans.items():
            self._before[key] = spans.copy()
            spans[span] += 1
        self.records = Spans(_count(lengths, spans))

    def locate(
        self, key: str, sequence: np.ndarray, frame: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's record, and its place in that record."""
        record, place = np.divmod(frame, self._spans[key])
        before = _count(self.lengths[sequence], self._before[key])
        return self.records.edges[sequence] + before + record, place


def _count(lengths: np.ndarray, spans: Counter[int]) -> np.ndarray:
    """The records of sequences, given how many keys have each span."""
    total = np.zeros_like(lengths)
    for span, count in spans.items():
        total += count * ((lengths + (span - 1)) >> (span.bit_length() - 1))
    return total
