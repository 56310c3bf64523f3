"""One turn of one contender, in a fresh process, so that none inherits memory or imports.

It runs in LeRobot's environment too, and so imports nothing of framefeed.
"""

import importlib
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import CONTENDERS, module_of
from benchmarks.processes import run_module
from benchmarks.workloads import NUMBER_KEYS, OURS, VIDEO_OFFSETS, Job

_WARM_UP_ROUNDS = 3
_WARM_UP_SHARE = 0.25  # of the measured time, at least


def in_process(python: str, task: Callable[[Job], Any], job: Job) -> Any:
    """`task(job)` in a new process of the interpreter `python`."""
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "exchange")).write_bytes(pickle.dumps(job))
        run_module(python, __name__, task.__name__, file, time.time())
        return pickle.loads(file.read_bytes())


def first_batches(job: Job) -> dict[str, np.ndarray]:
    """The windows of the first two batches, for the check."""
    workload = job.workload
    keys = VIDEO_OFFSETS if workload.data == "video" else (*NUMBER_KEYS, *workload.image_keys)
    with closing(_open(job)) as batches:
        copies = [
            {key: np.asarray(_on_host(batch[key])).copy() for key in keys}
            for _, batch in zip(range(2), batches, strict=False)
        ]
    return {key: np.concatenate([copy[key] for copy in copies]) for key in keys}


def start(job: Job) -> dict[str, float]:
    """As a rate of starts a second, so that a higher ratio is better here too."""
    with closing(_open(job)) as batches:
        _consumer(job)(next(batches))
        launched = float(sys.argv[-1])  # by the parent's clock, so Python's own start counts
        return {"rate": 1 / (time.time() - launched), "memory": _memory()}


def rate(job: Job) -> dict[str, float]:
    workload, is_ours = job.workload, job.contender == OURS
    consume, batches = _consumer(job), _open(job)
    if is_ours:
        import torch  # noqa: F401  (the user's import, which is not the loader's memory)
    before = _memory()
    # Workers finish in rounds of one batch each, and a pool is decoded in bursts.
    whole = workload.pool // workload.batch if is_ours and workload.pool else job.cores
    warm_up = max(_WARM_UP_ROUNDS * job.cores, workload.warm_up if is_ours else 0)
    with closing(batches):
        consume(next(batches))
        _run(job, batches, consume, _WARM_UP_SHARE * job.seconds, warm_up, 1)
        seconds, waits = _run(job, batches, consume, job.seconds, 2 * whole, whole)
        memory = _memory()
    return {
        "rate": len(waits) * workload.batch / seconds,
        "batches": len(waits),
        "wait_p99": float(np.quantile(waits, 0.99)),
        "memory": memory,
        "memory_added": memory - before,
    }


def _run(
    job: Job,
    batches: Iterator[Any],
    consume: Callable[[Any], object],
    seconds: float,
    least: int,
    whole: int,
) -> tuple[float, list[float]]:
    """Takes at least `seconds` and `least` batches, in multiples of `whole`."""
    waits: list[float] = []
    started = time.perf_counter()
    while (
        (asked := time.perf_counter()) < started + seconds
        or len(waits) < least
        or len(waits) % whole
    ):
        batch = next(batches)
        waits.append(time.perf_counter() - asked)
        consume(batch)
    if job.device != "cpu":
        importlib.import_module("torch").cuda.synchronize()
    return time.perf_counter() - started, waits


def _open(job: Job) -> Generator[Any, None, None]:
    return importlib.import_module(f"benchmarks.contenders.{module_of(job.contender)}").batches(job)


def _consumer(job: Job) -> Callable[[Any], object]:
    if job.workload.trains:
        from benchmarks.training import make_step

        return make_step(job.device)
    is_readable = job.device == "cpu" and CONTENDERS[module_of(job.contender)].package

    def touch(batch: Any) -> None:
        """A byte of every frame: the batch must really be there."""
        for key in job.workload.image_keys if is_readable else ():
            np.asarray(batch[key])[:, :, 0, 0].sum()

    return touch


def _on_host(leaf: Any) -> Any:
    return leaf if isinstance(leaf, np.ndarray) else leaf.cpu()


def _memory() -> int:
    from benchmarks.measure import total_memory  # late, as `start` would count the import

    return total_memory()


if __name__ == "__main__":
    exchange = Path(sys.argv[2])
    exchange.write_bytes(pickle.dumps(globals()[sys.argv[1]](pickle.loads(exchange.read_bytes()))))
