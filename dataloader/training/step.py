"""Step: what `with trainer.step() as step:` gives, and those that wait to be completed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from dataloader.training import batches as batch_facts
from dataloader.training.metrics import as_metrics, widened


class Step:
    def __init__(self, batches: tuple[Any, ...], open_steps: "OpenSteps") -> None:
        self.batches = batches
        self.samples = sum(map(batch_facts.size_of, batches)) or 1
        self.metrics: dict[str, torch.Tensor] = {}
        self._open_steps = open_steps
        self._is_deferred = self._is_averaged = False
        self._ends_epoch: bool | None = None

    def report(self, result: Any = None, /, **metrics: Any) -> None:
        """A loss, or means over this step's samples by name."""
        named: Mapping[str, Any] = as_metrics({} if result is None else result, "a step")
        for key, value in as_metrics({**named, **metrics}, "a step").items():
            self.metrics[key] = widened(value).mean()

    def defer(self) -> None:
        """The end of the block will not complete this step; `complete` will."""
        self._is_deferred = True

    def complete(self) -> None:
        self._open_steps.complete(self)


class OpenSteps:
    """The deferred steps that are past their block and not yet complete, the oldest first."""

    def __init__(self, finish: Callable[[Step], None]) -> None:
        self._finish, self._steps = finish, list[Step]()

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def complete(self, step: Step) -> None:
        if step not in self._steps:
            raise RuntimeError(
                "only a deferred step is completed by hand: once, after its block, and before the "
                "trainer closes or loads a state"
            )
        self._steps.remove(step)
        self._finish(step)

    def complete_all(self) -> None:
        while self._steps:
            self.complete(self._steps[0])

    def abandon(self) -> None:
        self._steps.clear()
