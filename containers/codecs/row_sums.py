"""Running sums of bytes along a picture's rows, which undo PNG's filter to the left.

A plain running sum takes a step for each byte. On large pictures, NumPy's additions of whole arrays
are quicker, though each byte is then added several times.
"""

import imagecodecs
import numpy as np

_BLOCK = 32  # pixels; a power of two
_LEAST_SIDE, _LEAST_BYTES = 128, 1 << 16


def row_sums(cells: np.ndarray) -> np.ndarray:
    """Of `[height, width, bytes of a pixel]`, modulo 256, as `[height, bytes of a row]`."""
    height, width, pixel = cells.shape
    if min(height, width) < _LEAST_SIDE or cells.size < _LEAST_BYTES:
        return imagecodecs.delta_decode(cells, axis=1).reshape(height, -1)
    count, size = -(-width // _BLOCK), _BLOCK * pixel
    sums, spare = np.empty((2, height * (1 + count) * size), np.uint8)
    rows = sums.reshape(height, -1)
    rows[:, :size] = 0  # a block before each row keeps the one above out of its sums
    rows[:, size : size + width * pixel] = cells.reshape(height, -1)
    step = pixel
    while step < size:  # until each pixel has the sum of the block's length that ends with it
        np.add(sums[step:], sums[:-step], spare[step:])
        sums, spare, step = spare, sums, 2 * step
    # What is left is to add each block to the next, which is quick if each column lies together.
    block = np.dtype((np.void, size))
    columns = spare.view(block)[: count * height].reshape(count, height)
    columns[...] = sums.view(block).reshape(height, -1)[:, 1:].T
    before, *others = columns.view(np.uint8)
    for column in others:
        before = np.add(before, column, column)
    rows = sums.view(block)[: count * height].reshape(height, count)
    rows[...] = columns.T
    return rows.view(np.uint8)[:, : width * pixel]
