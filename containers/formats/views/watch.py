"""Watch: tells which sequences' files have been written to, at the cost of a `stat` each."""

import os
from collections.abc import Iterable, Iterator
from functools import cache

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
        once = cache(_mark)
        self._seen = {sequence: (path, once(path)) for sequence, path in files.items()}

    def written(self, sequences: Iterable[int]) -> Iterator[tuple[int, str]]:
        """Each with its file. It comes again next time, unless the caller asks for the next one."""
        now: dict[str, _Mark | None] = {}
        for sequence in self._seen.keys() & sequences:
            path, mark = self._seen[sequence]
            if path not in now:
                now[path] = _mark(path)
            if now[path] not in (mark, None):
                yield sequence, path
                self._seen[sequence] = path, now[path]
