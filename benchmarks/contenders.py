"""The loaders that are compared. All use every core and deliver the same CPU tensors."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.workloads import BATCH, FRAMES, IMAGE_KEYS, NUMBER_KEYS, SIZE, Workload
from containers.machine import usable_cores
from dataloader import SeqDataLoader


def framefeed(root: Path, workload: Workload) -> SeqDataLoader:
    return SeqDataLoader(
        root,
        batch_size=BATCH,
        window_size=workload.window,
        sequences=range(workload.sequences),
        shuffle_buffer_size=workload.pool,
        cache_size=workload.cache_size,
        num_workers=usable_cores(),
        drop_last=True,
        device="cpu",
    )


class Clips(torch.utils.data.Dataset[dict[str, Any]]):
    """What a careful user writes: numbers in RAM, OpenCV on one thread, no floats, no stacking."""

    def __init__(self, root: Path, workload: Workload, decode_first: bool) -> None:
        cv2.setNumThreads(1)
        self.window, self.per_sequence = workload.window, FRAMES - workload.window + 1
        folder = root / "containers"
        files = sorted(folder.glob("*.json"))[: workload.sequences * FRAMES]
        frames = [json.loads(file.read_bytes()) for file in files]
        self.numbers = {key: np.array([f[key] for f in frames], np.float32) for key in NUMBER_KEYS}
        self.paths = {key: np.array([f"{folder}/{f[key]}" for f in frames]) for key in IMAGE_KEYS}
        self.count = workload.sequences * self.per_sequence
        self.decoded = self._decode(0, len(frames)) if decode_first else None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        sequence, frame = divmod(index, self.per_sequence)
        start = sequence * FRAMES + frame
        span = slice(start, start + self.window)
        if self.decoded is None:
            images = self._decode(start, self.window)
        else:
            images = {key: array[span] for key, array in self.decoded.items()}
        return images | {key: array[span] for key, array in self.numbers.items()}

    def _decode(self, start: int, count: int) -> dict[str, np.ndarray]:
        images: dict[str, np.ndarray] = {}
        for key, paths in self.paths.items():
            if key == "depth":
                images[key], flag = np.empty((count, SIZE, SIZE), np.uint16), cv2.IMREAD_UNCHANGED
            else:
                images[key], flag = np.empty((count, SIZE, SIZE, 3), np.uint8), cv2.IMREAD_COLOR_RGB
            for row in range(count):
                cv2.imread(str(paths[start + row]), images[key][row], flag)
        return images


def torch_loader(root: Path, workload: Workload) -> Iterable[Any]:
    return torch.utils.data.DataLoader(
        Clips(root, workload, workload.peer_holds_decoded),
        batch_size=BATCH,
        shuffle=True,
        num_workers=usable_cores(),
        persistent_workers=True,
        drop_last=True,
        multiprocessing_context="fork",  # so that the workers share what is in RAM
    )


def check_same_data(root: Path, workload: Workload) -> None:
    """Our first batch must equal the peer's reading of the same windows."""
    clips = Clips(root, workload, decode_first=False)
    with framefeed(root, workload) as loader:
        batch = next(iter(loader)).to(None)
    indices = batch["window_info/sequence"] * clips.per_sequence + batch["window_info/frame"]
    for row, index in enumerate(indices.tolist()):
        if batch.prune("window_info")[row] != clips[index]:
            raise AssertionError(f"the contenders disagree on window {index}")
