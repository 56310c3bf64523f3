"""A JPEG for each picture: in frame folders, or in the rows of an HDF5 file for each episode."""

import itertools
import os
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np

from benchmarks.formats.layouts import Episode, Layout
from benchmarks.workloads import DISTINCT_SEQUENCES


def _place(root: Path, layout: Layout, sequence: int) -> str:
    return f"{root}/episode_{sequence}" + ".hdf5" * (layout.name == "jpeg-rows")


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    in_rows = layout.name == "jpeg-rows"
    for sequence, episode in enumerate(itertools.islice(episodes, DISTINCT_SEQUENCES)):
        for key in layout.cameras:
            files = [cv2.imencode(".jpg", each)[1].ravel() for each in episode[key]]
            (_write_rows if in_rows else _write_folder)(_place(root, layout, sequence), key, files)
    for sequence in range(DISTINCT_SEQUENCES, layout.sequences):
        original, new = (_place(root, layout, n) for n in (sequence % DISTINCT_SEQUENCES, sequence))
        if in_rows:
            shutil.copyfile(original, new)  # HDF5 would take links for one open file
        else:
            shutil.copytree(original, new, copy_function=os.link)


def _write_rows(path: str, key: str, files: list[np.ndarray]) -> None:
    with h5py.File(path, "a") as file:
        rows = file.create_dataset(key, (len(files),), h5py.vlen_dtype(np.uint8))
        for frame, data in enumerate(files):
            rows[frame] = data


def _write_folder(path: str, key: str, files: list[np.ndarray]) -> None:
    os.makedirs(f"{path}/{key}")
    for frame, data in enumerate(files):
        data.tofile(f"{path}/{key}/{frame:05d}.jpg")


class Peer:
    """Keeps every data set open, and decodes with OpenCV on one thread."""

    def __init__(self, root: Path, layout: Layout) -> None:
        cv2.setNumThreads(1)
        self._root, self._layout = root, layout
        self._rows = cache(lambda path, key: h5py.File(path, "r")[key])

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        path, keys = _place(self._root, self._layout, sequence), self._layout.cameras
        return {key: np.stack(self._pictures(path, key, start, stop)) for key in keys}

    def _pictures(self, path: str, key: str, start: int, stop: int) -> list[Any]:
        rgb = cv2.IMREAD_COLOR_RGB
        if self._layout.name == "jpeg-rows":
            return [cv2.imdecode(data, rgb) for data in self._rows(path, key)[start:stop]]
        return [cv2.imread(f"{path}/{key}/{frame:05d}.jpg", rgb) for frame in range(start, stop)]
