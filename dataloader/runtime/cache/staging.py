"""Shared memory through which decoded frames pass to the cache on the device."""

import importlib
from collections.abc import Iterator, Mapping

import numpy as np

from containers.schema import Field, byte_size
from dataloader.graph.node import Node
from dataloader.runtime.arena import ALIGNMENT, Arena
from dataloader.runtime.cache.filling import Filling
from dataloader.runtime.cache.shelf import Shelf
from dataloader.runtime.delivery import Delivery
from dataloader.runtime.slots import Slots
from dataloader.runtime.tasks import Fill
from dataloader.runtime.workspace import Reply

_BUFFER_BYTES = 16 << 20


class Staging:
    def __init__(
        self, arena: Arena, root: Node, tables: Mapping[str, tuple[Field, int]], delivery: Delivery
    ) -> None:
        self._arena, self._nodes, self._buffers = arena, root.walk(), Slots(arena)
        self._widths = {key: byte_size(field) for key, (field, _) in tables.items()}
        self._room = max(_BUFFER_BYTES, sum(self._widths.values()))
        device = importlib.import_module("dataloader.runtime.cache.device")  # imports torch
        self._rows = device.DeviceRows(tables, delivery)
        self.gather = self._rows.gather

    def divert(self, whole: Filling) -> Iterator[Filling]:
        """The same into buffers. It counts as filled once a buffer's frames are uploaded."""
        width = sum(self._widths[key] for key in whole.fill.shelf.keys)
        most = self._room // width
        for start in range(0, whole.size, most):
            yield self._into_one_buffer(whole.part(start, start + most), width)

    def _into_one_buffer(self, filling: Filling, width: int) -> Filling:
        """An upload has a fixed cost, so all the tasks that write to the buffer share one."""
        shelf, frames, rows = filling.fill
        # Of few sizes, so that buffers are reused, and page-locked only once.
        size = min(1 << (len(rows) * width - 1).bit_length(), self._room)
        lease = self._buffers.lease(size + ALIGNMENT * len(self._widths))
        buffer, answers = Shelf(shelf.node, shelf.keys, len(rows), lease.region), []

        def filled(places: np.ndarray, reply: Reply) -> None:
            answers.append((rows[places], reply))
            if sum(len(own) for own, _ in answers) == len(rows):
                columns = buffer.columns(self._arena, self._nodes[buffer.node])
                self._rows.upload(shelf, rows, columns, lease)
                for answer in answers:
                    filling.filled(*answer)

        return Filling(Fill(buffer, frames, np.arange(len(rows))), filled)
