"""diffusion_policy's replay buffer: `data/<key>` has all episodes, cut by `meta/episode_ends`."""

import math
import re
import zipfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from containers.errors import DataError, import_extra
from containers.formats import paths
from containers.formats.recent import Memory
from containers.formats.tracks import Findings, Track, TrackStore, read_chunked
from containers.schema import Field
from containers.store import REMEDY

_ENDS = "meta/episode_ends"
_METADATA = (".zarray", "zarr.json")


@cache
def _zarr() -> Any:
    zarr = import_extra("zarr", "zarr", "this data set")
    import imagecodecs.numcodecs

    imagecodecs.numcodecs.register_codecs(verbose=False)  # UMI's JPEG XL, among others
    return zarr


class _Archive:
    """A folder or a zip file. `prefix` is the folder inside a zip that has one at its top."""

    def __init__(self, path: Path) -> None:
        self.path, self.memory, self.prefix = path, Memory(), ""
        if not path.is_dir():
            tops = (name.partition(f"{_ENDS}/") for name in self._zipped())
            self.prefix = next((top for top, found, _ in tops if found), "")

    def _zipped(self) -> list[str]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        except zipfile.BadZipFile as error:
            raise DataError(f"{self.path} is truncated or no zip file ({error})") from None

    def names(self) -> list[str]:
        """Of all files."""
        if not self.path.is_dir():
            return [name.removeprefix(self.prefix) for name in self._zipped()]
        found = []
        for folder, _, names in paths.walk(self.path):
            is_array = (self.path / folder / ".zarray").exists()
            found += [folder + name for name in [*names, *[".zarray"] * is_array]]
        return found

    def use(self, name: str, fn: Any) -> Any:
        """`fn` of the array of that name."""

        def open_store() -> tuple[Any, dict[str, Any]]:
            is_zip = not self.path.is_dir()
            return _zarr().storage.ZipStore(self.path, mode="r") if is_zip else str(self.path), {}

        def use(opened: tuple[Any, dict[str, Any]]) -> Any:
            store, arrays = opened
            if name not in arrays:
                array = _zarr().open_array(store, path=self.prefix + name, mode="r")
                described = getattr(array, "metadata", None) or array._meta  # zarr 3, or 2
                if re.search("pickle", repr(described), re.IGNORECASE):
                    raise ValueError("it holds pickles, which are never loaded")
                arrays[name] = array
            return fn(arrays[name])

        try:
            return self.memory.using("store", open_store, use)
        except Exception as error:
            if isinstance(error, ImportError | MemoryError) or getattr(error, "errno", None):
                raise
            raise DataError(f"cannot read {self.path}/{name}: {error}") from error


class _Array(Track):
    def __init__(self, archive: _Archive, name: str, ends: np.ndarray) -> None:
        self._archive, self._name, self._starts = archive, name, np.r_[0, ends]
        self._shape, self._chunks, dtype, self._is_sharded = archive.use(
            name, lambda a: (a.shape, a.chunks, a.dtype, bool(getattr(a, "shards", None)))
        )
        if not self._shape or self._shape[0] < ends[-1]:
            raise ValueError(f"{name} is {list(self._shape)}, short of the {ends[-1]:,} frames")
        if dtype.kind not in "biufcUT":
            raise ValueError(f"{name} holds {dtype}, not numbers or text")
        self.field, self.surplus = Field(self._shape[1:], dtype), self._shape[0] - ends[-1]

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        archive, step = self._archive, self._chunks[0]

        def chunk(first: int) -> np.ndarray:
            def load() -> np.ndarray:
                try:
                    return archive.use(self._name, lambda array: array[first : first + step])
                except DataError as error:
                    raise DataError(f"{error}, in chunk {first // step}. {REMEDY}") from error

            return load() if step == 1 else archive.memory.chunk((self._name, first), load)

        read_chunked(self._starts[sequence] + frames, out, rows, step, chunk)

    def file(self, sequence: int, frame: int) -> str:
        return f"{self._archive.path}/{self._name}"

    def absent_chunks(self, stored: Counter[int]) -> str | None:
        """`stored` counts the chunks by their first coordinate."""
        total, step = int(self._starts[-1]), self._chunks[0]
        across = math.prod(
            -(-n // max(c, 1)) for n, c in zip(self._shape[1:], self._chunks[1:], strict=True)
        )
        absent = [n for n in range(-(-total // step)) if stored[n] < across]
        if not absent or self._is_sharded:
            return None
        runs = np.split(absent, np.flatnonzero(np.diff(absent) > 1) + 1)
        spans = (f"{run[0] * step:,} to {min((run[-1] + 1) * step, total) - 1:,}" for run in runs)
        return f"{self._name} lacks chunks, so frames {paths.some(spans)} read as its fill value"


class ZarrStore(TrackStore):
    def __init__(self, path: Path) -> None:
        archive, findings = _Archive(path), Findings([], [])
        arrays = _arrays(archive.names())
        if _ENDS not in arrays:
            raise DataError(
                f"{path} has no {_ENDS}, so it is no diffusion_policy replay buffer. Its arrays: "
                f"{paths.some(arrays, 6) or 'none'}"
            )
        ends = archive.use(_ENDS, lambda array: np.asarray(array[...]))
        is_listing = ends.ndim == 1 and ends.size and ends.dtype.kind in "iu"
        if not is_listing or (np.diff(ends := ends.astype(np.int64), prepend=0) < 0).any():
            raise DataError(f"{path}/{_ENDS} must list rising frame counts, but is {ends!r:.80}")
        tracks = {}
        for name in (name for name in arrays if name.startswith("data/")):
            try:
                tracks[name.removeprefix("data/")] = track = _Array(archive, name, ends)
            except ValueError as error:
                findings.lacks.append(f"{error}, so it is left out")
                continue
            findings.lacks.extend(filter(None, [track.absent_chunks(arrays[name])]))
            if track.surplus:
                findings.ignored.append(f"{name} has {track.surplus:,} rows past the last episode")
        super().__init__(f"zarr at {path}", np.diff(ends, prepend=0).tolist(), tracks, findings)


def _arrays(files: list[str]) -> dict[str, Counter[int]]:
    """Each array, with how many chunks it has at each first coordinate."""
    described = {name.rpartition("/")[0] for name in files if name.endswith(_METADATA)}
    groups = {name.rpartition("/")[0] for name in described if name} | {""}
    arrays = {name: Counter[int]() for name in sorted(described - groups, key=paths.natural)}
    for file in files:
        folders = (file[: cut.start()] for cut in re.finditer("/", file))
        owner = next((folder for folder in folders if folder in arrays), None)
        if owner and (
            chunk := re.fullmatch(r"(?:c[./])?(\d+)(?:[./]\d+)*", file[len(owner) + 1 :])
        ):
            arrays[owner][int(chunk[1])] += 1
    return arrays
