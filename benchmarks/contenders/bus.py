"""A yardstick: nothing but copying one pinned batch to the device, again and again."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.clips import first_batch
from benchmarks.workloads import Job


def batches(job: Job) -> Iterator[Any]:
    size = sum(array.nbytes for array in first_batch(job).values())
    host = torch.ones(size, dtype=torch.uint8, pin_memory=job.device != "cpu")
    target = torch.empty_like(host, device=job.device)
    while True:
        yield target.copy_(host, non_blocking=True)
