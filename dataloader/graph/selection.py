"""Nodes that choose, repeat or join items, in a fixed order."""

import numpy as np

from containers.index_map import Spans
from containers.schema import Arrays, Field
from dataloader.graph.hashing import digest
from dataloader.graph.node import Located, Node, Redirect, Request
from dataloader.graph.reader import Reader


class Slice(Redirect):
    def __init__(self, child: Node, index: slice) -> None:
        super().__init__(child)
        self.text = ":".join("" if n is None else str(n) for n in (index.start, index.stop))
        self.text += "" if index.step is None else f":{index.step}"
        if child.length is None and any(
            (n or 0) < 0 for n in (index.start, index.stop, index.step)
        ):
            raise ValueError(f"[{self.text}] counts from the end, but repeat() has none")
        self.range = range(child.bound)[index]
        self.length = None if child.length is None and index.stop is None else len(self.range)

    def label(self) -> str:
        return f"[{self.text}]"

    def redirect(self, request: Request) -> Request:
        return request.at(self.range.start + request.positions * self.range.step)

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        """A step thins each sequence out; it does not break it up."""
        forward = self.range if self.range.step > 0 else self.range[::-1]
        edges = Spans(self.child.run_lengths(close_gaps)).edges
        before = np.clip(-((forward.start - edges) // forward.step), 0, len(forward))
        return np.diff(before)[:: np.sign(self.range.step)]


class Shard(Slice):
    def __init__(self, child: Node, rank: int, world_size: int) -> None:
        super().__init__(child, slice(rank, None, world_size))
        self.rank, self.world_size = rank, world_size

    def label(self) -> str:
        return f"shard({self.rank}, {self.world_size})"

    def order_facts(self) -> str:
        """Without the rank, so that one rank's state serves all."""
        return f"shard among {self.world_size}"

    run_lengths = Node.run_lengths


class Take(Redirect):
    """The items at listed positions."""

    def __init__(self, child: Node, positions: np.ndarray) -> None:
        super().__init__(child)
        self.positions, self.length = positions, len(positions)

    def label(self) -> str:
        return f"[{self.length} positions]"

    def order_facts(self) -> str:
        return f"{self.label()} {digest(self.positions)}"

    def redirect(self, request: Request) -> Request:
        return request.at(self.positions[request.positions])

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        run, _ = Spans(self.child.run_lengths(close_gaps)).locate(self.positions)
        step = np.diff(self.positions)
        breaks = (np.diff(run) != 0) | (step < 1 if close_gaps else step != 1)
        return np.diff(np.r_[0, np.flatnonzero(breaks) + 1, len(run)])


class Repeat(Redirect):
    """Each pass is an epoch of its own to the nodes below, so it is shuffled and drawn anew."""

    def __init__(self, child: Node, count: int | None) -> None:
        super().__init__(child)
        self.count, self.period = count, child.finite_length("repeat")
        if count is None and not self.period:
            raise ValueError("repeat() of an empty dataset would never give an item")
        self.length = None if count is None else count * self.period

    def label(self) -> str:
        return f"repeat({'' if self.count is None else self.count})"

    def redirect(self, request: Request) -> Request:
        passes, positions = np.divmod(request.positions, max(self.period, 1))
        return request.at(positions, request.epochs * (self.count or 2**40) + passes)

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        if self.count is None:
            return super().run_lengths(close_gaps)
        return np.tile(self.child.run_lengths(close_gaps), self.count)


class Concat(Node):
    def __init__(self, *children: Node) -> None:
        super().__init__(*children)
        self.spans = Spans(np.array([child.finite_length("concat") for child in children]))
        self.length = self.spans.total
        if any(child.schema != self.schema for child in children):
            self.schema = None

    def locate(self, request: Request) -> Located:
        owner, positions = self.spans.locate(request.positions)
        local = request.at(positions)
        return [(child, local[owner == number]) for number, child in enumerate(self.children)]

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        for child, part in (pair for pair in self.locate(request) if len(pair[1])):
            if child.schema in (None, fields):
                reader.write(child, part, fields, out)
            else:  # item by item, which says how they differ
                reader.write_items(child, part, reader.each(child, part), fields, out)

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        return np.concatenate([child.run_lengths(close_gaps) for child in self.children])
