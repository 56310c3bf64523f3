"""Moving pixels, and intrinsics with them. Pixel centres lie at whole numbers, as in OpenCV."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from containers import arguments, leaves
from containers.imaging import kinds

Size = tuple[int, int]  # height, width


class Move(NamedTuple):
    """A point (x, y) goes to (x * scale_x + shift_x, y * scale_y + shift_y)."""

    scale_x: Any = 1
    scale_y: Any = 1
    shift_x: Any = 0
    shift_y: Any = 0

    @classmethod
    def resizing(cls, old: tuple[int, ...], new: Size) -> "Move":
        scale_y, scale_x = new[0] / old[0], new[1] / old[1]
        return cls(scale_x, scale_y, (scale_x - 1) / 2, (scale_y - 1) / 2)

    def apply(self, intrinsics: Any, axes: int) -> Any:
        """To an array or tensor with `axes` leading axes, over which the move may vary."""
        lead, size = intrinsics.shape[:axes], math.prod(intrinsics.shape[axes:])
        is_double = leaves.dtype_of(intrinsics) == np.float64
        moved = leaves.astype(intrinsics, np.float64 if is_double else np.float32)
        moved = moved.reshape(*lead, *kinds.INTRINSICS_SHAPES[size])
        for axis, pair in enumerate([self[0::2], self[1::2]]):
            scale, shift = (leaves.like(np.asarray(each)[..., None], moved) for each in pair)
            if size == 4:
                moved[..., axis::2] *= scale
                # Those of an absent camera are zeros, and stay so, as in a matrix.
                moved[..., axis + 2 : axis + 3] += shift * (moved[..., axis : axis + 1] != 0)
            else:
                moved[..., axis, :] = moved[..., axis, :] * scale + moved[..., 2, :] * shift
        return moved.reshape(intrinsics.shape)


def intrinsics_dtype(stored: np.dtype) -> np.dtype:
    return stored if stored == np.float64 else np.dtype(np.float32)


def common_move(key: str, described: list[str], moves: Mapping[str, Move]) -> Move:
    """The move of the pictures that the intrinsics under `key` may describe."""
    first, *others = described
    move = moves.get(first, Move())
    for other in others:
        if any(np.any(a != b) for a, b in zip(move, moves.get(other, Move()), strict=True)):
            raise ValueError(
                f"{key!r} may describe {first!r} or {other!r}, which move differently. Name it "
                "after its camera, treat those pictures alike, or leave it out"
            )
    return move


def size_of(name: str, value: Any) -> Size:
    """From one side, or from (height, width)."""
    sides = [value, value] if np.ndim(value) == 0 else list(value)
    if len(sides) != 2 or isinstance(value, str):
        raise ValueError(f"{name} must be a number or [height, width], got {value!r}")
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

    result = picture.astype(np.float32) if picture.dtype == np.float16 else picture
    # In two steps, since OpenCV stops averaging as soon as either side grows.
    if rows < height or columns < width:
        shrunk = min(columns, width), min(rows, height)
        result = cv2.resize(result, shrunk, interpolation=cv2.INTER_AREA)
    if rows > height or columns > width:
        result = cv2.resize(result, (columns, rows), interpolation=cv2.INTER_LINEAR)
    out[...] = result.reshape(out.shape)
