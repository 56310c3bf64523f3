"""The columns of a folder, kept in the user's cache folder and mapped when opened.

A file is a line of JSON, then the arrays that it lists, each at a multiple of 64 bytes. It can
always be rebuilt, so any doubt about it (version, stamp, size) means a rebuild.
"""

import hashlib
import json
import mmap
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from containers.files import cache_folder, replacing
from containers.formats.per_frame.columns import Column
from containers.formats.per_frame.listing import Listing
from containers.schema import Field

Columns = dict[str, Column]

_VERSION = 2
_ALIGNMENT = 64


def load_or_build(listing: Listing, options: str, build: Callable[[], Columns]) -> Columns:
    """`options` tells apart the indexes of one folder. Of many processes, only one builds."""
    stamp = _stamp(listing)
    name = hashlib.sha256(os.fsencode(f"{listing.folder}\0{options}")).hexdigest()[:32]
    path = cache_folder() / f"{name}.index"
    if (columns := _load(path, stamp)) is not None:
        return columns
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = open(path.with_suffix(".lock"), "ab")  # noqa: SIM115
    except OSError as error:
        _warn_unsaved(error)
        return build()
    with lock:
        _wait_for(lock.fileno())
        if (columns := _load(path, stamp)) is None:
            columns = build()
            try:
                _save(path, stamp, columns)
            except OSError as error:
                _warn_unsaved(error)
    return columns


def _warn_unsaved(error: OSError) -> None:
    warnings.warn(
        f"the index cannot be saved, so it is built at every start ({error}). "
        "Set FRAMEFEED_CACHE to a writable folder",
        stacklevel=2,
    )


def _wait_for(lock: int) -> None:
    """Without locks, processes may each build the index; replacing it stays atomic."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            return


def _stamp(listing: Listing) -> str:
    """A digest of every file's name, size and times."""
    facts = np.fromiter(_facts(listing), np.int64).reshape(-1, 3)
    # A second edit within the same tick of the file system's clock would leave the stamp
    # unchanged, so let that tick pass before anything is read.
    newest = int(facts[:, 2].max())
    tick = 2.0 if newest % 10**9 == 0 else 0.02
    time.sleep(min(max(newest / 1e9 + tick - time.time(), 0), tick))
    digest = hashlib.sha256(os.fsencode("\0".join(listing.names)))
    digest.update(facts.data)
    return f"{_VERSION}:{digest.hexdigest()}"


def _facts(listing: Listing) -> Iterator[int]:
    # From an open folder, the system need not walk the whole path for each file.
    folder = os.open(listing.folder, os.O_RDONLY) if os.stat in os.supports_dir_fd else None
    prefix = f"{listing.folder}{os.sep}" if folder is None else ""
    try:
        for name in listing.names:
            try:
                stat = os.stat(prefix + name, dir_fd=folder)
                yield from (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            except FileNotFoundError:  # a dangling link; parsing records it as a fault
                yield from (0, 0, 0)
            except OSError as error:
                error.filename = f"{listing.folder}{os.sep}{name}"
                raise
    finally:
        if folder is not None:
            os.close(folder)


def _save(path: Path, stamp: str, columns: Columns) -> None:
    described = {
        key: [
            column.field.shape,
            column.field.dtype.str,
            {name: [array.shape, array.dtype.str] for name, array in column.arrays.items()},
        ]
        for key, column in columns.items()
    }
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(json.dumps({"stamp": stamp, "columns": described}).encode() + b"\n")
        for column in columns.values():
            for array in column.arrays.values():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                file.write(array.ravel().view(np.uint8).data)


def _load(path: Path, stamp: str) -> Columns | None:
    try:
        with open(path, "rb") as file:
            header = json.loads(file.readline())
            if header["stamp"] != stamp:
                return None
            at, data = file.tell(), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        columns = {}
        for key, (shape, dtype, described) in header["columns"].items():
            arrays = {}
            for name, (array_shape, array_dtype) in described.items():
                at += -at % _ALIGNMENT
                if np.dtype(array_dtype).hasobject:
                    return None
                arrays[name] = np.ndarray(array_shape, array_dtype, data, at)
                at += arrays[name].nbytes
            columns[key] = Column(Field(shape, dtype), arrays)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return columns if at == len(data) else None
