"""Mix: several datasets, interleaved in exact shares, with the keys of all of them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from containers import Container, Field, arguments
from containers.keys import INFO, PRESENT
from containers.schema import Arrays, field_of
from dataloader.graph.hashing import below, mix, permute
from dataloader.graph.local import LocalReader
from dataloader.graph.node import Located, Node, Request
from dataloader.graph.reader import Reader, evaluate
from dataloader.graph.shuffle import LANE_MULTIPLE, PooledShuffle
from dataloader.graph.trees import arrays_of

SOURCE = f"{INFO}/source"

_IS_PAD = f"{INFO}/is_pad"
_BLOCK, _STREAM_BLOCK = 64, 8
_MOST_STREAMS = 64
_MOST_ITEMS = 3 * 10**9  # so that a position times a count fits int64


class Mix(Node):
    """An epoch has `counts[i]` items of child i, which goes on where the epoch before left it.

    The children are spread evenly. Positions are first permuted within small blocks, or the
    pattern's period could give a rank only one child.

    A pool needs each of its lanes on one rank. So with a pool below, the children's items are laid
    end to end and dealt to streams, which are mixed apart and take turns.
    """

    def __init__(self, children: Sequence[Node], counts: Sequence[int], seed: int) -> None:
        super().__init__(*children)
        self.counts, self.seed, self.length, self.varies = list(counts), seed, sum(counts), True
        self.streams = _streams_for(children, counts)
        self._block = _STREAM_BLOCK if self.streams > 1 else _BLOCK
        self._deals = list(map(self._deal, counts, accumulate(counts, initial=0)))
        fields = [_fields_of(child) for child in children]
        union = _union([each for each in fields if each is not None])
        # What each child's items lack, and the value that stands in for it.
        self.fillers = [
            None if own is None else _fillers(number, own, union)
            for number, own in enumerate(fields)
        ]
        self.fields = union
        self.schema = union if all(child.schema for child in children) else None

    def label(self) -> str:
        streams = f", in {self.streams} streams" * (self.streams > 1)
        return f"mix({self.counts} items, seed={self.seed}{streams})"

    def locate(self, request: Request) -> Located:
        located, (places, stream) = [], self._places(request)
        for child, count, deal in zip(self.children, self.counts, self._deals, strict=True):
            first, share, total, lead = deal.take(stream, axis=1)
            before, part = np.divmod(places * share + lead, total)
            is_own = part + share >= total
            own, period = request[is_own], max(child.bound, 1)
            # Exact, though the epochs of an endless repeat are huge.
            laps, rest = np.divmod(own.epochs, period)
            kind = np.int64 if (period + 1) * count < 2**63 else object
            draws = rest.astype(kind) * count + (before * self.streams + first)[is_own]
            passes = laps * count + (draws // period).astype(np.int64)
            located.append((child, own.at((draws % period).astype(np.int64), passes)))
            others = ~is_own
            request, places, stream = request[others], (places - before)[others], stream[others]
        return located

    def _deal(self, count: int, start: int) -> np.ndarray:
        """For the child after `start` items, by stream: the number of its first item there, how
        many it has there, how many together with the later children, and its head start."""
        first = (np.arange(self.streams) - start) % self.streams
        total = self._dealt(self.bound - start, first)
        # The streams are staggered, for each child in another order, or it would come in bursts.
        lead = total * permute(first, self.streams, mix(self.seed, start, -9)) // self.streams
        return np.stack([first, self._dealt(count, first), total, lead])

    def _places(self, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Each position's place in its stream, and that stream."""
        step, stream = np.divmod(request.positions, self.streams)
        # Or the same ranks would get a child's odd items in every epoch.
        turn = below(self.streams, self.seed, request.epochs, -8)
        stream = (stream + turn * (step < self.bound // self.streams)) % self.streams
        block, offset = np.divmod(step, self._block)
        sizes = np.minimum(self._dealt(self.bound, stream) - block * self._block, self._block)
        key = mix(self.seed, request.epochs, block * self.streams + stream, -5)
        return block * self._block + permute(offset, sizes, key), stream

    def _dealt(self, count: int, firsts: np.ndarray) -> np.ndarray:
        """How many of `count` items go to the streams that begin with the items `firsts`."""
        return (count + self.streams - 1 - firsts) // self.streams

    def fill(self, request: Request, out: Arrays, reader: Reader) -> None:
        for (child, part), fillers in zip(self.locate(request), self.fillers, strict=True):
            if len(part) and fillers is not None:
                reader.fill(child, part, {key: out[key] for key in out if key not in fillers})
                for key, value in fillers.items():
                    out[key][part.rows] = value

    def items(self, request: Request, reader: Reader) -> list[Any]:
        items: list[Any] = [None] * len(request)
        for (child, part), fillers in zip(self.locate(request.into()), self.fillers, strict=True):
            for row, item in zip(part.rows.tolist(), reader.items(child, part), strict=True):
                if fillers is not None:
                    fields = ((key, self.fields[key]) for key in fillers)
                    extra = {key: np.full(f.shape, fillers[key], f.dtype) for key, f in fields}
                    item = Container(item).merge(extra)
                items[row] = item
        return items


def _streams_for(children: Sequence[Node], counts: Sequence[int]) -> int:
    """A power of two. Their blocks should reach a lane about once, or they would disorder it."""
    rounds = [  # positions of the mix in which a pool reads each of its lanes
        node.lanes * sum(counts) / count
        for child, count in zip(children, counts, strict=True)
        for node in child.walk()
        if isinstance(node, PooledShuffle) and count
    ]
    if not rounds:
        return 1
    fitting = max(round(min(rounds) / _STREAM_BLOCK), LANE_MULTIPLE)
    return min(1 << fitting.bit_length() - 1, _MOST_STREAMS)


def counts_for(lengths: Sequence[int], probabilities: Any, factors: Any, length: Any) -> list[int]:
    """The items of each source in an epoch."""
    if probabilities is not None and factors is not None:
        raise ValueError("give probabilities or factors, not both")
    name, given = (
        ("factors", factors) if probabilities is None else ("probabilities", probabilities)
    )
    weights = np.asarray([1] * len(lengths) if given is None else given)
    is_list = weights.shape == (len(lengths),) and weights.dtype.kind in "iuf"
    if not (is_list and np.isfinite(weights).all() and weights.min() >= 0 < weights.sum()):
        raise ValueError(f"{name} must be {len(lengths)} numbers of 0 or more, got {given!r:.80}")
    for empty in np.flatnonzero((weights > 0) & (np.array(lengths) == 0)):
        raise ValueError(f"source {empty} of the mix is empty")
    shares = weights.astype(float) * (lengths if probabilities is None else 1)
    usual = round(shares.sum()) if probabilities is None else int(np.dot(lengths, weights > 0))
    total = usual if length is None else arguments.integer("length", length, minimum=1)
    if total > _MOST_ITEMS:
        raise ValueError(f"an epoch of {total:,} items is over the limit; pass a smaller length=")
    exact = shares * total / shares.sum()
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    for starved in np.flatnonzero((weights > 0) & (counts == 0)):
        raise ValueError(
            f"source {starved} would get none of an epoch's {total} items; raise its weight, or "
            "pass a larger length="
        )
    return counts.tolist()


def _fields_of(node: Node) -> dict[str, Field] | None:
    """After a map, those of the first item. None if items are no mappings."""
    if node.schema is not None or not node.length:
        return node.schema
    [item] = evaluate(lambda: LocalReader().items(node, Request.of([0])), True)
    if not isinstance(item, Mapping):
        return None
    return {key: field_of(array) for key, array in arrays_of(item).items()}


def _union(schemas: list[dict[str, Field]]) -> dict[str, Field]:
    union: dict[str, Field] = {}
    for schema in schemas:
        for key, field in schema.items():
            if union.setdefault(key, field) != field:
                raise ValueError(
                    f"{key!r} is {union[key]} in one source of the mix and {field} in another. "
                    "Make them alike before they are mixed (with Resize as the first transform, "
                    "or open_store's resize= or dtypes=), or rename one"
                )
    Container(union)  # raises if one key lies inside another
    for key in [key for key in union if not key.startswith(INFO)]:
        if not all(key in schema for schema in schemas):
            times = union.get(f"{_IS_PAD}/{key}") or union.get(_IS_PAD) or Field((), bool)
            union[PRESENT + key] = times
    return union | {SOURCE: Field((), np.int64)}


def _fillers(number: int, own: dict[str, Field], union: dict[str, Field]) -> dict[str, Any]:
    fillers: dict[str, Any] = {SOURCE: number}
    if SOURCE in own:
        raise ValueError("a mix cannot hold another; give all sources to one")
    for key in (key for key in union if key not in own and key != SOURCE):
        is_true = key.startswith(_IS_PAD) or (
            key.startswith(PRESENT) and key[len(PRESENT) :] in own
        )
        fillers[key] = is_true or np.zeros((), union[key].dtype).item()
    return fillers
