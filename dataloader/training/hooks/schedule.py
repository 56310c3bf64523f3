"""Schedule."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from dataloader.training.hook import Hook
from dataloader.training.hooks.checkpoint import full_name
from dataloader.training.step import Step
from dataloader.training.trainer import Trainer
from dataloader.training.triggers import is_pair

FACTOR = "back_off_factor"  # in a parameter group: what BackOff has multiplied its rate by
_LAST = "last_call_of_function"
_ALWAYS = (1, "iteration")


class Schedule(Hook):
    """A torch scheduler, or a function from the step to the rate.

    With `every=None` the scheduler is only saved, and you step it.
    """

    priority = 150

    def __init__(
        self,
        schedule: Any,
        every: Any = _ALWAYS,
        *,
        optimizer: str | None = None,
        metric: str = "loss",
        **settings: Any,
    ) -> None:
        super().__init__(every=every, **settings)
        self._is_function = not hasattr(schedule, "step")
        if self._is_function and not callable(schedule):
            raise TypeError(f"schedule must be a scheduler or a function, got {schedule!r:.60}")
        self._schedule, self._optimizer, self._metric = schedule, optimizer, full_name(metric)
        self._is_watching = isinstance(schedule, ReduceLROnPlateau)
        self._follows_metric = self._is_watching and is_pair(every) and tuple(every) == _ALWAYS
        self._last: dict[str, Any] = {}  # the step and the rate of a function's last call
        self._is_resumed = False
        self._note_count()

    def _note_count(self) -> None:
        self._count = getattr(self._schedule, "last_epoch", None)

    def open(self, trainer: Trainer) -> None:
        if self._optimizer not in (None, *trainer.optimizers):
            raise ValueError(f"there is no optimizer {self._optimizer!r}: {[*trainer.optimizers]}")
        if self._is_function and not trainer._has_begun:
            self(trainer)
        elif self._is_resumed:  # the saved rate may be that of another function
            step, rate = self._last["step"], float(self._schedule(self._last["step"]))
            if rate != self._last["rate"]:
                self._set_rate(trainer, step, rate)
        self._is_resumed = False
        self._note_count()

    def _set_rate(self, trainer: Trainer, step: int, rate: float) -> None:
        groups = self._groups(trainer)
        if not self._last and len(rates := {float(group["lr"]) for group in groups}) > 1:
            raise ValueError(
                f"a function would give one rate to parameter groups that have {sorted(rates)}. "
                "Use torch's LambdaLR, which scales each, or choose one with optimizer="
            )
        self._last = {"step": step, "rate": rate}
        for group in groups:
            group["lr"] = rate * group.get(FACTOR, 1)

    def _groups(self, trainer: Trainer) -> list[dict[str, Any]]:
        names = [name for name in trainer.optimizers if self._optimizer in (None, name)]
        return [group for name in names for group in trainer.optimizers[name].param_groups]

    def after_step(self, trainer: Trainer, step: Step) -> None:
        if self.every is not None and getattr(self._schedule, "last_epoch", None) != self._count:
            raise RuntimeError(
                "this scheduler is stepped by its Schedule hook, and was also stepped by hand. "
                "To step it yourself, pass every=None"
            )

    def __call__(self, trainer: Trainer) -> None:
        if self._is_function:
            step = trainer.execution if self.is_async else trainer.iteration
            self._set_rate(trainer, step, float(self._schedule(step)))
            return
        values = [trainer.metric(self._metric)] if self._is_watching else []
        if None in values:
            if not self._follows_metric:
                warnings.warn(
                    f"the scheduler was not stepped, as {self._metric} was not measured when it "
                    "was due. Without every=, it steps whenever that is measured",
                    stacklevel=2,
                )
            return
        backed_off = [group for group in self._schedule.optimizer.param_groups if FACTOR in group]
        for group in backed_off:
            group["lr"] /= group[FACTOR]
        self._schedule.step(*values)
        for group in backed_off:
            group["lr"] *= group[FACTOR]
        self._note_count()

    def state_dict(self) -> dict[str, Any]:
        if self._is_function:
            return {_LAST: self._last} if self._last else {}
        return self._schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._is_function and _LAST in state:
            self._last, self._is_resumed = dict(state[_LAST]), True
        elif not (self._is_function or _LAST in state):
            self._schedule.load_state_dict(dict(state))
        self._note_count()
