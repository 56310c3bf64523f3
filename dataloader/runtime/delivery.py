"""From a finished slot to what the user gets: NumPy arrays, or tensors on a device."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from containers import leaves
from dataloader.graph.seeding import keeping_globals, seed_globals
from dataloader.runtime.slots import Lease, Slots

Send = Callable[..., Any]  # a leaf, and optionally its path -> the leaf as the user is to have it
Make = Callable[[Send], Any]  # builds a batch, passing each leaf through that function
# A slot's column, the steps' rows, and whether the user gets the parts -> each step's part
Cut = Callable[[np.ndarray, list[slice], bool], Sequence[Any]]

# Smaller leaves are copied, so that keeping a label or an index does not hold a whole slot.
_SMALLEST_VIEW = 1 << 14


def views(column: np.ndarray, spans: list[slice], _for_user: bool = True) -> list[np.ndarray]:
    return [column[rows] for rows in spans]


class Delivery:
    """Hands out views of the slot. `device` is None, or a torch device other than CUDA."""

    # Whether starting on a batch before it is asked for gains anything.
    works_ahead = False

    def __init__(self, device: Any) -> None:
        self.device = device
        is_cpu = device is not None and device.type == "cpu"
        self._as_tensor = leaves.torch_bridge().as_tensor if is_cpu else None

    def for_bundle(self, step_size: int) -> Delivery:
        """What delivers the steps that share one slot, which have so many bytes each."""
        return self

    def cutting(self, lease: Lease) -> AbstractContextManager[Cut]:
        return nullcontext(views)

    def start(self, make: Make, lease: Lease, slots: Slots) -> Any:
        smallest_view = _SMALLEST_VIEW if slots.lend(lease) else np.inf

        def hand_out(leaf: Any, path: str = "") -> Any:
            if isinstance(leaf, np.ndarray):
                if leaf.nbytes < smallest_view and np.may_share_memory(leaf, lease.memory):
                    leaf = leaf.copy("K")
                if self._as_tensor and leaf.itemsize <= 8:  # torch may refuse a wider type
                    return self._as_tensor(leaf)
            return leaf if self.device is None else leaves.to_device(leaf, self.device, path)

        return make(hand_out)

    def finish(self, started: Any) -> Any:
        return started

    def working(self) -> AbstractContextManager[Any]:
        """For the loader's own work on the device, which may be done during validation."""
        return leaves.torch_bridge().ordinary_tensors()

    @contextmanager
    def sending(self, lease: Lease) -> Iterator[Send]:
        """Like `working`, with a function that takes views of the lease to the device."""
        with self.working():
            yield lambda leaf: leaves.to_device(leaf, self.device, "")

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
    return importlib.import_module("dataloader.runtime.cuda.delivery").CudaDelivery(device)
