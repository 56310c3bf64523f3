"""One file of demos, contiguous or with h5py's gzip; or a file for each episode, as in ALOHA."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from benchmarks.formats.layouts import Episode, Layout


def _place(root: Path, layout: Layout, sequence: int) -> tuple[Path, str]:
    if layout.name == "aloha":
        return root / f"episode_{sequence}.hdf5", "/"
    return root / "demos.hdf5", f"data/demo_{sequence}/"


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    storages = {"gzip": {"compression": "gzip"}, "aloha": {"chunks": (1, *layout.size, 3)}}
    for sequence, episode in enumerate(episodes):
        path, group = _place(root, layout, sequence)
        with h5py.File(path, "a") as file:
            for key, values in episode.items():
                options: Any = storages.get(layout.name, {}) if key in layout.cameras else {}
                file.create_dataset(group + key, data=values, **options)


class Peer:
    """Keeps every data set open, and the numbers in RAM."""

    def __init__(self, root: Path, layout: Layout) -> None:
        places = [_place(root, layout, sequence) for sequence in range(layout.sequences)]
        files = {path: h5py.File(path, "r") for path in dict(places)}
        self._episodes = [
            {key: files[path][group + key] for key in layout.cameras}
            | {"action": files[path][group + "action"][:]}
            for path, group in places
        ]

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        return {key: array[start:stop] for key, array in self._episodes[sequence].items()}
