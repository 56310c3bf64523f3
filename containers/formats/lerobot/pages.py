"""A parquet column that Snappy compressed, as blocks that decompress alone.

A page may hold a whole episode's images, and Arrow reads no less than a page. But Snappy's
encoders start afresh every 64 KiB.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import imagecodecs

FAULTS = ValueError, LookupError, TypeError, AttributeError, RecursionError  # of damaged pages

_BLOCK = 1 << 16
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12  # Thrift's compact types
_STORED_SIZE, _VERSION_2 = 3, 8  # fields of a page's header
_LEVEL_SIZES, _IS_COMPRESSED = (5, 6), 7  # and of its part for version 2


class Block(NamedTuple):
    start: int
    stop: int
    size: int  # once decompressed
    is_compressed: bool = True


def blocks(column: bytes) -> Iterator[Block]:
    stop = 0
    while stop < len(column):
        header, start = _struct(column, stop)
        stop, newer = start + header[_STORED_SIZE], header.get(_VERSION_2, {})
        start += sum(newer.get(field, 0) for field in _LEVEL_SIZES)
        if newer.get(_IS_COMPRESSED, True) and start < stop:
            yield from _blocks_of_page(column, _varint(column, start)[1], stop)
        else:
            yield Block(start, stop, stop - start, is_compressed=False)


def decompress(stored: bytes, size: int) -> bytes:
    """One or more neighbouring blocks."""
    prefix = [size >> shift & 127 | 128 for shift in range(0, size.bit_length(), 7)]
    prefix[-1] &= 127
    try:
        return bytes(imagecodecs.snappy_decode(bytes(prefix) + stored))
    except imagecodecs.SnappyError as error:
        raise ValueError(str(error)) from None


def _blocks_of_page(data: bytes, at: int, stop: int) -> Iterator[Block]:
    """Steps over Snappy's elements, each of which is literal bytes or a copy of earlier ones."""
    start, size = at, 0
    while at < stop:
        length, kind = divmod(data[at], 4)
        if kind == 1:
            at, size = at + 2, size + 4 + length % 8
        elif kind:
            at, size = at + 2 * kind - 1, size + 1 + length
        else:
            if (width := length - 59) > 0:
                length, at = int.from_bytes(data[at + 1 : at + 1 + width], "little"), at + width
            at, size = at + 2 + length, size + 1 + length
        if size == _BLOCK or at >= stop:
            yield Block(start, at, size)
            start, size = at, 0


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Its fields by number, and its end. No integer that matters is negative."""
    fields, number = dict[int, Any](), 0
    while data[at]:
        step, kind = divmod(data[at], 16)
        number, at = number + step, at + 1
        if not step or kind not in (_TRUE, _FALSE, *_INTEGERS, _BINARY, _STRUCT):
            raise ValueError("a header of another kind")
        if kind == _STRUCT:
            fields[number], at = _struct(data, at)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, at = _varint(data, at)
            fields[number], at = value // 2, at + value * (kind == _BINARY)
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    raise ValueError("a number without an end")
