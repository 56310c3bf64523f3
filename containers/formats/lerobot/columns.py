"""The tracks that lie in parquet files: numbers, text, images, and the task's wording."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from containers.errors import DataError, MissingFileError, has_changed
from containers.files import read_bytes
from containers.formats.lerobot import image_places, parquet
from containers.formats.lerobot.episodes import Episode, Table
from containers.formats.recent import Memory
from containers.formats.tracks import PictureTrack, Track
from containers.schema import TEXT, Field, allocate, copy_rows
from containers.stamps import Stamp
from containers.store import REMEDY

# LeRobot writes a group for each episode, and a footer of thousands parses slowly. One of a few
# is not kept, as it would take the place of a camera's huge group.
_FEW_GROUPS = 16
_PARSED = 10  # times its stored size that a footer takes in memory, rounded up from 7
_FEW_IMAGES = 16  # a row group of fewer is not worth a file in the cache folder
_BLOCK_ROWS = 8192  # about; a call to Arrow costs as much as converting so many small rows


class Tables:
    """Reads a row group at a time. Small columns come together, as opening costs more than they."""

    def __init__(self, episodes: list[Episode]) -> None:
        self.episodes, self.small, self._memory = episodes, set[str](), Memory()

    def column(self, table: Table, groups: range, key: str) -> Any:
        """As Arrow gives it."""
        names = tuple(n for n in table.columns if n in self.small) if key in self.small else (key,)
        read = partial(self._read, table, groups, list(names))
        return self._memory.chunk((table.path, groups, names), read)[key]

    def values(
        self, table: Table, groups: range, key: str, convert: Callable[[Any], parquet.Values]
    ) -> parquet.Values:
        """`convert` of that column. A large one is kept only in this form."""
        if (found := self._memory.kept(name := (table.path, groups, key))) is None:
            if key in self.small:
                found = convert(self.column(table, groups, key))
            else:
                with self.opened(table) as file:
                    found = convert(file.read_row_groups(groups, [key], use_threads=False)[key])
            self._memory.keep(name, found, (1 + (key in self.small)) * found.array.nbytes)
        return found

    @contextmanager
    def opened(self, table: Table) -> Iterator[Any]:
        footer = self._memory.kept(name := Stamp([table.path]).digest)
        with parquet.open_parquet(table.path, footer) as file:
            if footer is None and parquet.group_sizes(file) != np.diff(table.groups.edges).tolist():
                raise has_changed(table.path)
            if file.num_row_groups > _FEW_GROUPS:
                self._memory.keep(name, file.metadata, _PARSED * file.metadata.serialized_size)
            yield file

    def _read(self, table: Table, groups: range, names: list[str]) -> Any:
        with self.opened(table) as file:
            if names[0] in self.small:
                return file.read_row_groups(groups, names, use_threads=False)
            return parquet.arrow().Table.from_batches(parquet.large_rows(file, groups, names))

    def parts(
        self, sequence: int, frames: np.ndarray, in_blocks: bool = False
    ) -> Iterator[tuple[range, Any, np.ndarray]]:
        """The row groups of these frames, which of them are in each, and their rows there."""
        episode = self.episodes[sequence]
        rows, spans = episode.start + frames, episode.table.groups
        count = len(spans.edges) - 1
        step = max(_BLOCK_ROWS * count // spans.total, 1) if in_blocks else 1
        firsts = spans.locate(rows)[0] // step * step
        for first in range(firsts[0], firsts[-1] + 1, step):
            if (own := firsts == first).any():
                yield range(first, min(first + step, count)), own, rows[own] - spans.edges[first]


class _InTables(Track):
    def __init__(self, key: str, tables: Tables) -> None:
        self.key, self._tables = key, tables
        self.in_sequences = np.array([key in each.table.columns for each in tables.episodes])

    def file(self, sequence: int, frame: int) -> str:
        return self._tables.episodes[sequence].table.path


class Column(_InTables):
    def group_length(self, sequence: int) -> float:
        groups = self._tables.episodes[sequence].table.groups
        return groups.total / (len(groups.edges) - 1)

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        """Whoever reads a whole episode's numbers mostly goes on to the next episodes."""
        if self.key in self._tables.small and len(frames) == self._tables.episodes[sequence].length:
            with suppress(DataError):  # it may be that of another group in the block
                return self._read(sequence, frames, out, rows, in_blocks=True)
        return self._read(sequence, frames, out, rows, in_blocks=False)

    def _read(
        self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray, in_blocks: bool
    ) -> None:
        table = self._tables.episodes[sequence].table

        def convert(column: Any) -> parquet.Values:
            try:
                return parquet.to_values(column, self.field)
            except ValueError as error:
                raise DataError(
                    f"{self.key!r} in {table.path} is unlike elsewhere: {error}"
                ) from None

        for groups, own, places in self._tables.parts(sequence, frames, in_blocks):
            values = self._tables.values(table, groups, self.key, convert)
            for frame in frames[own][~values.is_sound[places]]:
                raise DataError(
                    f"{self.key!r} is null or not {self.field} in frame {frame} of sequence "
                    f"{sequence}, in {table.path}. {REMEDY}"
                )
            copy_rows(values.array, places, out, rows[own])


class Images(PictureTrack, _InTables):
    """A cell is an image file, or has its bytes or its path."""

    def __init__(self, key: str, tables: Tables, root: Path) -> None:
        super().__init__(key, tables)
        self._root, self._memory = root, Memory()

    def image_file(self, sequence: int, frame: int) -> bytes | None:
        [(groups, _, [row])] = self._tables.parts(sequence, np.array([frame]))
        table = self._tables.episodes[sequence].table
        if data := self._alone(table, groups[0], row):
            return data
        cell = self._tables.column(table, groups, self.key)[int(row)].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if not isinstance(cell, str):
            return cell if isinstance(cell, bytes) else None
        try:
            return read_bytes(self._root / cell)
        except FileNotFoundError:
            raise MissingFileError(
                f"{self._root / cell}, named in {table.path}, is missing"
            ) from None

    def _alone(self, table: Table, group: int, row: int) -> bytes | None:
        if table.groups.edges[group + 1] - table.groups.edges[group] < _FEW_IMAGES:
            return None
        opened = partial(self._tables.opened, table)
        load = partial(image_places.load, table.path, group, self.key, opened)
        return image_places.read(table.path, self._memory.note((table.path, group), load), row)


class Tasks(Track):
    """By `task_index`; without that column, the one task that each episode lists."""

    field = Field((), TEXT)

    def __init__(self, tables: Tables, indices: Track | None, texts: Mapping[int, str]) -> None:
        self._tables, self._indices, self._texts = tables, indices, texts
        self.in_sequences = indices.in_sequences if indices else None

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        numbers = np.full(len(frames), sequence)
        if self._indices:
            numbers = allocate({"": self._indices.field}, len(frames))[""]
            self._indices.read(sequence, frames, numbers, np.arange(len(frames)))
        try:
            out[rows] = [self._texts[number] for number in numbers.ravel().tolist()]
        except KeyError as error:
            raise DataError(
                f"{self.file(sequence, 0)} has the task_index {error}, which meta/ does not list. "
                "Add it there, or pass exclude='task'"
            ) from None

    def file(self, sequence: int, frame: int) -> str:
        return self._tables.episodes[sequence].table.path
