"""Finding everything that is wrong with a store."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from containers.errors import ChecksumError, is_unreadable
from containers.index_map import Spans
from containers.schema import Arrays, allocate, byte_size
from containers.store import FormatStore

_RUN_BYTES = 16 << 20
_PIECE, _LONG_PIECE = 64, 1024  # frames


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
            except Exception as error:
                _raise_unless_from_data(error)
                message = f"no sampled frame has a readable {key!r}: {error}"
                self.unreadable_keys.append(Problem(_kind(error), message))

    def gaps(self) -> list[Problem]:
        return [Problem("gap", message) for message in self._store.gaps()]

    def lacks(self) -> list[Problem]:
        return [Problem("missing", message) for message in self._store.lacks()]

    def pieces(self) -> list[range]:
        """Long ones if a frame costs next to nothing, or as much as its many neighbours."""
        store, keys, frames = self._store, self._fields, range(self._sequences.total)
        is_cheap = store.likes_order and (not store.decodes(keys) or store.decodes_in_groups(keys))
        step = _LONG_PIECE if is_cheap else _PIECE
        return [frames[at : at + step] for at in frames[::step]]

    def _suspects(self, frames: range, step: int) -> Iterator[int]:
        """One read clears the sound frames of a run."""
        for run in (frames[at : at + step] for at in range(0, len(frames), step)):
            if len(run) > 1 and (found := self._with_nan(run)) is not None:
                yield from found
            else:
                yield from self._suspects(run, _PIECE) if len(run) > _PIECE else run

    def _with_nan(self, run: range) -> list[int] | None:
        """None if reading them gives an error or a warning."""
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                self._store.read_into(np.array(run), out := allocate(self._fields, len(run)))
        except Exception as error:
            _raise_unless_from_data(error)
            return None
        has_nan = np.zeros(len(run), bool)
        for array in filter(_count_nan, out.values()):
            has_nan |= np.isnan(array).reshape(len(run), -1).any(1)
        return None if caught else [run[at] for at in np.flatnonzero(has_nan)]

    def check(self, frames: range) -> list[Problem]:
        out, problems = allocate(self._fields, 1), []
        size = sum(map(byte_size, self._fields.values()))
        step = _RUN_BYTES // (size + 1) + 1 if self._store.likes_order else 1
        for frame in self._suspects(frames, step):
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
        except Exception as error:
            _raise_unless_from_data(error)
            if len(out) == 1:
                yield _kind(error), str(error)
            else:  # key by key, since one fault would hide the others
                for key in out:
                    yield from self._problems(frame, {key: out[key]})
            return
        for key, array in out.items():
            if count := _count_nan(array):
                where = self._store.file_of(frame) or f"frame {frame}"
                yield "nan", f"{where}: {count} of {array.size} values of {key!r} are NaN"


def _raise_unless_from_data(error: Exception) -> None:
    """A server's outage or refusal says nothing of the data. A local refusal has a number."""
    is_refused = isinstance(error, PermissionError) and error.errno is None
    if is_refused or isinstance(error, ConnectionError) or not is_unreadable(error):
        raise error


def _count_nan(array: np.ndarray) -> int:
    return int(np.isnan(array).sum()) if array.dtype.kind in "fc" else 0


def _kind(error: Exception) -> str:
    if isinstance(error, ChecksumError):
        return "checksum"
    return "missing" if isinstance(error, FileNotFoundError) else "damaged"
