"""Copies batches to a CUDA device on a side stream, straight from page-locked slots."""

import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from containers.torch_bridge import as_tensor, to_tensor
from dataloader.graph.trees import map_leaves
from dataloader.runtime.arena import Region
from dataloader.runtime.delivery import Delivery, Make, Send
from dataloader.runtime.slots import Lease, Slots

_MOST_COPIES = 2  # in flight at once; each holds a slot
# Batches by which a loop may run ahead of its stream; each holds memory on the device until then.
_MOST_AHEAD = 4


class CudaDelivery(Delivery):
    works_ahead = True

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = torch.cuda.Stream(self.device, priority=-1)  # not behind training's kernels
        self._copies: deque[tuple[torch.cuda.Event, Lease]] = deque()
        self._handovers: deque[torch.cuda.Event] = deque()
        self._locked: dict[Region, tuple[int, Any]] = {}  # the address, and its mapping
        self._can_lock = True

    def start(self, make: Make, lease: Lease, slots: Slots) -> Any:
        with self.sending(lease) as send:
            batch = make(send)
        return batch, self._copies[-1][0]

    @contextmanager
    def working(self) -> Iterator[None]:
        with super().working(), torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    @contextmanager
    def sending(self, lease: Lease) -> Iterator[Send]:
        while self._copies and (len(self._copies) >= _MOST_COPIES or self._copies[0][0].query()):
            self._copies[0][0].synchronize()
            self._copies.popleft()

        def send(leaf: Any, _path: str = "") -> Any:
            if isinstance(leaf, torch.Tensor) and leaf.device == self.device:
                return leaf
            in_slot = isinstance(leaf, np.ndarray) and np.may_share_memory(leaf, lease.memory)
            if not isinstance(host := as_tensor(leaf), torch.Tensor):
                return host.copy() if in_slot else host
            # A copy from pageable memory would make the caller wait for the whole stream.
            if not (in_slot and lease.region in self._locked):
                host = host.cpu().pin_memory()
            return to_tensor(host, self.device, non_blocking=True)

        with self.working():
            self._lock(lease)
            yield send
            # The slot stays taken until the copy is done.
            self._copies.append((self._stream.record_event(), lease))

    def finish(self, started: Any) -> Any:
        batch, copied = started
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(copied)
        self._handovers.append(consumer.record_event())
        if len(self._handovers) > _MOST_AHEAD:
            self._handovers.popleft().synchronize()

        def hand_over(_: str, leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):  # or the side stream could reuse it while in use
                leaf.record_stream(consumer)
            return leaf

        return map_leaves(hand_over, batch)

    def _lock(self, lease: Lease) -> None:
        if lease.region in self._locked or not self._can_lock:
            return
        address = lease.memory.ctypes.data
        if not int(torch.cuda.cudart().cudaHostRegister(address, lease.region.size, 0)):
            self._locked[lease.region] = address, lease.memory.base
            return
        self._can_lock = False
        with suppress(RuntimeError):  # CUDA reports the failure once more, at the next launch
            torch.ones(1, device=self.device)
        warnings.warn("CUDA refused to page-lock batch memory; copying twice instead", stacklevel=2)

    @contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        generator = torch.cuda.default_generators[self.device.index]
        state = generator.get_state()
        try:
            generator.manual_seed(key)
            with super().seeded(key):
                yield
        finally:
            generator.set_state(state)

    def release(self) -> None:
        self._stream.synchronize()
        self._copies.clear()
        with torch.cuda.device(self.device):
            while self._locked:
                _, (address, _mapping) = self._locked.popitem()
                torch.cuda.cudart().cudaHostUnregister(address)
