"""Chunks of whole rows with one common codec, decoded without zarr.

zarr 3 takes about half a millisecond for each read, many times what a picture's chunk costs.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from containers.errors import import_extra
from containers.formats.zarr.shards import Index
from containers.formats.zarr.truncation import is_cut, peek_at, short_name

_COMPRESSORS = ("blosc", "gzip", "zstd")  # those that format 3 shares with numcodecs


@dataclass(frozen=True)
class Direct:
    template: str  # of the files' names
    compressor: dict[str, Any] | None
    shape: tuple[int, ...]
    dtype: np.dtype
    index: Index | None  # if the files are shards
    fill_value: Any

    @cached_property
    def _codec(self) -> Any:
        return import_extra("numcodecs", "zarr", "this data set").get_codec(self.compressor)

    def decode(self, data: bytes) -> np.ndarray:
        if self.compressor:
            if is_cut(partial(peek_at, data), short_name(self.compressor["id"])):
                raise ValueError("it is truncated")
            data = self._codec.decode(data)
        found = np.frombuffer(data, np.uint8)
        if len(found) != (size := math.prod(self.shape) * self.dtype.itemsize):
            raise ValueError(f"it holds {len(found):,} bytes, where {size:,} are expected")
        return found.view(self.dtype).reshape(self.shape)

    def from_shard(self, folder: str, number: int) -> np.ndarray | None:
        """That chunk of the array, unless its shard is absent."""
        assert self.index
        shard, number = divmod(number, self.index.chunks)
        try:
            data = self.index.read(f"{folder}/{self.template.format(shard)}", number)
        except FileNotFoundError:
            return None
        return (
            np.full(self.shape, self.fill_value, self.dtype) if data is None else self.decode(data)
        )


def way_for(array: Any, described: dict[str, Any], template: str) -> Direct | None:
    """For a zarr array, its metadata and the names of its files."""
    if array.chunks[1:] != array.shape[1:] or array.dtype.kind not in "biuf":
        return None
    index = None
    if described["zarr_format"] == 2:
        if described.get("filters") or described["order"] != "C":
            return None
        compressor, dtype = described["compressor"], np.dtype(described["dtype"])
    else:
        layout, *others = described["codecs"]
        if not others and (index := _index_of(array, layout)):
            layout, *others = layout["configuration"]["codecs"]
        names = [codec["name"] for codec in others]
        if layout["name"] != "bytes" or names[1:] or not set(names) <= {*_COMPRESSORS}:
            return None
        compressor = {"id": names[0]} if names else None
        dtype = array.dtype.newbyteorder(layout.get("configuration", {}).get("endian") or "little")
    return Direct(template, compressor, array.chunks, dtype, index, array.fill_value)


def _index_of(array: Any, layout: dict[str, Any]) -> Index | None:
    if layout["name"] != "sharding_indexed" or array.shards[1:] != array.shape[1:]:
        return None
    return Index.of(layout["configuration"], array.shards[0] // array.chunks[0])
