"""The strips of a contact sheet: lines of text, rows of pictures and plots."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_TILE, _GAP, _LINE, _PLOT_HEIGHT, _MARGIN = 168, 4, 20, 84, 64
_INK, _FAINT = (25, 25, 25), (130, 130, 130)
_COLOURS = ["#1f77b4", "#e6700b", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#d650ae", "#0fa8b8"]


class Painter:
    def __init__(self, columns: int) -> None:
        self.columns, self._width = columns, _MARGIN + max(columns, 4) * (_TILE + _GAP)
        self._font = ImageFont.load_default(13)

    def joined(self, strips: Sequence[Image.Image]) -> Image.Image:
        sheet = Image.new("RGB", (self._width, sum(s.height for s in strips) + _GAP), "white")
        tops = itertools.accumulate((strip.height for strip in strips), initial=0)
        for strip, top in zip(strips, tops, strict=False):
            sheet.paste(strip, (0, top))
        return sheet

    def _canvas(
        self, height: int, colour: Any = "white"
    ) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        strip = Image.new("RGB", (self._width, height), colour)
        return strip, ImageDraw.Draw(strip)

    def title(self, text: str) -> Image.Image:
        return self._text(text, "white", _INK)

    def caption(self, *parts: object) -> Image.Image:
        return self._text("   ".join(filter(None, map(str, parts))), _INK, "white")

    def _text(self, text: str, ink: Any, paper: Any) -> Image.Image:
        strip, pen = self._canvas(_LINE + _GAP, paper)
        # Pillow's own font draws every letter outside ASCII as the same box.
        plain = text.replace("\n", " ").encode("ascii", "backslashreplace").decode()
        pen.text((_GAP, _GAP), plain, ink, self._font)
        return strip

    def row(self, tiles: np.ndarray, labels: Sequence[str]) -> Image.Image:
        scale = _TILE / max(tiles.shape[1:3])
        size = max(round(tiles.shape[2] * scale), 1), max(round(tiles.shape[1] * scale), 1)
        resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
        strip, pen = self._canvas(size[1] + _LINE)
        for column, (tile, label) in enumerate(zip(tiles, labels, strict=True)):
            left = _MARGIN + column * (_TILE + _GAP)
            strip.paste(Image.fromarray(tile).resize(size, resampling), (left, 0))
            pen.text((left, size[1] + 1), label, _FAINT, self._font)
        return strip

    def plot(self, curves: np.ndarray, first: int, last: int) -> Image.Image:
        """Of these frames. A curve has a hole where it is NaN."""
        strip, pen = self._canvas(_PLOT_HEIGHT + _LINE)
        left, right, bottom = _MARGIN, self._width - _GAP - 1, _PLOT_HEIGHT - 1
        pen.rectangle((left, 0, right, bottom), outline=(215, 215, 215))
        pen.text((left, bottom + 2), f"frame {first}", _FAINT, self._font, "la")
        pen.text((right, bottom + 2), f"frame {last}", _FAINT, self._font, "ra")
        if np.isnan(curves).all():
            return strip
        low, high = _bounds(curves := _envelope(curves, right - left))
        pen.text((left - _GAP, 0), f"{high:.3g}", _FAINT, self._font, "ra")
        pen.text((left - _GAP, bottom), f"{low:.3g}", _FAINT, self._font, "rs")
        xs = np.linspace(left + 3, right - 3, len(curves))
        heights = bottom - 3 - _fraction(curves, low, high) * (bottom - 6)
        for ys, colour in zip(heights.T, itertools.cycle(_COLOURS), strict=False):
            points = zip(xs.tolist(), ys.tolist(), strict=True)
            for is_number, run in itertools.groupby(points, lambda point: not math.isnan(point[1])):
                if is_number and len(line := list(run)) > 1:
                    pen.line(line, colour, 2)
                elif is_number:
                    pen.circle(line[0], 2, colour)
        return strip


def _envelope(curves: np.ndarray, columns: int) -> np.ndarray:
    """With more frames than there is room for, the extremes of each column, so no spike is lost."""
    if len(curves) <= 2 * columns:
        return curves
    starts = np.arange(columns) * len(curves) // columns
    extremes = [np.fmin.reduceat(curves, starts), np.fmax.reduceat(curves, starts)]
    return np.stack(extremes, axis=1).reshape(2 * columns, -1)


def _bounds(values: np.ndarray) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def _fraction(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 at `low` and 1 at `high`; a constant lies in the middle. Halves cannot overflow."""
    return (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else values - low + 0.5


def range_in_words(values: np.ndarray, ends: str = "from {} to {}", one: str = "all {}") -> str:
    """Without NaN, and with enough digits to tell the ends apart."""
    if np.isnan(values).all():
        return ""
    low, high = _bounds(values)
    digits = next((n for n in range(3, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 3) + 2
    return (ends if high > low else one).format(f"{low:.{digits}g}", f"{high:.{digits}g}")


def to_rgb(stack: np.ndarray) -> tuple[np.ndarray, str]:
    """From three channels or none: uint8 on one scale for all frames, and that scale in words."""
    if stack.ndim == 4 and stack.dtype == np.uint8:
        return stack, ""
    values = np.nan_to_num(stack.real.astype(float), posinf=0, neginf=0)
    if stack.ndim == 4:
        pixels = (_fraction(values, *_bounds(values)) * 255).astype(np.uint8)
        return pixels, range_in_words(values, "black {} to white {}")
    is_valid = values != 0  # sensors write 0 where they have no depth
    low, high = _bounds(values[is_valid])
    levels = (_fraction(np.where(is_valid, values, low), low, high) * 230 + 20).astype(np.uint8)
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 3)
    scale = range_in_words(values[is_valid], "blue {} to red {}; ", "green is {}; ")
    return palette[levels][..., ::-1] * is_valid[..., None], f"{scale}black is 0 or not finite"
