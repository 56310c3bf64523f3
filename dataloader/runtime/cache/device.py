"""The cache's rows on a torch device: a frame crosses the bus once, and windows are gathered there.

Workers decode new frames into staging memory, which the parent uploads. They then assemble a batch
that has, for each frame of a cached key, the number of its row, and the value that pads it if it
has none. Unless the cache holds all, uploads and gathers run in order on one stream, so a row can
be given up as soon as the last gather from it is queued.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from containers.schema import Arrays, Field, byte_size
from dataloader.runtime.budget import size_text
from dataloader.runtime.cache.shelf import NO_ROW, ROW_OF, Shelf
from dataloader.runtime.delivery import Delivery, Send
from dataloader.runtime.slots import Lease

# Rows are moved as plain words, since torch cannot index every type.
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class DeviceRows:
    def __init__(self, tables: Mapping[str, tuple[Field, int]], delivery: Delivery) -> None:
        """`tables` has the field and the number of rows of each key."""
        self._delivery = delivery
        self._fields = {key: field for key, (field, _) in tables.items()}
        self._dtypes = {
            key: torch.from_numpy(np.empty(0, field.dtype)).dtype
            for key, field in self._fields.items()
        }
        try:
            with delivery.working():
                self._tables = {key: self._table(*table) for key, table in tables.items()}
        except RuntimeError as error:
            size = sum(byte_size(field) * rows for field, rows in tables.values())
            raise MemoryError(
                f"{delivery.device} has no room for {size_text(size)} of frames; lower "
                "device_cache_size"
            ) from error

    def _table(self, field: Field, rows: int) -> torch.Tensor:
        size = byte_size(field)
        word = next(width for width in _WORDS if size % width == 0)
        if self._delivery.device.type == "mps" and rows * size // word >= 2**31:
            raise ValueError(  # it would give zeros, before torch 2.14
                f"torch cannot gather from {size_text(rows * size)} of frames like {field} on "
                f"mps; lower device_cache_size to under {size_text(word << 31)}"
            )
        return torch.empty((rows, size // word), dtype=_WORDS[word], device=self._delivery.device)

    def upload(self, shelf: Shelf, rows: np.ndarray, frames: Arrays, lease: Lease) -> None:
        """`frames` are views of the lease's memory."""
        with self._delivery.sending(lease) as send:
            send_rows = _once_each(send)
            for key, first in zip(shelf.keys, shelf.first_rows, strict=True):
                table = self._tables[key]
                data = send(frames[key].reshape(len(rows), -1).view(f"i{table.itemsize}"))
                table.index_copy_(0, send_rows(first + rows), data.view(table.dtype))

    def gather(self, leaves: dict[str, Any], send: Send) -> dict[str, Any]:
        """The same leaves, with frames in place of their rows. Rows sent ahead have no padding."""
        send_rows, frames = _once_each(send), {}
        for key, table in self._tables.items():
            rows, fillers = leaves[ROW_OF + key], leaves[key]
            is_sent = not isinstance(rows, np.ndarray)
            cells = torch.embedding(table, rows if is_sent else send_rows(rows))
            if not is_sent and NO_ROW in rows:
                _pad(cells, np.flatnonzero(rows == NO_ROW), fillers.reshape(-1), send)
            shape = fillers.shape + self._fields[key].shape
            frames[key] = cells.view(self._dtypes[key]).view(shape)
        return leaves | frames


def _pad(cells: torch.Tensor, padded: np.ndarray, fillers: np.ndarray, send: Send) -> None:
    word = min(fillers.itemsize, 8)
    values = send(fillers[padded].view(f"i{word}").reshape(len(padded), 1, -1))
    cells.view(values.dtype).view(len(fillers), -1, values.shape[-1])[send(padded)] = values


def _once_each(send: Send) -> Send:
    """Most keys have the same rows, and each copy to a device costs a call to its driver."""
    sent: dict[bytes, Any] = {}

    def send_rows(rows: np.ndarray) -> Any:
        if (name := rows.tobytes()) not in sent:
            sent[name] = send(rows)
        return sent[name]

    return send_rows
