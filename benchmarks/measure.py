"""One turn of one contender. Each turn has a fresh process, so that none inherits memory."""

import itertools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil

from benchmarks.workloads import BATCH, IMAGE_KEYS, Workload

T = TypeVar("T")

# The peer has no cache to warm, and its workers finish in rounds of one batch each.
_PEER_WARM_UP_ROUNDS, _PEER_FRAMES = 3, 8192


def in_fresh_process(fn: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def total_memory() -> int:
    """The proportional set size of this process and its children: shared pages count once."""
    sizes = (process.memory_full_info() for process in family())
    return sum(getattr(size, "pss", size.uss) for size in sizes)


def turn(contender: str, root: Path, workload: Workload, effort: float) -> dict[str, float]:
    from benchmarks import contenders

    cores, before = contenders.usable_cores(), total_memory()
    loader: Any
    if contender == "framefeed":
        loader, warm_up, count = (
            contenders.framefeed(root, workload),
            workload.warm_up,
            workload.batches,
        )
    else:
        loader = contenders.torch_loader(root, workload)
        warm_up, count = _PEER_WARM_UP_ROUNDS * cores, _PEER_FRAMES // workload.window // BATCH
        count *= 3 if workload.peer_holds_decoded else 1
    count = max(round(count * effort / cores), 1) * cores
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    times = [time.perf_counter()]
    for batch in itertools.islice(batches, warm_up + count):
        for key in IMAGE_KEYS:  # a byte of every frame: the batch must really be there
            batch[key].numpy()[:, :, 0, 0].sum()
        times.append(time.perf_counter())
    waits = np.diff(times)[warm_up:]
    return {
        "rate": count * BATCH / float(waits.sum()),
        "wait_p99": float(np.quantile(waits, 0.99)),
        "memory": total_memory() - before,
    }


def check(root: Path, workload: Workload) -> None:
    from benchmarks import contenders

    contenders.check_same_data(root, workload)
