"""Node, and the request that travels down a graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from containers.schema import Arrays, Field

if TYPE_CHECKING:
    from dataloader.graph.reader import Reader

_LONG = 2048


@dataclass(frozen=True, slots=True)
class Request:
    """Items wanted from a node: the i-th is at `positions[i]` in epoch `epochs[i]`.

    `rows` says which row of the result each one serves, and `keys`, if set, which leaves matter.
    """

    positions: np.ndarray
    epochs: np.ndarray
    rows: np.ndarray
    keys: tuple[str, ...] | None = None

    @classmethod
    def of(cls, positions: Any, epochs: Any = 0) -> Request:
        positions = np.asarray(positions, np.int64)
        return cls(positions, np.full(len(positions), epochs, np.int64), np.arange(len(positions)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A long one travels in narrow types, so that it fits a worker's pipe."""
        arrays = self.positions, self.epochs, self.rows
        if len(self) < _LONG:
            return Request, (*arrays, self.keys)
        return _widened, (list(map(_narrowed, arrays)), self.keys)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: slice | np.ndarray) -> Request:
        return Request(self.positions[index], self.epochs[index], self.rows[index], self.keys)

    def at(self, positions: np.ndarray, epochs: np.ndarray | None = None) -> Request:
        return Request(positions, self.epochs if epochs is None else epochs, self.rows, self.keys)

    def into(self, rows: np.ndarray | None = None) -> Request:
        """The same items for other rows; by default 0, 1, 2 and so on."""
        rows = np.arange(len(self)) if rows is None else rows
        return Request(self.positions, self.epochs, rows, self.keys)

    def distinct(self) -> tuple[Request, np.ndarray]:
        """Each item once, and where in that request each entry of this one is."""
        pairs = np.stack([self.epochs, self.positions], axis=1)
        _, firsts, inverse = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        return self[firsts], inverse.ravel()

    def expand(
        self, positions: np.ndarray, counts: int | np.ndarray, keys: tuple[str, ...] | None = None
    ) -> Request:
        """`positions` has `counts` entries for each item of this request."""
        return Request(positions, self.epochs.repeat(counts), self.rows.repeat(counts), keys)


def _narrowed(values: np.ndarray) -> np.ndarray:
    return values if values.min() < 0 else values.astype(np.min_scalar_type(values.max()))


def _widened(arrays: list[np.ndarray], keys: tuple[str, ...] | None) -> Request:
    positions, epochs, rows = (each.astype(np.int64) for each in arrays)
    return Request(positions, epochs, rows, keys)


Located = list[tuple["Node", Request]]


class Node:
    """By default a node only redirects positions; subclasses change what they need to."""

    # None for an endless node.
    length: int | None
    # The leaves of an item, if known without running a user's function. Then `fill` is used,
    # which writes straight into the destination; otherwise `items`.
    schema: dict[str, Field] | None = None
    # Whether the item at a position depends on the epoch.
    varies = False

    def __init__(self, *children: Node) -> None:
        self.children = children
        if children:
            self.length, self.schema = children[0].length, children[0].schema
            self.varies = any(child.varies for child in children)

    @property
    def child(self) -> Node:
        return self.children[0]

    @property
    def bound(self) -> int:
        """The length, or for an endless node one that is never reached."""
        return 2**62 if self.length is None else self.length

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def label(self) -> str:
        """The node as a user would have written it."""
        return f"{self.name}()"

    def order_facts(self) -> str | None:
        """What a saved position depends on in this node, if anything."""
        return self.label()

    def redirect(self, request: Request) -> Request:
        return request

    def locate(self, request: Request) -> Located:
        """What this node needs from each child. Pure arithmetic."""
        return [(child, self.redirect(request)) for child in self.children]

    def fill(self, request: Request, out: Arrays, reader: Reader) -> None:
        """Write each item's leaves to its row of `out`."""
        for child, part in self.locate(request):
            if len(part):
                reader.fill(child, part, out)

    def items(self, request: Request, reader: Reader) -> list[Any]:
        """The items in the order asked for. The caller may change them."""
        items: list[Any] = [None] * len(request)
        for child, part in self.locate(request.into()):
            for row, item in zip(part.rows.tolist(), reader.items(child, part), strict=True):
                items[row] = item
        return items

    def each(self, request: Request, reader: Reader) -> Iterator[Any]:
        """Like `items`, for a caller that is done with each item before it takes the next."""
        return iter(reader.items(self, request))

    def lent(self, request: Request, reader: Reader) -> Iterator[Any]:
        """Like `each`, for a caller that changes none of them."""
        return reader.each(self, request)

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        """`fill` for a node without a schema, whose items must be like `fields`."""
        reader.write_items(self, request, self.lent(request, reader), fields, out)

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        """The lengths of the stretches of consecutive frames, which no window may leave."""
        raise ValueError(
            f"window cannot follow {self.label()}, whose items are not consecutive frames: "
            + (f"put window before {self.name}" if self.name != "window" else "use one window")
        )

    def origin(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sequence and stored frame of each position, for a node with `run_lengths`."""
        sequence, frame = np.empty((2, len(positions)), np.int64)
        for child, part in self.locate(Request.of(positions)):
            sequence[part.rows], frame[part.rows] = child.origin(part.positions)
        return sequence, frame

    def row_counts(self) -> int | np.ndarray | None:
        """The first axis of the items (one number if all agree), if known without reading."""
        counts = [child.row_counts() for child in self.children]
        alike = counts and all(isinstance(count, int) and count == counts[0] for count in counts)
        return counts[0] if alike else None

    def describe(self, request: Request) -> str:
        """Where the items come from, for error messages."""
        parts = [child.describe(part) for child, part in self.locate(request) if len(part)]
        return "; ".join(dict.fromkeys(parts))

    def draw(self, indent: str = "") -> str:
        count = "endless" if self.length is None else f"{self.length} items"
        below = (child.draw(indent + "  ") for child in self.children)
        return "\n".join([f"{indent}{self.label()}: {count}", *below])

    def finite_length(self, user: str) -> int:
        if self.length is None:
            raise ValueError(f"{user} needs an end, but follows repeat(): put it before repeat")
        return self.length

    def walk(self) -> list[Node]:
        """This node and all below it, each once, in an order that pickling keeps."""
        return list(dict.fromkeys([self, *(n for child in self.children for n in child.walk())]))

    def trace(self, request: Request) -> Iterator[tuple[Node, Request]]:
        """Every node below, with what `request` asks of it."""
        yield self, request
        for child, part in self.locate(request):
            yield from child.trace(part)


class Redirect(Node):
    """Its items are those of its one child, at the positions that `redirect` gives."""

    def lent(self, request: Request, reader: Reader) -> Iterator[Any]:
        return self.child.lent(self.redirect(request), reader)

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        reader.write(self.child, self.redirect(request), fields, out)
