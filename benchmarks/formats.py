"""`python -m benchmarks.formats`: HDF5 and zarr, beside torch's DataLoader over h5py and zarr."""

import itertools
import statistics
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import click
import cv2
import h5py
import numpy as np
import zarr

from benchmarks import data
from benchmarks.check import WrongData
from benchmarks.measure import in_fresh_process
from benchmarks.pictures import crop, picture_files, pictures
from containers.machine import usable_cores
from dataloader import SeqDataLoader

_CAMERAS = "obs/front", "obs/wrist"
_KEYS = "action", *_CAMERAS


class Layout(NamedTuple):
    name: str
    sequences: int
    frames: int
    size: tuple[int, int]
    window: int
    batch: int

    def tiny(self) -> "Layout":
        return self._replace(sequences=2, frames=4, batch=2)


LAYOUTS = {
    each.name: each
    for each in (
        Layout("robomimic", 300, 100, (84, 84), window=2, batch=64),
        Layout("aloha", 50, 20, (480, 640), window=1, batch=8),
        Layout("zarr", 100, 100, (96, 96), window=2, batch=64),
    )
}


def prepare(layout: Layout, photos: list[Path]) -> Path:
    def episodes() -> Iterable[dict[str, np.ndarray]]:
        rng, colours = np.random.default_rng(0), pictures(photos)[0]
        for _ in range(layout.sequences):
            episode = {"action": rng.random((layout.frames, 7), np.float32)}
            for key in _CAMERAS:
                picture, phase = colours[rng.integers(len(colours))], rng.uniform(0, 7)
                crops = (crop(picture, phase, frame) for frame in range(layout.frames))
                episode[key] = np.stack([cv2.resize(each, layout.size[::-1]) for each in crops])
            yield episode

    def write(root: Path) -> None:
        root.mkdir(parents=True)
        (_write_zarr if layout.name == "zarr" else _write_hdf5)(root, layout, episodes())

    return data.once(f"{layout.name}-{layout.sequences}-{len(picture_files(photos))}", write)


def _hdf5_place(root: Path, layout: Layout, sequence: int) -> tuple[Path, str]:
    if layout.name == "aloha":
        return root / f"episode_{sequence}.hdf5", "/"
    return root / "demos.hdf5", f"data/demo_{sequence}/"


def _write_hdf5(root: Path, layout: Layout, episodes: Iterable[dict[str, np.ndarray]]) -> None:
    for sequence, episode in enumerate(episodes):
        path, group = _hdf5_place(root, layout, sequence)
        with h5py.File(path, "a") as file:
            for key, values in episode.items():
                is_chunked = layout.name == "aloha" and key in _CAMERAS
                chunks = (1, *values.shape[1:]) if is_chunked else None
                file.create_dataset(group + key, data=values, chunks=chunks)


def _write_zarr(root: Path, layout: Layout, episodes: Iterable[dict[str, np.ndarray]]) -> None:
    import numcodecs

    listed = list(episodes)
    arrays = {f"data/{key}": np.concatenate([each[key] for each in listed]) for key in _KEYS}
    arrays["meta/episode_ends"] = np.arange(1, layout.sequences + 1) * layout.frames
    options: dict[str, Any] = {} if zarr.__version__.startswith("2.") else {"zarr_format": 2}
    options["compressor"] = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)
    for path, values in arrays.items():
        chunks = (1, *values.shape[1:]) if values.ndim == 4 else values.shape
        options |= {"chunks": chunks, "dtype": values.dtype, "store": str(root), "path": path}
        zarr.create(values.shape, **options)[...] = values


class Windows:
    """The peer's data set. Each worker keeps all arrays open, and the numbers in RAM."""

    def __init__(self, root: Path, layout: Layout) -> None:
        self._root, self._layout, self._starts = root, layout, layout.frames - layout.window + 1

    def __len__(self) -> int:
        return self._layout.sequences * self._starts

    @cached_property
    def _episodes(self) -> list[tuple[dict[str, Any], int]]:
        """The arrays of each, and its first row in them."""
        root, layout = self._root, self._layout
        if layout.name == "zarr":
            arrays = _held({k: zarr.open_array(f"{root}/data/{k}", mode="r") for k in _KEYS})
            return [(arrays, sequence * layout.frames) for sequence in range(layout.sequences)]
        places = [_hdf5_place(root, layout, sequence) for sequence in range(layout.sequences)]
        files = {path: h5py.File(path, "r") for path in dict(places)}
        return [(_held({k: files[path][group + k] for k in _KEYS}), 0) for path, group in places]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        arrays, first = self._episodes[index // self._starts]
        start = first + index % self._starts
        return {key: array[start : start + self._layout.window] for key, array in arrays.items()}


def _held(arrays: dict[str, Any]) -> dict[str, Any]:
    return arrays | {"action": arrays["action"][:]}


def _ours(root: Path, layout: Layout, workers: int) -> Any:
    options: dict[str, Any] = {"cache_size": 0, "drop_last": True, "device": "cpu"}
    return SeqDataLoader(root, layout.batch, layout.window, num_workers=workers, **options)


def _theirs(root: Path, layout: Layout, workers: int) -> Any:
    from torch.utils.data import DataLoader

    windows: Any = Windows(root, layout)
    options: dict[str, Any] = {"shuffle": True, "drop_last": True, "num_workers": workers}
    options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(windows, layout.batch, **options)


def check(root: Path, layout: Layout) -> None:
    windows, batch = Windows(root, layout), next(iter(_ours(root, layout, 0))).to(None)
    info = batch.window_info
    for row, index in enumerate(info.sequence * (layout.frames - layout.window + 1) + info.frame):
        for key, values in windows[int(index)].items():
            if not np.array_equal(batch[key][row], values):
                raise WrongData(f"{layout.name}: the loaders differ in {key!r}")


def _rate(make: Any, root: Path, layout: Layout, seconds: float) -> float:
    """Windows a second, after a warm-up of half that time."""
    batches = itertools.chain.from_iterable(itertools.repeat(make(root, layout, usable_cores())))
    next(batches)
    for duration in (seconds / 2, seconds):
        started, count = time.perf_counter(), 0
        while time.perf_counter() < started + duration or count % usable_cores() or not count:
            batch, count = next(batches), count + 1
            for key in _CAMERAS:
                batch[key].numpy()[:, :, 0, 0].sum()
    return count * layout.batch / (time.perf_counter() - started)


@click.command()
@click.option("--photos", multiple=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Turns per contender.")
@click.option("--smoke", is_flag=True, help="Only check tiny data, and measure nothing.")
def main(photos: tuple[Path, ...], rounds: int, smoke: bool) -> None:
    for name, whole in LAYOUTS.items():
        layout = whole.tiny() if smoke else whole
        check(root := prepare(layout, list(photos)), layout)
        if smoke:
            click.echo(f"{name}: the loaders agree")
            continue
        ours, theirs = list[float](), list[float]()
        for rates, make in [(ours, _ours), (theirs, _theirs)] * rounds:
            data.warm(root)
            rates.append(in_fresh_process(_rate, make, root, layout, 4))
        ratio = statistics.median(ours) / statistics.median(theirs)
        click.echo(f"{name}: {_figure(ours)} against {_figure(theirs)}, {ratio:.2f}x")


def _figure(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"


if __name__ == "__main__":
    main()
