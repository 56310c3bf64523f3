"""How sequence data reaches a training loop. The names in `__all__` are the public interface."""

from dataloader import presets, transforms
from dataloader.dataset import Dataset
from dataloader.runtime.failure import WorkerError
from dataloader.runtime.loader import Loader
from dataloader.sequence import SeqDataLoader
from dataloader.sources import Mixture, split_sequences
from dataloader.statistics import compute_statistics

__all__ = [
    "Dataset",
    "Loader",
    "Mixture",
    "SeqDataLoader",
    "WorkerError",
    "compute_statistics",
    "presets",
    "split_sequences",
    "transforms",
]
