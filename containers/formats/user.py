"""A user's own store, held to its schema."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from containers import arguments, leaves
from containers.container import Container
from containers.errors import DataError
from containers.schema import (
    TEXT,
    Arrays,
    Field,
    allocate,
    copy_rows,
    field_of,
    is_consecutive,
    is_numeric,
)
from containers.store import FormatStore, RowStore


def as_format_store(store: Any) -> FormatStore:
    """The loader goes past the `read` of our own stores, but must not pass a user's."""
    is_ours = getattr(getattr(store, "read", None), "__func__", None) is FormatStore.read
    return store if is_ours and isinstance(store, FormatStore) else UserStore(store)


class UserStore(RowStore):
    def __init__(self, store: Any) -> None:
        # Not by hasattr alone, which would hide an AttributeError within a property.
        needed = (name for name in ("lengths", "schema", "read") if not hasattr(type(store), name))
        if lacking := [name for name in needed if not hasattr(store, name)]:
            raise TypeError(
                f"source must be a path or a Store, but {store!r:.60} has no {' or '.join(lacking)}"
            )
        self._store = store
        self.lengths = arguments.integers("the store's lengths", store.lengths)
        if (fps := getattr(store, "fps", None)) is not None:
            self.fps = arguments.rate("the store's fps", fps)
        splits = arguments.text_mapping("the store's splits", getattr(store, "splits", None))
        self.splits = {
            name: arguments.positions(f"the split {name!r}", members, len(self.lengths)).tolist()
            for name, members in splits.items()
        }
        schema = store.schema
        try:
            self.schema = {
                key: Field(field.shape, TEXT if field.dtype == np.dtype(object) else field.dtype)
                for key, field in Container(schema).flatten().items()
            }
        except (AttributeError, TypeError, ValueError) as error:
            raise TypeError(
                f"the schema of {self} must map key chains to fields with shape and dtype, such as "
                f"containers.Field((4,), 'float32'): {error}"
            ) from None

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        """In rising order: a store that sorts frames, as for h5py, may forget to undo that."""
        distinct, inverse = np.unique(frames, return_inverse=True)
        if is_consecutive(rows) and is_consecutive(inverse):
            own = {key: out[key][rows[0] : rows[-1] + 1] for key in out}
            for key, array in self._read(distinct, own).items():
                if array is not own[key]:
                    own[key][...] = array
        elif len(frames):
            spare = allocate({key: self.schema[key] for key in out}, len(distinct))
            for key, array in self._read(distinct, spare).items():
                copy_rows(array, inverse, out[key], rows)

    def _read(self, frames: np.ndarray, out: Arrays) -> Arrays:
        """For each key, its array in `out` or one that shares no memory with any there."""
        offered = Container({key: out[key] for key in out if is_numeric(self.schema[key])})
        result = self._store.read(frames, keys=list(out), out=offered)
        if not isinstance(result, Mapping):
            raise TypeError(f"{self}.read must return a Container, but returned {result!r:.60}")
        found, arrays = _leaves(result), dict(out)
        for key, target in out.items():
            if key not in found:
                raise DataError(f"{self}.read gave no {key!r}, which is in its schema")
            if found[key] is target:
                continue
            array = np.asarray(leaves.as_numpy(leaves.as_leaf(found[key], key)))
            expected = Field(target.shape, self.schema[key].dtype)
            if field_of(array) != expected:
                raise DataError(
                    f"{self}.read gave {key!r} as {field_of(array)}, but by its schema "
                    f"{len(frames)} frames are {expected}"
                )
            arrays[key] = leaves.apart(array, out.values())
        return arrays

    def decodes(self, keys: Collection[str]) -> int:
        """A guess: one for each leaf shaped like an image, and at least one for any numbers."""
        fields = [self.schema[key] for key in keys if is_numeric(self.schema[key])]
        return sum(len(field.shape) > 1 for field in fields) or min(len(fields), 1)

    def file_of(self, frame: int) -> str | None:
        try:
            return self._store.file_of(frame)
        except Exception:  # it is optional, and must not hide the error that it is to explain
            return None

    def __repr__(self) -> str:
        return type(self._store).__name__


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """As they are, where a Container would make arrays of lists, even of those not asked for."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        chain = f"{prefix}{name}"
        flat |= _leaves(value, f"{chain}/") if isinstance(value, Mapping) else {chain: value}
    return flat
