"""Reused batch memory. A slot is taken for as long as any view of it lives."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dataloader.runtime.arena import Arena, Region
from dataloader.runtime.heirs import Heirs

# Batches that the user may hold before later ones are copied out of their slots.
KEPT_BATCHES = 4


class Lease(NamedTuple):
    region: Region
    memory: np.ndarray  # the root of all views; the slot is free again once it is gone


class Slots:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._roots: dict[Region, Callable[[], np.ndarray | None]] = {}
        self._lent: set[Region] = set()
        self._heirs = Heirs(self._kept_memory)

    def lease(self, size: int) -> Lease:
        """Never blocks: with no slot free, there is one more."""
        self._heirs.release_ended()
        free = (r for r, root in self._roots.items() if r.size >= size and root() is None)
        region = next(free, None) or self._arena.allocate(size)
        memory = self._arena.view(region)
        self._roots[region] = weakref.ref(memory)
        self._lent.discard(region)
        return Lease(region, memory)

    def lend(self, lease: Lease) -> bool:
        """Whether the user may have views of this slot, or must get a copy."""
        if lease.region in self._lent:
            return True
        self._lent = {region for region in self._lent if self._roots[region]() is not None}
        if len(self._lent) >= KEPT_BATCHES:
            return False
        self._lent.add(lease.region)
        return True

    def kept(self) -> list[Region]:
        """The slots of which the user still has views."""
        return [region for region in self._lent if self._roots[region]() is not None]

    def _kept_memory(self) -> list[np.ndarray]:
        roots = (self._roots[region]() for region in list(self._lent))
        return [root for root in roots if root is not None]
