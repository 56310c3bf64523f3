"""Filter and Unbatch, whose length depends on the items. They look once, so `len` never lies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from containers import Container
from containers.index_map import Spans
from containers.keys import INFO
from dataloader.graph import trees
from dataloader.graph.batch import Batch
from dataloader.graph.hashing import digest
from dataloader.graph.mapping import Map
from dataloader.graph.node import Node, Redirect, Request
from dataloader.graph.reader import Reader, evaluate
from dataloader.graph.selection import Take
from dataloader.graph.shuffle import Shuffle

_SCAN_STEP = 16


def scan(node: Node, fn: Callable[[Any], Any], stage: str) -> np.ndarray:
    """`fn` of every item of epoch 0."""
    reader, everything = Reader(), Request.of(np.arange(node.finite_length(stage)))

    def read() -> list[Any]:
        results = []
        for start in range(0, len(everything), _SCAN_STEP):
            part = everything[start : start + _SCAN_STEP]
            for at, item in enumerate(reader.items(node, part)):
                results.append(reader.call(node, part[at : at + 1], fn, item, stage=stage))
        return results

    return np.array(evaluate(read, keep_globals=True), np.int64)


class _Counted(Node):
    """Item i of the child gives `counts[i]` items.

    With `by_item`, the counts are those of epoch 0, and each follows its item through a shuffle.
    """

    def __init__(self, child: Node, counts: int | np.ndarray, by_item: bool = True) -> None:
        super().__init__(child)
        self.counts, self._moves = counts, by_item and child.varies
        self._spans: dict[int, Spans] = {}
        if isinstance(counts, int):
            self.length = 0 if not counts else child.length and child.length * counts
            return
        self.length = int(counts.sum())
        self._by_identity = np.empty_like(counts)
        self._by_identity[self._identities(0)] = counts

    def order_facts(self) -> str:
        return f"{self.name} {digest(self.counts)}"

    def _identities(self, epoch: int) -> np.ndarray:
        """For each position of the child, the position that its item had before any shuffle."""
        node, request = (
            self.child,
            Request.of(np.arange(self.child.finite_length(self.name)), epoch),
        )
        while self._moves and node.varies:
            if not isinstance(node, Shuffle | Map):
                raise ValueError(
                    f"{self.name} cannot follow {node.label()}, whose items differ by epoch. Put "
                    f"{self.name} before the shuffle, mix or one_per_sequence, or right after a "
                    "shuffle"
                )
            node, request = node.child, node.redirect(request)
        return request.positions

    def _spans_in(self, epoch: int) -> Spans:
        if (spans := self._spans.get(epoch)) is None:
            spans = Spans(self._by_identity[self._identities(epoch)])
            self._spans = dict(list(self._spans.items())[-1:]) | {epoch: spans}
        return spans

    def _place(self, request: Request) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each position: the child's item, the place within it, and that item's count."""
        if isinstance(self.counts, int):
            item, offset = np.divmod(request.positions, max(self.counts, 1))
            return item, offset, np.full_like(item, self.counts)
        item, offset, count = np.empty((3, len(request)), np.int64)
        epochs = request.epochs * self._moves
        for epoch in np.unique(epochs).tolist():
            own, spans = epochs == epoch, self._spans_in(epoch)
            item[own], offset[own] = spans.locate(request.positions[own])
            count[own] = spans.edges[item[own] + 1] - spans.edges[item[own]]
        return item, offset, count

    def redirect(self, request: Request) -> Request:
        return request.at(self._place(request)[0])


class Filter(_Counted, Redirect):
    """`counts` is 1 for an item that is kept, and 0 for the others."""

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        kept = self.redirect(Request.of(np.arange(self.finite_length("window")))).positions
        return Take(self.child, kept).run_lengths(close_gaps)


class Unbatch(_Counted):
    def __init__(self, child: Node, sizes: np.ndarray | None) -> None:
        if sizes is None and (known := child.row_counts()) is not None:
            super().__init__(child, known, by_item=False)
        else:
            if sizes is None:
                sizes = scan(child, lambda item: trees.row_count(_splittable(item)), "unbatch")
            is_even = len(sizes) and sizes[0] and (sizes == sizes[0]).all()
            super().__init__(child, int(sizes[0]) if is_even else sizes)
        self.schema = None

    def items(self, request: Request, reader: Reader) -> list[Any]:
        item, offset, count = self._place(request)
        distinct, inverse = request.at(item).distinct()
        rows: list[Any] = [None] * len(request)
        by_batch: list[list[int]] = [[] for _ in range(len(distinct))]
        for place, at in enumerate(inverse.tolist()):
            by_batch[at].append(place)
        for at, batch in enumerate(map(_splittable, self.child.lent(distinct, reader))):
            part, places = distinct[at : at + 1], by_batch[at]
            reader.call(self.child, part, _check_rows, batch, count[places[0]], stage="unbatch")
            for place in places:
                rows[place] = _row(batch, offset.item(place))
        return rows

    def _undone(self) -> Node | None:
        """The node whose items this gives back, if it undoes a batch."""
        node = self.child
        while isinstance(node, Map):
            node = node.child
        is_whole = isinstance(node, Batch) and node.child.length == self.length
        return node.child if is_whole else None

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        """Each item is a sequence, unless the graph itself stacked it."""
        if undone := self._undone():
            return undone.run_lengths(close_gaps)
        self.child.run_lengths(close_gaps)  # raises if the items are windows or batches
        return np.broadcast_to(self.counts, self.child.finite_length("window"))

    def origin(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if undone := self._undone():
            return undone.origin(positions)
        return self._place(Request.of(positions))[:2]

    def row_counts(self) -> None:
        return None


def _splittable(item: Any) -> Any:
    """The info of a single window does not describe its frames."""
    anchor = f"{INFO}/frame"
    is_window = isinstance(item, Container) and anchor in item and not np.ndim(item[anchor])
    return item.prune(INFO) if is_window else item


def _check_rows(batch: Any, expected: int) -> None:
    if (found := trees.row_count(batch)) != expected:
        raise ValueError(
            f"expected {expected} rows in this item, but it has {found}. If a map changes the "
            "number of rows, give them as unbatch(sizes=...)"
        )


def _row(batch: Any, row: int) -> Any:
    return trees.copy_arrays(trees.map_leaves(lambda _, leaf: leaf[row], batch))
