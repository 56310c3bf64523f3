"""Small keys and vectors of some sequences, read once into columns that all workers share."""

import weakref
from collections.abc import Collection, Iterator

import numpy as np

from containers import machine
from containers.errors import has_changed
from containers.formats.recent import forget_chunks
from containers.formats.views.base import View
from containers.formats.views.watch import Watch
from containers.index_map import Spans
from containers.progress import progress
from containers.remembered import Entry, Facts
from containers.schema import Arrays, Field, allocate, byte_size, copy_rows, is_numeric
from containers.store import SMALL_BYTES, FormatStore, GroupSize

_SHARE_OF_MEMORY = 1 / 16
_MOST_REMEMBERED, _ALL_REMEMBERED = 1 << 30, 4 << 30  # bytes in one entry, and in all
_MOST_TEXT = 1 << 22  # characters

_VECTOR_BYTES: dict[int, int] = {}  # by view, since a mixture's sources share one allowance
_FULL_VIEWS = 2  # in it: a loader's successor, or a trial beside it, must be as fast


def _fitting(store: FormatStore, for_small: float, for_vectors: float) -> dict[str, Field]:
    """The smallest keys first, while all together stay within these bytes a frame.

    Vectors get less, so as to cost neither the small keys their entry nor the start much time.
    """
    fields, width = {}, 0
    wanted = [key for key in store.schema if key in store.worth_loading]
    for key in sorted(wanted, key=lambda key: byte_size(store.schema[key])):
        wider = width + max(size := byte_size(store.schema[key]), 8)
        if wider <= (for_small if size <= SMALL_BYTES else for_vectors):
            fields[key], width = store.schema[key], wider
    return fields


class Loaded(View):
    """A sequence that fails to load is read from the store below, which names the fault."""

    def __init__(self, store: FormatStore, sequences: np.ndarray) -> None:
        self._sequences, total = Spans(store.lengths), int(store.lengths[sequences].sum())
        room = machine.memory().limit * _SHARE_OF_MEMORY / machine.local_ranks()
        everything, modest = self._sequences.total, min(room, _MOST_REMEMBERED)
        left = _FULL_VIEWS * modest - sum(_VECTOR_BYTES.copy().values())
        # An entry has all sequences, so that one serves every split.
        held = everything if 2 * total >= everything else total
        for_vectors = min(modest / max(everything, 1), left / max(held, 1))
        fields = _fitting(store, room / max(total, 1), for_vectors)
        widths = [max(byte_size(field), 8) for field in fields.values()]
        super().__init__(store, fields)
        self.in_memory, self.worth_loading = {*store.in_memory, *fields}, ()
        self._columns, self._texts = Arrays(), Arrays()
        # What to add to a frame's number for its row, where its sequence is loaded.
        self._shifts = np.zeros(len(store.lengths), np.int64)
        self._is_loaded = np.zeros(len(store.lengths), bool)
        is_worth_all = held == everything and 0 < everything * sum(widths) <= modest
        entry = store.entry_for(list(fields)) if is_worth_all else None
        vectors = sum(width for width in widths if width > SMALL_BYTES)
        _VECTOR_BYTES[id(self)] = vectors * (everything if entry else total)
        weakref.finalize(self, _VECTOR_BYTES.pop, id(self))
        files = store.sources(self._sequences.edges[sequences]) if fields else []
        self._watch = Watch(dict(zip(sequences.tolist(), files, strict=False)))
        if entry and (saved := entry.load()):
            self._restore(saved)
            return
        self._load(np.arange(len(store.lengths)) if entry else sequences)
        if entry and self._is_loaded.all():
            self._remember(entry)

    def _remember(self, entry: Entry) -> None:
        if sum(len(text) for table in self._texts.values() for text in table) <= _MOST_TEXT:
            columns = {str(n): column for n, column in enumerate(self._columns.values())}
            texts = [
                list(self._texts[key]) if key in self._texts else None for key in self._columns
            ]
            entry.offer({**columns, "texts": texts})
            entry.trim_kind(_ALL_REMEMBERED)

    def _restore(self, saved: Facts) -> None:
        self._is_loaded[:] = True
        self._columns = {key: saved[str(n)] for n, key in enumerate(self._changed)}
        texts = zip(self._changed, saved["texts"], strict=True)
        self._texts = {key: np.array(table, object) for key, table in texts if table is not None}

    def _load(self, sequences: np.ndarray) -> None:
        edges, row = self._sequences.edges, 0
        self._columns = allocate(self._changed, int(self.lengths[sequences].sum()))
        for sequence in progress(sequences, "Loading numbers", "sequences"):
            frames = np.arange(edges[sequence], edges[sequence + 1])
            self._shifts[sequence], row = row - edges[sequence], row + len(frames)
            try:
                self._store.read_rows(frames, self._columns, frames + self._shifts[sequence])
                self._is_loaded[sequence] = True
            except (OSError, ValueError):
                continue
        forget_chunks()  # which have served their purpose, and may take more than the columns
        for key in (key for key, field in self._changed.items() if not is_numeric(field)):
            self._pool_text(key)

    def _pool_text(self, key: str) -> None:
        """Numbers into a table of strings, since objects would be pickled to each worker."""
        column, table = self._columns[key], dict[str, int]()
        numbers = (table.setdefault(text, len(table)) for text in column.flat)
        self._columns[key] = np.fromiter(numbers, np.int64, column.size).reshape(column.shape)
        self._texts[key] = np.array(list(table), object)

    def read_rows(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        if not out.keys() <= self._changed.keys():
            self._check_still_belong(frames)
        super().read_rows(frames, out, rows)

    def pictures(self, frames: np.ndarray, key: str) -> Iterator[np.ndarray]:
        self._check_still_belong(frames)
        return super().pictures(frames, key)

    def image_files(self, frames: np.ndarray, key: str) -> list[bytes | None]:
        self._check_still_belong(frames)
        return super().image_files(frames, key)

    def _check_still_belong(self, frames: np.ndarray) -> None:
        """Pictures of a replaced file must not meet the old numbers. A mere `touch` is fine."""
        for sequence, file in self._watch.written(self._sequences.locate(frames)[0].tolist()):
            if self._is_loaded[sequence] and not self._is_as_loaded(sequence):
                raise has_changed(file)

    def _is_as_loaded(self, sequence: int) -> bool:
        frames = np.arange(*self._sequences.edges[sequence : sequence + 2])
        ours, theirs = (allocate(self._changed, len(frames)) for _ in range(2))
        self._read_changed(frames, ours, np.arange(len(frames)))
        try:
            self._store.read_into(frames, theirs)
        except ValueError:
            return False
        return all(
            np.array_equal(ours[key], theirs[key], equal_nan=is_numeric(field))
            for key, field in self._changed.items()
        )

    def _read_changed(self, frames: np.ndarray, out: Arrays, rows: np.ndarray) -> None:
        sequence, _ = self._sequences.locate(frames)
        if not (is_loaded := self._is_loaded[sequence]).all():
            self._store.read_rows(frames[~is_loaded], out, rows[~is_loaded])
            frames, rows, sequence = frames[is_loaded], rows[is_loaded], sequence[is_loaded]
        places = frames + self._shifts[sequence]
        for key, target in out.items() if len(frames) else ():
            if key in self._texts:
                target[rows] = self._texts[key][self._columns[key][places]]
            else:
                copy_rows(self._columns[key], places, target, rows)

    def decodes(self, keys: Collection[str]) -> int:
        return super().decodes([key for key in keys if key not in self._changed])

    def group_size(self, keys: Collection[str]) -> GroupSize:
        return super().group_size([key for key in keys if key not in self._changed])

    def groups(self, frames: np.ndarray, keys: Collection[str]) -> np.ndarray:
        return super().groups(frames, [key for key in keys if key not in self._changed])
