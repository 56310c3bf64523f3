"""LeRobot 2.1: a table for each episode, with PNGs in it or with a video of each camera."""

import itertools
import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.formats import video
from benchmarks.formats.layouts import Episode, Layout
from benchmarks.workloads import DISTINCT_SEQUENCES, FPS

_TABLE, _MAPPED = "data/episode_{:06d}.parquet", "arrow/{}.arrow"
_VIDEO = "videos/{video_key}/episode_{episode_index:06d}.mp4"
_AV1 = {"g": "2", "crf": "30", "preset": "12"}  # LeRobot's defaults


def _has_videos(layout: Layout) -> bool:
    return layout.name == "av1"


def _names(layout: Layout, sequence: int) -> list[str]:
    videos = (_VIDEO.format(video_key=key, episode_index=sequence) for key in layout.cameras)
    others = videos if _has_videos(layout) else [_MAPPED.format(sequence)]
    return [_TABLE.format(sequence), *others]


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    for name in ("meta/", *_names(layout, 0)):
        (root / os.path.dirname(name)).mkdir(parents=True)
    for sequence, episode in enumerate(itertools.islice(episodes, DISTINCT_SEQUENCES)):
        _write_episode([str(root / name) for name in _names(layout, sequence)], layout, episode)
    for sequence in range(DISTINCT_SEQUENCES, layout.sequences):
        originals = _names(layout, sequence % DISTINCT_SEQUENCES)
        for original, name in zip(originals, _names(layout, sequence), strict=True):
            os.link(root / original, root / name)
    dtype = "video" if _has_videos(layout) else "image"
    features = {key: {"dtype": dtype} for key in layout.cameras}
    info = {"codebase_version": "v2.1", "fps": FPS, "video_path": _VIDEO, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    line = json.dumps({"length": layout.frames, "tasks": ["look around"]})
    (root / "meta/episodes.jsonl").write_text(f"{line}\n" * layout.sequences)


def _write_episode(paths: list[str], layout: Layout, episode: Episode) -> None:
    columns: dict[str, Any] = {"action": list(episode["action"])}
    if _has_videos(layout):
        os.environ.setdefault("SVT_LOG", "1")
        for key, path in zip(layout.cameras, paths[1:], strict=True):
            video.encode(path, episode[key], "libsvtav1", _AV1)
    else:
        for key in layout.cameras:
            files = (cv2.imencode(".png", each)[1].tobytes() for each in episode[key])
            columns[key] = [{"bytes": data, "path": "frame.png"} for data in files]
        with pa.ipc.new_file(paths[1], (table := pa.table(columns)).schema) as mapped:
            mapped.write(table)
    pq.write_table(pa.table(columns), paths[0], compression="snappy", use_dictionary=True)


class Peer:
    """Keeps every video open. PNGs come from a mapped Arrow copy, such as LeRobot makes."""

    def __init__(self, root: Path, layout: Layout) -> None:
        cv2.setNumThreads(1)
        self._root, self._layout, self._opened = root, layout, cache(self._open)
        self._converter = av.video.reformatter.VideoReformatter()

    def _open(self, sequence: int) -> dict[str, Any]:
        table, *others = (str(self._root / name) for name in _names(self._layout, sequence))
        actions = pq.ParquetFile(table).read(["action"], use_threads=False)["action"]
        cameras = self._layout.cameras
        if _has_videos(self._layout):
            opened = dict(zip(cameras, map(av.open, others), strict=True))
            for container in opened.values():
                container.streams.video[0].codec_context.thread_count = 1
        else:
            mapped = pa.ipc.open_file(pa.memory_map(others[0])).get_batch(0)
            opened = {key: mapped[key].field("bytes") for key in cameras}
        return {"action": np.stack(actions.to_numpy()), **opened}

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        opened = self._opened(sequence)
        pictures = {key: self._pictures(opened[key], start, stop) for key in self._layout.cameras}
        return {"action": opened["action"][start:stop], **pictures}

    def _pictures(self, source: Any, start: int, stop: int) -> np.ndarray:
        if _has_videos(self._layout):
            return video.decode(source, self._converter, start, stop)
        files = (np.frombuffer(source[row].as_buffer(), np.uint8) for row in range(start, stop))
        pictures: list[Any] = [cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) for data in files]
        return np.stack(pictures)
