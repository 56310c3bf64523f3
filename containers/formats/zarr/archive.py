"""The files of a zarr folder or zip, and access to its arrays."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from containers.errors import DataError, MissingFileError, import_extra
from containers.files import read_bytes
from containers.formats import paths
from containers.formats.recent import Memory
from containers.formats.tracks import Findings
from containers.formats.zarr import direct, truncation

ENDS = "meta/episode_ends"

_METADATA = (".zarray", "zarr.json")  # of formats 2 and 3
_CHUNK_NAME = re.compile(r"(c[./]|)(\d+)((?:[./]\d+)*)")
_ORPHAN = re.compile(rf"(data/.+?)/{_CHUNK_NAME.pattern}")


@cache
def _zarr() -> Any:
    zarr = import_extra("zarr", "zarr", "this data set")
    import imagecodecs.numcodecs

    imagecodecs.numcodecs.register_codecs(verbose=False)  # UMI's JPEG XL, among others
    return zarr


class Listing(NamedTuple):
    """The files of one array."""

    metadata: list[str]
    # The first coordinates of its chunks, by their name with "{}" in place of that.
    chunks: dict[str, list[int]]

    def with_axes(self, count: int) -> "Listing":
        """A second download is named as if it had one more."""
        own = (name for name in self.chunks if len(re.findall(r"\d+", name)) + 1 == count)
        return Listing(self.metadata, {name: self.chunks[name] for name in own})


class Archive:
    def __init__(self, path: Path) -> None:
        self.path, self.memory, self._is_zip = path, Memory(), not path.is_dir()
        self._prefix = ""  # the folder at the top of a zip
        self._empty = set[str]()  # a zip's files of no bytes

    def survey(self, findings: Findings) -> dict[str, Listing]:
        """Each array by name."""
        files = self._zipped() if self._is_zip else self._walked()
        parts = (file.rpartition("/") for file in files)
        described = [(folder, base) for folder, _, base in parts if base in _METADATA]
        groups = {"", *(folder.rpartition("/")[0] for folder, _ in described)}
        arrays: dict[str, Listing] = {}
        for folder, base in sorted(described, key=lambda each: paths.natural(each[0])):
            if folder not in groups:
                arrays.setdefault(folder, Listing([], {})).metadata.append(base)
        orphans = set()
        for file in files:
            folders = (file[: cut.start()] for cut in re.finditer("/", file))
            owner = next((folder for folder in folders if folder in arrays), None)
            if owner and (chunk := _CHUNK_NAME.fullmatch(file[len(owner) + 1 :])):
                arrays[owner].chunks.setdefault(chunk[1] + "{}" + chunk[3], []).append(
                    int(chunk[2])
                )
            elif not owner and (orphan := _ORPHAN.fullmatch(file)):
                orphans.add(orphan[1])
        if orphans:
            findings.lacks.append(
                f"{paths.some(sorted(orphans))}: chunks without a .zarray or zarr.json, so left out"
            )
        return arrays

    def _zipped(self) -> list[str]:
        try:
            with zipfile.ZipFile(self.path) as archive:  # a rewritten file is listed twice
                names = sorted({n for n in archive.namelist() if not n.startswith("__MACOSX")})
                self._empty = {n for n in names if not archive.getinfo(n).file_size}
        except zipfile.BadZipFile as error:
            raise DataError(f"{self.path} is truncated or no zip file ({error})") from None
        tops = {name.partition(f"{ENDS}/")[0] for name in names if f"{ENDS}/" in name} or {""}
        if len(tops) > 1:
            raise DataError(f"{self.path} holds several data sets: {paths.some(sorted(tops))}")
        [self._prefix] = tops
        return [name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)]

    def _walked(self) -> list[str]:
        found = []
        for folder, _, names in paths.walk(self.path):
            is_array = os.path.exists(f"{self.path}/{folder}.zarray")  # hidden, so not listed
            found += [folder + name for name in [*names, *[".zarray"] * is_array]]
        return found

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, ImportError | MemoryError) or getattr(error, "errno", None):
                raise
            raise DataError(f"cannot read {self.path}/{name}: {error}") from error

    def describe(self, name: str, listing: Listing) -> dict[str, Any]:
        """Refuses pickles. It must come before `use`, as merely opening an array may load one."""
        with self._naming(name):
            for base in listing.metadata:
                described = json.loads(self._read(f"{name}/{base}") or b"")
                if "pickle" in json.dumps(described | {"attributes": None}).lower():
                    raise ValueError("it holds pickles, which are never loaded")
            return described

    def lost_in_shards(
        self, name: str, listing: Listing, described: dict[str, Any], depth: int
    ) -> set[int]:
        files = (each.format(first) for each, firsts in listing.chunks.items() for first in firsts)
        with self._naming(name):
            return truncation.lost_chunks(partial(self._peek, name), files, described, depth)

    def check_exist(self, name: str, chunks: Iterable[str]) -> None:
        """zarr would give the fill value for one that is gone, a link to nothing, or empty."""
        for chunk in chunks:
            file = f"{self.path}/{name}/{chunk}"
            if not (self._is_zip or os.path.exists(file)):
                raise MissingFileError(f"{file} is missing")
            zipped = f"{self._prefix}{name}/{chunk}"
            if zipped in self._empty if self._is_zip else not os.path.getsize(file):
                raise DataError(f"{file} is truncated")

    def check_whole(self, name: str, chunks: list[str], codec: str) -> None:
        for chunk in chunks:
            with self._naming(name), suppress(FileNotFoundError):
                if truncation.is_cut(partial(self._peek, name, chunk), codec):
                    raise ValueError(f"{chunk} is truncated or damaged")

    def _peek(self, name: str, chunk: str, size: int) -> tuple[bytes, int]:
        """For a zip too, whose checksums do not show what was lost before it was made."""

        def peek(file: IO[bytes], total: int) -> tuple[bytes, int]:
            file.seek(0 if size > 0 else max(total + size, 0))
            return file.read(abs(size)), total

        def unzip(archive: zipfile.ZipFile) -> tuple[bytes, int] | None:
            try:
                info = archive.getinfo(f"{self._prefix}{name}/{chunk}")
                with archive.open(info) as file:
                    return peek(file, info.file_size)
            except KeyError:
                return None
            except (zipfile.BadZipFile, zlib.error):  # which must not cost the other files
                return b"", 0

        if self._is_zip:
            if not (found := self._with_zip(unzip)):
                raise FileNotFoundError(chunk)
            return found
        with open(self.path / name / chunk, "rb", 0) as file:
            return peek(file, file.seek(0, 2))

    def way_for(self, name: str, described: dict[str, Any], template: str) -> direct.Direct | None:
        """Shards in a zip are left to zarr."""
        way = self.use(name, lambda array: direct.way_for(array, described, template))
        return None if way and way.index and self._is_zip else way

    def decode(self, name: str, way: direct.Direct, number: int) -> np.ndarray | None:
        """A chunk of that array, unless it is absent."""
        _zarr()  # which registers codecs
        with self._naming(name):
            if way.index:
                return way.from_shard(f"{self.path}/{name}", number)
            data = self._read(f"{name}/{way.template.format(number)}")
            return None if data is None else way.decode(data)

    def _read(self, file: str) -> bytes | None:
        def unzip(archive: zipfile.ZipFile) -> bytes | None:
            with suppress(KeyError):
                return archive.read(self._prefix + file)
            return None

        if self._is_zip:
            return self._with_zip(unzip)
        with suppress(FileNotFoundError):
            return read_bytes(f"{self.path}/{file}")
        return None

    def _with_zip(self, fn: Callable[[zipfile.ZipFile], Any]) -> Any:
        return self.memory.using("zip", lambda: zipfile.ZipFile(self.path), fn)

    def use(self, name: str, fn: Callable[[Any], Any]) -> Any:
        """`fn` of the array of that name."""

        def open_store() -> tuple[Any, dict[str, Any]]:
            storage = _zarr().storage
            return storage.ZipStore(self.path, mode="r") if self._is_zip else str(self.path), {}

        def use(opened: tuple[Any, dict[str, Any]]) -> Any:
            store, arrays = opened
            if name not in arrays:
                arrays[name] = _zarr().open_array(store, path=self._prefix + name, mode="r")
            return fn(arrays[name])

        with self._naming(name):
            return self.memory.using("store", open_store, use)
