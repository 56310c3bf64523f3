"""Processes that the user forks. They inherit the kept batches, but share their slots with us."""

import os
import select
import threading
import weakref
from collections.abc import Callable

import numpy as np

_forking = threading.local()
_everyone: weakref.WeakSet["Heirs"] = weakref.WeakSet()


class Heirs:
    """Holds what was kept at a fork for as long as the child, or a child of that, lives."""

    def __init__(self, kept: Callable[[], list[np.ndarray]]) -> None:
        self._kept = weakref.WeakMethod(kept)
        self._children: set[_Child] = set()
        _everyone.add(self)

    def release_ended(self) -> None:
        self._children -= {each for each in list(self._children) if each.has_ended()}

    def _expect_child(self) -> None:
        self.release_ended()  # the loader may be idle
        if (kept := self._kept()) and (arrays := kept()):
            ours, theirs = os.pipe()
            _forking.ends.append(theirs)
            self._children.add(_Child(ours, arrays))


class _Child:
    """Only it has the other end of this pipe."""

    def __init__(self, pipe: int, inherited: list[np.ndarray]) -> None:
        self._pipe, self._inherited = pipe, inherited
        weakref.finalize(self, os.close, pipe)

    def has_ended(self) -> bool:
        (poller := select.poll()).register(self._pipe, select.POLLIN)  # threads cannot share one
        return bool(poller.poll(0))


def _before_fork() -> None:
    _forking.ends = []
    for heirs in list(_everyone):
        heirs._expect_child()


def _after_fork() -> None:
    for end in _forking.ends:
        os.close(end)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
