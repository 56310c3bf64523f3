"""A user's own store, held to its schema."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from containers import arguments, leaves
from containers.container import Container
from containers.errors import DataError
from containers.schema import TEXT, Arrays, Field, field_of, is_numeric
from containers.store import FormatStore


def as_format_store(store: Any) -> FormatStore:
    return store if isinstance(store, FormatStore) else UserStore(store)


class UserStore(FormatStore):
    def __init__(self, store: Any) -> None:
        if lacking := [name for name in ("lengths", "schema", "read") if not hasattr(store, name)]:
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
        try:
            self.schema = {
                key: Field(field.shape, TEXT if field.dtype == np.dtype(object) else field.dtype)
                for key, field in Container(store.schema).flatten().items()
            }
        except (AttributeError, TypeError) as error:
            raise TypeError(
                f"the schema of {self} must map key chains to fields with shape and dtype: {error}"
            ) from None

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        offered = Container({key: out[key] for key in out if is_numeric(self.schema[key])})
        result = self._store.read(frames.copy(), keys=list(out), out=offered)
        if not isinstance(result, Mapping):
            raise TypeError(f"{self}.read must return a Container, but returned {result!r:.60}")
        found, to_copy = Container(result).flatten(), {}
        for key, target in out.items():
            if key not in found:
                raise DataError(f"{self}.read gave no {key!r}, which is in its schema")
            if found[key] is target:
                continue
            array = np.asarray(leaves.as_numpy(found[key]))
            expected = Field(target.shape, self.schema[key].dtype)
            if field_of(array) != expected:
                raise DataError(
                    f"{self}.read gave {key!r} as {field_of(array)}, but by its schema "
                    f"{len(frames)} frames are {expected}"
                )
            # It may be a view of another key's array, which is about to be overwritten.
            is_borrowed = any(np.may_share_memory(array, other) for other in out.values())
            to_copy[key] = array.copy() if is_borrowed else array
        for key, array in to_copy.items():
            out[key][...] = array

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
