"""A packed data set behind an fsspec URL: ranged reads, in parallel, tried again on failure."""

import os
import random
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from threading import Event
from time import sleep
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from containers.errors import DataError, import_extra
from containers.formats import manifest
from containers.formats.packed import layout
from containers.formats.packed.disk_cache import DiskCache
from containers.formats.packed.files import Files, IsSound
from containers.formats.paths import without_credentials
from containers.index_map import Spans

T = TypeVar("T")

_THREADS = 16
_PAGE_ENTRIES, _PAGES_KEPT = 2048, 512  # 24 MiB of the index
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
_STALL_SECONDS = 30
_JITTER = random.SystemRandom()  # the global generator belongs to users' transforms


class NoRangesError(OSError):
    """Not tried again, as each try would download a whole shard."""


_LASTING = (
    FileNotFoundError,
    PermissionError,
    NoRangesError,
    ImportError,
    MemoryError,
    TypeError,
    DataError,
)


def _status(error: BaseException | None) -> Any:
    return getattr(error, "status", None)


def _is_passing(cause: BaseException | None) -> bool:
    is_of_http = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
    return is_of_http and _status(cause) not in (404, 410)


def _without_stalls(options: dict[str, Any]) -> dict[str, Any]:
    """For HTTP, whose client would wait five minutes for a server that has gone silent."""
    aiohttp = import_extra("aiohttp", "remote", "an HTTP URL")
    limit = aiohttp.ClientTimeout(sock_connect=_STALL_SECONDS, sock_read=_STALL_SECONDS)
    return options | {"client_kwargs": {"timeout": limit} | (options.get("client_kwargs") or {})}


class _Connection(NamedTuple):
    owner: int  # threads and sockets do not survive a fork
    filesystem: Any
    root: str
    threads: ThreadPoolExecutor
    page: Any  # `_read_page`, with a cache
    is_given_up: Event


class RemoteFiles(Files):
    def __init__(
        self, url: str, storage_options: Mapping[str, Any], disk_cache: int, retries: int
    ) -> None:
        self._storage_options, self._retries = storage_options, retries
        self._is_http = url.startswith(("http://", "https://"))
        self._url = url.partition("?")[0] if self._is_http else url
        self._query = url[len(self._url) :]  # a token for the whole folder
        self.place = without_credentials(url).rstrip("/")
        self._connection: _Connection | None = None
        self._connect()
        try:
            self.manifest = self._retrying(manifest.NAME, self._read_manifest)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{self.place}/{manifest.NAME} does not exist. Only packed data opens from a URL: "
                "upload the whole folder that `framefeed pack` made"
            ) from None
        self._shard_starts = Spans(np.array(self.manifest.shards, np.int64)).edges
        self._cache = DiskCache(disk_cache)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None}

    def _connect(self) -> _Connection:
        if self._connection is None or self._connection.owner != os.getpid():
            fsspec = import_extra("fsspec", "remote", "a URL")
            options = {"skip_instance_cache": True, **self._storage_options}
            options = _without_stalls(options) if self._is_http else options
            filesystem, root = fsspec.url_to_fs(self._url, **options)
            page = lru_cache(_PAGES_KEPT)(self._read_page)
            threads = ThreadPoolExecutor(_THREADS)
            self._connection = _Connection(
                os.getpid(), filesystem, root.rstrip("/"), threads, page, Event()
            )
        return self._connection

    def _path(self, name: str) -> str:
        return f"{root}/{name}{self._query}" if (root := self._connect().root) else name

    def _in_threads(self, function: Callable[[Any], T], items: list[Any]) -> list[T]:
        connection = self._connect()
        try:
            return list(connection.threads.map(function, items))
        except KeyboardInterrupt:  # or Python's exit would wait for all their further tries
            connection.is_given_up.set()
            self._connection = None
            raise

    def _retrying(self, name: str, attempt: Callable[[Any, str], T]) -> T:
        connection, path = self._connect(), self._path(name)
        for number in range(self._retries + 1):
            if number:
                sleep(min(_FIRST_WAIT * 2**number, _LONGEST_WAIT) * _JITTER.uniform(0.25, 0.75))
            try:
                return attempt(connection.filesystem, path)
            except Exception as error:  # each file system has its own kinds
                failure = error
                # Over HTTP, a failure to get a file's size counts as "not found", whatever it was.
                if isinstance(error, FileNotFoundError) and _is_passing(error.__cause__):
                    failure = error.__cause__  # type: ignore[assignment]
                if isinstance(failure, PermissionError) or _status(failure) in (401, 403):
                    self._fail(PermissionError, name, failure)
                if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, TypeError):
                    self._fail(TypeError, f"{name} with these storage_options", error.__cause__)
                if isinstance(failure, _LASTING) or connection.is_given_up.is_set():
                    raise
        # An OSError, so that an outage is never skipped as if it were damage.
        self._fail(ConnectionError, f"{name}, after {self._retries + 1} tries", failure)

    def _fail(self, kind: type[Exception], what: str, cause: BaseException) -> NoReturn:
        """The cause's text may have the URL's token."""
        reason = re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", f"{type(cause).__name__}: {cause}")
        raise kind(f"cannot read {self.place}/{what}: {reason}") from None if self._query else cause

    def reread(self) -> manifest.Manifest | None:
        self._connect().page.cache_clear()  # one may have arrived garbled
        with suppress(FileNotFoundError):
            return self._retrying(manifest.NAME, self._read_manifest)
        return None

    def _read_manifest(self, filesystem: Any, path: str) -> manifest.Manifest:
        filesystem.invalidate_cache()
        place, size = f"{self.place}/{manifest.NAME}", filesystem.size(path)
        manifest.check_size(size or 0, place)
        if len(data := filesystem.cat_file(path)) < (size or 0):
            raise OSError(f"{len(data):,} of {size:,} bytes arrived")
        return manifest.parse(data, place)

    def read(self, name: str, start: int, size: int) -> bytes:
        def attempt(filesystem: Any, path: str) -> bytes:
            try:
                if len(data := filesystem.cat_file(path, start=start, end=start + size)) > size:
                    raise NoRangesError(
                        f"the server of {self.place} ignores ranges, and sends whole files. "
                        "Use one that does not, or download the folder"
                    )
                if len(data) < size:
                    raise OSError(f"{len(data):,} bytes arrived for a range of {size:,}")
            except _LASTING:
                raise
            except Exception:
                if (found := self._size_below(start + size, filesystem, path)) is not None:
                    raise self._truncated(name, found, start + size) from None
                raise
            return data

        try:
            return self._retrying(name, attempt)
        except FileNotFoundError:
            # Some file systems report any failure to connect in this way, so it is no damage.
            raise FileNotFoundError(str(self._missing(name))) from None

    def _size_below(self, end: int, filesystem: Any, path: str) -> int | None:
        """Of a truncated file. A server under maintenance gives a short page for every file."""
        with suppress(Exception):
            if (found := filesystem.size(path)) < end:
                self._read_manifest(filesystem, self._path(manifest.NAME))
                return found if filesystem.size(path) == found else None
        return None

    def _read_page(self, page: int) -> np.ndarray:
        first, width = page * _PAGE_ENTRIES, layout.ENTRY.itemsize
        count = min(_PAGE_ENTRIES, self.manifest.records - first)
        return np.frombuffer(self.read(layout.INDEX, first * width, count * width), layout.ENTRY)

    def entries(self, numbers: np.ndarray) -> np.ndarray:
        connection, entries = self._connect(), np.empty(len(numbers), layout.ENTRY)
        pages, places = np.divmod(numbers, _PAGE_ENTRIES)
        wanted = np.unique(pages).tolist()
        for number, page in zip(wanted, self._in_threads(connection.page, wanted), strict=True):
            entries[pages == number] = page[places[pages == number]]
        return entries

    def records(self, entries: np.ndarray, is_sound: IsSound) -> Iterator[memoryview | None]:
        starts = self._shard_starts[entries["shard"]] + entries["offset"].astype(np.int64)
        addresses = [self.manifest.seed + start for start in starts.tolist()]
        found: list[memoryview | None] = []
        for at, size in enumerate(entries["size"].tolist()):
            record = self._cache.read(addresses[at], size)
            found.append(record if is_sound(at, record) else None)

        def fetch(places: np.ndarray) -> None:
            for at, record in zip(
                places, self._read_adjacent(entries[places].tolist()), strict=True
            ):
                if is_sound(at, record):
                    found[at] = record
                    self._cache.write(addresses[at], record)

        for _ in range(2):  # a bad checksum may come from the way here, and not from the storage
            if not (missed := np.flatnonzero([record is None for record in found])).size:
                break
            parts = [missed[part] for part in layout.adjacent(entries[missed])]
            self._in_threads(fetch, parts)
        return iter(found)
