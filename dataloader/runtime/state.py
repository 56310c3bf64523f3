"""A loader's saved state: a position, and the facts that give it its meaning."""

from collections.abc import Mapping
from typing import Any

from containers import arguments
from dataloader.graph.hashing import digest
from dataloader.graph.node import Node
from dataloader.runtime.schedule import Position

VERSION = 1
_LONGEST_FACT = 100
_MOST_NODES = 6

Facts = dict[str, str]


def facts_of(root: Node) -> Facts:
    """One fact per node that shapes the order, from the source up."""

    def listed(node: Node) -> list[str | None]:
        return [*(fact for child in node.children for fact in listed(child)), node.order_facts()]

    facts = [fact for fact in listed(root) if fact]
    if len(facts) > _MOST_NODES:
        facts[_MOST_NODES - 1 :] = ["; ".join(facts[_MOST_NODES - 1 :])]
    return {f"step {number}": fact for number, fact in enumerate(facts, start=1)}


def _shorten(facts: Facts) -> Facts:
    """Keeps the state under 1 KB."""
    escaped = {name: ascii(fact.replace("'", ""))[1:-1] for name, fact in facts.items()}
    return {
        name: text
        if len(text) <= _LONGEST_FACT
        else f"{text[: _LONGEST_FACT - 16]}... {digest(text)}"
        for name, text in escaped.items()
    }


def save(position: Position, facts: Facts) -> dict[str, Any]:
    return {
        "version": VERSION,
        "epoch": position.epoch,
        "position": position.offset,
        "fingerprint": _shorten(facts),
    }


class ForeignStateError(ValueError):
    def __init__(self, cause: str, remedy: str = "start an epoch afresh with set_epoch()") -> None:
        super().__init__(cause, remedy)
        self.cause, self._remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. Use the same data and arguments, or {self._remedy}"


def load(state: Any, facts: Facts, length: int | None) -> Position:
    if isinstance(state, Mapping) and state.get("version", VERSION) != VERSION:
        raise ValueError(
            f"the state has version {state['version']!r}, and this release reads {VERSION}: "
            "upgrade framefeed"
        )
    names = {"version", "epoch", "position", "fingerprint"}
    if not (
        isinstance(state, Mapping)
        and state.keys() >= names
        and isinstance(state["fingerprint"], Mapping)
    ):
        raise ValueError(f"expected the result of state_dict(), got {state!r:.100}")
    theirs, ours = state["fingerprint"], _shorten(facts)
    differences = [
        f"{name} was {theirs.get(name, 'absent')}, but is {ours.get(name, 'absent')}"
        for name in {**ours, **theirs}
        if theirs.get(name) != ours.get(name)
    ]
    if differences:
        raise ForeignStateError(f"the state belongs to another loader: {'; '.join(differences)}")
    epoch = arguments.integer("the state's epoch", state["epoch"], minimum=0)
    offset = arguments.integer("the state's position", state["position"], minimum=0)
    if length is not None and offset > length:
        raise ValueError(f"the state's position {offset} lies beyond the epoch's {length} items")
    return Position(epoch, offset)
