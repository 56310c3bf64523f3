"""Rows of varying length. Each refers to a numbered object in a collection of the "global heap"."""

import os
import struct

import h5py
import numpy as np

REFERENCE = struct.Struct("<IQI")  # the row's length, its collection's address, its number there

_HEADER = struct.Struct("<8sQ")  # of a collection or an object: what it is, and its size
_COLLECTION = b"GCOL\1\0\0\0"


def holds_bytes_of(dataset: h5py.Dataset) -> bool:
    if h5py.check_vlen_dtype(dataset.dtype) != np.uint8 or dataset.ndim != 1:
        return False
    return bool(dataset.file.id.get_create_plist().get_sizes() == (8, 8))  # of addresses and sizes


def read(file: int, reference: bytes) -> bytes | None:
    """None for what is empty or damaged: the library judges that."""
    length, at, number = REFERENCE.unpack(reference)
    if not (length and number and at + _HEADER.size <= (total := os.fstat(file).st_size)):
        return None
    name, size = _HEADER.unpack(os.pread(file, _HEADER.size, at))
    if name != _COLLECTION or (end := at + size) > total:
        return None
    at += _HEADER.size
    while at + _HEADER.size + length <= end:
        name, size = _HEADER.unpack(os.pread(file, _HEADER.size, at))
        at += _HEADER.size
        if (found := int.from_bytes(name[:2], "little")) in (number, 0):  # 0 is the free space
            return os.pread(file, length, at) if (found, size) == (number, length) else None
        at += size + -size % 8
    return None
