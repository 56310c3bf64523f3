"""Log."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.optim import Optimizer

from containers import arguments
from containers.errors import import_extra
from dataloader.training.evaluation import Evaluation
from dataloader.training.hook import Hook
from dataloader.training.hooks import summaries
from dataloader.training.hooks.bar import Bar
from dataloader.training.metrics import Tally
from dataloader.training.models import MAIN
from dataloader.training.step import Step
from dataloader.training.update import parameters_of

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer

_PHASES = "data_loading", "to_device", "forward", "review", "backward", "optimize"
_HELD_NORMS = 256


class Log(Hook):
    """Means since the last time, to TensorBoard; and a progress bar. Rank 0 writes both."""

    priority, at_end = 400, True

    def __init__(
        self,
        every: Any = (100, "iteration"),
        *,
        bar: bool = True,
        tensorboard: bool = True,
        timings: bool = True,
        learning_rate: bool = True,
        gradients: Any = False,
        weights: Any = False,
        optimizer_state: Any = False,
        **settings: Any,
    ) -> None:
        super().__init__(every=every, **settings)
        self._has_bar, self._has_files = bar, arguments.flag("tensorboard", tensorboard)
        self._has_timings, self._has_rates = timings, learning_rate
        self._gradients = summaries.chosen("gradients", gradients)
        self._weights = summaries.chosen("weights", weights)
        self._optimizer_state = summaries.chosen("optimizer_state", optimizer_state)
        self.needs_model_state = bool(self._gradients or self._weights or self._optimizer_state)
        self._writer: Any = None
        self._bar: Bar | None = None

    def open(self, trainer: Trainer) -> None:
        if self._has_files:
            trainer._folder.needed_by("Log, unless tensorboard=False,")
            import_extra("tensorboard", "train", "Log, unless tensorboard=False,")
        self._first = trainer.iteration + trainer._has_begun
        self._validated_at = time.perf_counter()
        self._bar = Bar(trainer) if self._has_bar and not trainer.rank else None
        self._reset(trainer)

    def _reset(self, trainer: Trainer) -> None:
        self._tally, self._steps, self._seconds = Tally(), 0, trainer._watch.seconds.copy()
        self._norms: defaultdict[str, list[Any]] = defaultdict(list)
        self._latest: dict[str, Any] = {}

    def before_update(self, trainer: Trainer, name: str, optimizer: Optimizer) -> None:
        if trainer.rank or not self._has_files:
            return
        own, suffix = parameters_of(optimizer), "" if name == MAIN else f"/{name}"
        found = [p.grad for p in own if p.grad is not None]
        dense = [each.coalesce().values() if each.is_sparse else each for each in found]
        norms = self._norms[f"training/grad_norm{suffix}"]
        norms.append(torch.nn.utils.get_total_norm(dense))
        if not len(norms) % _HELD_NORMS:  # seldom, as reading even an old one waits for the device
            norms[-_HELD_NORMS:] = map(float, norms[-_HELD_NORMS:])
        for number, group in enumerate(optimizer.param_groups if self._has_rates else ()):
            self._latest[f"training/lr{suffix}/param_group_{number}"] = group["lr"]
        if self._gradients and trainer.needs_model_state():
            gradients = {key: each.grad for key, each in trainer._models.parameters().items()}
            self._latest |= summaries.summarise("gradients", gradients, self._gradients)

    def after_step(self, trainer: Trainer, step: Step) -> None:
        self._tally.add(step.metrics, step.samples)
        self._steps += 1
        if self._bar:
            self._bar.step(trainer)

    def __call__(self, trainer: Trainer) -> None:
        means = self._tally.result(trainer._world)
        if self._steps and (writer := self._writer_for(trainer)):
            figures = {f"training/{key}": value for key, value in means.items()} | self._latest
            for tag, norms in self._norms.items():
                figures[tag] = (values := np.array([float(each) for each in norms])).mean()
                if np.isfinite(values).all():
                    writer.add_histogram(f"{tag}_", values, trainer.iteration)
            if self._has_timings:
                del (spent := trainer._watch.seconds - self._seconds)["hooks"]
                figures |= _shares("training", spent, _PHASES)
                figures["training_timings/time_per_iteration"] = spent.total() / self._steps
            self._write(trainer, figures | self._summaries(trainer))
        self._reset(trainer)

    def _summaries(self, trainer: Trainer) -> dict[str, Any]:
        parameters = trainer._models.parameters()
        states = {
            f"{key}/{name}": value
            for optimizer in trainer.optimizers.values()
            for key, parameter in parameters.items()
            for name, value in optimizer.state.get(parameter, {}).items()
            if name != "step"
        }
        figures = summaries.summarise("weights", parameters, self._weights)
        return figures | summaries.summarise("optimizer_state", states, self._optimizer_state)

    def _record_validation(
        self, trainer: Trainer, name: str, results: dict[str, float], evaluation: Evaluation
    ) -> None:
        spent = evaluation.watch.seconds
        if self._bar:
            self._bar.show(results)
        last, self._validated_at = self._validated_at, time.perf_counter()
        timings = _shares(name, spent, _PHASES[:4]) | {
            f"{name}_timings/time_per_iteration": spent.total() / max(evaluation.batches, 1),
            f"{name}_timings/validation_time": spent.total(),
            f"{name}_timings/non_validation_time": self._validated_at - last - spent.total(),
        }
        self._write(trainer, results | timings if self._has_timings else results)

    def _writer_for(self, trainer: Trainer) -> Any:
        if self._writer is None and self._has_files and not trainer.rank:
            from torch.utils.tensorboard import SummaryWriter

            # TensorBoard then drops what a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(trainer.out_dir), purge_step=self._first)
        return self._writer

    def _write(self, trainer: Trainer, figures: Mapping[str, Any]) -> None:
        if writer := self._writer_for(trainer):
            for tag, value in figures.items():
                writer.add_scalar(tag, float(value), trainer.iteration)
            writer.flush()

    def close(self, trainer: Trainer) -> None:
        writer, bar, self._writer, self._bar = self._writer, self._bar, None, None
        if writer:
            writer.close()
        if bar:
            bar.close(trainer)


def _shares(group: str, spent: Counter[str], phases: tuple[str, ...]) -> dict[str, float]:
    return {f"{group}_timings/time_rel_{each}": spent[each] / spent.total() for each in phases}
