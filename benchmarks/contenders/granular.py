"""granular's Loader, whose workers fill batches in shared memory that is recycled."""

from collections.abc import Iterator
from typing import Any

import granular

from benchmarks.clips import Clips
from benchmarks.workloads import Job


def batches(job: Job) -> Iterator[Any]:
    source = granular.sources.Epochs(Clips(job), shuffle=True, seed=0)
    workers = job.cores * (2 if job.mode == "double-workers" else 1)
    loader = granular.Loader(
        source, job.workload.batch, prefetch=3, workers=workers, recycle_after=2
    )
    # A loop, as `yield from` would close the loader, which closes itself again at exit.
    for batch in loader:  # noqa: UP028
        yield batch
