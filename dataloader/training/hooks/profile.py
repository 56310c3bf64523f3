"""Profile."""

from typing import Any

import torch

from containers import arguments
from dataloader.training.hook import Hook
from dataloader.training.trainer import Trainer


class Profile(Hook):
    """Traces `steps` steps of rank 0, once `start` are complete, to `out_dir/profile`."""

    priority = -200
    at_start = True

    def __init__(self, start: int = 5, steps: int = 3, **settings: Any) -> None:
        super().__init__(**settings)
        self._start = arguments.integer("start", start, minimum=0)
        self._end = self._start + arguments.integer("steps", steps, minimum=1)
        self._profiler: Any = None

    def open(self, trainer: Trainer) -> None:
        self._folder = trainer._folder.needed_by("Profile") / "profile"
        if trainer._has_begun:
            self(trainer)

    def __call__(self, trainer: Trainer) -> None:
        if trainer.rank or not self._start <= trainer.iteration < self._end:
            self.close(trainer)
        elif self._profiler is None:
            self._first, self._profiler = trainer.iteration + 1, torch.profiler.profile()
            self._profiler.start()

    def close(self, trainer: Trainer) -> None:
        if (profiler := self._profiler) is not None:
            self._profiler = None
            profiler.stop()
            if trainer.iteration >= self._first:
                self._folder.mkdir(parents=True, exist_ok=True)
                name = f"steps_{self._first}-{trainer.iteration}.pt.trace.json"
                profiler.export_chrome_trace(str(self._folder / name))
