"""BackOff."""

from collections.abc import Mapping
from typing import Any

from containers import arguments
from dataloader.training import checkpoints
from dataloader.training.hook import Hook
from dataloader.training.hooks.checkpoint import Checkpoint, full_name
from dataloader.training.hooks.schedule import FACTOR
from dataloader.training.trainer import Trainer
from dataloader.training.triggers import Plateau


class BackOff(Hook):
    """On a plateau: the best weights again, at a lower rate. Counters and data go on."""

    priority = 100
    needs_model_state = True

    def __init__(
        self,
        patience: int = 3,
        factor: float = 0.1,
        times: int = 1,
        *,
        metric: str = "loss",
        **settings: Any,
    ) -> None:
        super().__init__(every=None, **settings)
        self._metric, self._factor = full_name(metric), arguments.rate("factor", factor)
        self._times, self._done = arguments.integer("times", times, minimum=0), 0
        self._plateau, self._seen_at = Plateau(self._metric, patience), -1

    def open(self, trainer: Trainer) -> None:
        for hook in trainer._hooks:
            if isinstance(hook, Checkpoint):
                modes = {"validation/loss": "min"} if hook._is_by_default else hook._modes
                if self._metric in modes:
                    self._plateau._sign = 1 if modes[self._metric] == "min" else -1
                    return
        raise ValueError(f"BackOff needs a Checkpoint with best={self._metric!r}")

    def _is_urgent(self, trainer: Trainer) -> bool:
        return self._seen_at != trainer.iteration and trainer.metric(self._metric) is not None

    def __call__(self, trainer: Trainer) -> None:
        self._seen_at = trainer.iteration
        if not (self._plateau(trainer) and self._done < self._times) or trainer._is_ending:
            return
        if not (places := trainer._folder.ranking.get(self._metric)):
            raise ValueError(f"cannot back off: {self._metric} has been NaN from the start")
        rates = [(group["lr"], group.get(FACTOR, 1)) for group in _groups(trainer)]
        best = checkpoints.path_of(trainer._folder.checkpoints, places[0][0])
        trainer.load(best, only=["models", "optimizers"])
        for group, (rate, factor) in zip(_groups(trainer), rates, strict=True):
            group["lr"], group[FACTOR] = rate * self._factor, factor * self._factor
        self._done, self._plateau._misses = self._done + 1, 0
        trainer.metrics = {}  # they were of other weights

    def state_dict(self) -> dict[str, Any]:
        return {"done": self._done, "seen_at": self._seen_at, "plateau": self._plateau.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._done, self._seen_at = state["done"], state["seen_at"]
        self._plateau.load_state_dict(state["plateau"])


def _groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for each in trainer.optimizers.values() for group in each.param_groups]
