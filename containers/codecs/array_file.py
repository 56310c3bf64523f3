"""Array files. Each gives key chain -> array; a file that is one bare array gives the chain ""."""

import io
from collections.abc import Callable, Collection, Mapping
from typing import IO, Any

import numpy as np

from containers.codecs import npy, restricted_pickle
from containers.schema import TEXT, Arrays, field_of, finish_text


def flatten(tree: Any, prefix: str = "") -> Arrays:
    if isinstance(tree, Mapping):
        parts = (flatten(value, f"{prefix}/{name}".lstrip("/")) for name, value in tree.items())
        return {chain: array for part in parts for chain, array in part.items()}
    array = np.asarray(tree)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    field = field_of(array)
    if field.dtype.kind not in "biufc" and field.dtype != TEXT:
        raise ValueError(f"{prefix or 'the content'!r} is neither numbers nor text: {tree!r:.60}")
    return {prefix: finish_text(array, field)}


def read_hdf5(file: IO[bytes], only: Collection[str] = ()) -> Arrays:
    import h5py

    def load(node: Any) -> Any:
        if isinstance(node, h5py.Group):
            return {name: load(node[name]) for name in node}
        return (node.asstr() if h5py.check_string_dtype(node.dtype) else node)[()]

    with h5py.File(file, "r") as root:
        return flatten(load(root) if not only else {n: load(root[n]) for n in only if n in root})


def _read_hdf5(data: bytes, only: Collection[str]) -> Arrays:
    return read_hdf5(io.BytesIO(data), only)


def _read_numpy(data: bytes, only: Collection[str]) -> Arrays:
    return flatten(npy.load(data, only))


def _read_pickle(data: bytes, only: Collection[str]) -> Arrays:
    return flatten(restricted_pickle.load(io.BytesIO(data)))


# In the order in which they are tried for a name without an extension.
_READERS: dict[str, Callable[[bytes, Collection[str]], Arrays]] = {
    ".hdf5": _read_hdf5,
    ".h5": _read_hdf5,
    ".npz": _read_numpy,
    ".npy": _read_numpy,
    ".pickled": _read_pickle,
    ".pickle": _read_pickle,
    ".pkl": _read_pickle,
}
SUFFIXES = tuple(_READERS)


def decode(data: bytes, suffix: str, only: Collection[str] = ()) -> Arrays:
    """If `only` names chains, the others may be left out. Arrays may be read-only."""
    return _READERS[suffix](data, only)
