"""Page-locked slots, from which a copy to the device needs nothing more of the host."""

import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from dataloader.runtime.arena import Region
from dataloader.runtime.slots import Lease

_MOST_COPIES = 2  # in flight at once; each holds a slot


class LockedSlots:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copies: deque[tuple[torch.cuda.Event, Lease]] = deque()
        self._locked: dict[Region, tuple[int, Any]] = {}  # the address, and its mapping
        self._can_lock = True

    @property
    def last_copy(self) -> torch.cuda.Event:
        return self._copies[-1][0]

    @contextmanager
    def copying(self, lease: Lease, stream: torch.cuda.Stream) -> Iterator[bool]:
        """Tells whether the slot is locked. It stays taken until the stream has got this far."""
        while self._copies and (len(self._copies) >= _MOST_COPIES or self._copies[0][0].query()):
            self._copies[0][0].synchronize()
            self._copies.popleft()
        if self._can_lock and lease.region not in self._locked:
            self._lock(lease)
        yield lease.region in self._locked
        self._copies.append((stream.record_event(), lease))

    def _lock(self, lease: Lease) -> None:
        address = lease.memory.ctypes.data
        if not int(torch.cuda.cudart().cudaHostRegister(address, lease.region.size, 0)):
            self._locked[lease.region] = address, lease.memory.base
            return
        self._can_lock = False
        with suppress(RuntimeError):  # CUDA reports the failure once more, at the next launch
            torch.ones(1, device=self._device)
        warnings.warn("CUDA refused to page-lock batch memory; copying twice instead", stacklevel=2)

    def release(self) -> None:
        """Once the device is done with them."""
        self._copies.clear()
        with torch.cuda.device(self._device):
            while self._locked:
                _, (address, _mapping) = self._locked.popitem()
                torch.cuda.cudart().cudaHostUnregister(address)
