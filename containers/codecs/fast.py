"""The fast lossless codec: cheap reversible filters, then zstd. docs/packed.md specifies it.

The filters subtract neighbours eight bytes at a time, which is what makes undoing them fast.
"""

import sys
from importlib import import_module
from typing import Any

import imagecodecs
import numpy as np

SIGNATURE = b"F"

_PLANES, _ROWS, _GREEN, _LEFT = 1, 2, 4, 8
# With this added, a small negative difference does not borrow from the next byte.
_BIAS = np.uint64(0x8080808080808080)
_RUNNING_SUM = np.uint64(0x0101010101010101)  # as a factor, adds each byte to all later ones
# Matches are slow to decode and gain little on photographs, so they must save this much.
_WORTH_MATCHES = 0.9


def encode(array: np.ndarray) -> bytes:
    pixels = _as_bytes(np.ascontiguousarray(array))
    if array.dtype == np.uint8 and pixels.shape[2] >= 3:
        choices = [0, _PLANES | _ROWS | _GREEN, _PLANES | _ROWS | _GREEN | _LEFT]
    else:
        choices = [0, _ROWS, _PLANES, _PLANES | _ROWS, _PLANES | _ROWS | _LEFT]
    filtered = {steps: _filter(pixels, steps) for steps in choices}
    sizes = {steps: len(imagecodecs.zstd_encode(filtered[steps], 1)) for steps in choices}
    best = min(choices, key=sizes.__getitem__)
    frame = _compress(filtered[best], with_matches=False)
    if sizes[best] < _WORTH_MATCHES * len(frame):
        frame = _compress(filtered[best], with_matches=True)
    return SIGNATURE + bytes([best]) + frame


def _compress(data: bytes, with_matches: bool) -> bytes:
    """A zstd frame with long matches or next to none. No level of imagecodecs gives either."""
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    named = zstd.CompressionParameter
    if with_matches:  # each takes time to decode, so a deeper search for fewer of them pays
        options = {named.compression_level: 9, named.min_match: 6, named.search_log: 6}
    else:
        literal_mode = 1002  # ZSTD_c_literalCompressionMode; a long step would turn Huffman off
        options = {named.strategy: zstd.Strategy.fast, named.target_length: 1024, literal_mode: 1}
    return zstd.compress(data, options=options)


def decode(data: Any, out: np.ndarray) -> None:
    """`data` is any buffer. `out` is contiguous, with the shape and dtype of what was encoded."""
    steps, pixels = data[1], _as_bytes(out)
    height, width, depth = pixels.shape
    count, length = (depth * height, width) if steps & _PLANES else (height, width * depth)
    padded = length + (-length % 8 if steps & _ROWS else 0)
    in_place = padded == length and (depth == 1 or not steps & _PLANES)
    rows = pixels.reshape(count, length) if in_place else np.empty((count, padded), np.uint8)
    if steps > 15 or len(imagecodecs.zstd_decode(data[2:], out=rows.ravel().data)) != rows.size:
        raise ValueError("it does not hold an array of this size")
    if steps & _ROWS:
        words = rows.view("<u8")
        words -= _BIAS
        if steps & _LEFT:
            words *= _RUNNING_SUM
        if steps & _GREEN:
            planes = words.reshape(depth, -1)
            planes[0] += planes[1]
            planes[2] += planes[1]
        imagecodecs.delta_decode(words, axis=0, out=words)
    if in_place:
        return
    if steps & _PLANES and depth > 1:
        _interleave(list(rows.reshape(depth, height, padded)), pixels)
    else:
        pixels.reshape(count, length)[...] = rows[:, :length]


def _interleave(planes: list[np.ndarray], pixels: np.ndarray) -> None:
    import cv2

    if planes[0].shape == pixels.shape[:2]:
        cv2.merge(planes, pixels)
    else:  # with the padding cut off first, OpenCV goes row by row and takes far longer
        pixels[...] = cv2.merge(planes)[:, : pixels.shape[1]]


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """A view as rows, cells in a row, and bytes in a cell."""
    has_channels = array.ndim == 3 and array.itemsize == 1 and array.shape[2] <= 4
    depth = array.shape[2] if has_channels else array.itemsize
    return array.reshape(-1).view(np.uint8).reshape(len(array) if array.ndim > 1 else 1, -1, depth)


def _filter(pixels: np.ndarray, steps: int) -> bytes:
    height, width, depth = pixels.shape
    if steps & _PLANES:
        rows = pixels.transpose(2, 0, 1).reshape(depth * height, width)
    else:
        rows = pixels.reshape(height, width * depth)
    if not steps & _ROWS:
        return rows.tobytes()
    words = np.ascontiguousarray(np.pad(rows, [(0, 0), (0, -rows.shape[1] % 8)])).view("<u8")
    words = np.diff(words, axis=0, prepend=np.uint64(0))
    if steps & _GREEN:
        planes = words.reshape(depth, -1)
        planes[0:3:2] -= planes[1]
    if steps & _LEFT:
        words -= words << 8
    return (words + _BIAS).tobytes()
