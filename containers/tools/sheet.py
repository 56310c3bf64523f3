"""A labelled contact sheet: a row of pictures or a plot per key, with time running rightwards."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from containers.schema import Field, byte_size, is_numeric
from containers.store import FormatStore

_TILE, _GAP, _LINE, _PLOT_HEIGHT, _MARGIN = 168, 4, 20, 84, 64
_MOST_CURVES, _MOST_PLOTTED_FRAMES, _SMALLEST_SIDE = 32, 2000, 8
_MOST_PLOTTED_BYTES = 32 << 20  # of one key
_INK, _FAINT = (25, 25, 25), (130, 130, 130)
_COLOURS = ["#1f77b4", "#e6700b", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#d650ae", "#0fa8b8"]


class Clip(NamedTuple):
    title: str
    frames: np.ndarray  # in the store
    first: int  # the store's number of frame 0 of their sequence


def draw(store: FormatStore, clips: Sequence[Clip], keys: list[str], columns: int) -> Image.Image:
    painter = _Painter(min(columns, max(len(clip.frames) for clip in clips)))
    strips = [strip for clip in clips for strip in painter.strips(store, clip, keys)]
    sheet = Image.new("RGB", (painter.width, sum(s.height for s in strips) + _GAP), "white")
    tops = itertools.accumulate((strip.height for strip in strips), initial=0)
    for strip, top in zip(strips, tops, strict=False):
        sheet.paste(strip, (0, top))
    return sheet


def _is_picture(field: Field) -> bool:
    shape = (*field.shape[1:], field.shape[0]) if _is_planar(field.shape) else field.shape
    has_channels = len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)
    return is_numeric(field) and has_channels and min(shape[:2]) >= _SMALLEST_SIDE


def _is_planar(shape: tuple[int, ...]) -> bool:
    """Channels first."""
    return len(shape) == 3 and shape[0] <= 4 < shape[2]


def _read(store: FormatStore, frames: np.ndarray, key: str) -> np.ndarray:
    return store.read(frames, [key]).flatten()[key]


def _spread(frames: np.ndarray, most: int) -> np.ndarray:
    return frames[np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int)]


class _Painter:
    def __init__(self, columns: int) -> None:
        self._columns = columns
        self.width = _MARGIN + max(columns, 4) * (_TILE + _GAP)
        self._font = ImageFont.load_default(13)

    def strips(self, store: FormatStore, clip: Clip, keys: list[str]) -> Iterator[Image.Image]:
        pictured = [key for key in keys if _is_picture(store.schema[key])]
        shown = _spread(clip.frames, self._columns)
        yield self._text(clip.title, "white", _INK)
        for key in pictured:
            stack = _read(store, shown, key)
            tiles, scale = _to_rgb(
                np.moveaxis(stack, 1, 3) if _is_planar(stack.shape[1:]) else stack
            )
            yield self._text(f"{key}   {store.schema[key]}   {scale}")
            yield self._row(tiles, shown - clip.first)
        for key in (key for key in keys if key not in pictured):
            field = store.schema[key]
            fitting = _MOST_PLOTTED_BYTES // (byte_size(field) + 1) + 2
            plotted = _spread(clip.frames, min(_MOST_PLOTTED_FRAMES, fitting))
            values = _read(store, plotted, key)
            if not is_numeric(field):
                texts = dict.fromkeys(map(repr, values.tolist()))
                yield self._text(f"{key}   {field}   {', '.join(texts):.300}")
            elif (count := math.prod(field.shape)) > 0:
                cut = f"first {_MOST_CURVES} of {count} values" if count > _MOST_CURVES else ""
                yield self._text(f"{key}   {field}   {cut}")
                curves = values.reshape(len(values), count)[:, :_MOST_CURVES].real.astype(float)
                yield self._plot(curves, plotted - clip.first)

    def _canvas(
        self, height: int, colour: object = "white"
    ) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        strip = Image.new("RGB", (self.width, height), colour)  # type: ignore[arg-type]
        return strip, ImageDraw.Draw(strip)

    def _text(self, text: str, ink: object = _INK, paper: object = "white") -> Image.Image:
        strip, pen = self._canvas(_LINE + _GAP, paper)
        pen.text((_GAP, _GAP), text.replace("\n", " "), ink, self._font)  # type: ignore[arg-type]
        return strip

    def _row(self, tiles: np.ndarray, numbers: np.ndarray) -> Image.Image:
        scale = _TILE / max(tiles.shape[1:3])
        size = max(round(tiles.shape[2] * scale), 1), max(round(tiles.shape[1] * scale), 1)
        resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
        strip, pen = self._canvas(size[1] + _LINE)
        for column, (tile, number) in enumerate(zip(tiles, numbers, strict=True)):
            left = _MARGIN + column * (_TILE + _GAP)
            strip.paste(Image.fromarray(tile).resize(size, resampling), (left, 0))
            pen.text((left, size[1] + 1), f"frame {number}", _FAINT, self._font)
        return strip

    def _plot(self, curves: np.ndarray, numbers: np.ndarray) -> Image.Image:
        strip, pen = self._canvas(_PLOT_HEIGHT + _LINE)
        left, right, bottom = _MARGIN, self.width - _GAP - 1, _PLOT_HEIGHT - 1
        low, high = _bounds(curves[np.isfinite(curves)])
        pen.rectangle((left, 0, right, bottom), outline=(215, 215, 215))
        xs = np.linspace(left + 3, right - 3, len(curves))
        heights = bottom - 3 - _fraction(curves, low, high) * (bottom - 6)
        for ys, colour in zip(heights.T, itertools.cycle(_COLOURS), strict=False):
            # A curve has a hole where it has no finite value.
            points = zip(xs.tolist(), ys.tolist(), strict=True)
            for is_finite, run in itertools.groupby(points, lambda point: math.isfinite(point[1])):
                if is_finite and len(line := list(run)) > 1:
                    pen.line(line, colour, 2)
                elif is_finite:
                    pen.circle(line[0], 2, colour)
        for place, label, anchor in [
            ((left - _GAP, 0), f"{high:.3g}", "ra"),
            ((left - _GAP, bottom), f"{low:.3g}", "rs"),
            ((left, bottom + 2), f"frame {numbers[0]}", "la"),
            ((right, bottom + 2), f"frame {numbers[-1]}", "ra"),
        ]:
            pen.text(place, label, _FAINT, self._font, anchor)
        return strip


def _bounds(values: np.ndarray) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def _fraction(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 at `low` and 1 at `high`; a constant lies in the middle."""
    return (values - low) / (high - low) if high > low else values - low + 0.5


def _to_rgb(stack: np.ndarray) -> tuple[np.ndarray, str]:
    """`[n, H, W, 3]` uint8 on one scale for all frames, and that scale in words."""
    if stack.ndim == 4 and stack.shape[3] >= 3:
        if stack.dtype == np.uint8:
            return stack[..., :3], ""
        values = np.nan_to_num(stack[..., :3].real.astype(float), posinf=0, neginf=0)
        low, high = _bounds(values)
        pixels = (_fraction(values, low, high) * 255).astype(np.uint8)
        return pixels, f"black {low:.5g} to white {high:.5g}"
    values = (stack if stack.ndim == 3 else stack[..., 0]).real.astype(float)
    # Sensors write 0 where they have no depth.
    is_valid = np.isfinite(values) & (values != 0)
    low, high = _bounds(values[is_valid])
    levels = (_fraction(np.where(is_valid, values, low), low, high) * 230 + 20).astype(np.uint8)
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 3)
    pixels = palette[levels][..., ::-1] * is_valid[..., None]
    return pixels, f"blue {low:.5g} to red {high:.5g}; black is 0 or not finite"
