"""The peers' data set, as a careful user writes it.

Numbers are in RAM, and OpenCV decodes on one thread, straight into the result, without floats.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from benchmarks.workloads import FRAMES, NUMBER_KEYS, PEER_INDEX, SIZE, Job

cv2.setNumThreads(1)  # on import, so also in spawned workers


class Clips:
    def __init__(self, job: Job) -> None:
        workload, frames = job.workload, job.workload.sequences * FRAMES
        self._root, self._window = str(job.root), workload.window
        self._starts = np.flatnonzero(np.arange(frames) % FRAMES <= FRAMES - workload.window)
        with np.load(job.root / PEER_INDEX) as index:
            self._in_ram = {key: index[key][:frames] for key in NUMBER_KEYS}
            self._paths = {key: index[key][:frames] for key in workload.image_keys}
        if workload.peer_holds_decoded:
            self._in_ram |= self._decode(np.arange(frames))
            self._paths = {}

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        start = int(self._starts[index])
        window = {key: array[start : start + self._window] for key, array in self._in_ram.items()}
        if self._paths:
            window |= self._decode(np.arange(start, start + self._window))
        return window

    def batch(self, indices: Sequence[int]) -> dict[str, np.ndarray]:
        """Many windows at once, which spares the copy that stacking them makes."""
        frames = self._starts[indices][:, None] + np.arange(self._window)
        batch = {key: array.take(frames, axis=0) for key, array in self._in_ram.items()}
        return batch | self._decode(frames)

    def _decode(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        images = {}
        for key, paths in self._paths.items():
            shape, dtype, flag = (
                ((SIZE, SIZE), "uint16", cv2.IMREAD_UNCHANGED)
                if key == "depth"
                else ((SIZE, SIZE, 3), "uint8", cv2.IMREAD_COLOR_RGB)
            )
            images[key] = np.empty((*frames.shape, *shape), dtype)
            for path, out in zip(paths[frames.flat], images[key].reshape(-1, *shape), strict=True):
                cv2.imread(f"{self._root}/{path}", out, flag)
        return images


def first_batch(job: Job) -> dict[str, np.ndarray]:
    from_files = replace(job, workload=replace(job.workload, peer_holds_decoded=False))
    return Clips(from_files).batch(range(job.workload.batch))
