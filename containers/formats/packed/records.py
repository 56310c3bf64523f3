"""Values to bytes and back. A record is the bytes of its frames, one after the other."""

import math

import numpy as np

from containers.codecs import fast, image
from containers.formats.stored_keys import StoredKey
from containers.schema import Field, byte_size, shared


def encode(value: np.ndarray, codec: str, jpeg_quality: int) -> bytes:
    """One frame. "original" comes here only where there is no file to keep."""
    if codec == "text":
        cells = [str(cell).encode("utf-8", "surrogatepass") for cell in value.flat]
        return b"".join(len(cell).to_bytes(4, "little") + cell for cell in cells)
    if codec == "raw":
        return value.tobytes()
    if codec in ("png", "jpeg"):
        return image.encode(value, codec, jpeg_quality)
    return fast.encode(value)


def decode_frame(record: memoryview, stored: StoredKey, out: np.ndarray) -> None:
    """A record of one frame."""
    if stored.codec in ("raw", "text"):
        out[...] = decode_column(record, stored, 1)[0]
    elif record[:1] != fast.SIGNATURE:
        image.decode_into(bytes(record), out)
    elif out.flags.c_contiguous:
        fast.decode(record, out)
    else:
        fast.decode(record, whole := np.empty(out.shape, out.dtype))
        out[...] = whole


def decode_column(record: memoryview, stored: StoredKey, frames: int) -> np.ndarray:
    shape = (frames, *stored.field.shape)
    if stored.codec == "raw":
        if len(record) != byte_size(Field(shape, stored.field.dtype)):
            raise ValueError(f"its {len(record):,} bytes are not {frames} of {stored.field}")
        return np.frombuffer(record, stored.field.dtype).reshape(shape)
    cells, end = [], 0
    while end < len(record):
        start = end + 4
        end = start + int.from_bytes(record[end:start], "little")
        cells.append(str(record[start:end], "utf-8", "surrogatepass"))
    if end != len(record) or len(cells) != math.prod(shape):
        raise ValueError(f"it does not hold {frames} of {stored.field}")
    return np.array(shared(cells), object).reshape(shape)
