"""Whole files, locks between processes, and the cache folder."""

import errno
import itertools
import os
import shutil
import sys
import uuid
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_BURST = 16


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """With four system calls, where `open` takes seven."""
    file = os.open(path, READ_ONLY)
    try:
        size = os.fstat(file).st_size
        if len(data := os.read(file, size + 1)) == size:
            return data
        return b"".join([data, *iter(lambda: os.read(file, 1 << 24), b"")])
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        os.close(file)


def in_bursts(reads: Iterable[T]) -> Iterator[T]:
    """The same items, fetched several at a time.

    A decoder pushes the reading code out of the processor's caches, so taking turns is slower.
    """
    reads = iter(reads)
    while burst := list(itertools.islice(reads, _BURST)):
        yield from burst


@contextmanager
def replacing(path: str | os.PathLike[str], follow_link: bool = True) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path) if follow_link else path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: its folder does not exist")
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with open(temporary, "rb+" if sys.platform == "win32" else "rb") as file:  # any mode
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:  # a failed write names no file
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = os.fspath(target)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def unshare(path: Path) -> None:
    """Before a file is changed in place: as a link, it may belong to another data set too."""
    if path.is_symlink() or (path.exists() and path.stat().st_nlink > 1):
        with replacing(path, follow_link=False) as own:
            shutil.copyfile(path, own)
        sync_folder(path.parent)


def remove_leftovers(folder: Path, names: Container[str]) -> None:
    """Remove what killed processes left while `replacing` files of these names."""
    for leftover in folder.glob(".*.????????.tmp"):
        if leftover.name[1:].rsplit(".", 2)[0] in names:
            leftover.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make its list of names outlast a power cut, where the file system offers that."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """The system frees the lock if its holder dies."""
    import filelock  # slow to import

    with filelock.FileLock(path, timeout=-1 if wait else 0, thread_local=False):
        yield


def try_lock(path: Path, holder: ExitStack) -> bool:
    try:
        holder.enter_context(locked(path, wait=False))
    except TimeoutError:
        return False
    return True


def cache_folder() -> Path:
    if chosen := os.environ.get("FRAMEFEED_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "framefeed")
