"""Update: from batches to new weights."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch

from containers import arguments
from dataloader.training import batches
from dataloader.training.metrics import as_metrics, widened
from dataloader.training.step import Step

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer

_PRECISIONS = {None: None, "bfloat16": torch.bfloat16, "float16": torch.float16}

_Metrics = dict[str, torch.Tensor]


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


class Update:
    """Each batch's loss is weighted by its share of the step's samples on all ranks."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        custom: Callable[..., Any] | None,
        precision: Any,
        splits: bool,
        device: torch.device,
    ) -> None:
        if not all(each is None or callable(each) for each in (function, custom)):
            raise TypeError("step must be a function(model, batch), and update one of three")
        name = precision and str(precision).removeprefix("torch.")
        self._dtype = _PRECISIONS[arguments.choice("precision", name, *_PRECISIONS)]
        self.function, self._custom, self._splits, self._device = function, custom, splits, device
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype is torch.float16)
        self._halvings = 0

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._device.type, self._dtype) if self._dtype else nullcontext()

    def __call__(self, trainer: Trainer, step: Step) -> None:
        moved = [batches.on_device(batch, self._device) for batch in step.batches]
        if trainer.world_size > 1:
            parts = [batches.without_repeats(batch) for batch in moved]
        else:
            parts = [(batch, batches.size_of(batch)) for batch in moved]
        step.samples = sum(size for _, size in parts)
        trainer._watch.lap("to_device")
        if self._custom is not None:
            step.report(self._custom(trainer._models.for_training, trainer.optimizer, parts[0][0]))
            return
        mean_samples = trainer._world.sum(step.samples)[0] / trainer.world_size
        while not self._try_backward(trainer, step, parts, mean_samples):
            self._halvings += 1
            warnings.warn(
                f"out of memory: batches are now cut in {2**self._halvings}", stacklevel=2
            )
        for optimizer in trainer.optimizers.values():
            trainer._average_gradients(optimizer)  # first, so that all ranks see one overflow
        step._is_averaged = True
        for optimizer in trainer.optimizers.values():
            if any(each.grad is not None for each in parameters_of(optimizer)):
                self._scaler.unscale_(optimizer)
                self._scaler.step(optimizer)
        self._scaler.update()

    def _try_backward(
        self, trainer: Trainer, step: Step, parts: list[tuple[Any, int]], mean_samples: float
    ) -> bool:
        for optimizer in trainer.optimizers.values():
            optimizer.zero_grad()
        pieces, reports = [piece for part in parts for piece in self._cut(*part)], []
        try:
            for number, (batch, size) in enumerate(pieces, start=1):
                with trainer._models.accumulating(is_last=number == len(pieces)):
                    reports.append((self._backward(trainer, batch, size / mean_samples), size))
        except torch.OutOfMemoryError as error:
            if self._splits and trainer._models.parallel:
                error.add_note(
                    "split_on_oom cannot repeat a step of DistributedDataParallel. Leave the "
                    "model unwrapped: the trainer averages its gradients"
                )
                raise
            if max(size for _, size in pieces) <= 1 or not self._splits:
                raise
            return False
        step.metrics = _averaged(reports)
        return True

    def _cut(self, batch: Any, size: int) -> Iterator[tuple[Any, int]]:
        """Evenly, as batch norm refuses a last piece of one sample."""
        if (count := min(2**self._halvings, size)) <= 1:
            yield batch, size
            return
        for start, stop in pairwise(size * number // count for number in range(count + 1)):
            yield batches.rows(batch, start, stop), stop - start

    def _backward(self, trainer: Trainer, batch: Any, weight: float) -> _Metrics:
        if self.function is None:
            raise ValueError("fit needs a step function, or an update")
        with self.autocast():
            result = self.function(trainer._models.for_training, batch)
        trainer._watch.lap("forward")
        metrics = as_metrics(result, "the step function")
        if (loss := metrics.get("loss")) is None or loss.numel() != 1 or not loss.requires_grad:
            raise ValueError(
                "the step function must give one loss with a gradient, alone or under 'loss'; "
                f"got {result!r:.100}"
            )
        means = {key: widened(value).mean() for key, value in metrics.items()}
        trainer._watch.lap("review")
        self._scaler.scale(loss if weight == 1 else loss * weight).backward()
        trainer._watch.lap("backward")
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"scaler": self._scaler.state_dict(), "halvings": self._halvings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._halvings = state["halvings"] * self._splits
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _averaged(reports: list[tuple[_Metrics, int]]) -> _Metrics:
    """Each metric, by the samples of those batches that have it."""
    samples = Counter[str]()
    for metrics, size in reports:
        samples.update(dict.fromkeys(metrics, size))
    means: _Metrics = {}
    for metrics, size in reports:
        for key, value in metrics.items():
            share = value * (size / samples[key] if size else 0)
            means[key] = means[key] + share if key in means else share
    return means
