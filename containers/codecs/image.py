"""Images: RGB, channels last, in their stored type, and with pixels in their stored order.

EXIF orientation is never applied: depth, masks and intrinsics refer to the stored pixels.
"""

import io
import re

import imagecodecs
import numpy as np
import simplejpeg

from containers.codecs import png
from containers.imaging.kinds import MAX_PIXELS
from containers.schema import Field, field_of

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")


def decode(data: bytes, out: np.ndarray | None = None) -> np.ndarray:
    """Decode by content, not by name. Returns `out` itself if the pixels could be put there."""
    if data.startswith(b"\xff\xd8"):
        return _decode_jpeg(data, out)
    if data.startswith(png.SIGNATURE):
        return _decode_png(data, out)
    return _decode_with_pillow(data)


def decode_into(data: bytes, out: np.ndarray) -> None:
    """`out` may have a last axis of size 1, which no file records."""
    target = out[..., 0] if out.shape[2:] == (1,) else out
    if (pixels := decode(data, target)) is not target:
        if field_of(pixels) != field_of(target):
            raise ValueError(f"it is {field_of(pixels)}, but {field_of(out)} is expected")
        target[...] = pixels


def decode_reduced(data: bytes, height: int, width: int, field: Field) -> np.ndarray | None:
    """A JPEG of the field's channels at a half, a quarter or an eighth, but at least this size."""
    if not data.startswith(b"\xff\xd8") or field.shape[2:] != (3,):
        return None
    try:
        rows, columns, colours, _ = simplejpeg.decode_jpeg_header(data)
    except KeyError:
        return None
    _check_size(columns, rows)
    # Only an exact division keeps the picture's edges where they are.
    fitting = [n for n in (8, 4, 2) if rows >= n * height and columns >= n * width]
    if colours != "YCbCr" or not (factors := [n for n in fitting if not rows % n + columns % n]):
        return None
    least = {"min_height": rows // factors[0], "min_width": columns // factors[0]}
    return simplejpeg.decode_jpeg(data, "RGB", strict=True, **least)


def is_image(data: bytes) -> bool:
    return data.startswith((b"\xff\xd8\xff", png.SIGNATURE))


def encode(pixels: np.ndarray, codec: str, jpeg_quality: int) -> bytes:
    pixels = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
    _check_size(pixels.shape[1], pixels.shape[0])
    if codec == "png":
        # A filter chosen for each row saves about a tenth, but doubles the time to write and read.
        left = imagecodecs.PNG.FILTER.SUB
        room = 2 * (pixels.nbytes + len(pixels)) + 1024  # its own guess cuts narrow noise short
        return bytes(imagecodecs.png_encode(pixels, level=2, filter=left, out=room))
    if pixels.shape[2] == 1:
        return simplejpeg.encode_jpeg(pixels, jpeg_quality, "GRAY", "Gray")
    return simplejpeg.encode_jpeg(pixels, jpeg_quality, "RGB", "420")


def suffix_of(data: bytes) -> str:
    """For a file that `decode` reads."""
    return {b"\xff": ".jpg", b"\x89": ".png", b"B": ".bmp", b"R": ".webp"}[data[:1]]


def has_palette(data: bytes) -> bool:
    if data.startswith(b"BM"):
        return data[28] <= 8  # bits per pixel
    return data.startswith(png.SIGNATURE) and png.has_palette(data[len(png.SIGNATURE) :])


def _target(out: np.ndarray | None, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if out is not None and out.shape == shape and out.dtype == dtype and out.flags.c_contiguous:
        return out
    _check_size(shape[1], shape[0])
    return np.empty(shape, dtype)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"it claims {width} x {height} pixels; the limit is {MAX_PIXELS:,}")


def _decode_jpeg(data: bytes, out: np.ndarray | None) -> np.ndarray:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # rare chroma layouts, which Pillow reads
        return _decode_with_pillow(data)
    if colours in ("CMYK", "YCCK"):
        return _decode_with_pillow(data)
    grey = colours == "Gray"
    out = _target(out, (height, width) if grey else (height, width, 3), np.uint8)
    space = "GRAY" if grey else "RGB"
    try:  # strictly, because libjpeg otherwise paints a damaged file grey and carries on
        simplejpeg.decode_jpeg(data, space, buffer=out, strict=True)
    except ValueError as error:
        # Webcams pad their frames with zeros before the end marker.
        extra = re.search(r"(\d+) extraneous bytes before marker 0xd9", str(error))
        if not (extra and bytes(int(extra[1])) + b"\xff\xd9" in data):
            raise
        simplejpeg.decode_jpeg(data, space, buffer=out, strict=False)
    return out


def _decode_png(data: bytes, out: np.ndarray | None) -> np.ndarray:
    chunks = png.essential_chunks(data)
    if png.has_palette(chunks[0]):  # label masks: the indices are the data
        return _decode_with_pillow(b"".join([png.SIGNATURE, *chunks]))
    png.decode(chunks, out := _target(out, *png.shape_and_type(chunks[0])))
    return out


def _decode_with_pillow(data: bytes) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "WEBP"]) as image:
            _check_size(*image.size)
            mode = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
            return np.array(image.convert(mode) if mode else image)
    except UnidentifiedImageError:
        raise ValueError("it is truncated, or no JPEG, PNG, BMP or WebP image") from None
