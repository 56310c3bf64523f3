"""A labelled contact sheet: a row of pictures or a plot per key, with time running rightwards."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from containers.files import replacing
from containers.formats import sheet_mark
from containers.keys import PRESENT
from containers.schema import Field, byte_size, is_numeric
from containers.store import FormatStore
from containers.tools.painting import Painter, range_in_words, to_rgb

_MOST_CURVES, _SMALLEST_SIDE = 32, 8
_MOST_PLOTTED_BYTES = 32 << 20  # of one key


class Clip(NamedTuple):
    title: str
    frames: np.ndarray  # in the store
    first: int  # the store's number of frame 0 of their sequence


def draw(store: FormatStore, clips: Sequence[Clip], keys: list[str], columns: int) -> Image.Image:
    painter, strips = Painter(min(columns, max(len(clip.frames) for clip in clips))), []
    for clip in clips:
        strips.append(painter.title(clip.title))
        for key in sorted(keys, key=lambda key: not _is_picture(store.schema[key])):
            strips_of = _pictures if _is_picture(store.schema[key]) else _values
            strips += strips_of(painter, store, clip, key)
    return painter.joined(strips)


def save(sheet: Image.Image, path: Path) -> None:
    (info := PngInfo()).add_text(sheet_mark.NAME, sheet_mark.TEXT)
    with replacing(path) as temporary:
        sheet.save(temporary, "PNG", pnginfo=info)


def _pictures(painter: Painter, store: FormatStore, clip: Clip, key: str) -> Iterator[Image.Image]:
    stack, present = _read(store, shown := _spread(clip.frames, painter.columns), key)
    stack = np.moveaxis(stack, 1, 3) if _is_planar(stack.shape[1:]) else stack
    labels = [
        f"frame {frame - clip.first}" + " (absent)" * (not has_key)
        for frame, has_key in zip(shown, present, strict=True)
    ]
    for name, part in _channels(stack):
        tiles, scale = to_rgb(part)
        yield painter.caption(key, store.schema[key], name, scale)
        yield painter.row(tiles, labels)


def _channels(stack: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Three make a colour, and any other is drawn on its own."""
    count = stack.shape[3] if stack.ndim == 4 else 1
    if count >= 3:
        yield "", stack[..., :3]
    for channel in range(3 * (count >= 3), count):
        yield f"channel {channel}" * (count > 1), stack.reshape(*stack.shape[:3], -1)[..., channel]


def _values(painter: Painter, store: FormatStore, clip: Clip, key: str) -> Iterator[Image.Image]:
    field, total = store.schema[key], len(clip.frames)
    frames = _spread(clip.frames, _MOST_PLOTTED_BYTES // max(byte_size(field), 256) + 2)
    values, present = _read(store, frames, key)
    notes = [f"{len(frames):,} of {total:,} frames"] * (len(frames) < total)
    notes += [f"absent in {(~present).sum():,}"] * (not present.all())
    if not is_numeric(field):
        texts = dict.fromkeys(map(repr, values[present].tolist()))
        yield painter.caption(key, field, *notes, f"{', '.join(texts):.300}")
    elif (count := math.prod(field.shape)) > 0:
        curves = values.reshape(len(values), count)[:, :_MOST_CURVES].real.astype(float)
        notes += [f"first {_MOST_CURVES} of {count} values"] * (count > _MOST_CURVES)
        if holes := (~np.isfinite(curves)).sum():
            notes.append(f"{holes:,} not finite")
        curves[~(np.isfinite(curves) & present[:, None])] = np.nan
        yield painter.caption(key, field, *notes, range_in_words(curves))
        yield painter.plot(curves, *(frames[[0, -1]] - clip.first))


def _is_picture(field: Field) -> bool:
    shape = (*field.shape[1:], field.shape[0]) if _is_planar(field.shape) else field.shape
    has_channels = len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)
    return is_numeric(field) and has_channels and min(shape[:2]) >= _SMALLEST_SIDE


def _is_planar(shape: tuple[int, ...]) -> bool:
    """Channels first."""
    return len(shape) == 3 and shape[0] <= 4 < shape[2]


def _read(store: FormatStore, frames: np.ndarray, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which frames have the key."""
    found = store.read(frames, store.choose([key], None)).flatten()
    return found[key], found.get(PRESENT + key, np.ones(len(frames), bool))


def _spread(frames: np.ndarray, most: int) -> np.ndarray:
    return frames[np.linspace(0, len(frames) - 1, min(most, len(frames))).round().astype(int)]
