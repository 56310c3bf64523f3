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
from containers.files import READ_ONLY
from containers.formats import manifest
from containers.formats.manifest import Manifest
from containers.formats.packed import layout

IsSound = Callable[[int, memoryview], bool]


class Files(ABC):
    place: str  # for messages
    manifest: Manifest

    @abstractmethod
    def read(self, name: str, start: int, size: int) -> bytes:
        """Exactly `size` bytes."""

    @abstractmethod
    def entries(self, numbers: np.ndarray) -> np.ndarray:
        """The index's entries for these records."""

    @abstractmethod
    def records(self, entries: np.ndarray, is_sound: IsSound) -> Iterator[memoryview | None]:
        """Each entry's bytes, or None where `is_sound(its place in entries, bytes)` is false."""

    @abstractmethod
    def reread(self) -> Manifest | None:
        """The manifest as it is now. What was kept of the index may be dropped."""

    def check_is_same(self) -> None:
        """Before damage is reported. An OSError, so that it is never skipped."""
        if (found := self.reread()) is None or found.seed != self.manifest.seed:
            raise OSError(f"{self.place} was replaced or removed while in use; open it again")

    def _read_adjacent(self, listed: list[tuple[int, int, int, int]]) -> list[memoryview]:
        start, _, shard, _ = listed[0]
        size = listed[-1][0] + listed[-1][1] - start
        data = memoryview(self.read(layout.shard_name(shard), start, size) if size else b"")
        if len(listed) == 1:
            return [data]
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

    def reread(self) -> Manifest | None:
        return manifest.read(Path(self.place))

    def _open(self, name: str) -> int:
        try:
            return os.open(f"{self.place}/{name}", READ_ONLY)
        except FileNotFoundError:
            if os.path.exists(f"{self.place}/{manifest.NAME}"):  # or the disk is only unmounted
                raise self._missing(name) from None
            raise

    def read(self, name: str, start: int, size: int) -> bytes:
        file, data = self._open(name), b""
        try:
            if (found := os.lseek(file, 0, os.SEEK_END)) < start + size:  # before taking memory
                raise self._truncated(name, found, start + size)
            os.lseek(file, start, os.SEEK_SET)
            while len(data) < size and (more := os.read(file, size - len(data))):
                data += more
        except OSError as error:
            error.filename = f"{self.place}/{name}"
            raise
        finally:
            os.close(file)
        if len(data) < size:
            raise self._truncated(name, start + len(data), start + size)
        return data

    @cached_property
    def _index(self) -> np.ndarray:
        size = self.manifest.records * layout.ENTRY.itemsize
        with open(self._open(layout.INDEX), "rb") as file:
            if (found := file.seek(0, os.SEEK_END)) < size:
                raise self._truncated(layout.INDEX, found, size)
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, layout.ENTRY)

    def entries(self, numbers: np.ndarray) -> np.ndarray:
        return self._index.take(numbers)

    def records(self, entries: np.ndarray, is_sound: IsSound) -> Iterator[memoryview | None]:
        listed = entries.tolist()
        for part in layout.adjacent(entries):
            for at, record in enumerate(self._read_adjacent(listed[part]), part.start):
                yield record if is_sound(at, record) else None
