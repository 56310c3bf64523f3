"""OnePerSequence: an epoch that has one window of each sequence."""

import numpy as np

from containers.index_map import Spans
from dataloader.graph.hashing import mix
from dataloader.graph.node import Redirect, Request
from dataloader.graph.window import Window


class OnePerSequence(Redirect):
    """Of each sequence's windows one, drawn anew in each epoch."""

    def __init__(self, child: Window, seed: int) -> None:
        super().__init__(child)
        self.seed, self.varies = seed, True
        sequence, _ = Spans(child.child.run_lengths(close_gaps=True)).locate(child.runs.edges[:-1])
        opens_sequence = np.flatnonzero(np.diff(sequence, prepend=-1))
        self.edges = np.unique([*child.windows.edges[opens_sequence], child.windows.total])
        self.length = len(self.edges) - 1

    def label(self) -> str:
        return f"one_per_sequence(seed={self.seed})"

    def redirect(self, request: Request) -> Request:
        first, end = self.edges[request.positions], self.edges[request.positions + 1]
        draws = mix(self.seed, request.epochs, request.positions, -4) % (end - first).astype(
            np.uint64
        )
        return request.at(first + draws.astype(np.int64))
