"""A folder of clips at x264's defaults, which put up to 250 frames in a group."""

import itertools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.formats.layouts import Episode, Layout
from benchmarks.workloads import DISTINCT_SEQUENCES, FPS


def encode(path: str, pictures: np.ndarray, codec: str, options: dict[str, str]) -> None:
    """In a thread of its own: as root, SVT-AV1 gives its caller real-time priority for good."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_encode, path, pictures, codec, options).result()


def _encode(path: str, pictures: np.ndarray, codec: str, options: dict[str, str]) -> None:
    with av.open(path, "w") as container:
        height, width = pictures.shape[1:3]
        stream: Any = container.add_stream(codec, FPS, options, height=height, width=width)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())


def decode(container: Any, converter: Any, start: int, stop: int) -> np.ndarray:
    """Seeks, and converts only the frames that are wanted."""
    stream = container.streams.video[0]
    container.seek(first := int(start / stream.time_base / FPS), stream=stream)
    frames = (each for each in container.decode(stream) if each.pts >= first)
    wanted = itertools.islice(frames, stop - start)
    return np.stack([converter.reformat(f, format="rgb24", threads=1).to_ndarray() for f in wanted])


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    for sequence, episode in enumerate(itertools.islice(episodes, DISTINCT_SEQUENCES)):
        encode(f"{root}/{sequence}.mp4", episode["video"], "h264", {})
    for sequence in range(DISTINCT_SEQUENCES, layout.sequences):
        os.link(root / f"{sequence % DISTINCT_SEQUENCES}.mp4", root / f"{sequence}.mp4")


class Peer:
    """Opens a clip for each window, and decodes on one thread."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self._root, self._converter = root, av.video.reformatter.VideoReformatter()

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        with av.open(f"{self._root}/{sequence}.mp4") as container:
            container.streams.video[0].codec_context.thread_count = 1
            return {"video": decode(container, self._converter, start, stop)}
