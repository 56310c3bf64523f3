"""The store over a packed data set."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers import arguments
from containers.codecs import fast
from containers.errors import ChecksumError, DataError
from containers.files import in_bursts
from containers.formats import manifest
from containers.formats.packed import layout, records
from containers.formats.packed.files import Files, LocalFiles
from containers.formats.packed.kept import Kept
from containers.formats.packed.remote import RemoteFiles
from containers.schema import Arrays, copy_rows
from containers.store import REMEDY, RowStore


class _Need(NamedTuple):
    """A record, and the rows that take the frames at `places` in it."""

    key: str
    number: int
    first: int  # frame of the store
    frames: int
    rows: np.ndarray
    places: np.ndarray


class PackedStore(RowStore):
    likes_order = True

    def __init__(
        self,
        root: Path | str,
        *,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: int | str = "4GiB",
        retries: int = 7,
    ) -> None:
        options = arguments.text_mapping("storage_options", storage_options)
        disk_cache = arguments.byte_count("disk_cache", disk_cache)
        retries = arguments.integer("retries", retries, minimum=0)
        self._files: Files = (
            RemoteFiles(root, options, disk_cache, retries)
            if isinstance(root, str)
            else LocalFiles(root)
        )
        self._manifest = found = self._files.manifest
        if found.format != "packed":
            raise ValueError(f"{self._files.place} is not packed; `framefeed pack` converts it")
        found.check_is_whole(self._files.place)
        self.lengths = self._read_lengths()
        self._numbering = layout.Numbering(self.lengths, found.keys)
        if self._numbering.records.total != found.records or not found.records:
            raise DataError(f"{self._files.place}/{manifest.NAME} miscounts the records")
        self._files.entries(np.array([found.records - 1]))  # maps the index, or finds it cut short
        self._shard_sizes = np.array([*found.shards, 0], np.uint64)
        self.schema = {key: stored.field for key, stored in found.keys.items()}
        self.fps, self.splits = found.fps, found.splits
        self.in_memory = frozenset(key for key, stored in found.keys.items() if stored.span > 1)
        self._kept = Kept()

    def _read_lengths(self) -> np.ndarray:
        count, place = self._manifest.sequences, self._files.place
        if not count:
            raise DataError(f"{place} has no finished sequence yet")
        if count > layout.MAX_SEQUENCES:
            raise DataError(
                f"{place} claims {count:,} sequences, over the limit of {layout.MAX_SEQUENCES:,}"
            )
        data = self._files.read(layout.LENGTHS, 0, count * layout.LENGTH.itemsize)
        if zlib.crc32(data) != self._manifest.lengths_crc:
            raise ChecksumError(f"{place}/{layout.LENGTHS} has a bad checksum. Copy it again")
        lengths = np.frombuffer(data, layout.LENGTH).astype(np.int64)
        if lengths.sum() > layout.MAX_FRAMES:
            raise DataError(f"{place} claims more frames than the limit of {layout.MAX_FRAMES:,}")
        lengths.flags.writeable = False
        return lengths

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        if new := [key for key in out if key in self.in_memory and key not in self._kept]:
            self._kept.admit({key: self.schema[key] for key in new}, self._numbering.frames.total)
        needs: list[_Need] = []
        for key in out:
            unread = ~kept.is_filled[frames] if (kept := self._kept.get(key)) else slice(None)
            needs += self._needs(key, frames[unread], rows[unread])
        for need, record in zip(needs, in_bursts(self._records(needs)), strict=True):
            try:
                self._decode(need, record, out[need.key])
            except MemoryError:
                raise
            except Exception as error:  # the bytes are in memory, so only they can be the cause
                raise DataError(
                    f"cannot decode {self._describe(need)}: {error}. {REMEDY}"
                ) from error
        for key in out if len(rows) else ():
            if kept := self._kept.get(key):
                copy_rows(kept.values, frames, out[key], rows)

    def _needs(self, key: str, frames: np.ndarray, rows: np.ndarray) -> list[_Need]:
        if not len(frames):
            return []
        order = frames.argsort()
        frames, rows = frames[order], rows[order]
        sequence, frame = self._numbering.frames.locate(frames)
        numbers, places = self._numbering.locate(key, sequence, frame)
        counts = np.minimum(self.lengths[sequence] - frame + places, self._manifest.keys[key].span)
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        facts = (numbers[starts], (frames - places)[starts], counts[starts], starts)
        return [
            _Need(key, number, first, count, rows[start:end], places[start:end])
            for number, first, count, start, end in zip(
                *(each.tolist() for each in facts), [*starts[1:].tolist(), None], strict=True
            )
        ]

    def _records(self, needs: list[_Need]) -> Iterator[memoryview]:
        try:
            yield from self._checked_records(needs) if needs else ()
        except DataError:
            self._files.check_is_same()
            raise

    def _checked_records(self, needs: list[_Need]) -> Iterator[memoryview]:
        numbers = np.array([need.number for need in needs])
        entries = self._files.entries(numbers)
        room = self._shard_sizes.take(entries["shard"], mode="clip")
        is_outside = (entries["offset"] > room) | (entries["offset"] + entries["size"] > room)
        is_outside |= entries["shard"] >= len(self._manifest.shards)
        for at in np.flatnonzero(is_outside | (entries["size"] > layout.MAX_RECORD_BYTES)):
            raise DataError(
                f"{self._files.place}/{layout.INDEX} is damaged: {self._describe(needs[at])} lies "
                "outside the shards. Copy it again"
            )
        checks, seed = (entries["check"] - numbers.astype(np.uint64)).tolist(), self._manifest.seed
        found = self._files.records(entries, lambda at, b: layout.checksum(b, seed) == checks[at])
        for need, record in zip(needs, found, strict=True):
            if record is None:
                raise ChecksumError(
                    f"{self._describe(need)} has a bad checksum. Copy that file and the index "
                    "again, or leave out the frames with skip= or the key with exclude="
                )
            yield record

    def _decode(self, need: _Need, record: memoryview, out: np.ndarray) -> None:
        stored = self._manifest.keys[need.key]
        if stored.span == 1:
            records.decode_frame(record, stored, first := out[need.rows[0], ...])
            for row in need.rows[1:]:
                out[row] = first
        elif kept := self._kept.get(need.key):
            own = slice(need.first, need.first + need.frames)
            kept.values[own] = records.decode_column(record, stored, need.frames)
            kept.is_filled[own] = True
        else:
            out[need.rows] = records.decode_column(record, stored, need.frames)[need.places]

    def _describe(self, need: _Need) -> str:
        sequence, frame = self._numbering.frames.locate(np.array(need.first))
        frames = (
            f"frames {frame}-{frame + need.frames - 1}" if need.frames > 1 else f"frame {frame}"
        )
        return f"{need.key!r} of sequence {sequence}, {frames} in {self._file_of(need.number)}"

    def _file_of(self, number: int) -> str:
        [shard] = self._files.entries(np.array([number]))["shard"]
        return f"{self._files.place}/{layout.shard_name(shard)}"

    def file_of(self, frame: int) -> str:
        [need] = self._needs(next(iter(self.schema)), np.array([frame]), np.zeros(1, int))
        try:
            return self._file_of(need.number)
        except (OSError, ValueError):  # must not hide the error that it is to explain
            return self._files.place

    def decodes(self, keys: Collection[str]) -> int:
        return sum(key not in self.in_memory for key in keys)

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        needs = self._needs(key, frames, frames)
        sizes = self._files.entries(np.array([need.number for need in needs]))["size"]
        return int(sizes.sum()) // sum(need.frames for need in needs)

    def image_file(self, frame: int, key: str) -> bytes | None:
        return self.image_files(np.array([frame]), key)[0]

    def image_files(self, frames: np.ndarray, key: str) -> list[bytes | None]:
        files: list[bytes | None] = [None] * len(frames)
        if self._manifest.keys[key].codec in ("original", "png", "jpeg"):
            needs = self._needs(key, frames, np.arange(len(frames)))
            for need, record in zip(needs, self._records(needs), strict=True):
                for row in () if record[:1] == fast.SIGNATURE else need.rows:
                    files[row] = bytes(record)
        return files

    def __repr__(self) -> str:
        return f"packed data at {self._files.place}"
