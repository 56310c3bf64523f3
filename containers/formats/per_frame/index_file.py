"""The columns of a folder, kept in the user's cache folder and mapped when opened."""

import sys
import warnings
from collections.abc import Callable

from containers.formats.per_frame.columns import Column
from containers.formats.per_frame.listing import Listing
from containers.remembered import Entry
from containers.schema import Arrays, Field
from containers.stamps import Stamp

Columns = dict[str, Column]

_VERSION = 3


def load_or_build(listing: Listing, options: str, build: Callable[[], Columns]) -> Columns:
    """`options` tells apart the indexes of one folder. Of many processes, only one builds."""
    stamp = Stamp(listing.names, _VERSION, str(listing.folder))
    entry = Entry("containers", (str(listing.folder), options), stamp)
    if (columns := _load(entry)) is not None:
        return columns
    stamp.settle()
    try:
        entry.path.parent.mkdir(parents=True, exist_ok=True)
        lock = open(entry.path.with_suffix(".lock"), "ab")  # noqa: SIM115
    except OSError as error:
        _warn_unsaved(error)
        return build()
    with lock:
        _wait_for(lock.fileno())
        if (columns := _load(entry)) is None:
            columns = build()
            try:
                _save(entry, columns)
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


def _save(entry: Entry, columns: Columns) -> None:
    described, arrays = {}, Arrays()
    for key, column in columns.items():
        described[key] = column.field.shape, column.field.dtype.str, list(column.arrays)
        arrays |= {f"{name}:{key}": array for name, array in column.arrays.items()}
    entry.save({"columns": described, **arrays})


def _load(entry: Entry) -> Columns | None:
    if (found := entry.load(mapped=True)) is None:
        return None
    return {
        key: Column(Field(shape, dtype), {name: found[f"{name}:{key}"] for name in names})
        for key, (shape, dtype, names) in found["columns"].items()
    }
