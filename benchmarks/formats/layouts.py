"""The data sets that are measured, and how they are loaded."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.pictures import crop, pictures

Episode = dict[str, np.ndarray]


class Layout(NamedTuple):
    name: str
    module: str
    sequences: int
    frames: int
    size: tuple[int, int]
    window: int
    batch: int
    cameras: tuple[str, ...] = ("obs/front", "obs/wrist")
    has_function: bool = False  # a user's, which makes the crop or else doubles the actions
    crop: int = 0  # the side that each window is cut to, at a random place
    cache: int = 0  # our bytes of it
    pool: int | None = None  # of whole runs, for us; the peer shuffles uniformly

    @property
    def starts(self) -> int:
        """The windows of a sequence."""
        return self.frames - self.window + 1

    @property
    def places(self) -> int:
        """Where a crop can begin, along each side."""
        return self.size[0] - self.crop + 1 if self.crop else 1

    def tiny(self) -> "Layout":
        return self._replace(sequences=2, frames=self.window + 2, batch=2)

    def episodes(self, photos: list[Path]) -> Iterator[Episode]:
        rng, colours = np.random.default_rng(0), pictures(photos)[0]
        for _ in range(self.sequences):
            episode = {"action": rng.random((self.frames, 7), np.float32)}
            for key in self.cameras:
                picture, phase = colours[rng.integers(len(colours))], rng.uniform(0, 7)
                crops = (crop(picture, phase, frame) for frame in range(self.frames))
                episode[key] = np.stack([cv2.resize(each, self.size[::-1]) for each in crops])
            yield episode


_H264 = Layout("h264", "video", 400, 300, (256, 340), window=8, batch=8, cameras=("video",))
LAYOUTS = {
    each.name: each
    for each in (
        Layout("robomimic", "hdf5", 300, 100, (84, 84), window=2, batch=64),
        Layout("crop", "hdf5", 300, 100, (84, 84), window=2, batch=64, crop=76),
        Layout("own-crop", "hdf5", 300, 100, (84, 84), 2, 64, has_function=True, crop=76),
        Layout("gzip", "hdf5", 300, 100, (84, 84), window=2, batch=16),
        Layout("aloha", "hdf5", 50, 20, (480, 640), window=1, batch=8),
        Layout("zarr", "zarr", 100, 100, (96, 96), window=2, batch=64),
        Layout("shards", "zarr", 100, 100, (96, 96), window=2, batch=64),
        Layout("jpeg-rows", "jpeg", 200, 100, (240, 320), window=1, batch=32),
        Layout("folders", "jpeg", 200, 100, (240, 320), 1, 32, cameras=("cam0", "cam1")),
        _H264,
        _H264._replace(name="h264-cache", cache=2 << 30),
        _H264._replace(name="h264-pool", cache=2 << 30, pool=2048),
        Layout("av1", "lerobot", 200, 150, (256, 256), 1, 32, cameras=("front", "wrist")),
        Layout("parquet", "lerobot", 200, 150, (256, 256), 1, 32, cameras=("front", "wrist")),
        Layout("function", "hdf5", 300, 100, (0, 0), 16, 256, cameras=(), has_function=True),
    )
}
