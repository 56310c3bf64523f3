"""What a block of coming steps will read from each shelf, worked out in one pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from containers.index_map import Spans
from dataloader.graph.cache import Cache
from dataloader.graph.node import Node, Request
from dataloader.runtime.cache.plan import Uses
from dataloader.runtime.cache.read_ahead import ReadAhead
from dataloader.runtime.schedule import Step, joined

ShelfName = tuple[Cache, tuple[str, ...]]


def reads_by_shelf(root: Node, request: Request) -> dict[ShelfName, list[Request]]:
    found = defaultdict(list)
    for node, part in root.trace(request):
        if isinstance(node, Cache) and node.size != 0:
            keys = node.worth_keeping(part.keys)
            if keys or node.schema is None:
                found[node, keys].append(part)
    return found


class Forecast:
    def __init__(self, root: Node, steps: Sequence[Step], shelves: Iterable[ShelfName]) -> None:
        self.numbers = {step.start: number for number, step in enumerate(steps)}
        self.uses: dict[ShelfName, Uses] = {}
        self.read_aheads: dict[ShelfName, ReadAhead] = {}  # made when first needed
        self._readers: dict[ShelfName, np.ndarray] = {}
        self._items = Spans(np.array([len(step.request) for step in steps])).edges
        reads = reads_by_shelf(root, joined(steps))
        for name in shelves:
            readers = np.concatenate([part.rows for part in reads[name]])
            order = readers.argsort(kind="stable")
            self._readers[name] = readers[order]
            self.uses[name] = Uses(np.concatenate([p.positions for p in reads[name]])[order])

    @property
    def reads_per_item(self) -> float:
        return sum(map(len, self._readers.values())) / int(self._items[-1])

    def steps_from(self, step: Step) -> int:
        return len(self.numbers) - self.numbers[step.start]

    def reads(self, name: ShelfName, step: Step, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The frames that `count` steps from this one on read, and where each step's end."""
        first = self.numbers[step.start]
        edges = self._readers[name].searchsorted(self._items[first : first + count + 1])
        return self.uses[name].frames[edges[0] : edges[-1]], edges[1:] - edges[0]

    def edges(self, name: ShelfName, step: Step, items: int) -> np.ndarray:
        """The first read of each of `items` from the step on, and the read after them."""
        first = self._items[self.numbers[step.start]]
        return self._readers[name].searchsorted(first + np.arange(items + 1))
