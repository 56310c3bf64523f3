"""Validate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from dataloader.training.evaluation import Evaluation
from dataloader.training.hook import Hook
from dataloader.training.hooks.log import Log

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer


class Validate(Hook):
    """Its results are `trainer.metrics["<name>/<key>"]` until the next step."""

    name, priority = "validation", 200
    at_start = at_end = needs_model_state = True

    def __init__(
        self,
        loader: Iterable[Any],
        every: Any = (1, "epoch"),
        *,
        step: Callable[[Any, Any], Any] | None = None,
        reduce: str | Mapping[str, str] = "mean",
        evaluate: Callable[[Any, Iterable[Any]], Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(every=every, **settings)
        self._evaluation = Evaluation(loader, step, reduce, evaluate)

    def __call__(self, trainer: Trainer) -> None:
        results = {f"{self.name}/{key}": value for key, value in self._evaluation(trainer).items()}
        trainer.metrics |= results
        for hook in trainer._hooks:
            if isinstance(hook, Log):
                hook._record_validation(trainer, self.name, results, self._evaluation)
