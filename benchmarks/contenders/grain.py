"""Grain: windows stacked on "threads" or in "processes", or whole "batches" read on threads."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import grain

from benchmarks.clips import Clips
from benchmarks.workloads import Job


def batches(job: Job) -> Iterator[Any]:
    clips, size = Clips(job), job.workload.batch
    indices = grain.MapDataset.range(len(clips)).shuffle(seed=0).repeat()
    if job.mode == "batches":
        whole = indices.batch(size).map(clips.batch)
    else:
        whole = indices.map(clips.__getitem__).batch(size)
    if job.mode == "processes":
        dataset = whole.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(
            grain.MultiprocessingOptions(job.cores, per_worker_buffer_size=2)
        )
    else:  # The default buffer of 500 is meant for elements of a few KiB.
        dataset = whole.to_iter_dataset(grain.ReadOptions(job.cores, 2 * job.cores))
    with closing(iter(dataset)) as iterator:
        yield from iterator
