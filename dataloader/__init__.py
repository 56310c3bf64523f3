"""How sequence data reaches a training loop. The names in `__all__` are the public interface."""

from dataloader.dataset import Dataset
from dataloader.runtime.failure import WorkerError
from dataloader.runtime.loader import Loader
from dataloader.sequence import SeqDataLoader

__all__ = ["Dataset", "Loader", "SeqDataLoader", "WorkerError"]
