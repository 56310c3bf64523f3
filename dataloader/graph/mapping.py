"""Map: a user's function on every item."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from containers import Container
from containers.keys import INFO
from dataloader.graph.hashing import mix
from dataloader.graph.node import Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.seeding import generators, seed_globals
from dataloader.graph.selection import Shard
from dataloader.graph.trees import copy_arrays


class Map(Node):
    def __init__(self, child: Node, fn: Callable[..., Any], random: bool, seed: int) -> None:
        super().__init__(child)
        self.fn, self.random, self.seed, self.schema = fn, random, seed, None
        self.wants_info = wants_info(fn, "fn(item, rng)" if random else "fn(item)", 1 + random)
        below = child.walk()
        # Only maps are counted, so that adding a cache or a shard changes no draw.
        self.number = sum(isinstance(node, Map) for node in below)
        self.rank, self.world_size = 0, 1
        for shard in (node for node in below if isinstance(node, Shard)):
            self.rank = shard.rank + self.rank * shard.world_size
            self.world_size *= shard.world_size

    def label(self) -> str:
        return f"map({function_name(self.fn)}{', random=True' * self.random})"

    def order_facts(self) -> str | None:
        return f"random map, seed {self.seed}" if self.random else None

    def items(self, request: Request, reader: Reader) -> list[Any]:
        """Copies, since a function may return the same buffer every time."""
        return [copy_arrays(item) for item in self.each(request, reader)]

    def each(self, request: Request, reader: Reader) -> Iterator[Any]:
        keys, stage = self._keys(request), self.label()
        rngs = generators(keys)
        for at, item in enumerate(reader.each(self.child, request)):
            arguments = item, keys[at], *([next(rngs)] if self.random else [])
            yield reader.call(self, request[at : at + 1], self._seeded, *arguments, stage=stage)

    def _keys(self, request: Request) -> Any:
        """What each item's draws follow from."""
        positions = request.positions * self.world_size + self.rank
        return mix(self.seed, request.epochs, positions, self.number).tolist()

    def _seeded(self, item: Any, key: int, *rng: Any) -> Any:
        seed_globals(key)
        return self._apply(self.fn, item, *rng)

    def _apply(self, fn: Callable[..., Any], item: Any, *rng: Any) -> Any:
        info = item._items.pop(INFO, None) if isinstance(item, Container) else None
        result = fn(item, *rng, **{INFO: info and info.map(np.copy)} if self.wants_info else {})
        self._check(result)
        if info is None or not isinstance(result, Mapping):
            return result
        if INFO in (result := Container(result))._items:
            return result.merge({INFO: info})
        result._items[INFO] = info
        return result

    def _check(self, result: Any) -> None:
        if result is None:
            raise TypeError("the function returned None; it must return the new item")

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        return self.child.run_lengths(close_gaps)

    def row_counts(self) -> int | np.ndarray | None:
        """An assumption, which `Unbatch` checks on every item."""
        return self.child.row_counts()


class Transform(Map):
    """SeqDataLoader's map. The result must be able to carry `window_info`."""

    def label(self) -> str:
        return f"transform({function_name(self.fn)})"

    def _check(self, result: Any) -> None:
        if not isinstance(result, Mapping):
            raise TypeError(f"transform must return a Container or a dict, not {result!r:.60}")


def function_name(fn: Callable[..., Any]) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def wants_info(fn: Any, usage: str, argument_count: int) -> bool:
    """Whether `fn` has a parameter named `window_info`. Raises unless it can be called so."""
    if not callable(fn):
        raise TypeError(f"expected a function, called as {usage}, but got {fn!r:.60}")
    if isinstance(fn, type) and any("__call__" in vars(base) for base in fn.__mro__):
        raise TypeError(f"{fn.__name__} is a class; pass an instance, as in {fn.__name__}()")
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-ins have none
        return False
    extra = {INFO: None} if INFO in signature.parameters else {}
    try:
        signature.bind(*[None] * argument_count, **extra)
    except TypeError as error:
        raise TypeError(f"{function_name(fn)} cannot be called as {usage}: {error}") from None
    return bool(extra)
