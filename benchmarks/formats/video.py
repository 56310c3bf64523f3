"""A folder of clips at x264's defaults, which put up to 250 frames in a group."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.formats.layouts import Episode, Layout
from benchmarks.workloads import DISTINCT_SEQUENCES, FPS


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    for sequence, episode in enumerate(itertools.islice(episodes, DISTINCT_SEQUENCES)):
        with av.open(f"{root}/{sequence}.mp4", "w") as container:
            stream = container.add_stream("h264", FPS, height=layout.size[0], width=layout.size[1])
            for picture in episode["video"]:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            container.mux(stream.encode())
    for sequence in range(DISTINCT_SEQUENCES, layout.sequences):
        os.link(root / f"{sequence % DISTINCT_SEQUENCES}.mp4", root / f"{sequence}.mp4")


class Peer:
    """Seeks, decodes on one thread, and converts only the frames that are wanted."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self._root, self._converter = root, av.video.reformatter.VideoReformatter()

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        with av.open(f"{self._root}/{sequence}.mp4") as container:
            stream: Any = container.streams.video[0]
            stream.thread_count, first = 1, int(start / stream.time_base / FPS)
            container.seek(first, stream=stream)
            frames: Any = container.decode(stream)
            wanted = itertools.islice((each for each in frames if each.pts >= first), stop - start)
            pictures = [self._converter.reformat(f, format="rgb24", threads=1) for f in wanted]
            return {"video": np.stack([picture.to_ndarray() for picture in pictures])}
