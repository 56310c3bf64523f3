"""Both loaders for a layout, the check that they agree, and one turn of either."""

import importlib
import itertools
import random
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.check import WrongData
from benchmarks.formats.layouts import Episode, Layout
from benchmarks.pictures import picture_files
from containers.machine import usable_cores
from dataloader import SeqDataLoader
from dataloader.transforms import RandomCrop

_SECONDS, _CACHED_SECONDS = 4, 20  # a cache must fill, and then be renewed several times


def _module(layout: Layout) -> Any:
    return importlib.import_module(f"benchmarks.formats.{layout.module}")


def prepare(layout: Layout, photos: list[Path]) -> Path:
    def write(root: Path) -> None:
        root.mkdir(parents=True)
        _module(layout).write(root, layout, layout.episodes(photos))

    return data.once(f"{layout.name}-{layout.sequences}-{len(picture_files(photos))}", write)


def _doubled(window: Mapping[str, Any], rng: object = None) -> Episode:
    return {"action": 2 * window["action"]}


def _cut(layout: Layout, window: Any, top: int, left: int) -> Any:
    for key in layout.cameras:
        window[key] = window[key][:, top : top + layout.crop, left : left + layout.crop]
    return window


def _transform(layout: Layout) -> Any:
    if not layout.crop:
        return _doubled if layout.has_function else None
    if not layout.has_function:
        return RandomCrop(layout.crop)
    places = layout.places
    return lambda window, rng: _cut(layout, window, rng.integers(places), rng.integers(places))


class Windows:
    def __init__(self, root: Path, layout: Layout) -> None:
        self._root, self._layout = root, layout

    def __len__(self) -> int:
        return self._layout.sequences * self._layout.starts

    @cached_property
    def _peer(self) -> Any:
        """Opened in each worker."""
        return _module(self._layout).Peer(self._root, self._layout)

    def __getitem__(self, index: int) -> Episode:
        crop, places = self._layout.crop, self._layout.places
        top, left = (random.randrange(places) for _ in range(2)) if crop else (0, 0)
        return self.cut_at(index, top, left)

    def cut_at(self, index: int, top: int, left: int) -> Episode:
        sequence, start = divmod(index, self._layout.starts)
        window = self._peer.read(sequence, start, start + self._layout.window)
        if self._layout.crop:
            return _cut(self._layout, window, top, left)
        return _doubled(window) if self._layout.has_function else window


def ours(root: Path, layout: Layout, workers: int) -> Any:
    options: dict[str, Any] = {"cache_size": layout.cache, "drop_last": True, "device": "cpu"}
    options |= {"num_workers": workers, "transform": _transform(layout)}
    if layout.pool:
        options |= {"shuffle_buffer_size": layout.pool, "shuffle_whole_runs": True}
    return SeqDataLoader(root, layout.batch, layout.window, **options)


def theirs(root: Path, layout: Layout, workers: int) -> Any:
    from torch.utils.data import DataLoader

    windows: Any = Windows(root, layout)
    options: dict[str, Any] = {"shuffle": True, "drop_last": True}
    if layout.cameras:  # numbers alone load faster without workers
        options |= {"num_workers": workers, "persistent_workers": True}
        options["multiprocessing_context"] = "fork"
    return DataLoader(windows, layout.batch, **options)


def check(root: Path, layout: Layout) -> None:
    """On the second batch, since nothing is read ahead for the first."""
    windows, [_, batch] = Windows(root, layout), itertools.islice(ours(root, layout, 0), 2)
    batch = batch.to(None)
    indices = batch.window_info.sequence * layout.starts + batch.window_info.frame
    places = range(layout.places)
    for row, index in enumerate(indices.tolist()):
        cuts = [windows.cut_at(index, top, left) for top in places for left in places]
        for found in batch[row], windows[index]:  # each draws its own place
            if not any(all(np.array_equal(found.get(k, ()), cut[k]) for k in cut) for cut in cuts):
                raise WrongData(f"{layout.name}: the loaders differ in window {index}")


def rate(make: Callable[..., Any], root: Path, layout: Layout) -> float:
    """Windows a second, after a warm-up of the same length."""
    cores, seconds = usable_cores(), _CACHED_SECONDS if layout.cache else _SECONDS
    batches = itertools.chain.from_iterable(itertools.repeat(make(root, layout, cores)))
    next(batches)
    for _ in range(2):
        started, count = time.perf_counter(), 0
        while time.perf_counter() < started + seconds or count % cores:
            batch, count = next(batches), count + 1
            for key in layout.cameras:
                batch[key].numpy()[:, :, 0, 0].sum()
    return count * layout.batch / (time.perf_counter() - started)
