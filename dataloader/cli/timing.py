"""Run a loader behind a progress bar, and report how fast it was."""

import itertools
import time
from typing import Any

from tqdm import tqdm

from containers import Container, arguments
from dataloader import SeqDataLoader
from dataloader.runtime.budget import size_text


def measure(loader: SeqDataLoader, seconds: float) -> tuple[Container, dict[str, Any]]:
    """The first batch, and figures for the `seconds` after it, over as many epochs as fit."""
    seconds = arguments.positive_number("--seconds", seconds)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    started = time.perf_counter()
    first = next(batches)
    windows, elapsed, ready = 0, 0.0, time.perf_counter()
    shape = "{desc} {percentage:3.0f}%|{bar}|{postfix}"
    with tqdm(desc="Loading", total=seconds, bar_format=shape, leave=False) as bar:
        while elapsed < seconds:
            windows += next(batches).batch_size
            elapsed = time.perf_counter() - ready
            bar.set_postfix_str(f"{windows:,} windows", refresh=False)
            bar.update(min(elapsed, seconds) - bar.n)
    return first, {
        "windows_per_second": windows / elapsed,
        "first_batch_seconds": ready - started,
        "epochs": loader.stats()["batches"] / len(loader),
        "num_workers": loader.num_workers,
        **loader.stats(),
    }


def summary(figures: dict[str, Any]) -> str:
    reads = max(figures["frames_decoded"] + figures["cache_hits"], 1)
    return (
        f"{figures['windows_per_second']:,.0f} windows/s with {figures['num_workers']} workers, "
        f"over {figures['epochs']:.1f} epochs; "
        f"first batch in {figures['first_batch_seconds']:.2f} s\n"
        f"{figures['frames_decoded']:,} files decoded; {figures['cache_hits'] / reads:.1%} of "
        f"reads served by {size_text(figures['cache_bytes'])} of cache"
    )
