"""What a worker can be asked to do. Running any task again gives the same bytes."""

import math
import pickle
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from containers.codecs.video import keeping
from containers.errors import add_context, is_damaged
from containers.schema import Arrays, Field, allocate, is_numeric
from dataloader.graph.hashing import below
from dataloader.graph.node import Request
from dataloader.graph.trees import map_leaves, settled
from dataloader.runtime import tensors
from dataloader.runtime.arena import Region, table
from dataloader.runtime.cache.items import RowFormat
from dataloader.runtime.cache.shelf import NO_ROW, ROW_OF, Shelf
from dataloader.runtime.workspace import Lookup, Workspace

_MOST_SUBSTITUTES = 20


class Filled(NamedTuple):
    is_sound: np.ndarray  # for each row
    outgrew_rows: bool


class Fill(NamedTuple):
    """Decode frames into cache rows."""

    shelf: Shelf
    frames: np.ndarray
    rows: np.ndarray

    def subject(self) -> tuple[int, Request]:
        return self.shelf.node, Request.of(self.frames)

    def run(self, space: Workspace) -> Filled:
        return self._fill(space, Request.of(self.frames).into(self.rows))

    def _fill(self, space: Workspace, request: Request) -> Filled:
        try:
            fits = self._write(space, request)
            return Filled(fits, not fits.all())
        except Exception:  # one bad frame must not cost the others their rows
            if len(request) == 1:
                return Filled(np.zeros(1, bool), False)
        parts = [self._fill(space, request[at : at + 1]) for at in range(len(request))]
        return Filled(
            np.concatenate([p.is_sound for p in parts]), any(p.outgrew_rows for p in parts)
        )

    def _write(self, space: Workspace, request: Request) -> np.ndarray:
        cache, fits = space.nodes[self.shelf.node], np.ones(len(request), bool)
        if self.shelf.keys:
            columns = self.shelf.columns(space.arena, cache)
            space.arena.prepare(self.shelf.region, columns, request.rows)
            space.fill(cache.child, request, columns)
            return fits
        items = self.shelf.items(space.arena)
        for at, item in enumerate(cache.child.lent(request, space)):
            data = self.shelf.format.dump(item, items.shape[1])
            fits[at] = len(data) <= items.shape[1]
            if fits[at]:
                items[request.rows[at], : len(data)] = data
        return fits


class Fills(NamedTuple):
    """Those of several shelves, in one task."""

    fills: list[Fill]
    keeps_nothing: bool = False  # in decoders, as its chain takes all that is wanted of its groups

    def subject(self) -> tuple[int, Request]:
        return self.fills[0].subject()

    def run(self, space: Workspace) -> list[Filled]:
        with keeping.paused() if self.keeps_nothing else nullcontext():
            return [fill.run(space) for fill in self.fills]


class Sampled(NamedTuple):
    position: int
    pickled_format: bytes
    row: np.ndarray
    width: int  # what an item of this size needs, whether or not it suits the format


class Sample(NamedTuple):
    """Gives one item of a cache node, after which its rows are made."""

    node: int
    position: int

    def subject(self) -> tuple[int, Request]:
        return self.node, Request.of([self.position])

    def run(self, space: Workspace) -> Sampled:
        [item] = space.items(space.nodes[self.node], Request.of([self.position]))
        row_format = RowFormat(item)
        row, bare = row_format.dump(item, math.inf), row_format.dump(item, 0)
        return Sampled(self.position, pickle.dumps(row_format), row, max(len(row), len(bare)))


class Order(NamedTuple):
    """Some items of a step, with the cache rows that hold their frames."""

    request: Request
    lookups: list[Lookup]
    substitute_seed: int | None  # None if a damaged sample is to raise

    def read(self, space: Workspace, attempt: Callable[[Request], None]) -> dict[int, str]:
        """Have `attempt` read the items. Gives the rows that got a substitute, and why."""
        space.use(self.lookups)
        if (error := self._try(attempt, self.request)) is None:
            return {}
        reasons = {}
        for at in range(len(self.request)):
            single = self.request[at : at + 1]
            if len(self.request) == 1 or (error := self._try(attempt, single)):
                assert error is not None
                reasons[int(single.rows[0])] = str(error)
                self._substitute(space, attempt, single, error)
        return reasons

    def _try(self, attempt: Callable[[Request], None], request: Request) -> Exception | None:
        try:
            attempt(request)
        except Exception as error:
            if self.substitute_seed is None or not is_damaged(error):
                raise
            return error
        return None

    def _substitute(
        self,
        space: Workspace,
        attempt: Callable[[Request], None],
        single: Request,
        error: Exception,
    ) -> None:
        length, seed = space.root.finite_length("on_error"), self.substitute_seed or 0
        for number in range(_MOST_SUBSTITUTES):
            other = below(length, seed, single.epochs, single.positions, number, -2)
            if self._try(attempt, single.at(other)) is None:
                return
        add_context(error, f"giving up: {_MOST_SUBSTITUTES} substitutes were damaged too")
        raise error


class Made(NamedTuple):
    """What came of an order, beside the bytes in the slot."""

    content: Any
    substituted: dict[int, str]


class Assemble(NamedTuple):
    """Stack items into their rows of a slot. The content is the leaves that are not numbers."""

    order: Order
    pickled_fields: bytes  # pickled once, not for every task
    capacity: int
    slot: Region

    def subject(self) -> tuple[int, Request]:
        return 0, self.order.request

    def run(self, space: Workspace) -> Made:
        fields, rows = _unpickle_fields(self.pickled_fields), self.order.request.rows
        objects = allocate_objects(fields, self.capacity)
        out = table(space.arena.view(self.slot), fields, self.capacity)
        space.arena.prepare(self.slot, out, rows)
        out |= objects
        space.device_rows = {
            key.removeprefix(ROW_OF): _without_rows(out.pop(key), rows)
            for key in fields
            if key.startswith(ROW_OF)
        }
        substituted = self.order.read(
            space, lambda part: space.write(space.root, part, fields, out)
        )
        return Made({key: array[rows] for key, array in objects.items()}, substituted)


class Produce(NamedTuple):
    """Make one item as it is. The content is a parcel in the slot, or else the item."""

    order: Order
    slot: Region | None  # None for an item that is to be stacked

    def subject(self) -> tuple[int, Request]:
        return 0, self.order.request

    def run(self, space: Workspace) -> Made:
        items: list[Any] = []
        substituted = self.order.read(
            space, lambda part: items.extend(space.each(space.root, part))
        )
        if self.slot is None:
            item = space.call(space.root, self.order.request, settled, items[0], stage="stack")
            return Made(map_leaves(tensors.for_stacking, item), substituted)
        try:
            packer = tensors.packed(items[0])
        except TypeError as error:
            add_context(error, space.root.describe(self.order.request))
            raise
        if packer.size > self.slot.size:
            # The same way, so that strides are the same, and a function may reuse its buffers.
            memory = np.empty(packer.size, np.uint8)
            return Made(packer.pack(memory).open(memory), substituted)
        return Made(packer.pack(space.arena.view(self.slot)), substituted)


def _without_rows(leaf: np.ndarray, items: np.ndarray) -> np.ndarray:
    leaf[items] = NO_ROW
    return leaf.reshape(-1)


def allocate_objects(fields: dict[str, Field], rows: int) -> Arrays:
    return allocate({key: field for key, field in fields.items() if not is_numeric(field)}, rows)


_unpickle_fields: Callable[[bytes], dict[str, Field]] = lru_cache(pickle.loads)
