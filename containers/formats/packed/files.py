"""Getting at the bytes of a packed data set, and doing so on a local disk."""

import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from containers.errors import DataError, MissingFileError
from containers.formats import manifest
from containers.formats.packed import layout

IsSound = Callable[[int, memoryview], bool]


class Files(ABC):
    place: str  # for messages
    manifest: manifest.Manifest

    @abstractmethod
    def read(self, name: str, start: int, size: int) -> bytes:
        """Exactly `size` bytes."""

    @abstractmethod
    def entries(self, numbers: np.ndarray) -> np.ndarray:
        """The index's entries for these records."""

    @abstractmethod
    def records(self, entries: np.ndarray, is_sound: IsSound) -> Iterator[memoryview | None]:
        """Each entry's bytes, or None where `is_sound(its place in entries, bytes)` is false."""

    def _read_adjacent(self, entries: np.ndarray) -> list[memoryview]:
        listed = entries.tolist()
        start, _, shard, _ = listed[0]
        size = listed[-1][0] + listed[-1][1] - start
        data = memoryview(self.read(layout.shard_name(shard), start, size) if size else b"")
        return [data[offset - start : offset - start + size] for offset, size, _, _ in listed]

    def _truncated(self, name: str, found: int, needed: int) -> DataError:
        return DataError(
            f"{self.place}/{name} is truncated: it has {found:,} bytes, and at least {needed:,} "
            "are needed. Copy it again"
        )

    def _missing(self, name: str) -> MissingFileError:
        return MissingFileError(f"{self.place}/{name} is missing. Copy it again")


class LocalFiles(Files):
    """A shard is opened for each read, which is cheap and keeps no descriptor."""

    def __init__(self, root: Path) -> None:
        self.place = str(root)
        if (found := manifest.read(root)) is None:
            raise FileNotFoundError(f"{root} is no packed data set: it has no {manifest.NAME}")
        self.manifest = found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def _open(self, name: str, needed: int) -> Any:
        try:
            file = open(f"{self.place}/{name}", "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            if os.path.exists(f"{self.place}/{manifest.NAME}"):  # or the disk is only unmounted
                raise self._missing(name) from None
            raise
        if (found := file.seek(0, os.SEEK_END)) < needed:
            file.close()
            raise self._truncated(name, found, needed)
        return file

    def read(self, name: str, start: int, size: int) -> bytes:
        with self._open(name, start + size) as file:
            file.seek(start)
            data = file.read(size)
            while len(data) < size and (more := file.read(size - len(data))):
                data += more
        if len(data) < size:
            raise self._truncated(name, start + len(data), start + size)
        return data

    @cached_property
    def _index(self) -> np.ndarray:
        size = self.manifest.records * layout.ENTRY.itemsize
        with self._open(layout.INDEX, size) as file:
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, layout.ENTRY)

    def entries(self, numbers: np.ndarray) -> np.ndarray:
        return self._index.take(numbers)

    def records(self, entries: np.ndarray, is_sound: IsSound) -> Iterator[memoryview | None]:
        for part in layout.adjacent(entries):
            for at, record in enumerate(self._read_adjacent(entries[part]), part.start):
                yield record if is_sound(at, record) else None
