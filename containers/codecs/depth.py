"""Float depth: a 4-channel PNG in which the bytes of a pixel are one little-endian float32."""

import numpy as np


def is_packed(pixels: np.ndarray) -> bool:
    return pixels.dtype == np.uint8 and pixels.ndim == 3 and pixels.shape[2] == 4


def unpack(rgba: np.ndarray, blue_first: bool = True) -> np.ndarray:
    """`[H, W, 4]` uint8 in RGBA order to `[H, W]` float32. OpenCV writes blue first."""
    if not is_packed(rgba):
        raise ValueError(
            f"float depth needs 4 channels of uint8, got {rgba.dtype}{list(rgba.shape)}"
        )
    ordered = rgba.copy()
    if blue_first:
        ordered[..., 0], ordered[..., 2] = rgba[..., 2], rgba[..., 0]
    return ordered.view("<f4")[..., 0]
