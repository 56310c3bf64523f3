"""The columns that a process keeps. They take memory only as their records are read."""

import os
import weakref
from collections.abc import Iterable, Mapping

import numpy as np

from containers import machine
from containers.schema import Field, allocate, byte_size, is_numeric

_ASSURED_BYTES = 64 << 20  # for each store
_TEXT_BYTES = 128  # a guess


class Column:
    def __init__(self, field: Field, frames: int) -> None:
        self.values, self.is_filled = allocate({"": field}, frames)[""], np.zeros(frames, bool)
        self.size = _size(field, frames)
        _OF_ALL_STORES[id(self)] = self


_OF_ALL_STORES = weakref.WeakValueDictionary[int, Column]()


class Kept(dict[str, Column | None]):
    """By key, with None for one that found no room. A pickled copy starts empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Kept, ()

    def admit(self, fields: Mapping[str, Field], frames: int) -> None:
        """The smallest first."""
        own, everyones = self.copy().values(), (ref() for ref in _OF_ALL_STORES.valuerefs())
        room = max(_ASSURED_BYTES - _total(own), _share_of_memory() - _total(everyones))
        for size, key in sorted((_size(field, frames), key) for key, field in fields.items()):
            column = Column(fields[key], frames) if (room := room - size) >= 0 else None
            self.setdefault(key, column)  # another thread may have been quicker


def _share_of_memory() -> int:
    """There may be a worker for each core."""
    return machine.memory().limit // 16 // (os.cpu_count() or 1)


def _size(field: Field, frames: int) -> int:
    return frames * (1 + (byte_size(field) if is_numeric(field) else _TEXT_BYTES))


def _total(columns: Iterable[Column | None]) -> int:
    return sum(column.size for column in columns if column)
