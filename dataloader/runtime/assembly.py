"""How a step's items get from workers into the parent: stacked in a slot, or one at a time."""

import pickle
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from containers import Container
from containers.schema import TEXT, Arrays, Field, finish_text
from dataloader.graph.node import Node
from dataloader.graph.reader import Reader
from dataloader.graph.trees import Layout, map_leaves, rebuilt, write_row
from dataloader.runtime.arena import table, table_size
from dataloader.runtime.cache.shelf import NO_ROW, ROW_OF
from dataloader.runtime.delivery import Cut, Send, views
from dataloader.runtime.parcel import Packer, Parcel
from dataloader.runtime.schedule import Step
from dataloader.runtime.slots import Lease
from dataloader.runtime.tasks import Assemble, Order, Produce, allocate_objects
from dataloader.runtime.tensors import Travelling
from dataloader.runtime.workspace import Task

Pieces = list[tuple[slice, Any]]  # the content of each task, by its rows
Flagged = Mapping[str, list[int]]  # the rows for which each flag is set


# Light steps are bundled, to share the cost of a job: at most this many, and of this size.
_MOST_STEPS, _BUNDLE_BYTES = 64, 16 << 20


class Stacking:
    """Steps are batches, laid out like the first item."""

    def __init__(
        self, node: Node, batch_size: int, flags: Collection[str], on_device: Collection[str] = ()
    ) -> None:
        """`flags` are the paths of further leaves, which the parent sets for some rows.

        Of the keys `on_device`, a slot has only rows of the cache there, and padding values.
        """
        self._node, self._capacity = node, batch_size
        self._on_device, self.refers = on_device, bool(on_device)
        self._flags = dict.fromkeys(flags, Field((), bool))
        self.most_steps = 1
        self.slot_size: int | None = None  # until the layout is known
        if node.schema is None:  # a user's function takes too long for bundles to matter
            return
        fields = dict(node.schema)
        for key in on_device:
            times = fields[key].shape[:1]
            fields |= {key: Field(times, fields[key].dtype), ROW_OF + key: Field(times, np.int64)}
        fitting = _BUNDLE_BYTES // max(table_size(fields, batch_size), 1)
        self.most_steps = min(max(fitting, 1), _MOST_STEPS)
        self._capacity *= self.most_steps
        self._adopt(Layout(Layout.of_schema(node.schema).skeleton, fields))

    def _adopt(self, layout: Layout) -> None:
        self._layout, self._pickled_fields = layout, pickle.dumps(layout.fields)
        kept = ((key, field) for key, field in layout.fields.items() if key not in self._flags)
        self._texts = [(key, field) for key, field in kept if field.dtype == TEXT]
        self._skeleton = layout.skeleton
        if self._flags:
            added = Layout.of_schema(self._flags).skeleton
            self._skeleton = Container._from_leaves(layout.skeleton.flatten() | added.flatten())
        self._flags_at = table_size(layout.fields, self._capacity)  # beyond what workers write
        self.slot_size = self._flags_at + table_size(self._flags, self._capacity)

    def learn_from(self, item: Any, step: Step) -> None:
        self._adopt(
            Reader().call(self._node, step.request[:1], Layout.of_item, item, stage="stack")
        )

    def place_first(self, item: Any, lease: Lease) -> Arrays:
        """Put the item that gave the layout in row 0, as an `Assemble` would have."""
        objects = allocate_objects(self._layout.fields, 1)
        write_row(item, self._layout.fields, self._table(lease) | objects, 0)
        return objects

    def task(self, order: Order, lease: Lease) -> Task:
        return Assemble(order, self._pickled_fields, self._capacity, lease.region)

    def _table(self, lease: Lease) -> Arrays:
        return table(lease.memory, self._layout.fields, self._capacity)

    def results(
        self, lease: Lease, pieces: Pieces, flagged: Flagged, spans: list[slice], cut: Cut
    ) -> list[Any]:
        """The leaves in each span of rows, by path."""
        objects = allocate_objects(self._layout.fields, spans[-1].stop)
        for own, content in pieces:
            for key, values in content.items():
                objects[key][own] = values
        columns = self._table(lease)
        # Padding is the parent's work, for which it must see the values and the rows.
        padded = (k for k in self._on_device if NO_ROW in columns[ROW_OF + k][: spans[-1].stop])
        on_host = {*self._on_device, *(ROW_OF + key for key in padded)}
        leaves = {
            key: (views if key in on_host else cut)(column, spans, not key.startswith(ROW_OF))
            for key, column in columns.items()
        }
        leaves |= {key: views(column, spans) for key, column in objects.items()}
        for key, flags in table(
            lease.memory[self._flags_at :], self._flags, self._capacity
        ).items():
            flags[:] = False
            flags[flagged[key]] = True
            leaves[key] = cut(flags, spans, True)
        return [dict(zip(leaves, own, strict=True)) for own in zip(*leaves.values(), strict=True)]

    def build(self, leaves: Arrays, send: Send) -> Any:
        """A batch from one of the results. Text grows only now, or a bundle's would be huge."""
        if self._texts:
            leaves = leaves | {key: finish_text(leaves[key], field) for key, field in self._texts}
        return rebuilt(self._skeleton, leaves, send)


class Passing:
    """Steps are single items of any form. Slots grow to fit the largest so far."""

    most_steps, refers = 1, False

    def __init__(self) -> None:
        self.slot_size = 0

    def task(self, order: Order, lease: Lease) -> Task:
        return Produce(order, lease.region)

    def results(self, lease: Lease, pieces: Pieces, *_of_batches: Any) -> list[Any]:
        [(_, content)] = pieces
        if isinstance(content, Parcel):
            return [content.open(lease.memory)]
        if (size := Packer(content).size) > self.slot_size:
            self.slot_size = size + size // 4
        return [content]

    def build(self, item: Any, send: Send) -> Any:
        def deliver(path: str, leaf: Any) -> Any:
            return leaf.arrive(send, path) if type(leaf) is Travelling else send(leaf, path)

        return map_leaves(deliver, item)


Assembly = Stacking | Passing
