"""torch's DataLoader, with persistent workers, and pinned memory on the way to a GPU.

The mode "batches" replaces its per-item fetch and collation with the user's own batch reader.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from benchmarks.clips import Clips
from benchmarks.workloads import Job


class Batched(Clips):
    __getitems__ = Clips.batch


def batches(job: Job) -> Iterator[Any]:
    workload, is_batched = job.workload, job.mode == "batches"
    workers = {"no-workers": 0, "half-workers": max(job.cores // 2, 1)}.get(job.mode, job.cores)
    if is_batched and (workload.peer_holds_decoded or not workload.has_images):
        workers = 0  # sending a batch from a worker costs more than gathering it
    dataset: Any = Batched(job) if is_batched else Clips(job)
    loader = DataLoader(
        dataset,
        workload.batch,
        shuffle=True,
        drop_last=True,
        collate_fn=torch.utils.data.default_convert if is_batched else None,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,  # they share what is in RAM
        pin_memory=job.device != "cpu",
    )
    while True:
        for batch in loader:
            if workload.needs_gpu:
                batch = {key: leaf.to(job.device, non_blocking=True) for key, leaf in batch.items()}
            yield batch
