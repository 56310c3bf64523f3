"""Any store to the packed format.

The first process to arrive cuts the frames into shards. Each shard is then written whole, by any
rank in any run, and whoever finds all of them done writes the index.
"""

import itertools
import math
import secrets
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from containers.errors import DataError
from containers.files import locked, remove_leftovers, replacing, sync_folder
from containers.formats import manifest
from containers.formats.manifest import Manifest
from containers.formats.packed import layout, records, shard
from containers.formats.stored_keys import LONGEST_SPAN, StoredKey
from containers.index_map import Skips
from containers.store import FormatStore
from containers.tools import conversion

Encoded = dict[str, list[bytes]]

_LISTED = np.dtype([("number", "<i8"), ("entry", layout.ENTRY)])


class Packing:
    def __init__(
        self,
        store: FormatStore,
        root: Path,
        keys: Mapping[str, StoredKey],
        jpeg_quality: int,
        skip: Skips = (),
    ) -> None:
        """`skip` is what the store leaves out of its source."""
        self._store, self._root, self._keys, self._jpeg_quality = store, root, keys, jpeg_quality
        self._options = jpeg_quality, skip
        self._numbering = layout.Numbering(store.lengths, keys)
        self._work = root / manifest.WORK_FOLDER / "packing"

    def begin(self, shard_bytes: int, world_size: int) -> list[int]:
        """Make the plan, or take up the one that is there. Gives the shards still to write."""
        conversion.check_is_free(self._root)
        source = conversion.fingerprint(self._store, self._keys, self._options)
        ours = Manifest(
            "packed", self._keys, source=source, is_whole=False, seed=secrets.randbits(52)
        )
        with manifest.editing(self._root) as found:
            if found is None:
                shutil.rmtree(self._work, ignore_errors=True)
                self._work.mkdir()
                np.save(self._work / "cuts.npy", self._cut(shard_bytes, world_size))
                manifest.save(self._root, found := ours)
            conversion.check_is_same(self._root, found, ours)
            self.was_whole = found.is_whole
            if found.is_whole:
                self._check_sizes(found)
                return []
            self._seed, self._cuts = found.seed, np.load(self._work / "cuts.npy").tolist()
            (self._root / layout.SHARDS).mkdir(exist_ok=True)
            return self._unwritten()

    def _check_sizes(self, found: Manifest) -> None:
        for number, size in enumerate(found.shards):
            if self._size(number) < size:
                path = self._root / layout.shard_name(number)
                raise DataError(
                    f"{path} is missing or truncated; remove {self._root} and pack again"
                )

    def _size(self, number: int) -> int:
        path = self._root / layout.shard_name(number)
        return path.stat().st_size if path.exists() else -1

    def _cut(self, shard_bytes: int, world_size: int) -> np.ndarray:
        """Shards of about equal size, as many for each rank, that part no record."""
        samples = [self.encode(frames) for frames in conversion.sample(self._store)]
        mean = np.mean([sum(len(data) for [data] in each.values()) for each in samples])
        total = self._numbering.frames.total
        count = world_size * max(math.ceil(total * mean / shard_bytes / world_size), 1)
        even = np.linspace(0, total, min(count, total), endpoint=False).astype(np.int64)
        sequence, frame = self._numbering.frames.locate(even)
        back, to_end = frame % LONGEST_SPAN, self._store.lengths[sequence] - frame
        return np.unique([*np.where(to_end < back, even + to_end, even - back), total])

    def _listing(self, number: int) -> Path:
        """The entries of a shard. Once this file exists, the shard is whole."""
        return self._work / f"{number:06d}.entries"

    def _is_written(self, number: int) -> bool:
        try:
            entries = np.fromfile(self._listing(number), _LISTED)["entry"]
        except FileNotFoundError:
            return False
        return self._size(number) == entries["size"].sum()

    def _unwritten(self) -> list[int]:
        return [n for n in range(len(self._cuts) - 1) if not self._is_written(n)]

    def pieces(self, number: int) -> list[range]:
        return conversion.pieces(self._store, *self._cuts[number : number + 2])

    def encode(self, frames: range) -> Encoded:
        kept = [key for key, stored in self._keys.items() if stored.codec == "original"]
        values = conversion.read(self._store, frames, kept)
        return {
            key: [
                value
                if isinstance(value, bytes)
                else records.encode(value, stored.codec, self._jpeg_quality)
                for value in values[key]
            ]
            for key, stored in self._keys.items()
        }

    def write(self, number: int, results: Iterable[Encoded]) -> None:
        """`results` are those of `encode` on the shard's pieces."""
        path = self._root / layout.shard_name(number)
        with locked(self._work.parent / f"shard-{number}.lock"):
            if self._is_written(number) or not self._work.exists():  # by a second run at once
                deque(itertools.islice(results, len(self.pieces(number))), maxlen=0)
                return
            remove_leftovers(path.parent, [path.name])
            with replacing(path) as temporary, open(temporary, "wb") as file:
                writer = shard.ShardWriter(file, number, self._keys, self._seed)
                listed = self._fill(writer, number, results)
            sync_folder(path.parent)
            with replacing(self._listing(number)) as temporary:
                temporary.write_bytes(listed.tobytes())

    def _fill(
        self, writer: shard.ShardWriter, number: int, results: Iterable[Encoded]
    ) -> np.ndarray:
        (first, stop), edges = self._cuts[number : number + 2], self._numbering.frames.edges
        listed = []
        for piece, encoded in zip(self.pieces(number), results, strict=False):
            at = piece.start
            while at < piece.stop:
                end = min(edges[edges.searchsorted(at, side="right")], stop)
                own = slice(at - piece.start, end - piece.start)
                writer.add({key: frames[own] for key, frames in encoded.items()})
                if (at := min(end, piece.stop)) == end:
                    listed += self._numbered(writer.end_sequence(), first)
                    first = end
        return np.concatenate(listed)

    def _numbered(self, entries: dict[str, np.ndarray], first: int) -> list[np.ndarray]:
        place, listed = self._numbering.frames.locate(np.array([first])), []
        for key, own in entries.items():
            listed.append(part := np.empty(len(own), _LISTED))
            part["number"] = self._numbering.locate(key, *place)[0] + np.arange(len(own))
            part["entry"] = own
        return listed

    def finish(self) -> Manifest:
        """Write the index, unless another rank still has shards to write."""
        with manifest.editing(self._root) as found:
            assert found is not None
            if found.is_whole or self._unwritten():
                return found
            shards = range(len(self._cuts) - 1)
            with open(self._root / layout.INDEX, "wb") as index:
                for number in shards:
                    listed = np.fromfile(self._listing(number), _LISTED)
                    numbers, entries = listed["number"], listed["entry"].copy()
                    breaks = [0, *np.flatnonzero(np.diff(numbers) != 1) + 1, len(numbers)]
                    for start, end in itertools.pairwise(breaks):
                        shard.write_entries(index, int(numbers[start]), entries[start:end])
                shard.sync(index)
            found = replace(
                shard.with_lengths(self._root, found, self._store.lengths),
                fps=self._store.fps,
                splits=self._store.splits,
                is_whole=True,
                records=self._numbering.records.total,
                shards=list(map(self._size, shards)),
            )
            manifest.save(self._root, found)
            shutil.rmtree(self._work)
            return found
