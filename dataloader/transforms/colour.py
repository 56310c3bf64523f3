"""Transforms of values and of layout."""

from __future__ import annotations  # or np.random would be imported by every worker

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from containers import arguments, leaves
from containers.imaging import kinds
from containers.imaging.copying import reversed_colours
from containers.keys import Patterns
from dataloader.transforms.base import PictureTransform, RandomTransform
from dataloader.transforms.doubts import warn_if_lost_as_floats
from dataloader.transforms.scene import Scene

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ, _LUMA = np.linalg.inv(_TO_YIQ), np.diag([1.0, 0, 0])


def _colours(scene: Scene, user: str) -> list[str]:
    """Of pictures that were named, any with three channels; grey ones count too."""
    found = [
        key
        for key in scene.pictures
        if kinds.is_colour(key, field := scene.schema[key])
        or (field.shape[2:] == (3,) and key in scene.named)
    ]
    if not found:
        raise ValueError(f"{user} found no colour among {', '.join(scene.pictures)}; name its keys")
    return found


class ColorJitter(RandomTransform):
    """The first three scale by a factor from 1 - x to 1 + x; hue turns by up to x of a circle."""

    _needs_colours = True

    def __init__(
        self,
        brightness: float = 0,
        contrast: float = 0,
        saturation: float = 0,
        hue: float = 0,
        *,
        per: str | Iterable[str] = "window",
        keys: Patterns | None = None,
    ) -> None:
        super().__init__(per, keys)
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        reaches = [arguments.between(name, value, 0, 1) for name, value in factors.items()]
        self._reaches = np.array([*reaches, arguments.between("hue", hue, 0, 0.5)])[:, None, None]

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        draws = self._draws(scene, rng, 4)
        for key in _colours(scene, "ColorJitter"):
            stack = scene[key] if scene[key].ndim == 5 else scene[key][..., None]
            matrix, grey = _jitter((2 * draws[key] - 1) * self._reaches, stack.shape[-1])
            scene[key] = scene.quickly(_mix, stack, matrix, grey).reshape(scene[key].shape)


def _jitter(changes: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """All four as `matrix @ pixel + grey @ the frame's mean pixel`. Alpha stays as it is."""
    (brightness, contrast, saturation), angle = (
        1 + changes[:3, ..., None, None],
        2 * np.pi * changes[3],
    )
    turn = np.zeros((*angle.shape, 3, 3))
    turn[..., 1, 1] = turn[..., 2, 2] = np.cos(angle)
    turn[..., 1, 2], turn[..., 2, 1] = np.sin(angle), -np.sin(angle)
    tint = _FROM_YIQ @ (_LUMA + saturation * turn) @ _TO_YIQ
    count = 3 if channels >= 3 else 1
    matrix = np.tile(np.eye(channels), (*angle.shape, 1, 1))
    grey = np.zeros_like(matrix)
    matrix[..., :count, :count] = brightness * contrast * (tint if count == 3 else 1)
    grey[..., :count, :count] = brightness * (1 - contrast) * (_TO_YIQ[0] if count == 3 else 1)
    return matrix, grey


def _mix(stack: Any, matrix: np.ndarray, grey: np.ndarray) -> Any:
    return (_mix_tensor if leaves.is_tensor(stack) else _mix_array)(stack, matrix, grey)


def _mix_array(stack: np.ndarray, matrix: np.ndarray, grey: np.ndarray) -> np.ndarray:
    import cv2

    out, (rows, times, *_, channels) = np.empty(stack.shape, stack.dtype), stack.shape
    affine = np.empty((channels, channels + 1))
    dtype = np.float32 if stack.dtype == np.float16 else stack.dtype
    for row, time in itertools.product(range(rows), range(times)):
        # OpenCV rounds a view with gaps differently.
        frame, draw = np.ascontiguousarray(stack[row, time], dtype), (row, time % matrix.shape[1])
        affine[:, :-1], affine[:, -1] = matrix[draw], grey[draw] @ cv2.mean(frame)[:channels]
        out[row, time] = cv2.transform(frame, affine).reshape(frame.shape)  # which rounds and clips
    return out


def _mix_tensor(stack: Any, matrix: np.ndarray, grey: np.ndarray) -> Any:
    pixels = leaves.astype(stack, np.float32).flatten(2, 3)
    mixed = _product(matrix, pixels).add_(_product(grey, pixels.mean(2, keepdim=True)))
    if not stack.is_floating_point():
        mixed = mixed.round_().clamp_(0, np.iinfo(leaves.dtype_of(stack)).max)
    return mixed.to(stack.dtype)


def _product(matrix: np.ndarray, pixels: Any) -> Any:
    """Not by `@`, which autocast and TF32 would round coarsely."""
    columns = leaves.like(matrix[:, :, None], pixels)
    total = pixels[..., :1] * columns[..., 0]
    for channel in range(1, pixels.shape[-1]):
        total.addcmul_(pixels[..., channel, None], columns[..., channel])
    return total


class ReverseChannels(PictureTransform):
    """RGB to BGR, or back."""

    _needs_colours = True

    def __init__(self, *, keys: Patterns | None = None) -> None:
        super().__init__(keys)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        for key in _colours(scene, "ReverseChannels"):
            if (channels := scene.schema[key].shape[2:]) >= (3,):
                scene.move(key, _reversed, channels[0])


def _reversed(stack: Any, channels: int) -> Any:
    if not leaves.is_tensor(stack):
        return reversed_colours(stack)
    return stack.flip(-1) if channels == 3 else stack[..., [2, 1, 0, 3]]


class ChannelsFirst(PictureTransform):
    """`[H, W, C]` to `[C, H, W]`, as a view. Pictures without channels stay as they are."""

    def __init__(self, *, keys: Patterns | None = None) -> None:
        super().__init__(keys)

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        for key in scene.pictures:
            if (stack := scene[key]).ndim == 5:
                scene[key] = stack.swapaxes(3, 4).swapaxes(2, 3)


class ToFloat(PictureTransform):
    """Colour to float32, from 0 to 1, and then to (x - mean) / std.

    Floats are stored both up to 1 and up to 255 and no dtype tells which, so they need `float_max`.
    Depth is converted only with a `depth_scale`, such as 0.001 for millimetres to metres.
    """

    def __init__(
        self,
        mean: Any = 0,
        std: Any = 1,
        *,
        float_max: float | None = None,
        depth_scale: float | None = None,
        keys: Patterns | None = None,
    ) -> None:
        super().__init__(keys)
        self._mean, self._std = np.asarray(mean, float), np.asarray(std, float)
        if max(self._mean.ndim, self._std.ndim) > 1 or not (self._std > 0).all():
            raise ValueError("mean and std must each be a number or one a channel, and std above 0")
        self._float_max = None if float_max is None else arguments.rate("float_max", float_max)
        self._depth_scale = (
            None if depth_scale is None else arguments.rate("depth_scale", depth_scale)
        )

    def _change(self, scene: Scene, rng: np.random.Generator | None) -> None:
        depths = [key for key in scene.pictures if kinds.is_depth(key) and self._depth_scale]
        for key in depths:
            scene[key] = leaves.astype(scene[key], np.float32) * self._depth_scale
        colours = [
            k for k in scene.pictures if kinds.is_colour(k, scene.schema[k]) or k in scene.named
        ]
        if not (colours or depths):
            raise ValueError(
                f"ToFloat found no colour among {', '.join(scene.pictures)}; name its keys"
            )
        colours = [key for key in colours if key not in depths]
        if self._followers:
            warn_if_lost_as_floats(scene.facts, tuple(colours), self._followers.need_colours)
        for key in colours:
            field = scene.schema[key]
            if {self._mean.size, self._std.size} - {1, *field.shape[2:]}:
                raise ValueError(
                    f"mean and std do not fit the channels of {key!r}, which is {field}"
                )
            values = leaves.astype(scene[key], np.float32)
            values /= self._white(key, field.dtype)
            if self._mean.any() or (self._std != 1).any():
                # For a whole row, or NumPy would work on one pixel at a time.
                row = np.ones(field.shape[1:])
                values -= leaves.like(self._mean * row, values)
                values /= leaves.like(self._std * row, values)
            scene[key] = values

    def _white(self, key: str, dtype: np.dtype) -> float:
        if kinds.is_depth(key):
            raise ValueError(f"{key!r} is depth: give ToFloat a depth_scale, such as 0.001")
        if dtype.kind != "f":
            return 1 if dtype.kind == "b" else np.iinfo(dtype).max
        if self._float_max is None:
            raise ValueError(
                f"{key!r} is {dtype} already, so its range is unknown: give ToFloat float_max=255 "
                "or float_max=1, whichever is white"
            )
        return self._float_max
