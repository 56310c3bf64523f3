"""A video file, or a folder of them. Each is a sequence."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from containers import arguments
from containers.codecs import video
from containers.codecs.video import timeline
from containers.codecs.video.decoder import Decoder
from containers.codecs.video.keeping import Keeping, is_paused
from containers.codecs.video.timeline import Timeline
from containers.errors import DataError, has_changed
from containers.formats import paths
from containers.formats.recent import Memory
from containers.formats.tracks import Findings, PictureTrack, Track, TrackStore
from containers.index_map import Spans
from containers.progress import survey
from containers.schema import Field, byte_size


class VideoTrack(PictureTrack):
    """`files` has a path for each sequence, or None where it has no video."""

    def __init__(
        self, key: str, field: Field, files: Sequence[str | None], stream: int, rotate: bool
    ) -> None:
        self.key, self.field, self._files = key, field, files
        self._stream, self._rotate, self._memory = stream, rotate, Memory()
        self._keeping = Keeping()
        self._sizes = {file: _size(file) for file in filter(None, set(files))}
        self.in_sequences = np.array([file is not None for file in files])
        self.odd_frames = np.zeros(0, np.int64)

    def file(self, sequence: int, frame: int) -> str:
        return str(self._files[sequence])

    def faults(self) -> np.ndarray:
        return self.odd_frames

    def timeline(self, path: str) -> Timeline:
        return self._memory.note(path, lambda: timeline.load(self._same(path), self._stream))

    def _same(self, path: str) -> str:
        """By its size alone, since clusters touch files to save them from being purged."""
        if _size(path) not in (None, self._sizes[path]):
            raise has_changed(path)
        return path

    def group_length(self, sequence: int) -> float:
        times = self.timeline(self.file(sequence, 0))
        return len(times.stamps) / len(times.starts)

    def number(self, sequence: int, frame: int, times: Timeline) -> int:
        """The frame's number in its file."""
        return frame

    def decode(self, sequence: int, frame: int, out: np.ndarray | None) -> np.ndarray:
        path, memory = self.file(sequence, frame), self._memory

        def use(decoder: Decoder) -> np.ndarray:
            def passed(other: int, decoded: Any) -> None:
                if number - other < decoder.keeps:
                    memory.keep((path, other), decoded, decoder.detach(decoded))

            if decoder.path != path:
                decoder.turn_to(path, self.timeline(path))
            number = self.number(sequence, frame, decoder.timeline)
            if (found := memory.kept((path, number))) is None:
                if is_paused():
                    decoder.keeps = 0
                elif decoder.has_long_groups and (start := decoder.restart_for(number)) is not None:
                    size = (number + 1 - start) * byte_size(self.field)
                    decoder.keeps = self._keeping.frames(memory.has_room(size))
                found = decoder.decode(number, passed)
            else:
                self._keeping.note_hit()
            pixels = decoder.pixels(found)
            return (
                np.rot90(pixels, turns)
                if (turns := decoder.timeline.turns * self._rotate)
                else pixels
            )

        # An open decoder has its timeline, which may be too large to be noted as well.
        name = path if memory.has_open(path) else self.timeline(path).family or path
        return memory.using(name, lambda: self._open(path), use)

    def _open(self, path: str) -> Decoder:
        return Decoder(self._same(path), self._stream, self.timeline(path))

    def stored_size(self, sequence: int, frame: int) -> int:
        path = self.file(sequence, frame)
        return os.path.getsize(path) // len(self.timeline(path).stamps)


def _size(path: str) -> int | None:
    try:
        return os.path.getsize(path)
    except OSError:  # whoever reads it reports that
        return None


def field_of_video(times: Timeline, rotate: bool) -> Field:
    sides = (times.height, times.width)[:: -1 if rotate and times.turns % 2 else 1]
    return Field(sides, np.uint16) if times.is_deep_grey else Field((*sides, 3), np.uint8)


class _Seconds(Track):
    field = Field((), np.float64)

    def __init__(self, files: list[str], timelines: list[Timeline]) -> None:
        self._files, self._seconds = files, np.concatenate([each.seconds for each in timelines])
        self._starts = Spans(np.array([len(each.stamps) for each in timelines])).edges

    def read(self, sequence: int, frames: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
        out[rows] = self._seconds[self._starts[sequence] + frames]

    def file(self, sequence: int, frame: int) -> str:
        return self._files[sequence]


class VideoStore(TrackStore):
    def __init__(
        self, path: Path, *, layout: str | None = None, stream: int = 0, rotate: bool = True
    ) -> None:
        stream, rotate = arguments.integer("stream", stream, 0), arguments.flag("rotate", rotate)
        findings = Findings([], [])
        sequences, timelines = _survey(path, layout, stream, findings)
        lengths = [_length(files, timelines, findings) for files in sequences]
        tracks, edges = dict[str, Track](), Spans(np.array(lengths)).edges
        for key in sorted({key for files in sequences for key in files}, key=paths.natural):
            files = [each.get(key) for each in sequences]
            fields = {file: field_of_video(timelines[file], rotate) for file in files if file}
            [(field, _)] = Counter(fields.values()).most_common(1)
            tracks[key] = track = VideoTrack(key, field, files, stream, rotate)
            starts = (edges[n] + timelines[file].starts for n, file in enumerate(files) if file)
            track.group_starts = np.sort(np.concatenate(list(starts)))
            if odd := [n for n, file in enumerate(files) if file and fields[file] != field]:
                track.odd_frames = np.concatenate([np.arange(*edges[n : n + 2]) for n in odd])
                findings.ignored.append(
                    f"{paths.some(Path(track.file(n, 0)).name for n in odd)}: not {field} like "
                    "the others, so unreadable without resize="
                )
        firsts = [next(iter(files.values())) for files in sequences]
        tracks.setdefault("timestamp", _Seconds(firsts, [timelines[file] for file in firsts]))
        super().__init__(f"video at {path}", lengths, tracks, findings)
        rates = [each.fps for each in timelines.values() if len(each.stamps) > 1]
        if rates and all(rate and abs(rate / (rates[0] or 1) - 1) < 1e-4 for rate in rates):
            self.fps = rates[0]


def _survey(
    path: Path, layout: str | None, stream: int, findings: Findings
) -> tuple[list[dict[str, str]], dict[str, Timeline]]:
    """Each sequence's files by key, and what is in them."""
    root, names = paths.find(path, video.SUFFIXES)
    places = {name: paths.Place(name, "", "") for name in names}
    if layout is not None:
        places = paths.apply_layout(layout, names)
    files = [str(root / name) for name in places]
    sequences, timelines = defaultdict[str, dict[str, str]](dict), {}
    results = survey(lambda file: timeline.load(file, stream), files)
    for file, place, found in zip(files, places.values(), results, strict=True):
        if isinstance(found, Exception):
            findings.lacks.append(f"{found}, so it is left out")
        elif (other := sequences[place.sequence].setdefault(place.key or "video", file)) != file:
            raise ValueError(f"by layout={layout!r}, {other} and {file} are the same video")
        else:
            timelines[file] = found
            if found.is_cut:
                findings.lacks.append(f"{file} is cut short after {len(found.stamps)} frames")
            elif found.has_losses:
                findings.lacks.append(f"{file} has lost data, so frames may be missing or marred")
            if found.lead:
                findings.lacks.append(f"{file} lacks a key frame for its first {found.lead:.3g} s")
    if not sequences:
        raise DataError(paths.some(results))
    return [sequences[name] for name in sorted(sequences, key=paths.natural)], timelines


def _length(files: dict[str, str], timelines: dict[str, Timeline], findings: Findings) -> int:
    counts = {file: len(timelines[file].stamps) for file in files.values()}
    if len(set(counts.values())) > 1:
        listed = " and ".join(f"{file} has {count} frames" for file, count in counts.items())
        findings.lacks.append(f"{listed}, so the sequence ends with the shortest")
    return min(counts.values())
