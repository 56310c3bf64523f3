"""LeRobot's data set with torchcodec, in a DataLoader as its training script sets one up."""

from collections.abc import Iterator
from typing import Any

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

from benchmarks.workloads import CAMERAS, FPS, VIDEO_OFFSETS, Job


def batches(job: Job) -> Iterator[Any]:
    dataset = LeRobotDataset(
        "local/benchmark",
        job.root,
        delta_timestamps={key: [n / FPS for n in steps] for key, steps in VIDEO_OFFSETS.items()},
        video_backend="torchcodec",
        return_uint8=True,
    )
    loader = DataLoader(
        dataset,
        job.workload.batch,
        shuffle=True,
        drop_last=True,
        num_workers=job.cores * (2 if job.mode == "double-workers" else 1),
        prefetch_factor=4,
        persistent_workers=True,
        multiprocessing_context="fork",  # as fast as its default, spawn, in less memory
    )
    while True:
        for batch in loader:  # Channels last for the check: a view, which costs nothing.
            yield batch | {key: batch[key].movedim(2, -1) for key in CAMERAS}
