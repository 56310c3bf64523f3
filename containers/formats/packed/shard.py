"""Writing records into a shard, and listing them in the index."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from containers.files import unshare
from containers.formats.manifest import Manifest
from containers.formats.packed import layout
from containers.formats.stored_keys import StoredKey

_BUFFER_BYTES = 32 << 20


class ShardWriter:
    """Holds frames back and writes them key by key, so that a window is one read of each key."""

    def __init__(
        self, file: IO[bytes], number: int, keys: Mapping[str, StoredKey], seed: int
    ) -> None:
        self._file, self._number, self._keys, self._seed = file, number, keys, seed
        self._held: dict[str, list[bytes]] = {key: [] for key in keys}
        self._held_bytes = 0
        self._entries: dict[str, list[tuple[int, int, int, int]]] = {key: [] for key in keys}

    def add(self, frames: Mapping[str, Sequence[bytes]]) -> None:
        """The next frames of one sequence, encoded."""
        for key, encoded in frames.items():
            self._held[key] += encoded
            self._held_bytes += sum(map(len, encoded))
        if self._held_bytes >= _BUFFER_BYTES:
            self._write(is_end=False)

    def end_sequence(self) -> dict[str, np.ndarray]:
        """Each key's entries, whose checks still lack the records' numbers."""
        self._write(is_end=True)
        entries = {key: np.array(self._entries[key], layout.ENTRY) for key in self._keys}
        self._entries = {key: [] for key in self._keys}
        return entries

    def _write(self, is_end: bool) -> None:
        """Before the end, a column's last record waits until it is full."""
        self._held_bytes, offset = 0, self._file.tell()
        for key, held in self._held.items():
            span = self._keys[key].span
            count = len(held) if is_end else len(held) - len(held) % span
            for start in range(0, count, span):
                if len(record := b"".join(held[start : start + span])) > layout.MAX_RECORD_BYTES:
                    raise ValueError(f"{key!r} needs a record of over 2 GiB, which is the limit")
                self._file.write(record)
                check = layout.checksum(record, self._seed)
                self._entries[key].append((offset, len(record), self._number, check))
                offset += len(record)
            del held[:count]
        self._file.flush()  # or a forked child would write the buffer again as it exits


def open_at(path: Path, position: int) -> IO[bytes]:
    """For writing from where the finished part ends. What a killed writer left there goes."""
    path.parent.mkdir(exist_ok=True)
    if position and (found := path.stat().st_size) < position:
        raise ValueError(f"{path} is truncated: it has {found:,} of {position:,} bytes. Restore it")
    unshare(path)
    file = open(path, "r+b" if path.exists() else "wb")  # noqa: SIM115
    file.truncate(file.seek(position))
    return file


def sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_entries(index: IO[bytes], first: int, entries: np.ndarray) -> None:
    """List records under the numbers from `first` on."""
    entries["check"] += np.arange(first, first + len(entries), dtype=np.uint64)
    index.seek(first * layout.ENTRY.itemsize)
    index.write(entries.tobytes())


def with_lengths(root: Path, manifest: Manifest, lengths: Sequence[int] | np.ndarray) -> Manifest:
    """Write the lengths of further sequences, and give the manifest that counts them."""
    if max(lengths) > np.iinfo(layout.LENGTH).max:
        raise ValueError(f"a sequence has {max(lengths):,} frames; the limit is 2^32 - 1")
    data = np.asarray(lengths).astype(layout.LENGTH).tobytes()
    with open_at(root / layout.LENGTHS, manifest.sequences * layout.LENGTH.itemsize) as file:
        file.write(data)
        sync(file)
    crc = zlib.crc32(data, manifest.lengths_crc)
    return replace(manifest, sequences=manifest.sequences + len(lengths), lengths_crc=crc)
