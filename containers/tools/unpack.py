"""Any store to per-frame containers. They open only once all are written."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from containers.errors import DataError
from containers.formats import manifest, stored_keys
from containers.formats.manifest import Manifest
from containers.formats.per_frame import ledger, writing
from containers.index_map import Skips, Spans
from containers.store import FormatStore
from containers.tools import conversion


class Unpacking:
    def __init__(self, store: FormatStore, root: Path, skip: Skips) -> None:
        """`skip` is what the store leaves out of its source."""
        for empty in np.flatnonzero(store.lengths == 0):
            raise DataError(f"sequence {empty} has no frames, which containers cannot record")
        self._store, self._root, self._sequences = store, root, Spans(store.lengths)
        self._keys, self._skip = stored_keys.choose("containers", store.schema), skip

    def begin(self) -> list[range]:
        """The pieces to write: all of them, also after a kill, unless the work is finished."""
        conversion.check_is_free(self._root)
        source = conversion.fingerprint(self._store, self._keys, self._skip)
        ours = Manifest("containers", self._keys, source=source, is_whole=False)
        with manifest.editing(self._root) as found:
            if found is None:
                manifest.save(self._root, found := ours)
            conversion.check_is_same(self._root, found, ours)
        (self._root / writing.CONTAINERS).mkdir(exist_ok=True)
        return [] if found.is_whole else conversion.pieces(self._store, 0, self._sequences.total)

    def write(self, frames: range) -> int:
        images = [key for key, stored in self._keys.items() if stored.codec == "png"]
        values = conversion.read(self._store, frames, images)
        places = (each.tolist() for each in self._sequences.locate(np.array(frames)))
        for row, (sequence, number) in enumerate(zip(*places, strict=True)):
            folder = writing.sequence_folder(self._root, sequence)
            frame = {key: column[row] for key, column in values.items()}
            leaves = writing.write_files(folder, number, frame, self._keys, jpeg_quality=100)
            writing.write_container(self._root, sequence, number, leaves)
        return len(frames)

    def finish(self) -> None:
        store, count = self._store, len(self._store.lengths)
        with manifest.editing(self._root) as found:
            if found and not found.is_whole:
                ledger.add(self._root, enumerate(store.lengths))
                found = replace(found, fps=store.fps, splits=store.splits, is_whole=True)
                manifest.save(self._root, replace(found, sequences=count, begun=count))
