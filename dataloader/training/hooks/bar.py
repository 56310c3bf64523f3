"""The progress bar."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tqdm import tqdm

from dataloader.training.triggers import At

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer


class Bar:
    """The latest losses, and the share of time spent waiting for data since it was drawn."""

    def __init__(self, trainer: Trainer) -> None:
        self._interval = 0.5 if sys.stderr.isatty() else 30  # a log file keeps every line
        self._bar = tqdm(
            total=_last_step(trainer),
            initial=trainer.iteration,
            unit=" steps",
            mininterval=math.inf,
        )
        self._shown: dict[str, str] = {}
        self._seconds, self._drawn_at = trainer._watch.seconds.copy(), -math.inf

    def show(self, metrics: Mapping[str, float]) -> None:
        self._shown |= {key: f"{value:.4g}" for key, value in list(metrics.items())[:3]}

    def step(self, trainer: Trainer) -> None:
        if time.monotonic() - self._drawn_at >= self._interval:
            self._draw(trainer)

    def _draw(self, trainer: Trainer) -> None:
        spent = trainer._watch.seconds - self._seconds
        self._seconds, self._drawn_at = trainer._watch.seconds.copy(), time.monotonic()
        if spent["data_loading"]:
            self._shown["data wait"] = (
                f"{spent['data_loading'] / (spent.total() - spent['hooks']):.0%}"
            )
        if trainer._step and "loss" in trainer._step.metrics:
            self._shown["loss"] = f"{trainer._step.metrics['loss']:.4g}"
        self._bar.n = trainer.iteration
        self._bar.set_description(f"epoch {trainer.epoch_detail:.2f}", refresh=False)
        self._bar.set_postfix(self._shown)

    def close(self, trainer: Trainer) -> None:
        self._draw(trainer)
        self._bar.close()


def _last_step(trainer: Trainer) -> int | None:
    steps = {"iteration": 1, "epoch": trainer._clock.steps_per_epoch}
    ends = [
        trainer.iteration + (min(each._amounts) - getattr(trainer._clock.now, each._unit)) * size
        for each in trainer._stop.triggers
        if isinstance(each, At) and each._amounts and (size := steps.get(each._unit))
    ]
    return max(math.ceil(min(ends)), trainer.iteration) if ends else None
