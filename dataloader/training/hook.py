"""Hook, and the list that runs a trainer's hooks in order."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from dataloader.training.clock import Clock
from dataloader.training.triggers import Trigger, as_trigger, counts_epochs, watched_metric

if TYPE_CHECKING:
    from dataloader.training.step import Step
    from dataloader.training.trainer import Trainer


class Hook:
    """Wrap a function of the trainer, or subclass it. The settings are the attributes below."""

    every: Any = (1, "iteration")
    priority: float = 0  # higher runs first
    name: str | None = None
    at_start = False
    at_end = False
    needs_model_state = False
    is_async = False  # runs when a step is executed, even if that is completed later

    _function: Any = None
    _follows_metric = False  # also runs when an epoch ends without a step, as validation may

    def __init__(self, function: Callable[[Trainer], Any] | None = None, **settings: Any) -> None:
        known = "every", "priority", "name", "at_start", "at_end", "needs_model_state", "is_async"
        for name in settings.keys() - known:
            raise TypeError(
                f"{type(self).__name__} has no setting {name!r}; all hooks have {known}"
            )
        if isinstance(function, type) and issubclass(function, Hook):
            raise TypeError(f"a hook is an instance, not a class: write {function.__name__}()")
        if not (function is None or callable(function)):
            raise TypeError(f"a hook is a Hook or a function of the trainer, got {function!r:.60}")
        vars(self).update(settings, _function=function)
        as_trigger(self.every)

    def __call__(self, trainer: Trainer) -> None:
        """When it is due."""
        if self._function is not None:
            self._function(trainer)

    def open(self, trainer: Trainer) -> None:
        """Before the first step of each run, resumed or not."""

    def before_update(self, trainer: Trainer, name: str, optimizer: torch.optim.Optimizer) -> None:
        """Before each optimiser's step, with the gradients averaged and unscaled."""

    def after_step(self, trainer: Trainer, step: Step) -> None:
        """When a step is complete, due or not, before any hook is called."""

    def on_error(self, trainer: Trainer, error: Exception) -> None:
        """Only the rank that failed gets here."""

    def close(self, trainer: Trainer) -> None:
        """After each run, however it ended."""

    def state_dict(self) -> dict[str, Any]:
        return getattr(self._function, "state_dict", dict)()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        getattr(self._function, "load_state_dict", dict)(state)

    def _is_urgent(self, trainer: Trainer) -> bool:
        """Whether to run now, whatever the trigger says."""
        return False


@dataclass
class _Entry:
    name: str
    hook: Hook
    trigger: Trigger
    ran_at: int | None = None


class Hooks:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self.running: _Entry | None = None

    def add(self, hook: Hook) -> None:
        taken = {entry.name for entry in self._entries}
        if hook.name in taken:
            raise ValueError(f"there is a hook named {hook.name!r} already; pass another name=")
        kind = type(hook if hook._function is None else hook._function).__name__
        base = hook.name or getattr(hook._function, "__name__", kind)
        names = (f"{base}_{n}" if n else base for n in range(len(taken) + 1))
        entry = _Entry(next(n for n in names if n not in taken), hook, as_trigger(hook.every))
        entries = sorted([*self._entries, entry], key=lambda each: -each.hook.priority)
        for first, later in itertools.combinations(entries, 2):
            metric = watched_metric(first.trigger)
            if later.name != "training" and metric.startswith(f"{later.name}/"):
                raise ValueError(
                    f"the hook {first.name} would never fire, as it runs before {metric} is "
                    f"measured. Give it a priority= below {later.hook.priority}"
                )
        self._entries = entries

    def __getitem__(self, name: str) -> Hook:
        for entry in self._entries:
            if entry.name == name:
                return entry.hook
        raise ValueError(f"no hook is named {name!r}; there are {[e.name for e in self._entries]}")

    def __iter__(self) -> Iterator[Hook]:
        return (entry.hook for entry in self._entries)

    def counting_epochs(self) -> list[str]:
        return [entry.name for entry in self._entries if counts_epochs(entry.trigger)]

    def need_model_state(self, ahead: Clock, may_end: bool) -> bool:
        return any(
            entry.trigger._may_fire(ahead) or (may_end and entry.hook.at_end)
            for entry in self._entries
            if entry.hook.needs_model_state
        )

    def run(self, trainer: Trainer, is_due: Callable[[Hook, Trigger], bool]) -> None:
        """Once the run is known to end here, those that wait for its end take their turn too."""
        for position, entry in enumerate(entries := self._entries):
            if is_due(entry.hook, entry.trigger) or entry.hook._is_urgent(trainer):
                self._call(entry, trainer)
            for earlier in entries[: position + 1] if trainer._is_ending else ():
                if earlier.hook.at_end and earlier.ran_at != trainer.iteration:
                    self._call(earlier, trainer)

    def _call(self, entry: _Entry, trainer: Trainer) -> None:
        self.running, entry.ran_at = entry, trainer.iteration
        try:
            entry.hook(trainer)
        finally:
            self.running = None

    def fail(self, trainer: Trainer, error: Exception) -> None:
        for entry in self._entries:
            try:
                entry.hook.on_error(trainer, error)
            except Exception as second:  # must not hide the first
                error.add_note(f"The hook {entry.name} then failed too: {second!r}")

    def state_dict(self) -> dict[str, Any]:
        return {
            entry.name: {"hook": entry.hook.state_dict(), "trigger": entry.trigger.state_dict()}
            for entry in self._entries
        }

    def load_state_dict(self, state: Mapping[str, Any], iteration: int) -> None:
        for entry in self._entries:
            entry.ran_at, saved = iteration, state.get(entry.name, {})
            for name, part in (("hook", entry.hook), ("trigger", entry.trigger)):
                if saved.get(name):
                    part.load_state_dict(saved[name])
                elif not saved and part.state_dict():
                    message = f"the checkpoint has no state of {entry.name}, which starts afresh"
                    warnings.warn(message, stacklevel=2)
