"""Which frames of which video file each episode has."""

import os
import re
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
from containers.formats.lerobot.metadata import Metadata, number_in
from containers.formats.tracks import Findings
from containers.formats.video import VideoTrack, field_of_video
from containers.schema import Field
from containers.store import REMEDY

_SAMPLES = 3


class Clip(NamedTuple):
    path: str
    start: float = 0  # seconds
    end: float = np.inf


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

    def number(self, sequence: int, frame: int, times: Timeline) -> int:
        """By counting, if the clip has a frame for each row; else by time, in float64."""
        clip, episode, seconds = self._clips[sequence], self._episodes[sequence], times.seconds
        assert clip is not None
        half = 0.5 * seconds[-1] / (len(seconds) - 1) if len(seconds) > 1 else 1e-3
        first, stop = seconds.searchsorted([clip.start - half, clip.end - half]).tolist()
        if stop - first == episode.length:
            return first + frame
        if self._fps and stop > first:
            tick = frame if episode.ticks is None else episode.ticks[frame]
            wanted = seconds[first] + tick / self._fps
            nearest = int(seconds.searchsorted(wanted - 1.001 * half))
            if nearest < stop and abs(seconds[nearest] - wanted) <= 1.001 * half:
                return nearest
        raise DataError(
            f"{clip.path} has no picture for frame {frame} of episode {episode.number}: it has "
            f"{stop - first} for that episode's {episode.length} rows. {REMEDY}"
        )


def find_cameras(
    root: Path, metadata: Metadata, episodes: list[Episode], findings: Findings
) -> dict[str, Camera]:
    cameras, absent = {}, []
    finder = _Finder(root, metadata)
    for key in (key for key, facts in metadata.features.items() if facts.get("dtype") == "video"):
        clips = [finder.clip(key, episode.number) for episode in episodes]
        files = list(dict.fromkeys(clip.path for clip in clips if clip))
        if not files:
            absent.append(repr(key))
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
        self._root, self._metadata, self._files = root, metadata, cache(self._search)
        lengths = {n: number_in(row, "length") or 0 for n, row in metadata.episodes.items()}
        self._rows_before = dict(zip(lengths, np.cumsum([0, *lengths.values()]), strict=False))

    def _search(self, key: str) -> dict[tuple[int, ...], str]:
        found: dict[tuple[int, ...], str] = {}
        for folder, _, names in paths.walk(self._root):
            for name in sorted(names, key=len) if key in folder.split("/") else ():
                if name.lower().endswith(video.SUFFIXES):
                    numbers = re.findall(r"\d+", folder.replace(key, "") + name.partition(".")[0])
                    ends = numbers[-2:] if self._metadata.is_joined else numbers[-1:]
                    found.setdefault(tuple(map(int, ends)), str(self._root / folder / name))
        return found

    def _path(self, key: str, episode: int, chunk: int, file: int) -> str | None:
        values = {"video_key": key, "episode_index": episode, "file_index": file}
        values |= {"episode_chunk": chunk, "chunk_index": chunk, "episode_file": file}
        name = re.sub(
            r"\{(\w+)(?::0?(\d?)d)?\}",
            lambda hole: str(values.get(hole[1])).zfill(int(hole[2] or 0)),
            template := str(self._metadata.info.get("video_path")),
        )
        is_distinct = "{video_key" in template and re.search(r"_(index|file)\b.*$", template)
        if is_distinct and os.path.isfile(path := self._root / name):
            return str(path)
        return self._files(key).get((chunk, file) if self._metadata.is_joined else (episode,))

    def clip(self, key: str, episode: int) -> Clip | None:
        metadata = self._metadata
        if not metadata.is_joined:
            per_chunk = int(number_in(metadata.info, "chunks_size") or 1000)
            return (
                Clip(path) if (path := self._path(key, episode, episode // per_chunk, 0)) else None
            )
        row = metadata.episodes.get(episode, {})
        names = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        chunk, file, start, end = (number_in(row, f"videos/{key}/{name}") for name in names)
        if chunk is not None and file is not None:
            path = self._path(key, episode, int(chunk), int(file))
        else:  # with one file there is no doubt
            path = next(iter(self._files(key).values())) if len(self._files(key)) == 1 else None
        length = number_in(row, "length")
        if start is None and path and len(self._files(key)) == 1 and metadata.fps and length:
            start = self._rows_before[episode] / metadata.fps
        if path is None or start is None:
            return None
        if end is None:
            end = start + length / metadata.fps if length and metadata.fps else np.inf
        return Clip(path, start, end)
