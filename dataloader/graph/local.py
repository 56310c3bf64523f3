"""Reading a graph without a loader: on demand, in the calling process."""

import pickle
import weakref
from typing import Any, TypeGuard

import numpy as np

from containers.machine import default_cache_size
from containers.schema import Arrays
from dataloader.graph.cache import Cache
from dataloader.graph.node import Node, Request
from dataloader.graph.pickling import pickled
from dataloader.graph.reader import Reader
from dataloader.graph.trees import copy_arrays, write_row


class _Kept:
    """A cache node's first items. With the order unknown, no other choice would be better."""

    def __init__(self, size: int | None) -> None:
        self.pickles: dict[int, bytes] = {}
        self.room = default_cache_size() if size is None else size

    def offer(self, position: int, item: Any) -> None:
        if self.room <= 0:
            return
        try:
            data = pickled(item)
        except Exception:  # it is made anew each time, as in a loader
            return
        self.room -= len(data) + 100
        if self.room >= 0:
            self.pickles[position] = data


_KEPT: weakref.WeakKeyDictionary[Cache, _Kept] = weakref.WeakKeyDictionary()


def _is_worthwhile(node: Node) -> TypeGuard[Cache]:
    return isinstance(node, Cache) and (node.schema is None or bool(node.worth_keeping(None)))


class LocalReader(Reader):
    def fill(self, node: Node, request: Request, out: Arrays) -> None:
        if not (_is_worthwhile(node) and node.schema and out.keys() == node.schema.keys()):
            super().fill(node, request, out)
            return
        for row, item in zip(request.rows.tolist(), self.items(node, request), strict=True):
            write_row(item, node.schema, out, row)

    def items(self, node: Node, request: Request) -> list[Any]:
        if not _is_worthwhile(node):
            return super().items(node, request)
        if node not in _KEPT:
            _KEPT[node] = _Kept(node.size)
        kept, positions = _KEPT[node], request.positions.tolist()
        missing = np.unique([p for p in positions if p not in kept.pickles]).tolist()
        fresh = dict(zip(missing, self.items(node.child, Request.of(missing)), strict=True))
        for position, item in fresh.items():
            kept.offer(position, item)
        return [
            copy_arrays(fresh[p]) if p in fresh else pickle.loads(kept.pickles[p])
            for p in positions
        ]
