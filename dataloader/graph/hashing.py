"""Keyed hashes and permutations on index arrays.

Saved positions refer to the orders made here, so their results must never change.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_FREE_LINES = 512  # tables of so many lines cost no more than NumPy's calls for hashing one cell

_Turn = Callable[[np.ndarray, slice | np.ndarray], np.ndarray]  # cells, and which elements they are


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
    if not len(positions):
        return positions
    keys = np.broadcast_to(keys, positions.shape)
    # A tiny grid mixes slowly.
    rounds = 24 if isinstance(size, int) and size < 256 else 8
    turn = _by_tables(size, keys, rounds) or _by_hashing(size, keys, rounds)
    cells = turn(positions, slice(None))
    while (todo := np.flatnonzero(cells >= size)).size:
        cells[todo] = turn(cells[todo], todo)
    return cells


def _grid(size: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.array(size, np.uint64, ndmin=1)
    width = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    return width, (sizes + width - 1) // width


def _shift(key: np.ndarray, line: np.ndarray, number: int | np.ndarray) -> np.ndarray:
    """How far round `number` turns a line."""
    return _scramble(key + (line + (number << 40)) * _GOLDEN) >> 1


def _by_hashing(size: int | np.ndarray, keys: np.ndarray, rounds: int) -> _Turn:
    width, height = (np.broadcast_to(side, keys.shape) for side in _grid(size))

    def turn(cells: np.ndarray, which: slice | np.ndarray) -> np.ndarray:
        key, columns, lines = keys[which], width[which], height[which]
        y, x = np.divmod(cells.astype(np.uint64), columns)
        for number in range(rounds):
            x, y, columns, lines = y, (x + _shift(key, y, number)) % columns, lines, columns
        return (y * columns + x).astype(np.int64)

    return turn


def _by_tables(size: int | np.ndarray, keys: np.ndarray, rounds: int) -> _Turn | None:
    """The same turn with each line hashed once, if there are not many more lines than cells."""
    if not isinstance(size, int):
        return None
    width, height = (int(side[0]) for side in _grid(size))
    is_new = np.concatenate([[True], keys[1:] != keys[:-1]])
    if len(distinct := keys[is_new]) * width > len(keys) + _FREE_LINES:
        return None
    lines, numbers = np.arange(width, dtype=np.uint64), np.arange(rounds, dtype=np.uint64)
    sides = np.array([width, height] * (rounds // 2), np.uint64)
    tables = _shift(distinct[:, None], lines, numbers[:, None, None]) % sides[:, None, None]
    firsts = (is_new.cumsum() - 1) * width
    wraps = [np.arange(2 * side) % side for side in (width, height)] * (rounds // 2)

    def turn(cells: np.ndarray, which: slice | np.ndarray) -> np.ndarray:
        first, (y, x) = firsts[which], np.divmod(cells, width)
        for shifts, wrap in zip(tables.view(np.int64), wraps, strict=True):
            x, y = y, wrap.take(x + shifts.take(first + y))
        return y * width + x

    return turn


def digest(*values: Any) -> str:
    """A short name for integer arrays or text, the same on every machine."""
    hasher = hashlib.sha256()
    for value in values:
        data = value.encode() if isinstance(value, str) else np.asarray(value, "<i8").tobytes()
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:12]
