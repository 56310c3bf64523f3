"""Moving pixels, and intrinsics with them. Pixel centres lie at whole numbers, as in OpenCV."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from containers import arguments

Size = tuple[int, int]  # height, width


class Move(NamedTuple):
    """A point (x, y) goes to (x * scale_x + shift_x, y * scale_y + shift_y)."""

    scale_x: float = 1
    scale_y: float = 1
    shift_x: float = 0
    shift_y: float = 0

    @classmethod
    def resizing(cls, old: tuple[int, ...], new: Size) -> "Move":
        scale_y, scale_x = new[0] / old[0], new[1] / old[1]
        return cls(scale_x, scale_y, (scale_x - 1) / 2, (scale_y - 1) / 2)

    def apply(self, intrinsics: np.ndarray, is_matrix: bool) -> np.ndarray:
        """To matrices in the last two axes, or to (fx, fy, cx, cy) in the last."""
        moved = intrinsics.astype(np.float64)
        for axis, (scale, shift) in enumerate([self[0::2], self[1::2]]):
            if is_matrix:
                moved[..., axis, :] = moved[..., axis, :] * scale + moved[..., 2, :] * shift
            else:
                moved[..., axis::2] = moved[..., axis::2] * scale + (0, shift)
        return moved.astype(intrinsics_dtype(intrinsics.dtype))


def intrinsics_dtype(stored: np.dtype) -> np.dtype:
    return stored if stored.kind == "f" else np.dtype(np.float32)


def common_move(key: str, described: list[str], moves: Mapping[str, Move]) -> Move:
    """The move of the pictures that the intrinsics under `key` may describe."""
    distinct = {moves.get(picture, Move()): picture for picture in described}
    if len(distinct) > 1:
        first, second, *_ = distinct.values()
        raise ValueError(
            f"{key!r} may describe {first!r} or {second!r}, which move differently. Name it after "
            "its camera, treat those pictures alike, or leave it out"
        )
    return next(iter(distinct))


def size_of(name: str, value: Any) -> Size:
    """From one side, or from (height, width)."""
    sides = [value, value] if np.ndim(value) == 0 else list(value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be a number or (height, width), got {value!r}")
    return arguments.integer(name, sides[0], 1), arguments.integer(name, sides[1], 1)


def resize(picture: np.ndarray, out: np.ndarray, blends: bool) -> None:
    """Fill `out`. Unless it `blends`, each pixel is a copy of the nearest one."""
    (height, width), (rows, columns) = picture.shape[:2], out.shape[:2]
    if not blends:
        nearest_rows = (2 * np.arange(rows) + 1) * height // (2 * rows)
        nearest_columns = (2 * np.arange(columns) + 1) * width // (2 * columns)
        out[...] = picture.take(nearest_rows, 0).take(nearest_columns, 1)
        return
    import cv2

    method = cv2.INTER_AREA if rows < height or columns < width else cv2.INTER_LINEAR
    source = picture.astype(np.float32) if picture.dtype == np.float16 else picture
    out[...] = cv2.resize(source, (columns, rows), interpolation=method).reshape(out.shape)
