"""Other dtypes, and the other order of colours."""

from typing import Any

import numpy as np

from containers import arguments, keys
from containers.errors import DataError
from containers.formats.views.base import View
from containers.imaging import kinds
from containers.imaging.copying import reversed_colours
from containers.schema import TEXT, Arrays, Field, cast
from containers.store import FormatStore


class Converted(View):
    def __init__(self, store: FormatStore, dtypes: Any) -> None:
        fields, changed = store.fields(), {}
        for key, dtype in keys.assign(arguments.dtypes(dtypes), fields, "dtypes").items():
            if (dtype == TEXT) != (fields[key].dtype == TEXT):
                raise ValueError(
                    f"dtypes: {key!r} is {fields[key]}; text and numbers do not convert"
                )
            if dtype != fields[key].dtype:
                changed[key] = Field(fields[key].shape, dtype)
        super().__init__(store, changed)

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        for key, target in out.items():
            stored = self._stored(frames, key)
            try:
                target[rows] = cast(stored, target.dtype)
            except ValueError as error:
                raise DataError(f"in {key!r} of {self}, {error}. Give it a wider type") from None


class Reordered(View):
    def __init__(self, store: FormatStore, channel_order: Any) -> None:
        swaps = arguments.choice("channel_order", channel_order, "rgb", "bgr") == "bgr"
        colours = {k: f for k, f in store.fields().items() if kinds.has_three_colours(k, f)}
        self._planar = {
            key: field
            for key, field in store.fields().items()
            if kinds.is_channels_first(key, field) and field.shape[0] >= 3
        }
        super().__init__(store, colours | self._planar if swaps else {})

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        self._store.read_rows(frames, out, rows)
        for key, target in out.items():
            target = np.moveaxis(target, 1, -1) if key in self._planar else target
            for row in rows:
                target[row] = reversed_colours(target[row])
