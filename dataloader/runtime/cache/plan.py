"""Which frame lies in which row: keep the frames that are needed soonest (Belady's rule)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

NEVER = np.iinfo(np.int64).max
# Rows looked at for each choice of what to give up, so that its cost is bounded.
_SEARCHED_ROWS = 1 << 15
EMPTY, FILLING, SOUND, FAILED = range(4)


class Uses:
    """A run of reads, numbered in order, with when each one's frame is next read."""

    def __init__(self, frames: np.ndarray) -> None:
        self.frames = frames

    @cached_property
    def _order(self) -> np.ndarray:
        return self.frames.argsort(kind="stable")

    @cached_property
    def _ordered(self) -> np.ndarray:
        return self.frames[self._order]

    @cached_property
    def following(self) -> np.ndarray:
        is_again = self._ordered[1:] == self._ordered[:-1]
        following = np.full(len(self.frames), NEVER)
        following[self._order[:-1][is_again]] = self._order[1:][is_again]
        return following

    def first(self, frames: np.ndarray, since: int) -> np.ndarray:
        """When each of `frames` is first read, from read number `since` on."""
        if not len(self.frames):
            return np.full(len(frames), NEVER)
        at = np.minimum(self._ordered.searchsorted(frames), len(self.frames) - 1)
        times = np.where(self._ordered[at] == frames, self._order[at], NEVER)
        while (past := times < since).any():
            times[past] = self.following[times[past]]
        return times


class Admission(NamedTuple):
    rows: np.ndarray  # for each read; -1 where the frame gets no row
    pinned: np.ndarray
    new_frames: np.ndarray  # to fill, in ascending order
    new_rows: np.ndarray


class WholePlan:
    """With a row for every frame there is nothing to decide.

    Rows are given out in order, so that the memory in use lies together.
    """

    def __init__(self, row_count: int) -> None:
        self.states = np.zeros(row_count, np.int8)
        self.used = 0
        self._numbers = np.zeros(row_count, np.int64)  # each frame's row, counted from 1

    def lacks(self, frames: np.ndarray) -> np.ndarray:
        return self._numbers[frames] == 0

    def admit(self, uses: Uses, start: int, stop: int) -> Admission:
        frames = uses.frames[start:stop]
        if (new := frames[self.lacks(frames)]).size:
            new = np.unique(new)
        new_rows = self._place(new)
        rows = self._numbers[frames] - 1
        return Admission(rows, rows, new, new_rows)

    def reserve(self, uses: Uses, now: int, reads: np.ndarray) -> np.ndarray:
        return self._place(uses.frames[reads])

    def _place(self, frames: np.ndarray) -> np.ndarray:
        rows = np.arange(self.used, self.used + len(frames))
        self._numbers[frames], self.states[rows] = rows + 1, FILLING
        self.used += len(frames)
        return rows

    def release(self, pinned: np.ndarray) -> None:
        """No row is ever given up."""


class RowPlan:
    def __init__(
        self, row_count: int, admits_all: bool = False, starts_light: bool = False
    ) -> None:
        """With `admits_all`, even a frame that is not needed again gets any row that is idle.

        If it `starts_light`, the first reads take rows only for frames that come again within a
        cacheful of reads: the loop is waiting, and fresh pages can cost more than decoding.
        """
        self._admits_all, self._is_light = admits_all, starts_light
        self.states = np.zeros(row_count, np.int8)
        self.used = 0
        self._row_of: dict[int, int] = {}
        self._frames = np.zeros(row_count, np.int64)
        self._next_use = np.zeros(row_count, np.int64)
        self._pins = np.zeros(row_count, np.int32)
        self._uses: Uses | None = None
        self._hand = 0

    def lacks(self, frames: np.ndarray) -> np.ndarray:
        return np.array([frame not in self._row_of for frame in frames.tolist()], bool)

    def _follow(self, uses: Uses, now: int) -> None:
        if uses is not self._uses:
            self._uses = uses
            self._next_use[: self.used] = uses.first(self._frames[: self.used], now)

    def reserve(self, uses: Uses, now: int, reads: np.ndarray) -> np.ndarray:
        """Rows for the first so many of these sorted reads, each the next of a missing frame."""
        self._follow(uses, now)
        rows = self._make_room(reads)
        self._place(uses.frames[reads[: len(rows)]], rows)
        self._next_use[rows] = reads[: len(rows)]
        return rows

    def _place(self, frames: np.ndarray, rows: np.ndarray) -> None:
        self._row_of.update(zip(frames.tolist(), rows.tolist(), strict=True))
        self._frames[rows], self.states[rows] = frames, FILLING

    def admit(self, uses: Uses, start: int, stop: int) -> Admission:
        """Find and pin rows for the reads `start` to `stop`."""
        self._follow(uses, start)
        following = uses.following[start:stop]
        frames, firsts, inverse = np.unique(
            uses.frames[start:stop], return_index=True, return_inverse=True
        )
        rows = np.array([self._row_of.get(frame, -1) for frame in frames.tolist()], np.int64)
        self._pins[rows[rows >= 0]] += 1
        new = np.flatnonzero(rows < 0)
        if self._is_light:
            self._is_light = False
            new = new[following[firsts[new]] < stop + len(self.states)]
        if new.size:
            new = new[following[firsts[new]].argsort(kind="stable")]
            places = self._make_room(following[firsts[new]])
            new = np.sort(new[: len(places)])
            rows[new] = places = np.sort(places)
            self._place(frames[new], places)
            self._pins[places] = 1
        read_rows = rows[inverse]
        is_last = (following >= stop) & (read_rows >= 0)
        self._next_use[read_rows[is_last]] = following[is_last]
        return Admission(read_rows, rows[rows >= 0], frames[new], rows[new])

    def _make_room(self, needed_at: np.ndarray) -> np.ndarray:
        """Rows for the first so many candidates, which come sorted by their next use."""
        filled = self.used
        self.used = min(filled + len(needed_at), len(self.states))
        free = np.arange(filled, self.used)
        needed_at = needed_at[len(free) :]
        if self._admits_all:
            needed_at = np.full(len(needed_at), -1)
        if not (wanted := int((needed_at < NEVER).sum())) or not filled:
            return free
        width = min(max(_SEARCHED_ROWS, 16 * wanted), filled)
        first = min(self._hand, filled - width)
        stretch, self._hand = slice(first, first + width), (first + width) % filled
        is_idle = (self._pins[stretch] == 0) & (self.states[stretch] != FILLING)
        idle = stretch.start + np.flatnonzero(is_idle)
        if len(idle) > wanted:
            idle = idle[self._next_use[idle].argpartition(-wanted)[-wanted:]]
        idle = idle[self._next_use[idle].argsort()[::-1]]
        victims = idle[self._next_use[idle] > needed_at[: len(idle)]]
        for frame in self._frames[victims].tolist():
            del self._row_of[frame]
        return np.concatenate([free, victims])

    def release(self, pinned: np.ndarray) -> None:
        self._pins[pinned] -= 1
