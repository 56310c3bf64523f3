"""Appending a sequence to packed data. Each live sequence has a shard to itself."""

import itertools
import os
import secrets
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from containers.files import sync_folder, try_lock
from containers.formats import manifest
from containers.formats.manifest import Manifest
from containers.formats.packed import layout, records, shard
from containers.formats.recording import Recording
from containers.schema import Arrays


class PackedRecording(Recording):
    @staticmethod
    def first_manifest(root: Path) -> Manifest:
        for name in (layout.INDEX, layout.LENGTHS, layout.SHARDS, "containers"):
            if (root / name).exists():
                raise FileExistsError(
                    f"{root} has {name!r} but no {manifest.NAME}; give a new folder for packed data"
                )
        return Manifest("packed", seed=secrets.randbits(52))

    def begin(self, cleanup: ExitStack) -> None:
        known = self._finished_sizes()
        for self._number in itertools.count():
            lock = self.root / manifest.WORK_FOLDER / f"shard-{self._number}.lock"
            if known.get(self._number, 0) < layout.SHARD_BYTES and try_lock(lock, cleanup):
                break
        self._path, self._frames = self.root / layout.shard_name(self._number), 0
        # Read again, since the shard's last owner may have added to it meanwhile.
        self._file = shard.open_at(self._path, self._finished_sizes().get(self._number, 0))
        cleanup.callback(self._cut_back)
        self._writer = shard.ShardWriter(self._file, self._number, self.keys, self._seed)

    def _finished_sizes(self) -> dict[int, int]:
        if (found := manifest.read(self.root)) is None:
            raise FileNotFoundError(f"{self.root / manifest.NAME} was removed while recording")
        self._seed = found.seed
        return dict(enumerate(found.shards))

    def _cut_back(self) -> None:
        with suppress(OSError):  # it may fail to flush, on a full disk
            self._file.close()
        with suppress(OSError):
            os.truncate(self._path, self._finished_sizes().get(self._number, 0))

    def encode(self, number: int, frame: Arrays) -> dict[str, list[bytes]]:
        return {
            key: [records.encode(frame[key], stored.codec, self.jpeg_quality)]
            for key, stored in self.keys.items()
        }

    def add(self, encoded: dict[str, list[bytes]]) -> None:
        self._writer.add(encoded)
        self._frames += 1

    def flush(self) -> None:
        self._entries = self._writer.end_sequence()
        shard.sync(self._file)
        sync_folder(self._path.parent)

    def commit(self, found: Manifest) -> None:
        if found.seed != self._seed:
            raise FileExistsError(f"{self.root} was replaced by another data set while recording")
        entries = np.concatenate([self._entries[key] for key in found.keys])
        with shard.open_at(
            self.root / layout.INDEX, found.records * layout.ENTRY.itemsize
        ) as index:
            shard.write_entries(index, found.records, entries)
            shard.sync(index)
        sizes = [*found.shards, *[0] * (self._number + 1 - len(found.shards))]
        sizes[self._number] = self._file.tell()
        found = shard.with_lengths(self.root, found, [self._frames])
        manifest.save(self.root, replace(found, records=found.records + len(entries), shards=sizes))
