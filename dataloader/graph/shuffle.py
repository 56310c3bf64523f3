"""The two shuffles. Both are arithmetic on (seed, epoch, position), and hold no state."""

import warnings

import numpy as np

from dataloader.graph.hashing import below, mix, permute
from dataloader.graph.node import Node, Redirect, Request
from dataloader.graph.one_per_sequence import OnePerSequence
from dataloader.graph.sources import decoded_in_groups
from dataloader.graph.window import Window

RUN = 64
# A lane lies on one rank whenever the number of ranks divides this.
LANE_MULTIPLE = 8
POOL_UNIT = LANE_MULTIPLE * RUN
# Rows of a cache for each frame that a pool has in use: the fewest that serve, and ample ones.
LEAST_ROWS, AMPLE_ROWS = 1.3, 1.5
# Frames. A pool of longer windows has so few lanes that whole runs train as well.
_LONGEST_SLIDING = 12


class Shuffle(Redirect):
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
    """Reads from some runs of neighbours at a time, so that their frames stay cached.

    The items are cut into runs, at a new phase each epoch, and the runs are permuted. That order
    is cut into lanes, and position p reads lane p mod `lanes`.

    A lane that slides along its run holds only one window's frames, so the pool has room for many
    lanes, and a batch for many runs. Otherwise it holds the whole run, and shuffles it.
    """

    def __init__(self, child: Node, seed: int, pool: int, span: int | None) -> None:
        """`span` is the frames that a sliding lane holds, or None for whole runs."""
        super().__init__(child, seed)
        self.pool, self.span = pool, span
        self.lanes = lanes_of(pool, span)

    def label(self) -> str:
        span = f", sliding span={self.span}" if self.span else ""
        return f"shuffle(seed={self.seed}, buffer_size={self.pool}{span})"

    def redirect(self, request: Request) -> Request:
        key = mix(self.seed, request.epochs)
        step, lane = np.divmod(request.positions, self.lanes)
        shortest, longer = divmod(self.size, self.lanes)
        if shortest < RUN:  # neighbours would fill a batch from a few runs
            lane_start = self._scattered(lane, longer, key) * self.size // self.lanes
        else:
            lane_start = lane * shortest + np.minimum(lane, longer)
        lane_end = lane_start + shortest + (lane < longer)
        # Where two lanes share a run, each reads its own part: no frame is needed by both
        # but those at the cut.
        run = (lane_start + step) // RUN
        start, end = np.maximum(run * RUN, lane_start), np.minimum((run + 1) * RUN, lane_end)
        count, draw = lane_start + step - start, mix(key, 1, start)
        if self.span:  # either way, since always going forward biases training
            offset = start % RUN + np.where(draw & 1, end - start - 1 - count, count)
        else:
            offset = start % RUN + permute(count, end - start, draw)
        whole = run < self.size // RUN  # the short run stays last; the phase moves it about
        run[whole] = permute(run[whole], self.size // RUN, mix(key[whole], 2))
        return request.at((run * RUN + offset + below(self.size, key, 3)) % self.size)

    def _scattered(self, lane: np.ndarray, longer: int, key: np.ndarray) -> np.ndarray:
        """Of even cuts of the items, a random one for each lane; a long one for the first lanes."""
        is_long = lane < longer
        alike = np.where(is_long, longer, self.lanes - longer)
        number = permute(np.where(is_long, lane, lane - longer), alike, mix(key, 4))
        return (number * self.lanes + is_long * (self.lanes - 1)) // alike


def lanes_of(pool: int, span: int | None) -> int:
    return pool // RUN * (RUN // span if span else 1)


def frames_per_window(window: Window) -> float:
    """Of a run. Its ends and those of the sequences add to them."""
    span, stride = window.bulky_span, window.sampling.stride
    return min(window.child.bound / window.bound + max(span - stride, 0) / RUN, span)


def frames_in_use(window: Window, pool: int, slides: bool) -> float:
    return min(pool if slides else pool * frames_per_window(window), window.child.bound)


def rounded_pool(buffer_size: int) -> int:
    return -(-buffer_size // POOL_UNIT) * POOL_UNIT


def pooled(child: Node, seed: int, buffer_size: int, whole_runs: bool | None) -> Shuffle:
    """A format never chooses the order, or converting data would change it."""
    if (pool := rounded_pool(buffer_size)) >= child.finite_length("shuffle"):
        return Shuffle(child, seed)
    span = None if whole_runs else sliding_span(child)
    if span and whole_runs is None and (store := decoded_in_groups(child)):
        warnings.warn(
            f"{store} is decoded in groups of frames, so a pool that takes one frame at a time "
            "from each run is slow, unless the cache holds all those runs. Pass "
            "shuffle_whole_runs=True (whole_runs= in Dataset.shuffle), or pack the data. False "
            "keeps this order without a warning",
            stacklevel=3,
        )
    return PooledShuffle(child, seed, pool, span)


def sliding_span(node: Node) -> int | None:
    """The frames that a sliding lane holds, if the windows below overlap and are short enough."""
    nodes = node.walk()
    if any(isinstance(each, OnePerSequence) for each in nodes):
        return None
    spans = {each: each.bulky_span for each in nodes if isinstance(each, Window)}
    overlap = any(span > window.sampling.stride for window, span in spans.items())
    span = max(spans.values(), default=1)
    return span if overlap and span <= _LONGEST_SLIDING else None
