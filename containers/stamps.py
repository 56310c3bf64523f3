"""Stamp: tells whether files have changed, without reading them."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence

import numpy as np


class Stamp:
    """A digest of the files' names, inodes, sizes and times, and of whatever else: `basis`."""

    def __init__(self, names: Sequence[str], basis: object = None, folder: str = "") -> None:
        self._names, self._folder = names, folder
        facts = np.fromiter(self._facts(), np.int64).reshape(-1, 4)
        self.largest, self._newest, *_ = facts.max(axis=0, initial=0).tolist()
        self._files = hashlib.sha256(os.fsencode("\0".join(names)) + facts.tobytes()).hexdigest()
        self.digest = hashlib.sha256(ascii((self._files, basis)).encode()).hexdigest()

    def settle(self) -> None:
        """Call this before reading: an edit in the same tick of the disk's clock leaves no mark."""
        tick = 2.0 if self._newest % 10**9 == 0 else 0.02
        time.sleep(min(max(self._newest / 1e9 + tick - time.time(), 0), tick))

    def holds(self) -> bool:
        return Stamp(self._names, folder=self._folder)._files == self._files

    def _facts(self) -> Iterator[int]:
        # From an open folder, the system need not walk the whole path for each file.
        can_open = self._folder and os.stat in os.supports_dir_fd
        folder = os.open(self._folder, os.O_RDONLY) if can_open else None
        prefix = "" if can_open else os.path.join(self._folder, "")
        try:
            for name in self._names:
                try:
                    stat = os.stat(prefix + name, dir_fd=folder)
                    yield from (
                        stat.st_size,
                        stat.st_ctime_ns,
                        stat.st_mtime_ns,
                        stat.st_ino % 2**63,
                    )
                except FileNotFoundError:  # a dangling link; whoever reads it reports that
                    yield from (0, 0, 0, 0)
                except OSError as error:
                    error.filename = os.path.join(self._folder, name)
                    raise
        finally:
            if folder is not None:
                os.close(folder)
