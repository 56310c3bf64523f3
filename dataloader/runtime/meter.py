"""Where a loader's time goes, over all the pipelines that it has had."""

import time
from collections import Counter
from typing import Any

from dataloader.runtime.pipeline import Pipeline

# The stage for the loader's own work in the calling process.
DISPATCH = "dispatch"
LOOP = "your loop"
# A loop that waits for a smaller share of its time has nothing to gain from the loader.
_NEGLIGIBLE_WAIT = 0.05


class Meter:
    """The wait for a pipeline's first batch is kept apart, since it says nothing of the rest."""

    def __init__(self) -> None:
        self.batches = self.items = 0
        self._counts: Counter[str] = Counter()
        self._stages: Counter[str] = Counter()
        self._starting = self._waiting = self._looping = self._dispatching = 0.0
        self._since = self._blocked = 0.0
        self._is_start = True

    def begin_wait(self, is_start: bool) -> None:
        now = time.perf_counter()
        if not is_start:
            self._looping += now - self._since
        self._since, self._is_start = now, is_start

    def end_wait(self, pipeline: Pipeline | None) -> None:
        now, blocked = time.perf_counter(), pipeline.tasks.blocked if pipeline else 0.0
        if self._is_start:
            self._starting += now - self._since
        else:
            self._waiting += now - self._since
            self._dispatching += (now - self._since - blocked + self._blocked) * bool(pipeline)
        self._since, self._blocked = now, blocked

    def retire(self, pipeline: Pipeline) -> None:
        self._counts, self._stages = self._totals(pipeline)

    def _totals(self, pipeline: Pipeline | None) -> tuple[Counter[str], Counter[str]]:
        if pipeline is None:
            return self._counts, self._stages
        counts = self._counts + pipeline.counts + Counter(restarts=pipeline.pool.restarts)
        return counts, self._stages + pipeline.tasks.seconds

    def report(self, pipeline: Pipeline | None) -> dict[str, Any]:
        counts, stages = self._totals(pipeline)
        decoded, hits = counts["frames_decoded"], counts["cache_hits"]
        share = self._waiting / ((self._waiting + self._looping) or 1)
        if not self._waiting:
            bottleneck = None
        elif share < _NEGLIGIBLE_WAIT:
            bottleneck = LOOP
        elif self._dispatching > self._waiting / 2 or not stages:
            bottleneck = DISPATCH
        else:
            bottleneck = stages.most_common(1)[0][0]
        return {
            "batches": self.batches,
            "frames_decoded": decoded,
            "cache_hits": hits,
            "hit_rate": hits / ((hits + decoded) or 1),
            "cache_bytes": pipeline.cache.used if pipeline else 0,
            "memory_bytes": pipeline.memory if pipeline else 0,
            "worker_restarts": counts["restarts"],
            "start_seconds": self._starting,
            "wait_seconds": self._waiting,
            "wait_share": share,
            "stage_seconds": {**stages, DISPATCH: self._dispatching},
            "bottleneck": bottleneck,
        }
