"""The store over a folder of per-frame containers."""

import itertools
import math
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from containers import arguments, keys
from containers.codecs import array_file, image
from containers.errors import DataError, UnknownKeyError
from containers.formats import manifest
from containers.formats.per_frame.file_keys import Contents, probe
from containers.formats.per_frame.listing import list_frames
from containers.formats.per_frame.tables import IndexedTable, Table
from containers.formats.references import Decoder, References, split_decoders
from containers.formats.stored_keys import StoredKey
from containers.schema import TEXT, Arrays, Field, allocate, byte_size, cast, field_of
from containers.store import REMEDY, FormatStore


class _FileLeaf(NamedTuple):
    column: str  # the key in the container, whose strings name the files
    chain: str  # the leaf within each file
    stored: Field


class _Schema(Mapping[str, Field]):
    """A key whose files are all unreadable is listed, and raises when its field is asked for."""

    def __init__(self) -> None:
        self.entries: dict[str, Field | Exception] = {}

    def __getitem__(self, key: str) -> Field:
        if isinstance(entry := self.entries[key], Exception):
            raise copy(entry)
        return entry

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return repr({key: str(entry) for key, entry in self.entries.items()})


class PerFrameStore(FormatStore):
    frames_per_read = 16
    schema: _Schema

    def __init__(
        self,
        root: Path,
        *,
        decoders: Mapping[str, Decoder] | None = None,
        dtypes: Mapping[str, Any] | None = None,
        lengths: Any = None,
        name_template: str | None = None,
        allow_gaps: bool = False,
        index: bool = True,
        wrapped: bool | None = None,
        array_suffix: str = ".hdf5",
        channel_order: str = "rgb",
        repeat_grey: bool = False,
        float_images: bool = False,
    ) -> None:
        arguments.choice("array_suffix", array_suffix, *array_file.SUFFIXES)
        by_suffix, by_pattern = split_decoders(decoders)
        dtypes = arguments.dtypes(dtypes)
        listing = list_frames(
            root, name_template, lengths, arguments.flag("allow_gaps", allow_gaps)
        )
        self.lengths, self._gaps = listing.lengths, listing.gaps
        self.lengths.flags.writeable = False
        self.numbers, self._saved = (
            listing.numbers,
            listing.manifest.keys if listing.manifest else {},
        )
        if listing.manifest:
            self.fps, wrapped = listing.manifest.fps, wrapped or False
            self.splits = {
                name: np.flatnonzero(np.isin(self.numbers, members)).tolist()
                for name, members in listing.manifest.splits.items()
            }
        saved_dtypes = {k: s.field.dtype for k, s in self._saved.items() if s.codec == "json"}
        saved_dtypes = {key: dtype for key, dtype in saved_dtypes.items() if key not in dtypes}
        table = IndexedTable if arguments.flag("index", index) else Table
        self._table = table(listing, saved_dtypes | dtypes)
        self._references = References(
            folder=self._table.folder,
            by_key=keys.assign(by_pattern, self._text_columns(), "decoders"),
            by_suffix=by_suffix,
            array_suffixes=tuple(sorted(array_file.SUFFIXES, key=lambda s: s != array_suffix)),
            wrapped=self._is_wrapped(arguments.choice("wrapped", wrapped, None, True, False)),
            bgr=arguments.choice("channel_order", channel_order, "rgb", "bgr") == "bgr",
            repeat_grey=arguments.flag("repeat_grey", repeat_grey),
            float_images=arguments.flag("float_images", float_images),
            known=frozenset(self._saved),
        )
        self.schema = _Schema()
        self._file_leaves: dict[str, _FileLeaf] = {}
        self._contents: dict[str, Contents] = {}
        self._has_warned: set[str] = set()
        as_text = [pattern for pattern, dtype in dtypes.items() if dtype == TEXT]
        for column in self._table.fields:
            self._add_column(column, any(keys.matching(each, [column]) for each in as_text))
        self._apply_dtypes(dtypes)
        if index:
            self.in_memory = frozenset(self.schema.keys() - self._file_leaves.keys())

    def _text_columns(self) -> list[str]:
        return [key for key, field in self._table.fields.items() if field.dtype == TEXT]

    def _is_wrapped(self, wrapped: bool | None) -> bool:
        """Ivy Builder puts two axes of size 1, batch and time, around every number."""
        votes = [
            field.shape[:2] == (1, 1)
            for key, field in self._table.fields.items()
            if byte_size(field) and not self._table.is_rare(key)
        ]
        return bool(votes) and all(votes) if wrapped is None else wrapped

    def _add_column(self, column: str, is_text: bool) -> None:
        field = self._table.fields[column]
        if self._references.wrapped and field.shape[:2] == (1, 1):
            field = Field(field.shape[2:], field.dtype)
        try:
            contents = None if is_text else self._contents_of(column, field)
        except Warning:  # raised on the user's request
            raise
        except Exception as error:
            self.schema.entries[column] = _plain_copy(error)
            return
        if contents is None:
            self.schema.entries[column] = field
            return
        self._contents[column] = contents
        for chain, leaf in contents.fields.items():
            key = f"{column}/{chain}" if chain else column
            self.schema.entries[key] = Field(field.shape + leaf.shape, leaf.dtype)
            self._file_leaves[key] = _FileLeaf(column, chain, leaf)

    def _contents_of(self, column: str, field: Field) -> Contents | None:
        """What the files that `column` names hold, or None if it names none."""
        references, saved = self._references, self._saved.get(column)
        has_decoder = column in references.by_key
        if saved is None or has_decoder:
            return probe(self._table, references, column) if field.dtype == TEXT else None
        expected = saved.field if saved.codec == "json" else Field((), TEXT)
        if field.shape != expected.shape or (field.dtype == TEXT) != (expected.dtype == TEXT):
            raise DataError(
                f"{column!r} is {field} in most of {self._table.folder}, but {expected} by "
                f"{manifest.NAME}. Correct one of them, or leave the key out with exclude="
            )
        if saved.codec == "json":
            return None
        if references.changes_pixels or references.by_suffix.keys() & {*image.SUFFIXES, ".npy"}:
            return probe(self._table, references, column)
        return Contents({"": saved.field}, manifest.NAME)

    def _apply_dtypes(self, dtypes: Mapping[str, np.dtype]) -> None:
        self._converted = keys.assign(dtypes, self.schema, "dtypes")
        for key, dtype in self._converted.items():
            if isinstance(field := self.schema.entries[key], Field):
                if (dtype == TEXT) != (field.dtype == TEXT):
                    raise ValueError(f"dtypes: {key!r} is {field}; text and numbers do not convert")
                self.schema.entries[key] = Field(field.shape, dtype)

    def match(self, patterns: keys.Patterns, argument: str) -> list[str]:
        patterns = keys.listed(patterns, argument)
        try:
            return super().match(patterns, argument)
        except UnknownKeyError:  # it may lie inside files that could not be read
            for pattern in patterns:
                for prefix in keys.prefixes(pattern):
                    self.schema.get(prefix)
            raise

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        by_column: dict[str, list[str]] = {}
        for key in filter(self._file_leaves.__contains__, out):
            by_column.setdefault(self._file_leaves[key].column, []).append(key)
        if values := {key: out[key] for key in out if key not in self._file_leaves}:
            super().read_rows(frames, values, rows)
        names = allocate({column: self._table.fields[column] for column in by_column}, len(frames))
        self._table.read_into(frames, names)
        for column, leaf_keys in by_column.items():
            self._decode_all(column, names[column], {key: out[key] for key in leaf_keys}, rows)

    def read_into(self, frames: np.ndarray, out: Arrays) -> None:
        if not self._file_leaves.keys().isdisjoint(out):
            self.read_rows(frames, out, np.arange(len(frames)))
            return
        values: Arrays = {}
        for key, target in out.items():  # new axes give a view, where a reshape might copy
            extra_axes = len(self._table.fields[key].shape) + 1 - target.ndim
            values[key] = target[:, None, None] if extra_axes else target
        self._table.read_into(frames, values)

    def _decode_all(self, column: str, names: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        key, target = next(iter(out.items()))
        stored = self._file_leaves[key].stored
        within = target.shape[1 : target.ndim - len(stored.shape)]
        cells: Iterator[Any] = itertools.product(rows.tolist(), *map(range, within), [...])
        listed = names.ravel().tolist()
        is_image = key == column and key not in self._converted
        plain = self._references.plain_images
        files = plain(column, stored, listed) if is_image else [None] * len(listed)
        for cell, name, data in zip(cells, listed, files, strict=True):
            if not (data and _decodes_into(data, target[cell])):
                self._decode(column, name, {key: array[cell] for key, array in out.items()})

    def _decode(self, column: str, name: str, targets: Arrays) -> None:
        expected, example = self._contents[column]
        only = [self._file_leaves[k].chain for k in targets] if len(targets) < len(expected) else ()
        arrays = self._references.decode(column, name, targets.get(column), only)
        if len(arrays) > len(expected) and column not in self._has_warned:
            self._has_warned.add(column)
            warnings.warn(
                f"{self._references.path(name)} has {min(arrays.keys() - expected.keys())!r}, "
                f"which is left out because {example} lacks it",
                stacklevel=2,
            )
        for key, target in targets.items():
            _, chain, stored = self._file_leaves[key]
            try:
                if (array := arrays.get(chain)) is None:
                    raise ValueError(f"it is missing, though {example} has it")
                if array.ndim == 2 and stored.shape == (*array.shape, 1):  # no image records that
                    array = array[..., None]
                converts = key in self._converted and array.dtype.kind in "biuf"
                if field_of(array) != stored and not (converts and array.shape == stored.shape):
                    raise ValueError(f"it is {field_of(array)}, but {stored} in {example}")
                if array is not target:
                    target[...] = cast(array, target.dtype) if converts else array
            except ValueError as error:
                path = self._references.path(name)
                raise DataError(f"{path} is unfit for {key!r}: {error}. {REMEDY}") from None

    def _column_of(self, key: str) -> str:
        return self._file_leaves[key].column if key in self._file_leaves else key

    def decodes(self, keys: Collection[str]) -> int:
        columns = {self._column_of(key) for key in keys if key in self._file_leaves}
        return sum(math.prod(self._table.fields[column].shape) for column in columns)

    def known_faults(self, keys: Collection[str]) -> Iterator[np.ndarray]:
        return (self._table.faults(self._column_of(key)) for key in keys)

    def gaps(self) -> list[str]:
        return self._gaps

    def stored_size(self, key: str, frames: np.ndarray) -> int | None:
        column, sizes = self._column_of(key), []
        for frame in frames if key in self._file_leaves else ():
            with suppress(OSError, DataError):
                paths = map(self._references.path, self._table.strings(frame, column))
                sizes.append(sum(map(os.path.getsize, paths)))
        return sum(sizes) // len(sizes) if sizes else None

    def image_file(self, frame: int, key: str) -> bytes | None:
        is_plain = key in self._contents and key in self.schema and key not in self._converted
        if not is_plain or self._table.fields[key].shape:
            return None
        return self._references.image_file(
            key, self._table.strings(frame, key)[0], self.schema[key]
        )

    def plain_keys(self) -> dict[str, StoredKey] | None:
        """The keys as a saved schema would have them, if one can describe them all."""
        plain = {}
        for key, field in self.schema.items():
            if key not in self._file_leaves:
                codec = "json"
            elif data := self.image_file(0, key):
                codec = "jpeg" if image.suffix_of(data) == ".jpg" else "png"
            elif key in self._contents and self._table.strings(0, key)[0].endswith(".npy"):
                codec = "raw"
            else:
                return None
            is_list = codec != "json" and self._table.fields[key].shape
            if self._references.wrapped or is_list or not all(field.shape):
                return None
            plain[key] = StoredKey(field, codec)
        return plain

    def file_of(self, frame: int) -> str:
        return self._table.path(frame)

    def __repr__(self) -> str:
        return f"containers at {self._table.folder}"


def _decodes_into(data: bytes, out: np.ndarray) -> bool:
    try:
        image.decode_into(data, out)
    except Exception:  # the long way meets it again, and explains it
        return False
    return True


def _plain_copy(error: Exception) -> Exception:
    """The store is pickled for workers, and a user's exception may not survive that."""
    try:
        return copy(error)
    except Exception:
        return DataError(f"{type(error).__name__}: {error}")
