"""What a process keeps between reads, such as open files and chunks, bounded over all stores."""

import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_FEWEST = 4  # so that the huge chunks of a few cameras do not evict each other


class _Recent:
    """Forgets the least recently used. A file is closed by losing its last reference."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.clear()

    def clear(self) -> None:
        self._entries: OrderedDict[tuple[int, Hashable], tuple[Any, int]] = OrderedDict()
        self._lock, self._cost = threading.RLock(), 0

    def get(self, key: tuple[int, Hashable]) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def take(self, key: tuple[int, Hashable]) -> Any:
        with self._lock:
            value, cost = self._entries.pop(key, (None, 0))
            self._cost -= cost
            return value

    def put(self, key: tuple[int, Hashable], value: Any, cost: int) -> None:
        with self._lock:
            self.take(key)
            self._entries[key], self._cost = (value, cost), self._cost + cost
            while self._cost > self.limit and len(self._entries) > _FEWEST:
                self.take(next(iter(self._entries)))

    @property
    def room(self) -> int:
        return self.limit - self._cost

    def forget(self, owner: int) -> None:
        self.drop(lambda key, _: key[0] == owner)

    def drop(self, is_meant: Callable[[tuple[int, Hashable], Any], bool]) -> None:
        with self._lock:
            for key, (value, _) in list(self._entries.items()):
                if is_meant(key, value):
                    self.take(key)


_ALL = _FILES, _CHUNKS, _NOTES = _Recent(32), _Recent(256 << 20), _Recent(64 << 20)
_OWNERS = itertools.count()
_ENTRY_BYTES = 500  # of bookkeeping
if hasattr(os, "register_at_fork"):  # a child must not move its parent's file positions
    for _recent in _ALL:
        os.register_at_fork(after_in_child=_recent.clear)


def close_files(kind: type) -> None:
    """Those of all stores, which open them again as needed."""
    _FILES.drop(lambda _, file: isinstance(file, kind))


def forget_chunks() -> None:
    _CHUNKS.drop(lambda *_: True)


def forget_all() -> None:
    for recent in _ALL:
        recent.drop(lambda *_: True)


class Memory:
    """One store's share. It goes with the store, and a pickled copy starts empty."""

    def __init__(self) -> None:
        self._owner = next(_OWNERS)
        for recent in _ALL:
            weakref.finalize(self, recent.forget, self._owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    def clear(self) -> None:
        for recent in _ALL:
            recent.forget(self._owner)

    def using(self, name: Hashable, open_it: Callable[[], T], use: Callable[[T], Any]) -> Any:
        """No other thread has the file meanwhile, and after an error it is opened anew."""
        file = _FILES.take((self._owner, name))
        result = use(file := open_it() if file is None else file)
        _FILES.put((self._owner, name), file, 1)
        return result

    def has_open(self, name: Hashable) -> bool:
        return _FILES.get((self._owner, name)) is not None

    def has_room(self, size: int) -> bool:
        """Whether that many bytes can be kept without pushing anything out."""
        return size <= _CHUNKS.room

    def kept(self, name: Hashable) -> Any:
        return _CHUNKS.get((self._owner, name))

    def keep(self, name: Hashable, value: Any, size: int) -> None:
        _CHUNKS.put((self._owner, name), value, size + _ENTRY_BYTES)

    def chunk(self, name: Hashable, load: Callable[[], T]) -> T:
        """What `load` gives must have `nbytes`."""
        if (value := self.kept(name)) is None:
            self.keep(name, value := load(), value.nbytes)  # type: ignore[attr-defined]
        return value

    @property
    def room_for_notes(self) -> int:
        return _NOTES.room

    def note(self, name: Hashable, load: Callable[[], T]) -> T:
        """Like `chunk`, for something small that chunks must not push out."""
        if (value := _NOTES.get(key := (self._owner, name))) is None:
            _NOTES.put(key, value := load(), value.nbytes + _ENTRY_BYTES)  # type: ignore[attr-defined]
        return value
