"""The memory of one cache node's rows. Users' functions only ever see copies of it."""

from typing import NamedTuple

import numpy as np

from containers.keys import INFO
from containers.schema import Arrays, Field
from dataloader.graph.node import Node
from dataloader.runtime.arena import Arena, Region, table
from dataloader.runtime.cache.items import RowFormat, unpickle_format

# A batch for a cache on the device has, under this and a key, the row of each of the key's frames.
ROW_OF = f"{INFO}/row/"
NO_ROW = 0


class Shelf(NamedTuple):
    """A store's frames lie in an array per key. What a function made has no keys, but a format."""

    node: int  # its place in the graph's walk
    keys: tuple[str, ...]
    row_count: int
    region: Region  # left untouched if the rows are on the device
    first_rows: tuple[int, ...] = ()  # there, where they begin in the table of each key
    pickled_format: bytes = b""  # pickled once, not for every task

    @property
    def format(self) -> RowFormat:
        return unpickle_format(self.pickled_format)

    def columns(self, arena: Arena, node: Node) -> Arrays:
        return table(arena.view(self.region), fields_of(node, self.keys), self.row_count)

    def items(self, arena: Arena) -> np.ndarray:
        width = self.region.size // self.row_count
        return arena.view(self.region)[: width * self.row_count].reshape(-1, width)


def fields_of(node: Node, keys: tuple[str, ...]) -> dict[str, Field]:
    return {key: node.schema[key] for key in keys} if node.schema else {}
