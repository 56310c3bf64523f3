"""Appending a sequence to per-frame containers.

A sequence gets its number when it is finished, so that no sequence before it ever moves. While its
files are put in place, the manifest tells readers to ignore that number.
"""

import itertools
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from containers.files import try_lock
from containers.formats import manifest
from containers.formats.manifest import Manifest
from containers.formats.per_frame import ledger, writing
from containers.formats.per_frame.listing import holds_frames
from containers.formats.per_frame.store import PerFrameStore
from containers.formats.recording import Recording
from containers.schema import Arrays


class PerFrameRecording(Recording):
    @staticmethod
    def first_manifest(root: Path) -> Manifest:
        """Containers that others wrote are taken over, if ours would be like them."""
        if (root / "shards").exists() and (root / "index").exists():
            raise FileExistsError(f"{root} holds packed data that has lost its {manifest.NAME}")
        folder = root / writing.CONTAINERS
        if not holds_frames(folder if folder.is_dir() else root):
            return Manifest("containers")
        store = PerFrameStore(root)
        last = int(store.numbers[-1])
        usual_name = writing.container_path(root, last, int(store.lengths[-1]) - 1)
        is_usual = store.file_of(int(store.lengths.sum()) - 1) == str(usual_name)
        if not (is_usual and (keys := store.plain_keys())):
            raise FileExistsError(
                f"{root} holds containers in a layout that Writer does not write. Record into a "
                "new folder, or convert this one with `framefeed unpack`"
            )
        ledger.add(root, zip(store.numbers, store.lengths, strict=True))
        return Manifest("containers", keys, sequences=last + 1, begun=last + 1)

    def begin(self, cleanup: ExitStack) -> None:
        work = self.root / manifest.WORK_FOLDER
        slot = next(n for n in itertools.count() if try_lock(work / f"slot-{n}.lock", cleanup))
        self._folder = work / f"slot-{slot}"
        self._containers: list[dict[str, Any]] = []
        if self._folder.exists():
            shutil.rmtree(self._folder)
        cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)

    def encode(self, number: int, frame: Arrays) -> dict[str, Any]:
        return writing.write_files(self._folder, number, frame, self.keys, self.jpeg_quality)

    def add(self, encoded: dict[str, Any]) -> None:
        self._containers.append(encoded)

    def flush(self) -> None:
        (self.root / writing.CONTAINERS).mkdir(exist_ok=True)

    def commit(self, found: Manifest) -> None:
        if found.begun > found.sequences:
            self._set_aside(found.sequences)
        number = next(n for n in itertools.count(found.sequences) if self._is_free(n))
        manifest.save(self.root, found := replace(found, sequences=number, begun=number + 1))
        try:
            if self._folder.exists():
                (self.root / writing.FRAMES).mkdir(exist_ok=True)
                shutil.move(self._folder, writing.sequence_folder(self.root, number))
            for frame, leaves in enumerate(self._containers):
                writing.write_container(self.root, number, frame, leaves)
            ledger.add(self.root, [(number, len(self._containers))])
        except BaseException:
            with suppress(OSError):  # gives a full disk its room back
                shutil.rmtree(self._set_aside(number))
                manifest.save(self.root, replace(found, begun=number))
            raise
        manifest.save(self.root, replace(found, sequences=number + 1))

    def _is_free(self, number: int) -> bool:
        paths = (
            writing.container_path(self.root, number, 0),
            writing.sequence_folder(self.root, number),
        )
        return not any(map(os.path.lexists, paths))

    def _set_aside(self, number: int) -> Path:
        """Moved, not deleted: after a kill, someone may have given that number to other files."""
        aside = self.root / manifest.WORK_FOLDER / f"unfinished-{number}-{secrets.token_hex(4)}"
        aside.mkdir()
        paths = (writing.container_path(self.root, number, frame) for frame in itertools.count())
        found = [
            writing.sequence_folder(self.root, number),
            *itertools.takewhile(Path.exists, paths),
        ]
        for path in filter(Path.exists, reversed(found)):  # so that it can be done again
            shutil.move(path, aside)
        return aside
