"""How each key of a data set that we write is stored: the choice of its codec."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from containers import arguments, keys
from containers.imaging import kinds
from containers.schema import TEXT, Field, byte_size

CODECS = {
    "containers": ("json", "png", "jpeg", "raw"),
    "packed": ("text", "raw", "fast", "original", "png", "jpeg"),
}
LONGEST_SPAN = 256
MAX_FRAME_BYTES, MAX_AXES, MAX_KEYS = 1 << 30, 16, 1 << 16

_LARGEST_SMALL = 2048  # bytes of a value that still goes into JSON, or into a column
_COLUMN_RECORD_BYTES = 1 << 14


class StoredKey(NamedTuple):
    field: Field
    codec: str
    span: int = 1  # packed: the frames in one record


def choose(
    format: str, schema: Mapping[str, Field], codecs: Any = None, for_images: str | None = None
) -> dict[str, StoredKey]:
    """`codecs` maps key patterns to codecs, and `for_images` is for the other images."""
    if not 0 < len(schema) <= MAX_KEYS:
        raise ValueError(f"a frame needs 1 to {MAX_KEYS:,} keys, got {len(schema):,}")
    chosen = keys.assign(arguments.text_mapping("codecs", codecs), schema, "codecs")
    stored = {}
    for key, field in schema.items():
        check_field(key, field)
        codec = chosen.get(key) or _default(format, key, field, for_images)
        if codec == "jpeg" and key not in (codecs or ()):  # a pattern may take in masks too
            codec = _default(format, key, field, "jpeg")
        check_codec(format, key, field, codec)
        stored[key] = StoredKey(field, codec, _span(field, codec) if format == "packed" else 1)
    return stored


def check_field(key: str, field: Field) -> None:
    is_portable = field.dtype.kind in "biufc" and field.dtype.char not in "gG"
    if not (is_portable or field.dtype == TEXT):
        raise ValueError(f"{key!r} is {field}; only numbers, booleans and str can be stored")
    cells = Field([max(side, 1) for side in field.shape], bool)
    if len(field.shape) > MAX_AXES or max(byte_size(field), byte_size(cells)) > MAX_FRAME_BYTES:
        raise ValueError(
            f"{key!r} is {field!s:.80}, over the limit of {MAX_AXES} axes and "
            f"{MAX_FRAME_BYTES:,} bytes a frame"
        )


def check_codec(format: str, key: str, field: Field, codec: str) -> None:
    fitting = [each for each in CODECS[format] if _fits(each, field, format)]
    if codec not in fitting:
        raise ValueError(
            f"the codec {codec!r} cannot hold {key!r}, which is {field}. In the {format} format, "
            f"that takes {' or '.join(map(repr, fitting))}"
        )


def _fits(codec: str, field: Field, format: str) -> bool:
    is_text = field.dtype == TEXT
    return {
        # JSON's integers end at int64, and an empty list has no shape.
        "json": field.dtype.kind in "biufU" and field.dtype != np.uint64 and all(field.shape),
        "text": is_text,
        "raw": not is_text or format == "containers",
        "fast": byte_size(field) > 0,
        "original": kinds.fits_png(field),
        "png": kinds.fits_png(field),
        "jpeg": kinds.fits_jpeg(field),
    }[codec]


def _default(format: str, key: str, field: Field, for_images: str | None) -> str:
    is_small = byte_size(field) <= _LARGEST_SMALL
    lossless = "png" if format == "containers" else "fast"
    if kinds.fits_png(field) and (not is_small or kinds.pictures({key: field})):
        is_spared = for_images == "jpeg" and not (
            kinds.is_colour(key, field) and kinds.fits_jpeg(field)
        )
        return lossless if is_spared else for_images or lossless
    if format == "containers":
        return "json" if is_small and _fits("json", field, format) else "raw"
    if field.dtype == TEXT:
        return "text"
    return "raw" if is_small or for_images == "raw" else "fast"


def _span(field: Field, codec: str) -> int:
    """Small values lie in columns, in which a read and a checksum serve many frames."""
    if codec not in ("raw", "text") or byte_size(field) > _LARGEST_SMALL:
        return 1
    fitting = _COLUMN_RECORD_BYTES // (256 if codec == "text" else max(byte_size(field), 1))
    return min(1 << (fitting.bit_length() - 1), LONGEST_SPAN)
