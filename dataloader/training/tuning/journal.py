"""The file that holds a study."""

import os
from pathlib import Path
from typing import Any

from optuna.storages import JournalStorage, journal


class _MendingLock(journal.JournalFileSymlinkLock):
    """A full disk leaves half a line. Appending to it would make the whole study unreadable."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path

    def acquire(self) -> bool:
        is_held = super().acquire()
        try:
            with open(self._path, "rb+") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                if file.read(1) not in (b"", b"\n"):
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
        except BaseException:
            self.release()
            raise
        return is_held


def storage_in(path: Path) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    return JournalStorage(journal.JournalFileBackend(str(path), _MendingLock(path)))
