"""Cache: marks where results may be kept. Keeping them is the reader's business."""

import numpy as np

from containers.schema import Arrays, Field, byte_size, is_numeric
from containers.store import FormatStore
from dataloader.graph.batch import Batch
from dataloader.graph.mapping import Map
from dataloader.graph.node import Node, Request
from dataloader.graph.reader import Reader
from dataloader.graph.shuffle import Shuffle
from dataloader.graph.sources import StoreSource
from dataloader.graph.window import Window

# Bytes of a frame's value from which it pays to send it to a device only once.
_BULKY = 1 << 10


class Cache(Node):
    """`size` is in bytes; None leaves the choice to the reader.

    With `device_keys`, the cache lies on the loader's device, and keeps just those keys.
    """

    def __init__(
        self, child: Node, size: int | None, device_keys: frozenset[str] | None = None
    ) -> None:
        super().__init__(child)
        self.size, self.device_keys = (0 if device_keys == frozenset() else size), device_keys
        child.finite_length("cache")
        for node in child.walk():
            if isinstance(node, Cache):
                raise ValueError("a path through the graph can have one cache; remove the other")
            is_random = isinstance(node, Map) and node.random
            reorders = node.varies and not any(below.varies for below in node.children)
            if is_random or reorders or isinstance(node, Window | Shuffle | Batch):
                raise ValueError(
                    f"cache cannot follow {node.label()}: it keeps frames that are the same in "
                    f"every epoch. Put cache before {node.name}"
                )
        self._stores = [node.store for node in child.walk() if isinstance(node, StoreSource)]

    def label(self) -> str:
        return f"cache({'' if self.size is None else self.size})"

    def order_facts(self) -> None:
        return None

    def redirect(self, request: Request) -> Request:
        """Below a cache there are no epochs, or a hit and a miss could differ."""
        return request.at(request.positions, np.broadcast_to(np.int64(0), len(request)))

    def write(
        self, request: Request, fields: dict[str, Field], out: Arrays, reader: Reader
    ) -> None:
        found = reader.in_columns(self, request)
        if found and found.fields == fields and (is_held := found.is_held).any():
            reader.fill(self, request[is_held], out)
            request = request[~is_held]
        if len(request):
            super().write(request, fields, out, reader)

    def worth_keeping(self, keys: tuple[str, ...] | None) -> tuple[str, ...]:
        """Those of `keys` (all for None) that have a fixed size and are costly to read."""
        if (schema := self.schema) is None:
            return ()
        if self.device_keys:
            return tuple(key for key in keys or schema if key in self.device_keys)
        return tuple(
            key
            for key in (schema if keys is None else keys)
            if is_numeric(schema[key]) and any(key not in s.in_memory for s in self._stores)
        )

    def decodes(self, keys: tuple[str, ...]) -> int:
        """The files that one hit on these keys spares."""
        return max(1, self._stores[0].decodes(keys)) if keys else 1

    def run_lengths(self, close_gaps: bool) -> np.ndarray:
        return self.child.run_lengths(close_gaps)


def worth_a_device(stores: list[FormatStore]) -> frozenset[str]:
    """The keys that tensors can hold, and that are bulky or in any store costly to read."""
    return frozenset(
        key
        for store in stores
        for key, field in store.schema.items()
        if field.dtype.kind in "biufc"
        and byte_size(field) >= (_BULKY if key in store.in_memory else 1)
    )
