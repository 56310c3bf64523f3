"""One pass over validation data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree

from containers import arguments, keys
from dataloader.runtime.loader import Loader
from dataloader.training import batches, generators
from dataloader.training.clock import Stopwatch
from dataloader.training.feed import is_endless, set_epoch
from dataloader.training.metrics import REDUCERS, Tally, as_metrics

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer


class Evaluation:
    """It sees the same samples every time, and leaves the training's random draws as they were."""

    def __init__(
        self,
        loader: Iterable[Any],
        step: Callable[..., Any] | None = None,
        reduce: str | Mapping[str, str] = "mean",
        evaluate: Callable[..., Any] | None = None,
    ) -> None:
        for reducer in reduce.values() if isinstance(reduce, Mapping) else [reduce]:
            arguments.choice("reduce", reducer, *REDUCERS)
        if evaluate and (step or reduce != "mean"):
            raise ValueError("evaluate takes the place of step and reduce; give one or the other")
        if is_endless(loader) and not evaluate:
            raise ValueError("the validation loader repeats without end; give it a single pass")
        self._loader, self._step, self._reduce, self._evaluate = loader, step, reduce, evaluate

    def __call__(self, trainer: Trainer) -> dict[str, float]:
        self.watch, self.batches, loader = Stopwatch(), 0, self._loader
        trainer._world.copy_from_first(trainer._models.buffers())
        with ExitStack() as stack:
            if loader is trainer.loader and isinstance(loader, Loader):
                loader = stack.enter_context(copy(loader))  # or its position would move
            set_epoch(loader, 0)
            stack.enter_context(generators.kept(trainer.device))
            stack.enter_context(trainer._models.evaluating())
            stack.enter_context(trainer._update.autocast())
            run = self._as_a_whole if self._evaluate else self._by_batch
            results = run(trainer, self._batches(trainer, loader))
        self.watch.lap("bookkeeping")
        return results

    def _batches(self, trainer: Trainer, loader: Iterable[Any]) -> Iterator[tuple[Any, int]]:
        for batch in loader:
            self.watch.lap("data_loading")
            batch, size = batches.without_repeats(batches.on_device(batch, trainer.device))
            self.watch.lap("to_device")
            if size:
                self.batches += 1
                yield batch, size

    def _by_batch(self, trainer: Trainer, parts: Iterator[tuple[Any, int]]) -> dict[str, float]:
        if (function := self._step or trainer._update.function) is None:
            raise ValueError("validation needs a step function")
        tally = Tally(self._reduce)
        for batch, size in parts:
            result = function(trainer._models.for_others, batch)
            self.watch.lap("forward")
            tally.add(as_metrics(result, "the step function"), size)
            self.watch.lap("review")
        self._check_not_empty(trainer)
        results = tally.result(trainer._world)
        for key in self._reduce.keys() - results if isinstance(self._reduce, Mapping) else ():
            raise keys.unknown_key(key, results, "reduce")
        return results

    def _as_a_whole(self, trainer: Trainer, parts: Iterator[tuple[Any, int]]) -> dict[str, float]:
        def of_all_ranks() -> Iterator[Any]:
            while True:
                own = [batch for batch, _ in [next(parts, (None, 0))] if batch is not None]
                if trainer.world_size > 1:
                    own = _pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, own)
                if not (found := [each for share in trainer._world.gather(own) for each in share]):
                    self._check_not_empty(trainer)
                    return
                for batch in found:
                    yield batches.on_device(batch, trainer.device)
                    self.watch.lap("forward")

        assert self._evaluate is not None
        result = as_metrics(self._evaluate(trainer._models.for_others, of_all_ranks()), "evaluate")
        self.watch.lap("review")
        return trainer._world.gather({key: float(value) for key, value in result.items()})[0]

    def _check_not_empty(self, trainer: Trainer) -> None:
        if not trainer._world.sum(self.batches)[0]:
            raise ValueError("the validation data is empty, or an iterator that was used up")
