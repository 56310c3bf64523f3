"""The store over HDF5 episodes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from containers.errors import DataError
from containers.formats import paths
from containers.formats.detection import HDF5_SUFFIXES
from containers.formats.hdf5.episodes import Contents, Episode, as_data_errors, look, row_bytes
from containers.formats.recent import Memory
from containers.formats.tracks import Findings, PictureTrack, Track, TrackStore, read_chunked
from containers.progress import survey
from containers.schema import TEXT, Field, byte_size, copy_rows, field_of

_OPEN_DATASETS = 256  # in one file
_SLAB_BYTES = 1 << 16  # below this, one read of many rows is as quick as that of one


class _Dataset(Track):
    def __init__(self, key: str, places: Sequence[tuple[str, str]], memory: Memory) -> None:
        self.key, self._places, self._memory = key, places, memory

    def file(self, sequence: int, frame: int) -> str:
        path, group = self._places[sequence]
        return path if group == "/" else f"{path}:{group}"

    def _use(self, sequence: int, fn: Callable[[h5py.Dataset], Any]) -> Any:
        path, group = self._places[sequence]
        name = f"{group.rstrip('/')}/{self.key}"

        def use(opened: tuple[h5py.File, dict[str, h5py.Dataset]]) -> Any:
            file, datasets = opened
            if (dataset := datasets.get(name)) is None:
                if len(datasets) >= _OPEN_DATASETS:
                    datasets.clear()
                dataset = file[name]
                if dataset.id.fileno == file.id.fileno and not dataset.is_virtual:
                    datasets[name] = dataset  # any other would hold more files open
            return fn(dataset)

        with as_data_errors(f"{name} in {path}"):  # chunks are kept by us, within one limit
            return self._memory.using(path, lambda: (h5py.File(path, "r", rdcc_nbytes=0), {}), use)

    def _chunk(self, dataset: h5py.Dataset, sequence: int, first: int, step: int) -> np.ndarray:
        name = sequence, self.key, first
        return self._memory.chunk(name, lambda: self._rows(dataset, first, first + step))

    def _rows(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset[start:stop]

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        def read(dataset: h5py.Dataset) -> None:
            first, stop = int(frames[0]), int(frames[-1]) + 1
            if stop > len(dataset):
                raise DataError(f"{self.file(sequence, 0)} has changed; open the data set again")
            if (step := _frames_per_chunk(dataset)) > 1:
                read_chunked(
                    frames, out, rows, step, lambda n: self._chunk(dataset, sequence, n, step)
                )
            elif self.is_small or (stop - first) * byte_size(self.field) <= _SLAB_BYTES:
                copy_rows(self._rows(dataset, first, stop), frames - first, out, rows)
            else:
                for frame, row in zip(frames.tolist(), rows.tolist(), strict=True):
                    out[row] = dataset[frame]

        self._use(sequence, read)


def _frames_per_chunk(dataset: h5py.Dataset) -> int:
    """1 unless frames have to be decompressed together."""
    return (
        dataset.chunks[0] if dataset.chunks and dataset.id.get_create_plist().get_nfilters() else 1
    )


class _Text(_Dataset):
    def _rows(self, dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
        return dataset.asstr("utf-8")[start:stop]


class _Encoded(PictureTrack, _Dataset):
    def image_file(self, sequence: int, frame: int) -> bytes:
        def read(dataset: h5py.Dataset) -> bytes:
            if (step := _frames_per_chunk(dataset)) == 1 or dataset.dtype == object:
                return row_bytes(dataset[frame])
            return row_bytes(
                self._chunk(dataset, sequence, frame - frame % step, step)[frame % step]
            )

        return self._use(sequence, read).rstrip(b"\0")


class Hdf5Store(TrackStore):
    def __init__(self, path: Path) -> None:
        root, names = paths.find(path, HDF5_SUFFIXES)
        findings, contents = Findings([], []), list[Contents]()
        for found in survey(look, [str(root / name) for name in names]):
            if isinstance(found, Exception):
                findings.lacks.append(f"{found}, so it is left out")
            else:
                contents.append(found)
                findings.lacks.extend(found.findings.lacks)
                findings.ignored.extend(found.findings.ignored)
        episodes, splits = list[Episode](), defaultdict[str, list[int]](list)
        for each in contents:
            for name in each.splits:
                splits[name] += []
            for episode in each.episodes:
                if not episode.length:
                    findings.lacks.append(f"{episode.file}:{episode.group} has no frames")
                    continue
                for name in (name for name in each.splits if episode.group in each.splits[name]):
                    splits[name].append(len(episodes))
                episodes.append(episode)
        lengths = [episode.length for episode in episodes]
        super().__init__(f"HDF5 at {path}", lengths, _tracks(episodes, findings), findings)
        self.splits, rates = dict(splits), {each.fps for each in contents}
        self.fps = rates.pop() if len(rates) == 1 else None


def _tracks(episodes: list[Episode], findings: Findings) -> dict[str, Track]:
    places, memory = [(episode.file, episode.group) for episode in episodes], Memory()
    tracks, not_frames = dict[str, Track](), []
    for key in dict.fromkeys(key for episode in episodes for key in episode.leaves):
        found = {n: each.leaves[key] for n, each in enumerate(episodes) if key in each.leaves}
        fitting = {n: leaf for n, leaf in found.items() if leaf.rows == episodes[n].length}
        # A start state may be as long as one episode by chance.
        if len(fitting) <= len(found) / 2:
            not_frames.append(key)
            continue
        forms = {
            n: (leaf.is_encoded, leaf.field and (leaf.field.shape, leaf.field.dtype == TEXT))
            for n, leaf in fitting.items()
        }
        [((is_encoded, form), _)] = Counter(forms.values()).most_common(1)
        sound = [n for n in forms if forms[n] == (is_encoded, form)]
        track: _Dataset
        if is_encoded:
            track = _Encoded(key, places, memory)
            field = _probe(track, {n: episodes[n].length for n in sound[:3]})
        else:
            track = (_Text if form and form[1] else _Dataset)(key, places, memory)
            dtypes = {leaf.field.dtype for n in sound if (leaf := found[n]).field}
            field = form and Field(form[0], np.result_type(*dtypes))
        if not field:
            findings.ignored.append(
                f"{key!r} is not numbers, text or sound images, so it is left out"
            )
            continue
        track.field, track.in_sequences = field, np.isin(np.arange(len(episodes)), sound)
        tracks[key] = track
        if odd := [track.file(n, 0) for n in found if not track.in_sequences[n]]:
            findings.lacks.append(f"{key!r} has another shape or length in {paths.some(odd)}")
    if not_frames:
        findings.ignored.append(f"{paths.some(map(repr, not_frames), 6)}: not one row a frame")
    return tracks


def _probe(track: _Encoded, lengths: dict[int, int]) -> Field | None:
    fields = Counter[Field]()
    for sequence, length in lengths.items():
        for frame in (0, length // 2, length - 1):
            with suppress(DataError):
                fields[field_of(track.decode(sequence, frame, None))] += 1
    return max(fields, key=fields.__getitem__, default=None)
