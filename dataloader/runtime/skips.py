"""The record of damaged samples that got a substitute, and the limit on them."""

import warnings
from typing import Any

from containers import DataError, arguments
from dataloader.runtime.schedule import Position, Step

_MOST_REASONS = 100
# The share is of a rank's windows so far, but of no fewer than this: the epoch's length, held
# within these bounds. One bad frame at the start, or in a tiny data set, must not end the run.
_FEWEST_JUDGED = (100, 2000)


class SkipLog:
    def __init__(self, max_share: float, epoch_length: int, world_size: int) -> None:
        self._epoch_length, self._world_size = epoch_length, world_size
        self._max_share = arguments.positive_number("max_skipped_share", max_share)
        if self._max_share > 1:
            raise ValueError(f"max_skipped_share must be at most 1, got {max_share}")
        self._fewest_judged = sorted([epoch_length, *_FEWEST_JUDGED])[1]
        self._total = 0
        self._reasons: dict[str, None] = {}
        self._reached, self._skipped = Position(0, 0), 0

    def emptied(self) -> "SkipLog":
        return SkipLog(self._max_share, self._epoch_length, self._world_size)

    def record(self, step: Step, reasons: dict[int, str]) -> None:
        if step.start.epoch != self._reached.epoch or step.start.offset < self._reached.offset:
            self._skipped = 0
        self._reached = Position(step.start.epoch, step.start.offset + 1)
        if not reasons:
            return
        first = reasons[min(reasons)]
        if not self._total:
            warnings.warn(
                f"substituting for a damaged sample; stats() lists further ones: {first}",
                RuntimeWarning,
                stacklevel=2,
            )
        self._total += len(reasons)
        self._skipped += len(reasons)
        for row in sorted(reasons)[: _MOST_REASONS - len(self._reasons)]:
            self._reasons[reasons[row]] = None
        # From the position, so that a resumed run is judged no more strictly than a whole one.
        seen = step.start.offset // self._world_size + len(step.request)
        if self._skipped > self._max_share * max(seen, self._fewest_judged):
            raise DataError(
                f"giving up: {self._skipped} of {seen} windows so far in epoch {step.start.epoch} "
                f"are damaged, more than max_skipped_share={self._max_share:g}. The latest: {first}"
            )

    def report(self) -> dict[str, Any]:
        return {"windows_skipped": self._total, "skipped": list(self._reasons)}
