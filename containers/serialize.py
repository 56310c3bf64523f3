"""A container's leaves to and from one JSON or HDF5 file."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from containers.codecs import array_file, json_text
from containers.errors import DataError
from containers.files import replacing
from containers.schema import TEXT, Arrays, field_of, finish_text


def write_json(flat: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    tree: dict[str, Any] = {}
    for chain, leaf in flat.items():
        *parents, name = chain.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        array = _storable(chain, leaf, "biuf", "JSON")
        if array.dtype == np.uint64 and (array >> np.uint64(63)).any():
            raise ValueError(f"{chain!r} has an integer beyond int64; use to_hdf5")
        node[name] = array.tolist()
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(tree), encoding="utf-8")


def read_json(path: str | os.PathLike[str]) -> Arrays:
    try:
        leaves = json_text.decode_leaves(json_text.read(path))
    except ValueError as error:
        raise DataError(f"{path} {error}") from None
    flat = {}
    for chain, value in leaves.items():
        try:
            flat[chain] = _narrow(json_text.to_array(value))
        except ValueError as error:
            raise DataError(f"{path}: {chain!r} {error}") from None
    return flat


def _narrow(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.float64:
        return finish_text(array, field_of(array))
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return narrow if np.array_equal(narrow, array, equal_nan=True) else array


def write_hdf5(flat: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    import h5py

    with replacing(path) as temporary, h5py.File(temporary, "w", track_order=True) as file:
        for chain, leaf in flat.items():
            array = _storable(chain, leaf, "biufc", "HDF5")
            is_text = field_of(array).dtype == TEXT
            file[chain] = array.astype(h5py.string_dtype()) if is_text else array


def read_hdf5(path: str | os.PathLike[str]) -> Arrays:
    with open(path, "rb") as file:
        try:
            return array_file.read_hdf5(file)
        except (OSError, ValueError) as error:
            raise DataError(f"{path} is not a readable HDF5 file: {error}") from error


def _storable(chain: str, leaf: Any, kinds: str, format_name: str) -> np.ndarray:
    array = np.asarray(leaf)
    if array.dtype.kind not in kinds and field_of(array).dtype != TEXT:
        raise TypeError(f"{chain!r} has dtype {array.dtype}, which {format_name} cannot hold")
    return array
