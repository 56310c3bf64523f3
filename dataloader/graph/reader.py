"""Reader: the one call path through a graph. Timing and error context are added here."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from containers.errors import add_context
from containers.schema import Arrays, Field, allocate
from dataloader.graph.node import Node, Request
from dataloader.graph.seeding import keeping_globals
from dataloader.graph.trees import Layout, rows_of, settled, write_row

T = TypeVar("T")


class InColumns(NamedTuple):
    """Items without a schema that a cache holds leaf by leaf, so that `fill` can give them."""

    fields: dict[str, Field]
    fits_container: bool
    is_held: np.ndarray  # for each item asked about

    @property
    def form(self) -> tuple[Any, ...]:
        return self.fits_container, *self.fields.items()


class Reader:
    """Evaluates nodes. Subclasses serve the cache nodes, which on their own only pass through."""

    # The most frames to ask of a store at once, or None for the store's own choice.
    frames_per_read: int | None = None

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}

    def fill(self, node: Node, request: Request, out: Arrays) -> None:
        node.fill(request, out, self)

    def items(self, node: Node, request: Request) -> list[Any]:
        if node.schema is None:
            return node.items(request, self) if len(request) else []
        return rows_of(self.table(node, request), node.schema, len(request))

    def each(self, node: Node, request: Request) -> Iterator[Any]:
        if node.schema is None:
            return node.each(request, self)
        return (item for part in self.parts(node, request) for item in self.items(node, part))

    def table(self, node: Node, request: Request) -> Arrays:
        """The items of a node with a schema, in an array for each key."""
        assert node.schema is not None
        self.fill(node, request.into(), out := allocate(node.schema, len(request)))
        return out

    def in_columns(self, node: Node, request: Request) -> InColumns | None:
        return None

    def parts(self, node: Node, request: Request) -> list[Request]:
        """How best to read those, for a caller that is done with a part before the next."""
        return [request]

    def write(self, node: Node, request: Request, fields: dict[str, Field], out: Arrays) -> None:
        """Put the items in their rows of `out`, by the shortest way."""
        if node.schema is not None:
            self.fill(node, request, out)
        else:
            node.write(request, fields, out, self)

    def stack(self, node: Node, request: Request, items: Iterable[Any]) -> Any:
        """One item whose leaves have a new first axis. `items` answer `request` to `node`."""
        first = self.call(node, request[:1], settled, next(rest := iter(items)), stage="stack")
        layout = self.call(node, request[:1], Layout.of_item, first, stage="stack")
        out = allocate(layout.fields, len(request))
        self.write_items(node, request.into(), chain([first], rest), layout.fields, out)
        return layout.build(out)

    def write_items(
        self, node: Node, request: Request, items: Iterable[Any], fields: Any, out: Arrays
    ) -> None:
        for at, (row, item) in enumerate(zip(request.rows.tolist(), items, strict=True)):
            self.call(node, request[at : at + 1], write_row, item, fields, out, row, stage="stack")

    def call(self, node: Node, request: Request, fn: Callable[..., T], *args: Any, stage: str) -> T:
        """Run `fn`, which works on the items of `request`."""
        started = time.perf_counter()
        try:
            return fn(*args)
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError(f"StopIteration [{context(stage, node, request)}]") from error
        except Exception as error:
            add_context(error, context(stage, node, request))
            raise
        finally:
            self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - started


def context(stage: str, node: Node, request: Request) -> str:
    return f"stage {stage}; {node.describe(request)}"


def evaluate(read: Callable[[], T], keep_globals: bool) -> T:
    """Run `read`, whose users' functions get seeded global generators."""
    torch = sys.modules.get("torch")
    with ExitStack() as restore:
        if keep_globals:
            restore.enter_context(keeping_globals())
            if torch and (threads := torch.get_num_threads()) > 1:
                torch.set_num_threads(1)  # as in workers: the rounding of sums depends on it
                restore.callback(torch.set_num_threads, threads)
            if torch and torch.is_autocast_enabled("cpu"):  # round the caller's loop
                restore.enter_context(torch.autocast("cpu", enabled=False))
        result = read()
    # A function that imported torch itself drew from it unseeded, so read again.
    return result if torch or not sys.modules.get("torch") else evaluate(read, keep_globals)
