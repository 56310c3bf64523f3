"""PNG. libpng's own inflating is most of its time, so libdeflate does that part where it can."""

import logging
import struct
import zlib
from contextlib import suppress
from typing import cast

import imagecodecs
import numpy as np

from containers.codecs.row_sums import row_sums

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_PALETTE = 3
_CHANNELS = {0: (), 2: (3,), 4: (2,), 6: (4,)}
_LEFT = b"\1"  # the filter that subtracts the pixel to the left, which OpenCV uses for every row

# libpng warns of this for every interlaced file, and then decodes it correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace" not in record.getMessage())

Chunks = list[bytes]  # each with its length, name and checksum


def essential_chunks(data: bytes) -> Chunks:
    """Without the optional ones: a transparent colour would add a channel that is not stored."""
    kept, at, name = [], len(SIGNATURE), b""
    while name != b"IEND":
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if end > len(data):
            raise ValueError("the PNG is truncated")
        name = data[at + 4 : at + 8]
        if name[:1].isupper():
            kept.append(data[at:end])
        at = end
    return kept


def has_palette(header: bytes) -> bool:
    return header[17] == _PALETTE


def shape_and_type(header: bytes) -> tuple[tuple[int, ...], type]:
    width, height, bits, colour_type = struct.unpack_from(">IIBB", header, 8)
    return (height, width, *_CHANNELS.get(colour_type, ())), np.uint16 if bits == 16 else np.uint8


def decode(chunks: Chunks, out: np.ndarray) -> None:
    """`out` is contiguous, and as the header says."""
    if (rows := _inflated(chunks, out)) is not None:
        if rows[:, 0].tobytes() == _LEFT * len(rows):
            _add_left(rows[:, 1:], out)
            return
        stored = imagecodecs.deflate_encode(cast(bytes, rows.data), level=0)
        chunks = [chunks[0], _chunk(b"IDAT", stored), chunks[-1]]
    imagecodecs.png_decode(b"".join([SIGNATURE, *chunks]), out=out)


def _inflated(chunks: Chunks, out: np.ndarray) -> np.ndarray | None:
    """Each row after its filter's number. None for what is rare or damaged: libpng judges that."""
    header, *parts, _ = chunks
    is_plain = header[:8] == b"\0\0\0\rIHDR" and header[16] in (8, 16) and header[17] in _CHANNELS
    if not (is_plain and header[18:21] == bytes(3) and out.size):
        return None
    if any(part[4:8] != b"IDAT" for part in parts) or not all(map(_is_sound, chunks)):
        return None
    rows = np.empty((len(out), 1 + out[0].nbytes), np.uint8)
    stream = b"".join(part[8:-4] for part in parts)
    with suppress(imagecodecs.DeflateError):
        if stream and len(imagecodecs.deflate_decode(stream, out=rows.ravel().data)) == rows.size:
            return rows
    try:  # of a bad checksum libpng only warns. Surplus data, which it ignores too, does no harm
        zlib.decompressobj().decompress(stream, 2 * rows.size + (1 << 16))
    except zlib.error as error:
        raise ValueError(f"the PNG's pixel data is damaged ({error})") from None
    return None


def _add_left(rows: np.ndarray, out: np.ndarray) -> None:
    sums = row_sums(rows.reshape(*out.shape[:2], -1))
    out.reshape(len(out), -1)[...] = sums.view(out.dtype.newbyteorder(">"))


def _is_sound(chunk: bytes) -> bool:
    return imagecodecs.deflate_crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _chunk(name: bytes, data: bytes | bytearray) -> bytes:
    checksum = imagecodecs.deflate_crc32(data, imagecodecs.deflate_crc32(name))
    return b"".join([len(data).to_bytes(4), name, data, checksum.to_bytes(4)])
