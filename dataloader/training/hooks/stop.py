"""Stop: `fit`'s `until`, as a hook, so that its state is in the checkpoint of the same step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dataloader.training.clock import Clock
from dataloader.training.hook import Hook
from dataloader.training.triggers import At, Trigger, as_trigger, is_pair

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer


class Stop(Hook):
    name, priority = "until", -50

    def __init__(self) -> None:
        super().__init__(every=self._asks)
        self.triggers: list[Trigger] = []
        self._loaded: list[Any] = []

    def aim(self, until: Any) -> None:
        listed = until if isinstance(until, list | tuple) and not is_pair(until) else [until]
        self.triggers = [as_trigger(each, pair=At) for each in listed]
        self._hand_out()

    def _asks(self, trainer: Trainer) -> bool:
        return any([trigger(trainer) for trigger in self.triggers])  # noqa: C419 (each must see it)

    def __call__(self, trainer: Trainer) -> None:
        trainer.stop()

    def is_reached(self, trainer: Trainer) -> bool:
        return any(trigger.is_finished(trainer) for trigger in self.triggers)

    def may_stop(self, ahead: Clock) -> bool:
        return any(trigger._may_fire(ahead) for trigger in self.triggers)

    def close(self, trainer: Trainer) -> None:
        self.triggers, self._loaded = [], []

    def state_dict(self) -> dict[str, Any]:
        own = [[type(trigger).__name__, trigger.state_dict()] for trigger in self.triggers]
        return {"triggers": own or self._loaded}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loaded = state["triggers"]
        self._hand_out()

    def _hand_out(self) -> None:
        """A load may come before `fit` names its triggers."""
        for trigger, (kind, state) in zip(self.triggers, self._loaded, strict=False):
            if state and kind == type(trigger).__name__:
                trigger.load_state_dict(state)
