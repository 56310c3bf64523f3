"""A trainer's whole state, as plain values."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from containers import arguments
from dataloader.training import generators

if TYPE_CHECKING:
    from dataloader.training.trainer import Trainer

FORMAT = 1
PARTS = "models", "optimizers", "extras"


def _named_parts(trainer: Trainer) -> dict[str, Mapping[str, Any]]:
    found = trainer._models.plain, trainer.optimizers, trainer.extras
    return dict(zip(PARTS, found, strict=True))


def capture(trainer: Trainer, is_alone: bool = False) -> dict[str, Any]:
    """Every rank must ask, unless one `is_alone` after an error."""
    own = {"random": generators.capture(trainer.device), "feed": trainer._feed.state_dict()}
    own["update"] = trainer._update.state_dict()  # a rank may have had to split its batches
    state = {
        "format": FORMAT,
        "version": version("framefeed"),
        "has_begun": trainer._has_begun,
        "clock": trainer._clock.state_dict(),
        "executions": trainer._executions.state_dict(),
        "update": own["update"],
        "hooks": trainer._hooks.state_dict(),
        "ranking": trainer._folder.ranking,
        "ranks": [own] if is_alone else trainer._world.gather(own),
    }
    for part, members in _named_parts(trainer).items():
        state[part] = {name: member.state_dict() for name, member in members.items()}
    return state


def restore(trainer: Trainer, state: Any, only: str | Collection[str] | None) -> None:
    chosen = PARTS if only is None else [only] if isinstance(only, str) else only
    members = {p: _named_parts(trainer)[arguments.choice("only", p, *PARTS)] for p in chosen}
    _check(state, members)
    if "models" in members:
        trainer._models.check_fit(state["models"])
    if only is None:  # first, since a loader may refuse
        own = state["ranks"][trainer.rank % len(state["ranks"])]
        trainer._feed.load_state_dict(own["feed"])
    for part in members:
        for name, member in members[part].items():
            member.load_state_dict(state[part][name])
    if only is None:
        trainer._has_begun, trainer.metrics = state["has_begun"], {}
        trainer._folder.ranking = dict(state["ranking"])
        _restore_clocks(trainer, state)
        trainer._update.load_state_dict(own.get("update", state["update"]))
        trainer._hooks.load_state_dict(state["hooks"], trainer.iteration)
        if trainer.rank < len(state["ranks"]):  # a further rank keeps its own draws
            generators.restore(own["random"], trainer.device)


def _restore_clocks(trainer: Trainer, state: Mapping[str, Any]) -> None:
    """Open steps cannot be completed any more, but the weights and the loader are past them."""
    for clock in (trainer._clock, trainer._executions):
        clock.load_state_dict(state["executions"])
    trainer._open_steps.abandon()
    if count := trainer.iteration - state["clock"]["iteration"]:
        warnings.warn(
            f"{count} deferred steps were open at this checkpoint. They count as complete, and "
            "only the hooks with is_async have run for them",
            stacklevel=5,
        )


def _check(state: Any, members: Mapping[str, Mapping[str, Any]]) -> None:
    if not (isinstance(state, Mapping) and state.keys() >= {"format", "version", *PARTS}):
        raise ValueError(f"this is not the state of a Trainer: {state!r:.80}")
    if state["format"] != FORMAT:
        raise ValueError(f"the checkpoint has format {state['format']!r}: upgrade framefeed")
    if state["version"] != version("framefeed"):
        warnings.warn(
            f"the checkpoint is from framefeed {state['version']}, and this is version "
            f"{version('framefeed')}",
            stacklevel=4,
        )
    for part in members:
        if missing := members[part].keys() - state[part].keys():
            raise RuntimeError(
                f"the checkpoint's {part} are {[*state[part]]}, without {[*missing]}"
            )
