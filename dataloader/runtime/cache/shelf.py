"""The memory of one cache node's rows. Users' functions only ever see copies of it."""

import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from containers.keys import INFO
from containers.schema import Arrays, Field
from dataloader.graph.node import Node
from dataloader.runtime.arena import Arena, Region, table

# A batch for a cache on the device has, under this and a key, the row of each of the key's frames.
ROW_OF = f"{INFO}/row/"
NO_ROW = 0


class Shelf(NamedTuple):
    """A store's frames lie in an array per key. What a function made lies pickled, without keys."""

    node: int  # its place in the graph's walk
    keys: tuple[str, ...]
    row_count: int
    region: Region  # left untouched if the rows are on the device
    first_rows: tuple[int, ...] = ()  # there, where they begin in the table of each key

    def columns(self, arena: Arena, node: Node) -> Arrays:
        return table(arena.view(self.region), fields_of(node, self.keys), self.row_count)

    def pickles(self, arena: Arena) -> np.ndarray:
        width = self.region.size // self.row_count
        return arena.view(self.region)[: width * self.row_count].reshape(-1, width)


def fields_of(node: Node, keys: tuple[str, ...]) -> dict[str, Field]:
    return {key: node.schema[key] for key in keys} if node.schema else {}


def dump_item(item: Any) -> np.ndarray:
    return np.frombuffer(cloudpickle.dumps(item, protocol=5), np.uint8)


def load_item(row: np.ndarray) -> Any:
    return pickle.loads(row.data)  # which ignores the rest of the row
