"""diffusion_policy's replay buffer: a chunk for each picture, in format 2 or in shards."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from benchmarks.formats.layouts import Episode, Layout

HAS_SHARDS = not zarr.__version__.startswith("2.")


def write(root: Path, layout: Layout, episodes: Iterable[Episode]) -> None:
    listed = list(episodes)
    arrays = {f"data/{key}": np.concatenate([each[key] for each in listed]) for key in listed[0]}
    arrays["meta/episode_ends"] = np.arange(1, layout.sequences + 1) * layout.frames
    if layout.name == "shards":
        _write_shards(root, layout, arrays)
        return
    options: dict[str, Any] = {"zarr_format": 2} if HAS_SHARDS else {}
    options["compressor"] = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)
    for path, values in arrays.items():
        chunks = (1, *values.shape[1:]) if values.ndim == 4 else values.shape
        options |= {"chunks": chunks, "dtype": values.dtype, "store": str(root), "path": path}
        zarr.create(values.shape, **options)[...] = values


def _write_shards(root: Path, layout: Layout, arrays: Episode) -> None:
    """One for each episode of a camera, with zarr's default compressor."""
    for path, values in arrays.items():
        sides = values.shape[1:]
        cuts: Any = {"chunks": (1, *sides), "shards": (layout.frames, *sides)}
        zarr.create_array(str(root), name=path, data=values, **cuts if values.ndim == 4 else {})


class Peer:
    """Keeps every array open, and the numbers in RAM."""

    def __init__(self, root: Path, layout: Layout) -> None:
        numcodecs.blosc.use_threads = False
        keys, self._frames = ("action", *layout.cameras), layout.frames
        self._arrays: Any = {key: zarr.open_array(f"{root}/data/{key}", mode="r") for key in keys}
        self._arrays["action"] = self._arrays["action"][:]

    def read(self, sequence: int, start: int, stop: int) -> Episode:
        rows = slice(sequence * self._frames + start, sequence * self._frames + stop)
        return {key: array[rows] for key, array in self._arrays.items()}
