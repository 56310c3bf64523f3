"""Copies of pictures that are mirrored, or have their channels reversed.

NumPy copies such a view a pixel at a time, which takes longer than decoding it did.
"""

import numpy as np

_SMALLEST = 1 << 10  # pixels of a picture; for fewer, a call to OpenCV gains nothing


def copy_into(source: np.ndarray, out: np.ndarray) -> None:
    """`out[...] = source`. `out` is contiguous, apart from it, and of the same shape and dtype."""
    has_channels = source.ndim >= 3 and 1 < source.shape[-1] <= 4 and not source.dtype.hasobject
    if not has_channels or source.shape[-3] * source.shape[-2] < _SMALLEST:
        out[...] = source
        return
    size = source.itemsize
    pixel, steps = source.shape[-1] * size, source.strides[-2:]
    has_rows = abs(source.strides[-3]) >= source.shape[-2] * pixel  # OpenCV's may not overlap
    if steps == (pixel, size):
        out[...] = source
    elif steps == (-pixel, size) and has_rows:
        _mirror(source[..., ::-1, :].view(np.uint8), out.view(np.uint8))
    elif steps == (3, -1) and source.dtype == np.uint8 and pixel == 3 and has_rows:
        _reverse_channels(source[..., ::-1], out)
    else:
        for channel in range(source.shape[-1]):
            out[..., channel] = source[..., channel]


def reversed_colours(pictures: np.ndarray) -> np.ndarray:
    """A copy with red and blue swapped. Alpha stays as it is."""
    out = np.empty(pictures.shape, pictures.dtype)
    if pictures.shape[-1] == 3:
        copy_into(pictures[..., ::-1], out)
    else:
        out[...] = pictures
        out[..., 0], out[..., 2] = pictures[..., 2], pictures[..., 0]
    return out


def _mirror(source: np.ndarray, out: np.ndarray) -> None:
    import cv2

    for place in np.ndindex(source.shape[:-3]):
        cv2.flip(source[place], 1, out[place])


def _reverse_channels(source: np.ndarray, out: np.ndarray) -> None:
    import cv2

    for place in np.ndindex(source.shape[:-3]):
        cv2.cvtColor(source[place], cv2.COLOR_RGB2BGR, out[place])
