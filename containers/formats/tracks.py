"""The base of the formats that other programs write: lengths, and a track for each key."""

import warnings
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from containers import keys
from containers.codecs import image
from containers.errors import DataError
from containers.formats.paths import some
from containers.imaging import kinds
from containers.index_map import Spans
from containers.remembered import Entry
from containers.schema import TEXT, Arrays, Field, Schema, byte_size, copy_rows, field_of
from containers.stamps import Stamp
from containers.store import REMEDY, SMALL_BYTES, GroupSize, RowStore

_SMALL_GROUP = 4  # frames


class Track(ABC):
    """One key. Frames count within their sequence."""

    field: Field
    # By sequence: where the key exists, if not everywhere.
    in_sequences: np.ndarray | None = None
    # Whether reading all of it takes few calls.
    is_quick_whole = True
    # The store's frames at which groups begin, if that is not at even steps into each sequence.
    group_starts: np.ndarray | None = None

    @abstractmethod
    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        """Fill `out[rows]`. The frames are sorted, may repeat, and are present."""

    @abstractmethod
    def file(self, sequence: int, frame: int) -> str: ...

    @property
    def is_partial(self) -> bool:
        return self.in_sequences is not None and not self.in_sequences.all()

    @cached_property
    def is_small(self) -> bool:
        return byte_size(self.field) <= SMALL_BYTES and not kinds.pictures({"": self.field})

    def present(self, sequence: int, frames: np.ndarray) -> np.ndarray:
        return np.full(len(frames), self.in_sequences is None or self.in_sequences[sequence])

    def faults(self) -> np.ndarray:
        """Frames of the store that are known to be unreadable."""
        return np.zeros(0, np.int64)

    def group_length(self, sequence: int) -> float:
        """About how many frames can only be decoded together."""
        return 1

    def image_file(self, sequence: int, frame: int) -> bytes | None:
        return None

    def stored_size(self, sequence: int, frame: int) -> int | None:
        return len(data) if (data := self.image_file(sequence, frame)) else None


class PictureTrack(Track):
    """Its frames are decoded one by one, and may turn out to have any size."""

    key: str
    is_small = is_quick_whole = False

    def decode(self, sequence: int, frame: int, out: np.ndarray | None) -> np.ndarray:
        """May give `out` itself."""
        data = self.image_file(sequence, frame)
        try:
            return image.decode(data or b"", out)
        except MemoryError:
            raise
        except Exception as error:  # the bytes are in memory, so only they can be the cause
            place = f"frame {frame} of {self.key!r} in {self.file(sequence, frame)}"
            raise DataError(f"cannot decode {place}: {error}. {REMEDY}") from error

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        for frame, row in zip(frames.tolist(), rows.tolist(), strict=True):
            if (found := self.decode(sequence, frame, target := out[row, ...])) is not target:
                self.check(found, sequence, frame, any_size=False)
                target[...] = found

    def check(self, found: np.ndarray, sequence: int, frame: int, any_size: bool) -> None:
        is_alike = (found.shape[2:], found.dtype) == (self.field.shape[2:], self.field.dtype)
        can_resize = is_alike and found.ndim > 1
        if field_of(found) != self.field and not (any_size and can_resize):
            raise DataError(
                f"{self.file(sequence, frame)} is {field_of(found)}, but {self.key!r} is "
                f"{self.field} elsewhere. "
                + ("Pass open_store(resize=...), or leave it out" if can_resize else REMEDY)
            )


class _Presence(Track):
    field = Field((), bool)

    def __init__(self, track: Track) -> None:
        self._track = track

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        out[rows] = self._track.present(sequence, frames)

    def file(self, sequence: int, frame: int) -> str:
        return self._track.file(sequence, frame)


class Findings(NamedTuple):
    """What opening found amiss. It all goes into one warning."""

    lacks: list[str]  # data that should be there
    ignored: list[str]  # things that are there, but are no frames that we read


class TrackStore(RowStore):
    likes_order = True
    _stamp: Stamp | None = None  # of all that small keys are read from, as it was opened
    _sources: Sequence[str] = ()  # by sequence

    def __init__(
        self, name: str, lengths: Sequence[int], tracks: Mapping[str, Track], findings: Findings
    ) -> None:
        self._name, self._tracks, self._findings = name, dict(tracks), findings
        self.lengths = np.array(lengths, np.int64)
        self.lengths.flags.writeable = False
        self._sequences = Spans(self.lengths)
        notes = [*findings.lacks, *findings.ignored]
        if not (tracks and self._sequences.total):
            raise DataError(
                f"{name} has no frames that can be read" + f": {some(notes)}" * bool(notes)
            )
        partial = [key for key, track in tracks.items() if track.is_partial]
        self._tracks |= {keys.PRESENT + key: _Presence(tracks[key]) for key in partial}
        fields = {key: track.field for key, track in self._tracks.items()}
        hidden = [*partial, *(keys.PRESENT + key for key in partial)]
        self.schema = Schema(fields, hidden if len(partial) < len(tracks) else ())
        self.worth_loading = {
            key
            for key, track in self._tracks.items()
            if track.is_small or (track.is_quick_whole and kinds.is_vectors(key, track.field))
        }
        if partial:
            notes.append(
                f"{some(map(repr, partial), 6)}: in some frames only, so left out unless "
                f"named in keys=. It is then zero-filled, with a mask under {keys.PRESENT[:-1]}"
                if len(partial) < len(tracks)
                else f"no key is in all frames, so each is zero-filled: see {keys.PRESENT[:-1]}"
            )
        if notes:
            warnings.warn(
                f"{name}: {'; '.join(notes[:12])}" + "; ..." * (len(notes) > 12), stacklevel=2
            )

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        order = frames.argsort()
        sequences, frames = self._sequences.locate(frames[order])
        starts, rows = np.flatnonzero(np.diff(sequences, prepend=-1)).tolist(), rows[order]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            for key, target in out.items():
                self._read(key, int(sequences[start]), frames[start:end], target, rows[start:end])

    def _read(
        self, key: str, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray
    ) -> None:
        track = self._tracks[key]
        if keys.PRESENT + key in self._tracks:
            present = track.present(sequence, frames)
            out[rows[~present]] = "" if track.field.dtype == TEXT else 0
            frames, rows = frames[present], rows[present]
        if len(frames):
            track.read(sequence, frames, out, rows)

    def _locate(self, frame: int, key: str) -> tuple[int, int] | None:
        """Its sequence and frame, if the key is present there."""
        sequence, place = self._sequences.locate(np.array([frame]))
        is_absent = (
            keys.PRESENT + key in self._tracks
            and not (self._tracks[key].present(int(sequence[0]), place)[0])
        )
        return None if is_absent else (int(sequence[0]), int(place[0]))

    def pictures(self, frames: np.ndarray, key: str) -> Iterator[np.ndarray]:
        if not isinstance(track := self._tracks[key], PictureTrack):
            yield from super().pictures(frames, key)
            return
        for frame in frames.tolist():
            if place := self._locate(frame, key):
                track.check(found := track.decode(*place, None), *place, any_size=True)
            yield found if place else np.zeros(track.field.shape, track.field.dtype)

    def image_file(self, frame: int, key: str) -> bytes | None:
        return self._tracks[key].image_file(*place) if (place := self._locate(frame, key)) else None

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        sizes = []
        for frame in frames[:: len(frames) // 16 + 1]:  # few, since each may cost a chunk
            try:
                place = self._locate(frame, key)
                sizes.append((place and self._tracks[key].stored_size(*place)) or 0)
            except (OSError, ValueError):
                continue
        return sum(sizes) // sum(map(bool, sizes)) if any(sizes) else None

    def decodes(self, keys: Collection[str]) -> int:
        return sum(not self._tracks[key].is_small for key in keys)

    def group_size(self, keys: Collection[str]) -> GroupSize:
        return max(map(self._group_size, keys), default=GroupSize())

    def _group_size(self, key: str) -> GroupSize:
        track, longest = self._tracks[key], int(self._sequences.edges[self.lengths.argmax()])
        with suppress(OSError, ValueError):  # damage is reported when it is read
            place = None if track.is_small else self._locate(longest, key)
            if place and (length := track.group_length(place[0])) > _SMALL_GROUP:
                return GroupSize(length * byte_size(track.field), length)
        return GroupSize()

    def groups(self, frames: np.ndarray, keys: Collection[str]) -> np.ndarray:
        size, key = max(((self._group_size(key), key) for key in keys), default=(GroupSize(), ""))
        if size == GroupSize():
            return frames
        if (starts := self._tracks[key].group_starts) is not None:
            return starts.searchsorted(frames, side="right")
        return frames - self._sequences.locate(frames)[1] % round(size.frames)

    def entry_for(self, keys: Sequence[str]) -> Entry | None:
        if self._stamp and not self._stamp.holds():
            self._stamp = None  # for good, as what is read meanwhile may stay in memory
        return Entry("columns", (self._name, keys), self._stamp) if self._stamp else None

    def sources(self, frames: np.ndarray) -> list[str]:
        sequences = self._sequences.locate(frames)[0].tolist() if self._sources else []
        return [self._sources[sequence] for sequence in sequences]

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return (self._tracks[key].faults() for key in keys)

    def lacks(self) -> list[str]:
        return self._findings.lacks

    def ignored(self) -> list[str]:
        return self._findings.ignored

    def file_of(self, frame: int) -> str | None:
        places = ((key, self._locate(frame, key)) for key in self.schema)
        return next((self._tracks[key].file(*place) for key, place in places if place), None)

    def __repr__(self) -> str:
        return self._name


def read_chunked(
    frames: np.ndarray,
    out: np.ndarray,
    rows: np.ndarray,
    step: int,
    chunk: Callable[[int], np.ndarray],
) -> None:
    """Copy sorted frames from `chunk(first)`: `step` frames, from a multiple of `step` on."""
    start = 0
    while start < len(frames):
        first = int(frames[start]) // step * step
        end = bisect_left(frames, first + step, start)
        if end == start + 1:
            out[rows[start]] = chunk(first)[frames[start] - first]
        else:
            copy_rows(chunk(first), frames[start:end] - first, out, rows[start:end])
        start = end
