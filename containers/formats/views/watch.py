"""Watch: tells which sequences' files have been written to, at the cost of a `stat` each."""

import os
from collections.abc import Iterable, Iterator
from functools import cache

from containers.formats import recent

_Mark = tuple[int, int]


def _mark(path: str) -> _Mark | None:
    """Without the inode, which some network file systems draw anew."""
    try:
        status = os.stat(path)
    except OSError:  # whoever reads it reports that
        return None
    return status.st_size, status.st_mtime_ns


class Watch:
    def __init__(self, files: dict[int, str]) -> None:
        """`files` has the file of each sequence to watch."""
        if files:  # a handle from before may be of a file that has been replaced
            recent.forget_all()
        once, self._latest = cache(_mark), dict[str, _Mark | None]()
        self._seen = {sequence: (path, once(path)) for sequence, path in files.items()}

    def written(self, sequences: Iterable[int]) -> Iterator[tuple[int, str]]:
        """Each with its file, now read afresh. It comes again unless the caller asks for more."""
        now: dict[str, _Mark | None] = {}
        for sequence in self._seen.keys() & sequences:
            path, mark = self._seen[sequence]
            if path not in now:
                now[path] = _mark(path)
            if now[path] not in (mark, None):
                if self._latest.get(path) != now[path]:  # once, as opening a zip again is slow
                    recent.forget_all()
                    self._latest[path] = now[path]
                yield sequence, path
                self._seen[sequence] = path, now[path]
