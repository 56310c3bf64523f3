"""Which of the frames that a video's decoder passes are worth keeping.

Going back costs a group of pictures again, but keeping a frame costs half a decode, which a
shuffle of much data never repays. This decides only the speed, never a value.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_RUN = 64  # frames; a pool of whole runs reads those of a run in any order
_TRIAL, _MOST_CREDIT = 1 / 16, 32
_IS_PAUSED = ContextVar("is_paused", default=False)


@contextmanager
def paused() -> Iterator[None]:
    """For a caller that takes all that it wants of a group in one pass."""
    token = _IS_PAUSED.set(True)
    try:
        yield
    finally:
        _IS_PAUSED.reset(token)


def is_paused() -> bool:
    return _IS_PAUSED.get()


class Keeping:
    """Once memory is full, each kept frame that is used pays for keeping one more run."""

    def __init__(self) -> None:
        self._credit = 0.0

    def note_hit(self) -> None:
        self._credit = min(self._credit + 1, _MOST_CREDIT)

    def frames(self, has_room: bool) -> float:
        """For a group that is begun anew: how many frames up to each wanted one."""
        if has_room:
            return math.inf
        self._credit += _TRIAL  # or a change of order would go unnoticed
        if self._credit < 1:
            return 0
        self._credit -= 1
        return _RUN
