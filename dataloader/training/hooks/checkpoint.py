"""Checkpoint."""

import math
from collections.abc import Mapping
from typing import Any

from containers import arguments
from dataloader.training import checkpoints, state
from dataloader.training.hook import Hook
from dataloader.training.trainer import Trainer


class Checkpoint(Hook):
    """It also saves whenever a metric of `best` earns a place among those that are kept."""

    priority = -100
    at_start = at_end = needs_model_state = True

    def __init__(
        self,
        every: Any = (1, "epoch"),
        *,
        best: str | Mapping[str, str] | None = None,
        keep: int | None = None,
        snapshot_on_error: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(every=every, **settings)
        modes = {best: "min"} if isinstance(best, str) else arguments.text_mapping("best", best)
        self._modes = {
            full_name(key): arguments.choice(f"best[{key!r}]", mode, "min", "max")
            for key, mode in modes.items()
        }
        self._is_by_default = best is None
        self._keep = None if keep is None else arguments.integer("keep", keep, minimum=1)
        self._snapshots = arguments.flag("snapshot_on_error", snapshot_on_error)

    def open(self, trainer: Trainer) -> None:
        trainer._folder.needed_by("Checkpoint")
        if any(isinstance(h, Checkpoint) and h._keep != self._keep for h in trainer._hooks):
            raise ValueError(
                "Checkpoint hooks share one folder, so one with a smaller keep= would delete the "
                "files of the other. Give them the same, or copy some with trainer.save(path)"
            )

    def _ranked(self, trainer: Trainer) -> checkpoints.Ranking:
        """The rankings that this step enters."""
        has_loss = self._is_by_default and "validation/loss" in trainer.metrics
        changed = {}
        for key, mode in ({"validation/loss": "min"} if has_loss else self._modes).items():
            if (value := trainer.metric(key)) is not None and not math.isnan(value):
                places = dict(trainer._folder.ranking.get(key, [])) | {trainer.execution: value}
                ordered = sorted(places.items(), key=lambda each: each[1], reverse=mode == "max")
                changed[key] = [list(each) for each in ordered]
        return changed

    def _is_urgent(self, trainer: Trainer) -> bool:
        return any(
            [step for step, _ in places].index(trainer.execution) < (self._keep or 1)
            and places != trainer._folder.ranking.get(key)
            for key, places in self._ranked(trainer).items()
        )

    def __call__(self, trainer: Trainer) -> None:
        folder = trainer._folder
        folder.ranking = folder.ranking | self._ranked(trainer)
        trainer.save()
        if self._keep and not trainer.rank:
            present = checkpoints.steps_in(folder.checkpoints)
            earlier = [step for step in present if step < trainer.execution]
            best = [step for places in folder.ranking.values() for step, _ in places[: self._keep]]
            for step in set(earlier) - set(best or earlier[::-1][: self._keep - 1]):
                present[step].unlink()

    def on_error(self, trainer: Trainer, error: Exception) -> None:
        if self._snapshots and not trainer.rank:
            path = trainer._folder.checkpoints / f"ckpt_error_{trainer.execution}.pth"
            checkpoints.write(state.capture(trainer, is_alone=True), path)
            error.add_note(f"The trainer's state is in {path}")


def full_name(metric: str) -> str:
    return metric if "/" in metric else f"validation/{metric}"
