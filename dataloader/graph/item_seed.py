"""ItemSeed: the seed of the `rng` that a user's function gets for one item."""

import hashlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence


class ItemSeed(ISpawnableSeedSequence):
    """With it a generator is made several times faster than with NumPy's own SeedSequence."""

    def __init__(self, key: int) -> None:
        self._key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        word = np.dtype(dtype)
        data = hashlib.shake_128(self._key.to_bytes(8, "little")).digest(n_words * word.itemsize)
        return np.frombuffer(bytearray(data), word)

    @cached_property
    def _parent(self) -> SeedSequence:
        return SeedSequence(self._key)

    def spawn(self, n_children: int) -> Any:
        return self._parent.spawn(n_children)
