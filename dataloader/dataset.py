"""Dataset: the user's handle on a graph. It checks arguments and adds nodes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from containers import arguments
from containers.formats.memory import MemoryStore
from containers.index_map import Skips
from containers.keys import Patterns
from dataloader import ranks
from dataloader.graph.batch import Batch
from dataloader.graph.cache import Cache
from dataloader.graph.local import LocalReader
from dataloader.graph.mapping import Map
from dataloader.graph.mixing import Mix, counts_for
from dataloader.graph.node import Node, Request
from dataloader.graph.one_per_sequence import OnePerSequence
from dataloader.graph.reader import evaluate
from dataloader.graph.sampling import Sampling
from dataloader.graph.scanned import Filter, Unbatch, scan
from dataloader.graph.selection import Concat, Repeat, Shard, Slice, Take
from dataloader.graph.shuffle import Shuffle, pooled
from dataloader.graph.sources import IndexableSource, StoreSource
from dataloader.graph.stacked import stacked
from dataloader.graph.window import Window
from dataloader.runtime.loader import Loader
from dataloader.runtime.schedule import schedule_for
from dataloader.runtime.state import facts_of
from dataloader.sources import Source, store_source
from dataloader.transforms import Resize
from dataloader.transforms.base import with_axes
from dataloader.transforms.scene import Axes
from dataloader.transforms.stacking import ForStacks


class Dataset:
    """An immutable recipe for items. Nothing is read until it is indexed, iterated or prefetched.

    >>> squares = Dataset.from_indexable(range(10)).map(lambda n: n * n)[2:].batch(3)
    >>> len(squares), squares[-1]
    (3, array([64, 81]))
    >>> squares
    batch(3): 3 items
      [2:]: 8 items
        map(<lambda>): 10 items
          from_indexable(range): 10 items
    """

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError("start with Dataset.from_store, from_container or from_indexable")
        self._node = node

    @classmethod
    def from_store(
        cls,
        store: Source,
        *,
        keys: Patterns | None = None,
        exclude: Patterns | None = None,
        rename: Mapping[str, str] | None = None,
        sequences: Any = None,
        split: str | None = None,
        skip: Skips | None = None,
    ) -> Dataset:
        """The frames of a store, or of the data set at a path."""
        source = store_source(
            store,
            keys=keys,
            exclude=exclude,
            rename=rename,
            sequences=sequences,
            split=split,
            skip=skip,
        )
        source.raise_known_faults()
        return cls(source)

    @classmethod
    def from_container(cls, container: Mapping[str, Any], *, lengths: Any = None) -> Dataset:
        """The rows of a container: one sequence, or several of the given `lengths`."""
        return cls.from_store(MemoryStore(container, lengths))

    @classmethod
    def from_indexable(cls, data: Any, *, seed: int = 0) -> Dataset:
        """Anything with `len` and `[]`. `seed` is for the global generators that `[]` may use."""
        if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            raise TypeError(f"from_indexable needs len() and [], which {type(data).__name__} lacks")
        if isinstance(data, Mapping) and 0 not in data and data:
            raise TypeError("from_indexable got a mapping; for its rows, use from_container")
        return cls(IndexableSource(data, arguments.integer("seed", seed)))

    def __len__(self) -> int:
        if self._node.length is None:
            raise TypeError("this dataset repeats without end, so it has no length")
        return self._node.length

    def __bool__(self) -> bool:
        return self._node.length != 0

    def __getitem__(self, index: Any) -> Any:
        """An item of epoch 0; for a slice or a list of positions, a Dataset."""
        if isinstance(index, slice):
            return Dataset(Slice(self._node, index))
        length = self._node.bound
        if np.ndim(index):
            return Dataset(Take(self._node, arguments.positions("the index", index, length)))
        position = operator.index(index)
        position += len(self) if position < 0 else 0
        if not 0 <= position < length:
            raise IndexError(f"index {index} is out of range for {length} items")
        return self._item(position, 0)

    def _item(self, position: int, epoch: int) -> Any:
        request = Request.of([position], epoch)
        return evaluate(lambda: LocalReader().items(self._node, request)[0], True)

    def __iter__(self) -> Iterator[Any]:
        """Epoch 0, in this process. Later epochs come from `repeat` or `prefetch`."""
        return self._epoch(0)

    def _epoch(self, epoch: int) -> Iterator[Any]:
        positions = itertools.count() if self._node.length is None else range(self._node.length)
        return map(self._item, positions, itertools.repeat(epoch))

    def __repr__(self) -> str:
        return self._node.draw()

    def map(
        self, fn: Callable[..., Any], random: bool = False, *, seed: int | None = None
    ) -> Dataset:
        """`fn(item)`, or with `random`, `fn(item, rng)`. By default with the last `seed` given."""
        if isinstance(fn, Resize) and isinstance(frames := self._node, StoreSource):
            return Dataset(StoreSource(fn._on_store(frames.store), frames.index))
        fn = with_axes(fn, axes := _axes(self._node))
        if seed is None:
            seed = next((node.seed for node in self._node.walk() if hasattr(node, "seed")), 0)
        node = Map(
            self._node, fn, arguments.flag("random", random), arguments.integer("seed", seed)
        )
        return Dataset(stacked(node, ForStacks.of(fn, axes)))

    def filter(self, keep: Callable[[Any], Any] | Any) -> Dataset:
        """The items that a mask marks, or that a predicate passes. It sees each item once, now."""
        length = self._node.finite_length("filter")
        if callable(keep):
            if any(isinstance(node, Map) and node.random for node in self._node.walk()):
                raise ValueError(
                    "a predicate cannot judge a random map once and for all: filter first"
                )
            return Dataset(Filter(self._node, scan(self._node, lambda x: bool(keep(x)), "filter")))
        mask = np.asarray(keep)
        if mask.shape != (length,) or (mask.size and mask.dtype != bool):
            raise ValueError(
                f"filter needs a function or {length} booleans, got {mask.dtype}{list(mask.shape)}"
            )
        return Dataset(Filter(self._node, mask.astype(np.int64)))

    def cache(self, size: int | str | None = None) -> Dataset:
        """Keep up to `size` bytes of the items so far; by default a share of the memory."""
        return Dataset(
            Cache(self._node, None if size is None else arguments.byte_count("size", size))
        )

    def window(
        self,
        size: int | None = None,
        *,
        offsets: Any = None,
        seconds: Any = None,
        frame_step: int = 1,
        stride: int = 1,
        anchor_range: tuple[int, int] | None = None,
        pad: str | None = None,
        fill: Mapping[str, Any] | None = None,
        short: str = "pad",
        close_gaps: bool = False,
    ) -> Dataset:
        """`size` consecutive frames of one sequence, or the frames at `offsets` from an anchor."""
        sampling = Sampling.checked(
            size,
            offsets=offsets,
            seconds=seconds,
            fps=_fps(self._node),
            frame_step=frame_step,
            stride=stride,
            anchor_range=anchor_range,
            pad=pad,
            fill=fill,
            short=short,
            close_gaps=close_gaps,
        )
        return Dataset(Window(self._node, sampling))

    def one_per_sequence(self, seed: int = 0) -> Dataset:
        """Of each sequence's windows one, drawn anew in each epoch."""
        if not isinstance(self._node, Window):
            raise ValueError("one_per_sequence must come right after window")
        return Dataset(OnePerSequence(self._node, arguments.integer("seed", seed)))

    def shuffle(
        self, seed: int = 0, *, buffer_size: int | None = None, whole_runs: bool | None = None
    ) -> Dataset:
        """A new order each epoch: uniform, or from a pool of about `buffer_size` frames.

        `whole_runs` makes the pool less varied, but quick on frames that are decoded in groups.
        """
        seed = arguments.integer("seed", seed)
        if whole_runs is not None:
            whole_runs = arguments.flag("whole_runs", whole_runs)
        if buffer_size is not None:
            pool = arguments.integer("buffer_size", buffer_size, minimum=1)
            return Dataset(pooled(self._node, seed, pool, whole_runs))
        if whole_runs:
            raise ValueError("whole_runs needs a buffer_size")
        return Dataset(Shuffle(self._node, seed))

    def shard(self, rank: int | None = None, world_size: int | None = None) -> Dataset:
        """Every `world_size`-th item from `rank` on. Shares may differ in length by one."""
        return Dataset(Shard(self._node, *ranks.resolve(rank, world_size)))

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes, or endless ones, each shuffled and drawn as an epoch of its own."""
        count = None if count is None else arguments.integer("count", count, minimum=0)
        return Dataset(Repeat(self._node, count))

    def batch(self, size: int, drop_last: bool = False) -> Dataset:
        """Stack `size` items at a time. Mappings become Containers, and tuples stay tuples."""
        size = arguments.integer("size", size, minimum=1)
        return Dataset(Batch(self._node, size, arguments.flag("drop_last", drop_last)))

    def unbatch(self, sizes: Any = None) -> Dataset:
        """The rows of each item. Where neither the graph nor `sizes` has their count, it looks."""
        if sizes is not None:
            sizes = arguments.integers("sizes", sizes)
            if len(sizes) != self._node.finite_length("unbatch") or (sizes < 0).any():
                raise ValueError(f"sizes must give the rows of each of the {len(self)} items")
        return Dataset(Unbatch(self._node, sizes))

    def concat(self, *others: Dataset) -> Dataset:
        """These items, then those of the others."""
        if not all(isinstance(other, Dataset) for other in others):
            raise TypeError("concat takes Datasets, as in a.concat(b, c)")
        return Dataset(Concat(self._node, *(other._node for other in others)))

    def mix(
        self,
        *others: Dataset,
        probabilities: Sequence[float] | None = None,
        factors: Sequence[float] | None = None,
        length: int | None = None,
        seed: int = 0,
    ) -> Dataset:
        """These items and the others', by each one's share of all or by a factor on its size."""
        if not all(isinstance(other, Dataset) for other in others):
            raise TypeError("mix takes Datasets, as in a.mix(b, probabilities=[0.8, 0.2])")
        nodes = [each._node for each in (self, *others)]
        counts = counts_for([n.finite_length("mix") for n in nodes], probabilities, factors, length)
        return Dataset(Mix(nodes, counts, arguments.integer("seed", seed)))

    def prefetch(
        self, num_workers: int | None = None, device: Any = None, *, timeout: float | None = 600
    ) -> Loader:
        """A loader that makes the items ahead of time in worker processes."""
        schedule = schedule_for(self._node)
        return Loader(schedule, facts_of(schedule.counted), num_workers, device, timeout)


def _fps(node: Node) -> float | None:
    """That of all stores below, unless a slice thins their frames out."""
    rates = {each.store.fps for each in node.walk() if isinstance(each, StoreSource)}
    steps = [abs(each.range.step) for each in node.walk() if isinstance(each, Slice)]
    return rates.pop() if len(rates) == 1 and set(steps) <= {1} else None


def _axes(node: Node) -> Axes:
    """The leading axes of the node's items, as far as the graph tells."""
    if not node.children or isinstance(node, Unbatch):
        return Axes(batch=False, time=False if isinstance(node, StoreSource) else None)
    batch, time = _axes(node.child)
    time = None if time is None else time or isinstance(node, Window)
    return Axes(batch or isinstance(node, Batch), time)
