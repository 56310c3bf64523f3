"""A yardstick: every core does nothing but decode with OpenCV, from files held in RAM."""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from benchmarks.workloads import DISTINCT_SEQUENCES, FRAMES, IMAGE_KEYS, PEER_INDEX, Job

_files: dict[str, list[np.ndarray]] = {}  # the workers inherit it


def _decode(first: int, count: int) -> None:
    for key, files in _files.items():
        flag = cv2.IMREAD_UNCHANGED if key == "depth" else cv2.IMREAD_COLOR_RGB
        for frame in range(first, first + count):
            cv2.imdecode(files[frame % len(files)], flag)


def batches(job: Job) -> Iterator[None]:
    cv2.setNumThreads(1)
    with np.load(job.root / PEER_INDEX) as index:
        for key in IMAGE_KEYS:
            paths = np.random.default_rng(0).permutation(index[key][: DISTINCT_SEQUENCES * FRAMES])
            _files[key] = [np.fromfile(job.root / path, np.uint8) for path in paths]
    count = job.workload.batch * job.workload.window
    with multiprocessing.get_context("fork").Pool(job.cores) as pool:
        tasks = (pool.apply_async(_decode, (first, count)) for first in itertools.count(0, count))
        ahead = deque(itertools.islice(tasks, 3 * job.cores))
        for task in tasks:
            ahead.append(task)
            yield ahead.popleft().get()
