"""Keyed hashes and permutations on index arrays.

Saved positions refer to the orders made here, so their results must never change.
"""

import hashlib
from typing import Any

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15


def _scramble(x: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def mix(*parts: int | np.ndarray) -> np.ndarray:
    """A 64-bit hash of the parts in order, element by element."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        word = part.astype(np.uint64) if isinstance(part, np.ndarray) else part % 2**64
        state = _scramble((state ^ word) + _GOLDEN)
    return state


def below(limit: int, *parts: int | np.ndarray) -> np.ndarray:
    """A number from 0 to `limit` - 1 that the parts decide."""
    return (mix(*parts) % limit).astype(np.int64)


def permute(positions: np.ndarray, size: int | np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where the permutation of `range(size)` with the given key sends each position.

    A Feistel network turns the cells of a grid that just covers `size`; a result beyond `size`
    is turned again. It needs no memory, and `size` and `keys` may differ by element.
    """
    sizes = np.broadcast_to(size, positions.shape).astype(np.uint64)
    keys = np.broadcast_to(keys, positions.shape)
    width = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    height = (sizes + width - 1) // width
    # A tiny grid mixes slowly.
    rounds = 24 if isinstance(size, int) and size < 256 else 8
    cells = positions.astype(np.uint64)
    todo = np.arange(len(cells))
    while todo.size:
        key, columns, lines = keys[todo], width[todo], height[todo]
        y, x = np.divmod(cells[todo], columns)
        for number in range(rounds):
            shift = _scramble(key + (y + (number << 40)) * _GOLDEN) >> 1
            x, y, columns, lines = y, (x + shift) % columns, lines, columns
        cells[todo] = y * columns + x
        todo = todo[cells[todo] >= sizes[todo]]
    return cells.astype(np.int64)


def digest(*values: Any) -> str:
    """A short name for integer arrays or text, the same on every machine."""
    hasher = hashlib.sha256()
    for value in values:
        data = value.encode() if isinstance(value, str) else np.asarray(value, "<i8").tobytes()
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:12]
