"""`python -m benchmarks.scale`: a billion frames, a large folder, and a long run."""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import h5py
import numpy as np

from benchmarks.measure import family, in_fresh_process, total_memory
from containers import Field, open_store
from containers.formats import manifest, stored_keys
from containers.formats.packed import layout, shard
from dataloader import SeqDataLoader

_MB = 10**6
Verdicts = Iterator[tuple[str, bool]]


class Generated:
    """Sequences of 900 to 1,100 frames, whose pixels are their frame's number."""

    def __init__(self, sequences: int) -> None:
        self.lengths = np.resize([900, 1100, 950, 1050, 1000], sequences)
        self.schema = {"rgb": Field((16, 16, 3), np.uint8), "number": Field((), np.int64)}

    def read(self, frames: np.ndarray, keys: Any = None, out: Any = None) -> Any:
        for array in out.values():
            array.T[...] = frames
        return out


def _first_batch(sequences: int, is_resumed: bool) -> tuple[int, float, int]:
    started = time.perf_counter()
    store: Any = Generated(sequences)
    with SeqDataLoader(store, 32, 8) as loader:
        if is_resumed:
            late = {"epoch": 1000, "position": (len(loader) - 100) * 32}
            loader.load_state_dict(loader.state_dict() | late)
        next(iter(loader))
        return int(store.lengths.sum()), time.perf_counter() - started, total_memory()


def start(sequences: int) -> Verdicts:
    for name in ("start", "resume"):
        runs = [in_fresh_process(_first_batch, sequences, name == "resume") for _ in range(3)]
        frames, seconds, memory = map(statistics.median, zip(*runs, strict=True))
        yield (
            f"{name}: first shuffled batch of {frames:,} frames in {seconds:.2f} s and "
            f"{memory / _MB:.0f} MB (limits 5 s, 500 MB)",
            seconds < 5 and memory < 500 * _MB,
        )


def _open(folder: Path, cache: Path) -> float:
    os.environ["FRAMEFEED_CACHE"] = str(cache)
    started = time.perf_counter()
    open_store(folder)
    return time.perf_counter() - started


def _open_twice(frames: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "containers")).mkdir()
        for number, values in enumerate(np.random.default_rng(0).normal(size=(frames, 21))):
            container = {"state": values[:14].tolist(), "action": values[14:].tolist(), "task": "a"}
            (folder / f"{number // 250:06d}_{number % 250:06d}.json").write_text(
                json.dumps(container)
            )
        first, *later = (in_fresh_process(_open, folder, Path(scratch, "cache")) for _ in range(4))
    return first, statistics.median(later)


def reopen(frames: int) -> Verdicts:
    (small_first, small), (first, large) = _open_twice(frames // 10), _open_twice(frames)
    yield (
        f"reopen: {frames:,} files in {large:.2f} s (limit 3 s), {large / small:.1f}x a tenth of "
        f"them (limit 15x); the first open took {first:.1f} s, {first / small_first:.1f}x a tenth",
        large < 3 and large / small < 15,
    )


def _start_on(path: Path, cache: Path) -> float:
    os.environ["FRAMEFEED_CACHE"] = str(cache)
    started = time.perf_counter()
    with SeqDataLoader(path, 32, 2) as loader:
        next(iter(loader))
        return time.perf_counter() - started


def restart(demos: int) -> Verdicts:
    with tempfile.TemporaryDirectory() as scratch:
        with h5py.File(path := Path(scratch, "demos.hdf5"), "w") as file:
            for demo, key in itertools.product(range(demos), range(25)):
                file[f"data/demo_{demo}/obs/{key}"] = np.full((100, 7), demo, np.float32)
        first, *later = (in_fresh_process(_start_on, path, Path(scratch)) for _ in range(4))
    second = statistics.median(later)
    yield (
        f"restart: first batch of {demos:,} HDF5 demos with 25 keys in {second:.2f} s, "
        f"{second / first:.1%} of the first time's {first:.1f} s (limit 10%)",
        second < first / 10,
    )


def _open_packed(sequences: int) -> tuple[int, float]:
    """The records are left out and the index is a sparse file: opening reads neither."""
    with tempfile.TemporaryDirectory() as scratch:
        root, store = Path(scratch), Generated(sequences)
        keys = stored_keys.choose("packed", store.schema)
        records = layout.Numbering(store.lengths, keys).records.total
        saved = manifest.Manifest("packed", keys, records=records)
        manifest.save(root, shard.with_lengths(root, saved, store.lengths))
        with open(root / layout.INDEX, "wb") as index:
            index.truncate(records * layout.ENTRY.itemsize)
        runs = [in_fresh_process(_open, root, root) for _ in range(3)]
    return int(store.lengths.sum()), statistics.median(runs)


def packed(sequences: int) -> Verdicts:
    (few, short), (many, long) = _open_packed(sequences // 1000), _open_packed(sequences)
    yield (
        f"packed: opening {few:,} frames took {short * 1e3:.1f} ms, and {many:,} frames in "
        f"{sequences:,} sequences {long * 1e3:.1f} ms (limit 50 ms)",
        max(short, long) < 0.05,
    )


def _soak(batches: int) -> list[tuple[int, int]]:
    """Memory and descriptors over all processes, after each tenth of the run."""
    store: Any = Generated(50)
    with SeqDataLoader(store, 8, 4, cache_size="4MB") as loader:
        endless = itertools.chain.from_iterable(itertools.repeat(loader))
        return [
            (total_memory(), sum(process.num_fds() for process in family()))
            for number, _ in zip(range(1, batches + 1), endless, strict=False)
            if number % (batches // 10) == 0
        ]


def soak(batches: int) -> Verdicts:
    memory, descriptors = zip(*in_fresh_process(_soak, batches), strict=True)
    yield (
        f"soak: over {batches:,} batches, memory went from {memory[0] / _MB:.0f} to "
        f"{memory[-1] / _MB:.0f} MB (most {max(memory) / _MB:.0f}; limit +10%) and descriptors "
        f"from {descriptors[0]} to {descriptors[-1]} (limit +2)",
        max(memory) < 1.1 * memory[0] and max(descriptors) <= descriptors[0] + 2,
    )


_SIZES = {start: 1_000_000, reopen: 250_000, restart: 1000, packed: 1_000_000, soak: 200_000}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([run.__name__ for run in _SIZES]))
@click.option("--smoke", is_flag=True, help="A thousandth of the size, to see that it works.")
def main(names: tuple[str, ...], smoke: bool) -> None:
    """Run the benchmarks NAMES (by default all). Exits 1 if a limit is passed."""
    all_met = True
    for run, size in _SIZES.items():
        if run.__name__ in names or not names:
            for text, is_met in run(size // 1000 if smoke else size):
                click.echo(f"{text}: {'met' if is_met else 'MISSED'}")
                all_met &= is_met
    sys.exit(0 if all_met or smoke else 1)


if __name__ == "__main__":
    main()
