"""Rounds: the hook that reports a trial's cost, and stops it when it is pruned."""

import math
from collections.abc import Mapping
from typing import Any

from dataloader.training.hook import Hook
from dataloader.training.metrics import Tally
from dataloader.training.step import Step
from dataloader.training.trainer import Trainer


class Rounds(Hook):
    """`earlier` has the costs, by step, of this candidate's trials before."""

    priority, at_end = 50, True

    def __init__(self, trial: Any, steps: int, metric: str, earlier: dict[int, float]) -> None:
        super().__init__(every=(steps, "iteration"))
        self._trial, self._metric, self._earlier = trial, metric, earlier
        self.cost, self.is_pruned, self._tally = math.nan, False, Tally()

    def open(self, trainer: Trainer) -> None:
        self.first_step = trainer.iteration
        for step in sorted(step for step in self._earlier if step <= trainer.iteration):
            self._report(self._earlier[step], step)

    def _report(self, cost: float, step: int) -> bool:
        self.cost = cost
        self._trial.report(cost, step)
        return bool(self._trial.should_prune())

    def after_step(self, trainer: Trainer, step: Step) -> None:
        self._tally.add({f"training/{k}": value for k, value in step.metrics.items()}, step.samples)

    def __call__(self, trainer: Trainer) -> None:
        latest = trainer.metric(self._metric)
        cost, self._tally = self._tally.result(trainer._world).get(self._metric, latest), Tally()
        if cost is None or trainer.iteration == self.first_step:
            return
        if self._report(cost, trainer.iteration) and not trainer._is_ending:
            self.is_pruned = True
            trainer.stop()

    def state_dict(self) -> dict[str, Any]:
        return self._tally.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._tally.load_state_dict(state)
