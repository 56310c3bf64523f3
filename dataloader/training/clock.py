"""How far a run has come, and where its time goes."""

import time
from collections import Counter
from collections.abc import Mapping
from copy import copy
from fractions import Fraction
from typing import Any, NamedTuple


class Moment(NamedTuple):
    iteration: int
    epoch: Fraction
    second: float


class Clock:
    """`before` is the moment before the last change, so interval triggers need no state."""

    def __init__(self, steps_per_epoch: int | None) -> None:
        self.steps_per_epoch = steps_per_epoch
        self.iteration = self.epoch = self.within = 0
        self.second = 0.0
        self.before = self.now

    @property
    def now(self) -> Moment:
        steps = self.steps_per_epoch or 1
        part = Fraction(min(self.within, steps - 1), steps)
        return Moment(self.iteration, self.epoch + part, self.second)

    def advance(self, ends_epoch: bool | None, second: float) -> None:
        """By one step. Unless the loader says whether that ends an epoch, the count decides."""
        self.before, self.second = self.now, second
        self.iteration, self.within = self.iteration + 1, self.within + 1
        if self.within == self.steps_per_epoch if ends_epoch is None else ends_epoch:
            self.epoch, self.within = self.epoch + 1, 0

    def end_epoch(self) -> None:
        self.before = self.now
        self.epoch, self.within = self.epoch + 1, 0

    def ahead(self) -> "Clock":
        """As far as the next step may take it."""
        (clock := copy(self)).advance(None if self.steps_per_epoch else True, 1e18)
        return clock

    def state_dict(self) -> dict[str, Any]:
        names = "iteration", "epoch", "within", "second", "steps_per_epoch"
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.iteration, self.epoch = state["iteration"], state["epoch"]
        self.within, self.second = state["within"], state["second"]
        if self.steps_per_epoch and state["steps_per_epoch"]:  # the batch size may have changed
            self.within = self.within * self.steps_per_epoch // state["steps_per_epoch"]
        self.before = self.now


class Stopwatch:
    """Every instant belongs to the phase that is named at its end."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.restart()

    def restart(self) -> None:
        self._last = time.perf_counter()

    def set_aside(self, phase: str, seconds: float) -> None:
        """So much of the lap that is running belongs to this phase instead."""
        seconds = min(seconds, time.perf_counter() - self._last)
        self._last += seconds
        self.seconds[phase] += seconds  # type: ignore[assignment]

    def lap(self, phase: str) -> None:
        last, self._last = self._last, time.perf_counter()
        self.seconds[phase] += self._last - last  # type: ignore[assignment]
