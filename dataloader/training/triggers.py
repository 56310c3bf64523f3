"""Triggers: when a hook runs, or a run ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from containers import arguments
from dataloader.training.clock import Clock, Moment

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer


class Trigger:
    """Asked once after each step. This one never fires."""

    def __call__(self, trainer: Trainer) -> bool:
        return False

    def is_finished(self, trainer: Trainer) -> bool:
        """Whether it has nothing more to wait for. As `until`, it then allows no further step."""
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass

    def _fires(self, trainer: Trainer, clock: Clock) -> bool:
        return bool(self(trainer))

    def _may_fire(self, ahead: Clock) -> bool:
        return type(self) is not Trigger

    def _limits(self) -> list[Any]:
        """What makes it end a run later than another of its class."""
        return []


class _Counted(Trigger):
    """Its place is the trainer's own counter."""

    def __init__(self, amounts: Iterable[Any], unit: str) -> None:
        self._unit = arguments.choice("the unit", unit, *Moment._fields)
        self._amounts = []
        for amount in amounts:
            if unit == "iteration" and arguments.between("a count", amount, 0, math.inf) % 1:
                raise ValueError(f"a count of iterations must be whole, got {amount}")
            arguments.between(f"a count of {unit}s", amount, 0, 1e18)
            self._amounts.append(Fraction(amount).limit_denominator(10**6))

    def _limits(self) -> list[Any]:
        return [*map(float, self._amounts), self._unit]

    def _passed(self, reading: Any) -> int:
        """How many of its points lie up to this reading of the clock."""
        return sum(amount <= reading for amount in self._amounts)

    def __call__(self, trainer: Trainer) -> bool:
        return self._may_fire(trainer._clock)

    def _fires(self, trainer: Trainer, clock: Clock) -> bool:
        return self._may_fire(clock)

    def _may_fire(self, ahead: Clock) -> bool:
        before, now = getattr(ahead.before, self._unit), getattr(ahead.now, self._unit)
        return self._passed(now) > self._passed(before)


class Every(_Counted):
    """`unit` is "iteration", "epoch" or "second". A fraction of an epoch rounds up to a step."""

    def __init__(self, period: float, unit: str) -> None:
        super().__init__([period], unit)
        arguments.positive_number("the period", self._amounts[0])

    def _passed(self, reading: Any) -> int:
        return int(reading // self._amounts[0])


class At(_Counted):
    def __init__(self, points: float | Iterable[float], unit: str) -> None:
        super().__init__(points if isinstance(points, Iterable) else [points], unit)

    def is_finished(self, trainer: Trainer) -> bool:
        return self._passed(getattr(trainer._clock.now, self._unit)) == len(self._amounts)


class _Function(Trigger):
    def __init__(self, function: Callable[[Trainer], Any]) -> None:
        self._function = function

    def __call__(self, trainer: Trainer) -> bool:
        return bool(self._function(trainer))

    def state_dict(self) -> dict[str, Any]:
        return getattr(self._function, "state_dict", dict)()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        getattr(self._function, "load_state_dict", dict)(state)


class _Watching(Trigger):
    """Compares a metric's mean since the last look with the best so far."""

    def __init__(self, metric: str, every: Any, mode: str, min_change: float = 0) -> None:
        self._metric, self._every = metric, None if every is None else as_trigger(every)
        self._sign = 1 if arguments.choice("mode", mode, "min", "max") == "min" else -1
        self._min_change = arguments.between("min_change", min_change, 0, math.inf)
        self._best, self._total, self._count, self._misses = math.inf, 0.0, 0, 0
        self._added_at: tuple[int, int] | None = None
        self._looked_at: tuple[int, int] | None = None

    def _looks(self, trainer: Trainer) -> bool:
        """Hooks may share a trigger, so each step counts once however often it is asked."""
        if (now := (trainer.iteration, trainer.epoch)) == self._looked_at:
            return True
        if now != self._added_at and (value := trainer.metric(self._metric)) is not None:
            self._total, self._count = self._total + self._sign * value, self._count + 1
            self._added_at = now
        if not ((self._every is None or self._every(trainer)) and self._count):
            return False
        self._looked_at = now
        mean, self._total, self._count = self._total / self._count, 0.0, 0
        is_best = mean < self._best - self._min_change
        self._best, self._misses = (mean, 0) if is_best else (self._best, self._misses + 1)
        return True

    def _may_fire(self, ahead: Clock) -> bool:
        return self._every is None or self._every._may_fire(ahead)

    def state_dict(self) -> dict[str, Any]:
        names = "best", "total", "count", "misses"
        return {name: getattr(self, f"_{name}") for name in names}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update({f"_{name}": value for name, value in state.items()})
        self._added_at = self._looked_at = None


class NewMinimum(_Watching):
    """`metric` is such as "validation/loss". With `every`, its mean over that interval counts."""

    _mode = "min"

    def __init__(self, metric: str, every: Any = None) -> None:
        super().__init__(metric, every, self._mode)

    def __call__(self, trainer: Trainer) -> bool:
        return self._looks(trainer) and not self._misses


class NewMaximum(NewMinimum):
    _mode = "max"


class Plateau(_Watching):
    """Fires at each look from the `patience`-th in a row that brings no new best."""

    def __init__(
        self,
        metric: str = "validation/loss",
        patience: int = 3,
        *,
        every: Any = None,
        mode: str = "min",
        min_change: float = 0,
    ) -> None:
        super().__init__(metric, every, mode, min_change)
        self._patience = arguments.integer("patience", patience, minimum=1)

    def __call__(self, trainer: Trainer) -> bool:
        return self._looks(trainer) and self.is_finished(trainer)

    def is_finished(self, trainer: Trainer) -> bool:
        return self._misses >= self._patience

    def _limits(self) -> list[Any]:
        return [self._patience]


def counts_epochs(trigger: Trigger) -> bool:
    return isinstance(trigger, _Counted) and trigger._unit == "epoch"


def watched_metric(trigger: Trigger) -> str:
    return trigger._metric if isinstance(trigger, _Watching) else ""


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], str)


def as_trigger(value: Any, pair: Callable[..., Trigger] = Every) -> Trigger:
    if isinstance(value, Trigger):
        return value
    if value is None:
        return Trigger()
    if is_pair(value):
        return pair(*value)
    if callable(value):
        return _Function(value)
    raise TypeError(
        f"expected a pair such as (2, 'epoch'), a Trigger, a function or None; got {value!r:.60}"
    )
