"""The contents of all files. Those of many episodes are remembered, as opening each is slow."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import h5py

from containers import remembered
from containers.formats.hdf5.episodes import Contents, Episode, Leaf, look
from containers.formats.hdf5.open_file import OpenFile
from containers.formats.recent import close_files
from containers.formats.tracks import Findings
from containers.progress import survey
from containers.schema import Field
from containers.stamps import Stamp

_VERSION = 4  # of these entries, and of the values that small keys are read as


def contents_of(name: str, files: list[str]) -> tuple[list[Contents | Exception], Stamp | None]:
    """With a stamp if what is read from them is worth remembering, and rests on them alone."""
    may_be_stale = is_held(files)
    if is_writing():
        return survey(look, files), None
    # A missing filter hides that a key's rows are pictures.
    filters = "hdf5plugin" in sys.modules, os.environ.get("HDF5_PLUGIN_PATH")
    stamp = Stamp(files, (_VERSION, filters))
    entry = remembered.Entry("episodes", name, stamp)
    if saved := entry.load():
        fields = [Field(*each) if each else None for each in saved["fields"]]
        return [_restored(each, fields) for each in saved["files"]], stamp
    stamp.settle()
    found = survey(look, files)
    if may_be_stale:
        return found, None
    sound = [each for each in found if isinstance(each, Contents) and each.stands_alone]
    if len(sound) < len(found) or sum(len(e.episodes) for e in sound) < remembered.MANY_SEQUENCES:
        return found, None
    numbers: dict[Field | None, int] = {}
    plain = [_plain(each, numbers) for each in sound]
    entry.offer({"files": plain, "fields": [f and (f.shape, f.dtype.str) for f in numbers]})
    return found, stamp


def is_writing() -> bool:
    """Whether this process has any file open to write. It would read edits that no stamp shows."""
    return any(is_writable for is_writable, _ in _open_files())


def is_held(files: list[str]) -> bool:
    """Whether the user has one open. HDF5 would share what it read before any overwriting."""
    close_files(OpenFile)
    held = {inode for _, inode in _open_files()}
    return bool(held) and any(os.stat(f).st_ino in held for f in filter(os.path.exists, files))


def _open_files() -> Iterator[tuple[bool, int | None]]:
    """Whether each can be written, and its inode."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for each in h5py.h5f.get_obj_ids(types=kinds):
        with suppress(ValueError, TypeError, RuntimeError):  # another thread has closed it
            file, inode = h5py.h5i.get_file_id(each), None
            with suppress(NotImplementedError, OSError):  # it has another driver
                inode = os.fstat(file.get_vfd_handle()).st_ino
            yield bool(file.get_intent() & h5py.h5f.ACC_RDWR), inode


def _plain(contents: Contents, numbers: dict[Field | None, int]) -> list[Any]:
    def row(leaf: Leaf) -> tuple[int, int, bool]:
        return leaf.rows, numbers.setdefault(leaf.field, len(numbers)), leaf.is_encoded

    episodes = [
        (*each[:-1], {key: row(leaf) for key, leaf in each.leaves.items()})
        for each in contents.episodes
    ]
    splits = {name: sorted(groups) for name, groups in contents.splits.items()}
    return [episodes, splits, contents.fps, contents.findings]


def _restored(plain: list[Any], fields: list[Field | None]) -> Contents:
    def leaves(rows: dict[str, list[Any]]) -> dict[str, Leaf]:
        return {key: Leaf(count, fields[n], flag) for key, (count, n, flag) in rows.items()}

    listed, splits, fps, findings = plain
    episodes = [Episode(file, group, length, leaves(rows)) for file, group, length, rows in listed]
    splits = {name: set(groups) for name, groups in splits.items()}
    return Contents(episodes, splits, fps, Findings(*findings), stands_alone=True)
