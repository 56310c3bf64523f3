"""The two shuffles. Both are arithmetic on (seed, epoch, position), and hold no state."""

import numpy as np

from dataloader.graph.hashing import below, mix, permute
from dataloader.graph.node import Node, Request

RUN = 64
# A lane lies on one rank whenever the number of ranks divides this.
LANE_MULTIPLE = 8


class Shuffle(Node):
    """A uniform permutation, new each epoch."""

    def __init__(self, child: Node, seed: int) -> None:
        super().__init__(child)
        self.size, self.seed, self.varies = child.finite_length("shuffle"), seed, True

    @property
    def name(self) -> str:
        return "shuffle"

    def label(self) -> str:
        return f"shuffle(seed={self.seed})"

    def redirect(self, request: Request) -> Request:
        return request.at(permute(request.positions, self.size, mix(self.seed, request.epochs)))


class PooledShuffle(Shuffle):
    """Reads from a few shuffled runs of neighbours at a time, so that their frames stay cached.

    The items are cut into runs, at a new phase each epoch, and the runs are permuted. That order
    is cut into lanes, and position p reads lane p mod `lanes`.
    """

    def __init__(self, child: Node, seed: int, buffer_size: int) -> None:
        super().__init__(child, seed)
        self.lanes = -(-buffer_size // (RUN * LANE_MULTIPLE)) * LANE_MULTIPLE
        # Otherwise neighbouring lanes would share a run and read it in order.
        self.is_smaller_than_data = self.lanes * RUN < self.size

    def label(self) -> str:
        return f"shuffle(seed={self.seed}, buffer_size={self.lanes * RUN})"

    def redirect(self, request: Request) -> Request:
        key = mix(self.seed, request.epochs)
        step, lane = np.divmod(request.positions, self.lanes)
        shortest, longer = divmod(self.size, self.lanes)
        lane_start = lane * shortest + np.minimum(lane, longer)
        lane_end = lane_start + shortest + (lane < longer)
        # Where two lanes share a run, each permutes its own part: no frame is needed by both
        # but those at the cut.
        run = (lane_start + step) // RUN
        start, end = np.maximum(run * RUN, lane_start), np.minimum((run + 1) * RUN, lane_end)
        offset = start % RUN + permute(lane_start + step - start, end - start, mix(key, 1, start))
        whole = run < self.size // RUN  # the short run stays last; the phase moves it about
        run[whole] = permute(run[whole], self.size // RUN, mix(key[whole], 2))
        return request.at((run * RUN + offset + below(self.size, key, 3)) % self.size)
