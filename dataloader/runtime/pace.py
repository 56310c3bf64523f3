"""How many jobs are under way at once, and into how many tasks each is cut.

A task costs about a millisecond, a part of it in the parent, which serves all the workers. So short
jobs are not cut finely, and more of them are under way, as far as memory allows. Nor is a job cut
into tasks shorter than the time between two jobs: it is sent at least two jobs before it is due.
"""

import itertools
import math

# So that a worker has another task waiting while the oldest job holds up new ones: the aim when
# more jobs are taken on, and the lower one when jobs are cut, which makes them cost more.
_TASKS_PER_WORKER, _CUT_TASKS_PER_WORKER = 2.5, 2
# In seconds. Long tasks make the loop wait unevenly, and hold up one that starts anew.
_SHORTEST_TASK, _LONGEST_TASK = 0.002, 0.05
# Jobs whose rows are being filled, beyond those that have a slot. Many workers need more of them,
# or they idle while one fill is late. But what those pin is lost to the plan of the cache.
_LEAST_LEAD, _LEAD_PER_WORKER, _LEAD_SHARE_OF_CACHE = 2, 0.5, 0.4
_JOBS_PER_LEAD = 8  # it grows with the loop, since one that breaks off has to wait for them
# Further jobs may take so many bytes for each worker, and pin this share of a cache.
_SPARE_BYTES, _SPARE_CACHE = 16 << 20, 1 / 16


class Pace:
    def __init__(self, workers: int, batch_size: int) -> None:
        self._workers, self._tasks = workers, math.ceil(_TASKS_PER_WORKER * workers)
        self.least = max(3, math.ceil(2 * workers / batch_size) + 1) if workers else 1
        self.depth = self._most = self.least  # jobs with a slot, beside one that is waited for
        self._most_lead = 0
        self._seconds_per_unit: dict[type, float] = {}
        self._seconds: dict[type, float] = {}  # of the latest job
        self._last_due = self._period = 0.0

    def reach(self, done: int = 0) -> int:
        """The jobs that hold rows of the cache, for a loop that has had so many."""
        lead = min(self._most_lead, _LEAST_LEAD + done // _JOBS_PER_LEAD)
        return self.depth + max(lead, _LEAST_LEAD) * bool(self._workers)

    def make_room(self, slot_size: int, free_bytes: int, cached_jobs: float) -> None:
        """Allow more than the least depth and lead. The cache has rows for about `cached_jobs`."""
        room = min(_SPARE_BYTES * self._workers, free_bytes / 2)
        spare = min(room / slot_size, _SPARE_CACHE * cached_jobs)
        self._most = max(min(self.least + int(spare), self._tasks), self.least)
        lead = min(_LEAD_PER_WORKER * self._workers, _LEAD_SHARE_OF_CACHE * cached_jobs)
        self._most_lead = int(lead)

    def record(self, kind: type, units: int, seconds: float) -> None:
        latest = seconds / units
        self._seconds_per_unit[kind] = (self._seconds_per_unit.get(kind, latest) + latest) / 2

    def _estimate(self, kind: type, units: int) -> float:
        return self._seconds_per_unit.get(kind, 1.0) * units

    def note_due(self, now: float) -> None:
        """The loop has come to another job."""
        self._last_due, self._period = now, now - (self._last_due or now)

    def split(self, kind: type, start: int, stop: int, is_awaited: bool) -> list[slice]:
        """The units of each task. Work that `is_awaited` is for all the workers."""
        count = stop - start
        self._seconds[kind] = seconds = self._estimate(kind, count)
        if not count:
            return []
        needed = max(math.ceil(sum(self._seconds.values()) / _LONGEST_TASK), 1)
        self.depth = min(max(math.ceil(self._tasks / needed), self.least), self._most)
        pieces = min(self._workers, int(seconds / _SHORTEST_TASK), count)
        if not is_awaited:
            for_all = _CUT_TASKS_PER_WORKER * self._workers / (self.depth + 1)
            in_time = seconds / max(self._period, _SHORTEST_TASK)
            pieces = min(pieces, math.ceil(max(seconds / _LONGEST_TASK, min(for_all, in_time))))
        return _cut(start, count, pieces)

    def links(self, kind: type, units: int, start: int, stop: int) -> list[slice]:
        """One worker's `units`, cut by their frames, so that urgent tasks can come in between."""
        pieces = math.ceil(self._estimate(kind, units) / _LONGEST_TASK)
        return _cut(start, stop - start, min(pieces, stop - start))


def _cut(start: int, count: int, pieces: int) -> list[slice]:
    pieces = max(pieces, 1)
    edges = [start + count * piece // pieces for piece in range(pieces + 1)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]
