"""What a resume takes from a changed spec, where torch would put the checkpoint's options back."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from dataloader.training.building.spec import plain
from dataloader.training.hooks.schedule import FACTOR

# In a parameter group: its options as the spec made them, and the name of the spec's schedule.
_FROM_SPEC, _SCHEDULE = "from_spec", "schedule_from_spec"


class SpecOptions:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group[_FROM_SPEC] = {k: group[k] for k in group if k not in ("params", "param_names")}
        self._optimizer, self._changed = optimizer, set[str]()
        self._ours = [group[_FROM_SPEC] for group in optimizer.param_groups]
        optimizer.register_load_state_dict_pre_hook(self._note_changes)
        optimizer.register_load_state_dict_post_hook(self._apply_changes)

    def _note_changes(self, _: Any, state: dict[str, Any]) -> None:
        for group, ours in zip(state["param_groups"], self._ours, strict=False):
            self._changed |= _changes(ours, group.get(_FROM_SPEC, group)).keys() - {"lr"}

    def _apply_changes(self, _: Any) -> None:
        for group, ours in zip(self._optimizer.param_groups, self._ours, strict=False):
            changes = _changes(ours, theirs := group.get(_FROM_SPEC, ours))
            if "lr" in changes and theirs["lr"]:  # what a schedule or a back-off did stays
                changes["lr"] = ours["lr"] * (group["lr"] / theirs["lr"])
            group |= changes | {_FROM_SPEC: ours}

    def follow(self, schedule: Callable[[int], float] | None, step: int) -> None:
        """After a change of schedule, the saved rate is that of the old one."""
        for group, ours in zip(self._optimizer.param_groups, self._ours, strict=False):
            if group.get(_SCHEDULE) != plain(schedule):
                factor = group.get(FACTOR, 1) * (1 if schedule is None else float(schedule(step)))
                group |= {"lr": ours["lr"] * factor, _SCHEDULE: plain(schedule)}

    @contextmanager
    def explaining_misfits(self) -> Iterator[None]:
        """Only the optimiser knows which state its options need, and it says so with a KeyError."""
        try:
            yield
        except KeyError as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if not (self._changed and frame.f_globals["__name__"].startswith("torch.optim")):
                raise
            changed = ", ".join(sorted(self._changed))
            raise ValueError(
                f"{type(self._optimizer).__name__} needs the state {error}, which the checkpoint's "
                f"optimiser lacks: it had another class, or other {changed}. Put those back, or "
                "begin a new run with trainer.load(path, only='models')"
            ) from error


def _changes(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in ours.items() if plain(value) != plain(theirs.get(key))}
