"""A yardstick: one batch that is already on the device, so that only the training step counts."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.clips import first_batch
from benchmarks.workloads import Job


def batches(job: Job) -> Iterator[Any]:
    batch = {key: torch.from_numpy(leaf).to(job.device) for key, leaf in first_batch(job).items()}
    while True:
        yield batch
