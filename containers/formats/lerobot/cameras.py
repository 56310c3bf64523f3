"""Which frames of which video file each episode has."""

import os
import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from containers.codecs import video
from containers.codecs.video import timeline
from containers.codecs.video.timeline import Timeline
from containers.errors import DataError
from containers.formats import paths
from containers.formats.lerobot.episodes import Episode
from containers.formats.lerobot.metadata import Metadata, episode_in, number_in
from containers.formats.tracks import Findings
from containers.formats.video import VideoTrack, field_of_video
from containers.schema import Field
from containers.store import REMEDY

_SAMPLES = 3
_HOLE = re.compile(r"\{(\w+)(?::0?(\d?)d)?\}")


class Clip(NamedTuple):
    path: str
    start: float = 0  # seconds
    end: float = np.inf
    frames_in_file: int | None = None  # if the start was worked out, and holds only for so many
    rows_in_file: int = 0  # by meta/, which also counts episodes whose tables are absent


class Camera(VideoTrack):
    def __init__(
        self,
        key: str,
        field: Field,
        clips: list[Clip | None],
        episodes: list[Episode],
        fps: float | None,
    ) -> None:
        super().__init__(key, field, [clip and clip.path for clip in clips], stream=0, rotate=False)
        self._clips, self._episodes, self._fps = clips, episodes, fps
        self._rows = Counter[str]()  # in each file
        for clip, episode in zip(clips, episodes, strict=True):
            self._rows[clip.path if clip else ""] += episode.length

    def number(self, sequence: int, frame: int, times: Timeline) -> int:
        """By counting, if the clip has a frame for each row; else by time, in float64."""
        clip, episode, seconds = self._clips[sequence], self._episodes[sequence], times.seconds
        assert clip is not None
        if clip.frames_in_file not in (None, len(seconds)):
            raise DataError(
                f"meta/ has no from_timestamp for episode {episode.number} in {clip.path}, whose "
                f"{len(seconds)} frames are not its episodes' {clip.frames_in_file}. {REMEDY}"
            )
        half = min(times.step, 1 / self._fps if self._fps else np.inf) / 2 or 1e-3
        origin = self._origin(clip, times, half)
        start, end = clip.start - origin, clip.end - origin
        first, stop = seconds.searchsorted([start - half, end - half]).tolist()
        if stop - first == episode.length:
            return first + frame
        if self._fps and stop > first:
            tick = frame if episode.ticks is None else episode.ticks[frame]
            wanted = start + tick / self._fps
            nearest = int(seconds.searchsorted(wanted - 1.001 * half))
            if first <= nearest < stop and abs(seconds[nearest] - wanted) <= 1.001 * half:
                return nearest
        raise DataError(
            f"{clip.path} has no picture for frame {frame} of episode {episode.number}: it has "
            f"{stop - first} for that episode's {episode.length} rows. {REMEDY}"
        )

    def _origin(self, clip: Clip, times: Timeline, half: float) -> float:
        """The time of the file's first picture. Some encoders merely begin with a late stamp."""
        first, rows = (
            times.stamps.item(0) * times.tick,
            max(self._rows[clip.path], clip.rows_in_file),
        )
        missing, reordering = rows - len(times.stamps), (times.delay or 0) * times.step
        is_explained = not times.lead or missing * times.step < times.lead + half
        if missing * times.step + half < first < reordering + half and not times.lead:
            return 0  # B-frames make it that late, and too few are missing for a lost start
        if first - times.lead < half + reordering * bool(times.lead) and is_explained:
            return times.lead
        if missing > 0:
            raise DataError(
                f"{clip.path} begins at {first:.3g} s, and has {len(times.stamps)} pictures for "
                f"{rows} rows, so it is unknown which belong together. {REMEDY}"
            )
        return 0


def find_cameras(
    root: Path,
    metadata: Metadata,
    episodes: list[Episode],
    in_tables: Collection[str],
    findings: Findings,
) -> dict[str, Camera]:
    cameras, absent = {}, []
    finder = _Finder(root, metadata)
    for key in (key for key, facts in metadata.features.items() if facts.get("dtype") == "video"):
        clips = [finder.clip(key, episode) for episode in episodes]
        files = list(dict.fromkeys(clip.path for clip in clips if clip))
        if not files:
            absent += [] if key in in_tables else [repr(key)]
            continue
        if lacking := [each.number for each, clip in zip(episodes, clips, strict=True) if not clip]:
            findings.lacks.append(f"{key!r} has no video for episodes {paths.some(lacking)}")
        for number, file in enumerate(files[:_SAMPLES], 1):
            try:
                field = field_of_video(timeline.load(file, 0), rotate=False)
            except DataError as error:
                if number == len(files[:_SAMPLES]):
                    findings.lacks.append(f"{key!r} is left out: {error}")
            else:
                cameras[key] = Camera(key, field, clips, episodes, metadata.fps)
                break
    if absent:
        findings.lacks.append(f"no video files were found for {paths.some(absent, 6)}")
    return cameras


class _Finder:
    """By the template; where that is wrong, by the camera's name and the numbers in a path."""

    def __init__(self, root: Path, metadata: Metadata) -> None:
        self._root, self._metadata = root, metadata
        self._files, self._counts = cache(self._search), cache(self._count)

    def _search(self, key: str) -> dict[tuple[int | None, ...], str]:
        found: dict[tuple[int | None, ...], str] = {}
        for folder, _, names in paths.walk(self._root):
            for name in sorted(names, key=len) if key in folder.split("/") else ():
                if name.lower().endswith(video.SUFFIXES):
                    chunks = re.findall(r"\d+", folder.replace(key, "")) or [0]
                    if not self._metadata.is_joined:
                        found.setdefault((episode_in(name),), str(self._root / folder / name))
                    elif numbers := re.findall(r"\d+", Path(name).stem):
                        place = int(chunks[-1]), int(numbers[0])
                        found.setdefault(place, str(self._root / folder / name))
        return found

    def _path(self, key: str, episode: int, chunk: int, file: int) -> str | None:
        values = {"video_key": key, "episode_index": episode}
        values |= {"episode_chunk": chunk, "chunk_index": chunk}
        is_joined = self._metadata.is_joined
        values |= {"file_index": file, "episode_file": file} if is_joined else {}
        template = str(self._metadata.info.get("video_path"))
        name = _HOLE.sub(lambda hole: str(values.get(hole[1])).zfill(int(hole[2] or 0)), template)
        # A template that lacks a hole would give one file for what lies in several.
        holes = {hole for hole, _ in _HOLE.findall(template)}
        has_chunk = not chunk or holes & {"episode_chunk", "chunk_index"}
        has_file = "episode_index" in holes or (
            has_chunk and holes & {"file_index", "episode_file"}
        )
        if "video_key" in holes and has_file and os.path.isfile(path := self._root / name):
            return str(path)
        return self._files(key).get((chunk, file) if is_joined else (episode,))

    def _stated(self, key: str, episode: int, *names: str) -> tuple[float | None, ...]:
        row = self._metadata.episodes.get(episode, {})
        return tuple(number_in(row, f"videos/{key}/{name}") for name in names)

    def _count(self, key: str) -> dict[int, tuple[int, int]]:
        """For each listed episode, the rows before it in its video file, and all rows there."""
        rows, starts = Counter[object](), {}
        for number, row in sorted(self._metadata.episodes.items()):
            file = self._stated(key, number, "chunk_index", "file_index")
            starts[number] = rows[file], file
            rows[file] += int(number_in(row, "length") or 0)
        return {number: (start, rows[file]) for number, (start, file) in starts.items()}

    def clip(self, key: str, episode: Episode) -> Clip | None:
        number, fps = episode.number, self._metadata.fps
        if not self._metadata.is_joined:
            per_chunk = max(int(number_in(self._metadata.info, "chunks_size") or 1000), 1)
            return Clip(path) if (path := self._path(key, number, number // per_chunk, 0)) else None
        chunk, file = self._stated(key, number, "chunk_index", "file_index")
        if chunk is not None and file is not None:
            path = self._path(key, number, int(chunk), int(file))
        else:  # with only the first file there is no doubt
            path = self._files(key).get((0, 0)) if len(self._files(key)) == 1 else None
        (start, end), total = self._stated(key, number, "from_timestamp", "to_timestamp"), None
        if start is None and fps and number in self._counts(key):
            before, total = self._counts(key)[number]
            start, total = before / fps, None if total == episode.length else total
        if path is None or start is None:
            return None
        if end is None:
            end = start + episode.length / fps if fps and episode.ticks is None else np.inf
        return Clip(path, start, end, total, self._counts(key).get(number, (0, 0))[1])
