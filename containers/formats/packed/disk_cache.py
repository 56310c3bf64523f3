"""Remote records, kept in one local file of a fixed size that all processes share.

The shards, laid end to end, wrap round the file, and a write replaces whatever was there. It needs
no lock and no table, since a reader knows each record's checksum and takes a mismatch for a miss.
"""

import warnings
from contextlib import suppress
from io import FileIO

from containers.files import cache_folder


class DiskCache:
    def __init__(self, size: int) -> None:
        self._size, self._path = size, cache_folder() / "remote-records"
        if size:
            try:
                self._create()
            except OSError as error:
                self._size = 0
                warnings.warn(
                    f"there is no disk cache ({error}). Set FRAMEFEED_CACHE to a writable folder",
                    stacklevel=2,
                )

    def _create(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(0o600)

    def _open_to_write(self) -> FileIO:
        if not self._path.exists():  # the cache folder may be emptied at any time
            self._create()
        return FileIO(self._path, "r+")

    def read(self, address: int, size: int) -> memoryview:
        """What lies there now, which may be anything."""
        if size <= self._size > 0:
            with suppress(OSError), open(self._path, "rb", buffering=0) as file:
                file.seek(start := address % self._size)
                data = file.read(min(size, self._size - start))
                file.seek(0)
                return memoryview(data + file.read(max(start + size - self._size, 0)))
        return memoryview(b"")

    def write(self, address: int, record: memoryview) -> None:
        if len(record) <= self._size > 0:  # a full disk only costs hits
            with suppress(OSError), self._open_to_write() as file:
                file.seek(start := address % self._size)
                file.write(record[: self._size - start])
                file.seek(0)
                file.write(record[self._size - start :])
