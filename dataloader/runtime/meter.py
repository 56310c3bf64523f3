"""Where a loader's time goes, over all the pipelines that it has had."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from dataloader.runtime.pipeline import Pipeline

# The stage for the loader's own work in the calling process.
DISPATCH = "dispatch"
LOOP = "your loop"
# A loop that waits for a smaller share of its time has nothing to gain from the loader.
_NEGLIGIBLE_WAIT = 0.05
# "Lately" is between one and two of these, in seconds.
_PERIOD = 5.0


@dataclass
class Totals:
    items: int = 0
    waiting: float = 0
    looping: float = 0
    dispatching: float = 0  # a part of waiting
    counts: Counter[str] = field(default_factory=Counter)
    stages: Counter[str] = field(default_factory=Counter)  # seconds, summed over workers

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(*(value - vars(other)[name] for name, value in vars(self).items()))

    @property
    def wait_share(self) -> float:
        return self.waiting / ((self.waiting + self.looping) or 1)

    @property
    def hit_rate(self) -> float:
        hits = self.counts["cache_hits"]
        return hits / ((hits + self.counts["frames_decoded"]) or 1)

    @property
    def bottleneck(self) -> str | None:
        if not self.waiting:
            return None
        if self.wait_share < _NEGLIGIBLE_WAIT:
            return LOOP
        if self.dispatching > self.waiting / 2 or not self.stages:
            return DISPATCH
        return self.stages.most_common(1)[0][0]


class Meter:
    """The wait for a pipeline's first batch is kept apart, since it says nothing of the rest."""

    def __init__(self) -> None:
        self._batches, self._starting = 0, 0.0
        self.handing_over = 0.0  # seconds with a batch at hand: for the device, and its transform
        self._own = Totals()  # without those of the running pipeline
        self._since = self._blocked = 0.0
        self._is_start = True
        self.forget()

    def forget(self, pipeline: Pipeline | None = None) -> None:
        """Let "lately" begin now."""
        self._marks = [self._totals(pipeline)] * 2
        self._next_mark = time.perf_counter() + _PERIOD

    def begin_wait(self, is_start: bool) -> None:
        now = time.perf_counter()
        if not is_start:
            self._own.looping += now - self._since
        self._since, self._is_start = now, is_start

    def end_wait(self, pipeline: Pipeline | None) -> None:
        now, blocked = time.perf_counter(), pipeline.tasks.blocked if pipeline else 0.0
        if self._is_start:
            self._starting += now - self._since
        else:
            self._own.waiting += now - self._since
            if pipeline:
                self._own.dispatching += now - self._since - (blocked - self._blocked)
        self._since, self._blocked = now, blocked
        if now > self._next_mark:
            self._marks, self._next_mark = [self._marks[1], self._totals(pipeline)], now + _PERIOD

    @contextmanager
    def paused(self) -> Iterator[None]:
        """This time is neither the loop's nor the loader's."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self._since += time.perf_counter() - started

    def count_batch(self, items: int) -> None:
        self._batches += 1
        self.handing_over += time.perf_counter() - self._since
        self._own.items += items

    def retire(self, pipeline: Pipeline) -> None:
        self._own = self._totals(pipeline)

    def _totals(self, pipeline: Pipeline | None) -> Totals:
        if pipeline is None:
            return replace(self._own)
        counts = self._own.counts + pipeline.counts + Counter(restarts=pipeline.pool.restarts)
        return replace(self._own, counts=counts, stages=self._own.stages + pipeline.tasks.seconds)

    def lately(self, pipeline: Pipeline | None) -> Totals:
        return self._totals(pipeline) - self._marks[0]

    def report(self, pipeline: Pipeline | None) -> dict[str, Any]:
        totals, lately = self._totals(pipeline), self.lately(pipeline)
        return {
            "batches": self._batches,
            "frames_decoded": totals.counts["frames_decoded"],
            "cache_hits": totals.counts["cache_hits"],
            "cache_bytes": pipeline.cache.used if pipeline else 0,
            "memory_bytes": pipeline.memory if pipeline else 0,
            "worker_restarts": totals.counts["restarts"],
            "start_seconds": self._starting,
            "wait_seconds": totals.waiting,
            "stage_seconds": {**totals.stages, DISPATCH: totals.dispatching},
            "hit_rate": lately.hit_rate,
            "wait_share": lately.wait_share,
            "bottleneck": lately.bottleneck,
        }
