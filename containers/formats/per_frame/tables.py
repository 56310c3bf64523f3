"""The values in a folder's containers: from the index, or parsed on access."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from containers import keys
from containers.codecs import json_text
from containers.errors import DataError, MissingFileError
from containers.formats.per_frame import index_file
from containers.formats.per_frame.columns import build_columns, needs_float64
from containers.formats.per_frame.listing import Listing
from containers.formats.per_frame.parsing import Parsed, parse, parse_in_parallel
from containers.schema import TEXT, Arrays, Field, allocate, cast, field_of
from containers.store import REMEDY


class Table:
    """Parses a frame whenever it is read, and holds it to the types of the first."""

    fields: dict[str, Field]
    _model = 0  # the first frame that parses

    def __init__(self, listing: Listing, dtypes: Mapping[str, np.dtype]) -> None:
        self.folder = str(listing.folder)
        self._names = np.array(listing.names)  # an array reaches workers by mapping
        self._dtypes = dtypes
        self._describe(listing)
        self._settle_clashes()
        self._chosen = self._chosen_dtypes(self.fields)
        if not self.fields:
            self._leaves(0)
            raise DataError(f"{self.path(0)} holds no values")

    def _describe(self, listing: Listing) -> None:
        for frame, name in enumerate(listing.names):
            if columns := self._columns(parse(self.folder, [name]), 1):
                self._model = frame
                break
        self.fields = {key: column.field for key, column in columns.items()}

    def _settle_clashes(self) -> None:
        """Where a key is an object in some frames and a leaf (such as null) in others, most win."""
        for branch in {prefix for key in self.fields for prefix in keys.prefixes(key)[:-1]}:
            if branch in self.fields and not self.is_rare(branch):
                below = [key for key in self.fields if key.startswith(f"{branch}/")]
                if common := [key for key in below if not self.is_rare(key)]:
                    raise DataError(
                        f"{self.folder}/{self._sound_example(common[0])} has {common[0]!r}, but "
                        f"{branch!r} is a value in {self._sound_example(branch)}. Rename one"
                    )
                self.fields = {key: self.fields[key] for key in self.fields if key not in below}
            else:
                self.fields.pop(branch, None)

    def is_rare(self, key: str) -> bool:
        """Whether most frames are known to have no value for it."""
        return False

    def find_text(self, key: str, pattern: re.Pattern[bytes]) -> str | None:
        """The first string that matches, if that can be told without parsing."""
        return None

    def frames_with_text(self, key: str) -> np.ndarray:
        """All frames that may have a string under `key` that is not empty."""
        return np.arange(len(self._names))

    def _chosen_dtypes(self, chains: Iterable[str]) -> dict[str, np.dtype]:
        """Patterns that match nothing here may still match a key inside an array file."""
        chosen: dict[str, np.dtype] = {}
        for pattern, dtype in self._dtypes.items():
            chosen |= dict.fromkeys(keys.matching(pattern, list(chains)), dtype)
        return chosen

    def _columns(self, parsed: Parsed, count: int) -> index_file.Columns:
        chosen = self._chosen_dtypes(parsed.keys)
        return build_columns(parsed, count, {k: d for k, d in chosen.items() if d != TEXT})

    def path(self, frame: int) -> str:
        return f"{self.folder}/{self._names[frame]}"

    def faults(self, key: str) -> np.ndarray:
        """The sorted frames in which `key` is known to be unfit."""
        return np.zeros(0, np.int64)

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        for row, frame in enumerate(frames.tolist()):
            leaves = self._leaves(frame)
            if extra := leaves.keys() - self.fields.keys():
                raise DataError(
                    f"{self.path(frame)} has the key {min(extra)!r}, which "
                    f"{self.path(self._model)} lacks. Repair the file, or open with index=True "
                    "and exclude= the key"
                )
            for key, target in out.items():
                target[row, ...] = self._fit(frame, leaves, key).reshape(target.shape[1:])

    def strings(self, frame: int, key: str) -> list[str]:
        """What one frame has under a key that holds text."""
        cells = allocate({key: self.fields[key]}, 1)
        self.read_into(np.array([frame]), cells)
        return cells[key].ravel().tolist()

    def _leaves(self, frame: int) -> dict[str, Any]:
        path = self.path(frame)
        remedy = "Repair the file, or leave out its frame with skip="
        try:
            return json_text.decode_leaves(json_text.read(path))
        except FileNotFoundError:
            raise MissingFileError(f"{path} is missing. {remedy}") from None
        except ValueError as error:
            raise DataError(f"{path} {error}. {remedy}") from None

    def _fit(self, frame: int, leaves: dict[str, Any], key: str) -> np.ndarray:
        field = self.fields[key]
        if key not in leaves and any(other.startswith(f"{key}/") for other in leaves):
            raise DataError(
                f"{self.path(frame)}: {key!r} holds objects, but is {field} in "
                f"{self._sound_example(key)}. {REMEDY}"
            )
        if key not in leaves and self.is_rare(key):
            count = len(self._names)
            raise DataError(
                f"{self.path(frame)} lacks {key!r}, as most frames do: only "
                f"{count - len(self.faults(key))} of {count} have a value for it, such as "
                f"{self._sound_example(key)}. Leave the key out with exclude="
            )
        try:
            if key not in leaves:
                raise ValueError(f"is missing, though {self._sound_example(key)} has it")
            array = json_text.to_array(leaves[key])
            is_text = array.dtype == object
            if array.shape != field.shape or is_text != (field.dtype == TEXT):
                raise ValueError(f"is {field_of(array)}, but {field} in {self._sound_example(key)}")
        except ValueError as error:
            raise DataError(f"{self.path(frame)}: {key!r} {error}. {REMEDY}") from None
        try:
            if field.dtype == np.float32 and key not in self._chosen and needs_float64(array):
                raise ValueError(f"{np.abs(array).max()} would be rounded by float32")
            return array if is_text else cast(array, field.dtype)
        except ValueError as error:
            raise DataError(
                f"{self.path(frame)}: in {key!r}, {error}. Give the key a wider type, as in "
                f"open_store(dtypes={{{key!r}: 'float64'}})"
            ) from None

    def _sound_example(self, key: str) -> str:
        sound = np.setdiff1d(np.arange(self._model, len(self._names)), self.faults(key))
        return str(self._names[sound[0]]) if sound.size else "another frame"


class IndexedTable(Table):
    """Reads from columns. A faulty value raises only when it is asked for."""

    def _describe(self, listing: Listing) -> None:
        def build() -> index_file.Columns:
            parsed = parse_in_parallel(self.folder, listing.names)
            return self._columns(parsed, len(listing.names))

        self._index = index_file.load_or_build(listing, repr(list(self._dtypes.items())), build)
        self.fields = {key: column.field for key, column in self._index.items()}

    def faults(self, key: str) -> np.ndarray:
        return self._index[key].faults(len(self._names))

    def is_rare(self, key: str) -> bool:
        return self._index[key].is_rare

    def find_text(self, key: str, pattern: re.Pattern[bytes]) -> str | None:
        return self._index[key].find(pattern)

    def frames_with_text(self, key: str) -> np.ndarray:
        return self._index[key].frames_with_text()

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        for key, target in out.items():
            for frame in self._index[key].unfit(frames).tolist():
                self._fit(frame, self._leaves(frame), key)  # raises, with the cause
                raise DataError(f"{self.path(frame)} has changed; open the data set again")
            self._index[key].read_into(frames, target)
