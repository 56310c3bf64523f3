"""Finding everything that is wrong with a store."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from containers.errors import ChecksumError
from containers.index_map import Spans
from containers.schema import Arrays, allocate
from containers.store import FormatStore


class Problem(NamedTuple):
    kind: str  # "gap", "missing", "damaged", "checksum", "nan" or "warning"
    message: str
    sequence: int | None = None
    frame: int | None = None


class Checker:
    def __init__(self, store: FormatStore) -> None:
        self._store, self._sequences = store, Spans(store.lengths)
        self._fields = {}
        self.unreadable_keys: list[Problem] = []
        for key in [*store.schema, *store.partial]:
            try:
                self._fields[key] = store.schema[key]
            except (OSError, ValueError) as error:
                message = f"no sampled frame has a readable {key!r}: {error}"
                self.unreadable_keys.append(Problem(_kind(error), message))

    def gaps(self) -> list[Problem]:
        return [Problem("gap", message) for message in self._store.gaps()]

    def lacks(self) -> list[Problem]:
        return [Problem("missing", message) for message in self._store.lacks()]

    def check(self, frames: Iterable[int]) -> list[Problem]:
        out, problems = allocate(self._fields, 1), []
        for frame in frames:
            sequence, place = self._sequences.locate(np.array([frame]))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                found = [
                    *self._problems(frame, out),
                    *(("warning", str(w.message)) for w in caught),
                ]
            where = int(sequence[0]), int(place[0])
            problems += [Problem(kind, message, *where) for kind, message in dict.fromkeys(found)]
        return problems

    def _problems(self, frame: int, out: Arrays) -> Iterator[tuple[str, str]]:
        try:
            self._store.read_into(np.array([frame]), out)
        except (OSError, ValueError) as error:
            if len(out) == 1:
                yield _kind(error), str(error)
            else:  # key by key, since one fault would hide the others
                for key in out:
                    yield from self._problems(frame, {key: out[key]})
            return
        for key, array in out.items():
            if array.dtype.kind in "fc" and (count := int(np.isnan(array).sum())):
                where = self._store.file_of(frame) or f"frame {frame}"
                yield "nan", f"{where}: {count} of {array.size} values of {key!r} are NaN"


def _kind(error: Exception) -> str:
    if isinstance(error, ChecksumError):
        return "checksum"
    return "missing" if isinstance(error, FileNotFoundError) else "damaged"
