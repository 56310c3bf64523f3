"""From a finished slot to what the user gets: NumPy arrays, or tensors on a device."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from containers import leaves
from dataloader.graph.seeding import keeping_globals, seed_globals
from dataloader.graph.trees import map_leaves
from dataloader.runtime.slots import Lease, Slots

# Smaller leaves are copied, so that keeping a label or an index does not hold a whole slot.
_SMALLEST_VIEW = 1 << 14


class Delivery:
    """Hands out views of the slot. `device` is None, or a torch device other than CUDA."""

    # Whether starting on a batch before it is asked for gains anything.
    works_ahead = False

    def __init__(self, device: Any) -> None:
        self.device = device

    def start(self, batch: Any, lease: Lease, slots: Slots) -> Any:
        smallest_view = _SMALLEST_VIEW if slots.lend(lease) else np.inf

        def hand_out(path: str, leaf: Any) -> Any:
            is_view = isinstance(leaf, np.ndarray) and np.may_share_memory(leaf, lease.memory)
            if is_view and leaf.nbytes < smallest_view:
                leaf = leaf.copy()
            return leaf if self.device is None else leaves.to_device(leaf, self.device, path)

        return map_leaves(hand_out, batch)

    def finish(self, started: Any) -> Any:
        return started

    @contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        """Seed the global generators around a user's function, and restore them."""
        with keeping_globals():
            seed_globals(key)
            yield

    def release(self) -> None:
        """Let go of all slots."""


def delivery_to(device: Any) -> Delivery:
    if device is None:
        return Delivery(None)
    device = leaves.torch_bridge().usable_device(device)
    if device.type != "cuda":
        return Delivery(device)
    return importlib.import_module("dataloader.runtime.cuda").CudaDelivery(device)
