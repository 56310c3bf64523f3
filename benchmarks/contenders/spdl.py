"""SPDL on threads, which read "windows" that a later stage stacks, or whole "batches"."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from spdl.pipeline import PipelineBuilder

from benchmarks.clips import Clips
from benchmarks.workloads import Job


def _shuffled(count: int) -> Iterator[int]:
    rng = np.random.default_rng(0)
    while True:
        yield from rng.permutation(count).tolist()


def _stack(windows: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {key: np.stack([window[key] for window in windows]) for key in windows[0]}


def batches(job: Job) -> Iterator[Any]:
    clips, size = Clips(job), job.workload.batch
    builder = PipelineBuilder().add_source(_shuffled(len(clips)))
    if job.mode == "batches":
        builder = builder.aggregate(size).pipe(clips.batch, concurrency=job.cores)
    else:
        builder = builder.pipe(clips.__getitem__, concurrency=job.cores)
        builder = builder.aggregate(size).pipe(_stack)
    pipeline = builder.add_sink(3).build(num_threads=job.cores + 1, max_failures=0)
    with pipeline.auto_stop():
        yield from pipeline
