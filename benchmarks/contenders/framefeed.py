"""Our loader."""

from collections.abc import Iterator
from typing import Any

from benchmarks.workloads import NUMBER_KEYS, VIDEO_OFFSETS, Job
from dataloader import SeqDataLoader


def batches(job: Job) -> Iterator[Any]:
    workload = job.workload
    options: dict[str, Any] = (
        {"offsets": VIDEO_OFFSETS, "pad": "edge"}
        if workload.data == "video"
        else {"window_size": workload.window, "keys": [*NUMBER_KEYS, *workload.image_keys]}
    )
    if workload.device_cache_size:
        options["device_cache_size"] = workload.device_cache_size
    with SeqDataLoader(
        job.root,
        workload.batch,
        sequences=range(workload.sequences),
        shuffle_buffer_size=workload.pool,
        cache_size=0 if workload.device_cache_size else workload.cache_size,
        num_workers=job.cores,
        drop_last=True,
        device=None if workload.times_start else job.device,
        **options,
    ) as loader:
        while True:
            yield from loader
