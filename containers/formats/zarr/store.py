"""The store over a replay buffer."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from containers.errors import DataError
from containers.formats import paths
from containers.formats.tracks import Findings, Track, TrackStore, read_chunked
from containers.formats.zarr import direct, truncation
from containers.formats.zarr.archive import ENDS, Archive, Listing
from containers.index_map import Spans
from containers.schema import Field, byte_size, is_consecutive
from containers.store import REMEDY

_LONG_CHUNK = 1 << 17  # bytes


class _Array:
    """Read a chunk at a time."""

    def __init__(self, archive: Archive, name: str, listing: Listing) -> None:
        self.archive, self.name = archive, name
        described = archive.describe(name, listing)
        self.shape, self.dtype, self.chunks, self._per_file = archive.use(
            name, lambda a: (a.shape, a.dtype, a.chunks, getattr(a, "shards", None) or a.chunks)
        )
        self._way: direct.Direct | None = None
        listing = listing.with_axes(len(self.shape))
        # Which files there were at opening, by their name and first coordinate.
        count = -(-self.shape[0] // max(self._per_file[0], 1)) if self.shape else 0
        self._had = {each: np.isin(np.arange(count), n) for each, n in listing.chunks.items()}
        if len(listing.chunks) == len(listing.metadata) == 1 and name != ENDS:
            [template] = listing.chunks
            self._way = archive.way_for(name, described, template)
        self._codec = codec = truncation.last_codec(described)
        self._doubtful = sorted(listing.chunks) if codec in truncation.LENIENT_CODECS else []
        self._lost = set[int]()
        if is_sharded := codec == "sharding_indexed":
            depth = self._per_file[0] // self.chunks[0]  # 1 behind another codec, as a transpose
            self._lost = archive.lost_in_shards(name, listing, described, depth)
        self.has_sound_shards, self.is_direct = is_sharded and not self._lost, bool(self._way)

    def chunk(self, first: int) -> np.ndarray:
        step, way = self.chunks[0], self._way
        if way and (found := self.archive.decode(self.name, way, first // step)) is not None:
            return found[: self.shape[0] - first]

        def read(array: Any) -> np.ndarray:
            if array.fill_value is not None or hasattr(array, "metadata"):
                return array[first : first + step]
            # Without a fill value, zarr 2 leaves the place of an absent chunk uninitialised.
            out = np.zeros((min(step, self.shape[0] - first), *self.shape[1:]), self.dtype)
            return array.get_basic_selection(slice(first, first + step), out=out)

        if first // step in self._lost:
            raise DataError(f"a shard of {self.archive.path}/{self.name} is truncated or damaged")
        files = [template.format(first // step) for template in self._doubtful]
        self.archive.check_whole(self.name, files, self._codec)
        self.check_files(first, first)
        return self.archive.use(self.name, read)

    def check_files(self, first: int, last: int) -> None:
        """Those of these rows."""
        numbers = range(first // self._per_file[0], last // self._per_file[0] + 1)
        files = (each.format(n) for each, had in self._had.items() for n in numbers if had[n])
        self.archive.check_exist(self.name, files)

    def absent_rows(self, total: int) -> list[tuple[int, int]]:
        """The first and the last of each run, among the first `total`, whose chunk has no file."""
        step, sides = self._per_file[0], zip(self.shape[1:], self._per_file[1:], strict=True)
        across = math.prod(-(-side // max(part, 1)) for side, part in sides)
        counts = np.zeros(-(-total // step), np.int64)
        for had in self._had.values():
            counts += had[: len(counts)]
        absent = np.flatnonzero(counts < across)
        runs = np.split(absent, np.flatnonzero(np.diff(absent) > 1) + 1) if absent.size else []
        return [(run[0] * step, min((run[-1] + 1) * step, total) - 1) for run in runs]


class _Key(Track):
    def __init__(self, array: _Array, ends: np.ndarray) -> None:
        name, shape = array.name, array.shape
        if not shape or shape[0] < ends[-1]:
            raise DataError(f"{name} is {list(shape)}, short of the {ends[-1]:,} frames")
        if array.dtype.kind not in "biufcUT":
            raise DataError(f"{name} holds {array.dtype}, not numbers or text")
        self._array, self._starts, self.field = array, np.r_[0, ends], Field(shape[1:], array.dtype)
        self.is_quick_whole = array.chunks[0] * byte_size(self.field) >= _LONG_CHUNK
        if array.chunks[0] > 1 and not self.is_small:
            self.group_starts = np.arange(0, ends[-1], array.chunks[0])

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        array, frames = self._array, self._starts[sequence] + frames
        is_whole = len(frames) == self._starts[sequence + 1] - self._starts[sequence]
        is_loaded = self.is_small and is_whole and len(frames) > 2 * array.chunks[0]  # so only once
        takes_many_calls = is_loaded or (array.chunks[0] == 1 and not array.is_direct)
        if takes_many_calls and array.has_sound_shards and is_consecutive(frames):
            run = slice(int(frames[0]), int(frames[-1]) + 1)
            with suppress(DataError):  # one call for all; after a fault, one for each to name it
                array.check_files(run.start, run.stop - 1)
                out[rows] = array.archive.use(array.name, lambda each: each[run])
                return
        read_chunked(frames, out, rows, array.chunks[0], self._chunk)

    def group_length(self, sequence: int) -> float:
        return self._array.chunks[0]

    def _chunk(self, first: int) -> np.ndarray:
        array, step = self._array, self._array.chunks[0]
        try:
            if step == 1:
                return array.chunk(first)
            return array.archive.memory.chunk((array.name, first), lambda: array.chunk(first))
        except DataError as error:
            raise DataError(f"{error}, in chunk {first // step}. {REMEDY}") from error

    def file(self, sequence: int, frame: int) -> str:
        return str(self._array.archive.path)


class ZarrStore(TrackStore):
    def __init__(self, path: Path) -> None:
        archive, findings = Archive(path), Findings([], [])
        listings, tracks = archive.survey(findings), {}
        ends = _episode_ends(archive, listings)
        episodes = Spans(lengths := np.diff(ends, prepend=0))
        for name in (name for name in listings if name.startswith("data/")):
            try:
                array = _Array(archive, name, listings[name])
                tracks[name.removeprefix("data/")] = _Key(array, ends)
            except DataError as error:
                findings.lacks.append(f"{error}, so it is left out")
                continue
            if absent := [_frames(*run, episodes) for run in array.absent_rows(int(ends[-1]))]:
                findings.lacks.append(
                    f"{name} lacks chunks, so frames {paths.some(absent)} read as its fill value"
                )
            if surplus := array.shape[0] - ends[-1]:
                findings.ignored.append(f"{name} has {surplus:,} rows past the last episode")
        archive.memory.clear()  # or a zip's long directory would be held twice, by zarr and by us
        super().__init__(f"zarr at {path}", lengths.tolist(), tracks, findings)
        self._sources = [str(path / ENDS if path.is_dir() else path)] * len(ends)


def _frames(first: int, last: int, episodes: Spans) -> str:
    """Also as `skip=` counts them."""
    (one, other), (start, end) = episodes.locate(np.array([first, last]))
    return f"{first:,} to {last:,} (sequence {one}, frame {start} to sequence {other}, frame {end})"


def _episode_ends(archive: Archive, listings: dict[str, Listing]) -> np.ndarray:
    if ENDS not in listings:
        raise DataError(
            f"{archive.path} has no {ENDS}, so it is no diffusion_policy replay buffer. Its "
            f"arrays: {paths.some(listings, 6) or 'none'}"
        )
    array, place = _Array(archive, ENDS, listings[ENDS]), f"{archive.path}/{ENDS}"
    if len(array.shape) != 1 or not array.shape[0] or array.dtype.kind not in "iu":
        raise DataError(f"{place} must list frame counts, but is {array.dtype}{list(array.shape)}")
    [count], [step] = array.shape, array.chunks
    if absent := [f"{a:,} to {b:,}" for a, b in array.absent_rows(count)]:  # zeros would join them
        raise DataError(f"{place} lacks the chunks of episodes {paths.some(absent)}")
    ends = np.concatenate([array.chunk(first) for first in range(0, count, step)]).astype(np.int64)
    if (np.diff(ends, prepend=0) < 0).any():
        raise DataError(f"{place} must list rising frame counts, but is {ends!r:.80}")
    return ends
