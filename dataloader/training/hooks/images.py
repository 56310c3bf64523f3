"""Images."""

from collections.abc import Callable, Mapping
from typing import Any

from dataloader.training import batches, generators
from dataloader.training.hook import Hook
from dataloader.training.hooks.log import Log
from dataloader.training.step import Step
from dataloader.training.trainer import Trainer


class Images(Hook):
    """`draw(model, batch)` gives pictures by name, of the step's batch, for the Log's file."""

    priority = 390
    at_end = needs_model_state = True

    def __init__(
        self,
        draw: Callable[[Any, Any], Mapping[str, Any]],
        every: Any = (500, "iteration"),
        **settings: Any,
    ) -> None:
        super().__init__(every=every, **settings)
        self._draw = draw

    def open(self, trainer: Trainer) -> None:
        logs = [hook for hook in trainer._hooks if isinstance(hook, Log) and hook._has_files]
        if not logs:
            raise ValueError("Images needs a Log hook that writes to TensorBoard")
        self._log, self._batch = logs[0], None

    def after_step(self, trainer: Trainer, step: Step) -> None:
        self._batch = step.batches[-1] if step.batches else None

    def __call__(self, trainer: Trainer) -> None:
        if self._batch is None or not (writer := self._log._writer_for(trainer)):
            return
        with generators.kept(trainer.device), trainer._models.evaluating():
            batch = batches.on_device(self._batch, trainer.device)
            pictures = self._draw(trainer._models.for_others, batch)
        for name, picture in pictures.items():
            layout = "HW" if picture.ndim == 2 else "HWC" if picture.shape[-1] <= 4 else "CHW"
            layout = "N" * (picture.ndim == 4) + layout
            writer.add_image(f"images/{name}", picture, trainer.iteration, dataformats=layout)
