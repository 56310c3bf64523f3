"""How sequence data reaches a training loop. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from dataloader import presets, transforms
    from dataloader.dataset import Dataset
    from dataloader.runtime.failure import WorkerError
    from dataloader.runtime.loader import Loader
    from dataloader.sequence import SeqDataLoader
    from dataloader.sources import Mixture, split_sequences
    from dataloader.statistics import compute_statistics
else:
    # Imported on first use: a worker needs none of these, and starts sooner without them.
    _HOMES = {
        "Dataset": "dataset",
        "Loader": "runtime.loader",
        "Mixture": "sources",
        "SeqDataLoader": "sequence",
        "WorkerError": "runtime.failure",
        "compute_statistics": "statistics",
        "split_sequences": "sources",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
